"""What the call log keeps of a call, and how that is made safe to keep. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Literal, TypeAlias

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from warmline.base import values
from warmline.base.redaction import Secrets
from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace
from warmline.config.settings import Effect
from warmline.store.base import StoredRecord

MAX_ARGS = 16 * 1024
"""Bytes of JSON. Longer arguments are shortened."""
_MAX_PART = 1000
_CALL_ID = re.compile(r"c_([0-9a-f]{16})[0-9a-f]{4}")


CallGroup: TypeAlias = str | tuple[Literal["owner"], str]
"""Calls that are erased together: a session's, by its name, or an owner's."""


def groups_of(session: str | None, owner: str | None) -> list[CallGroup]:
    groups: list[CallGroup] = []
    if session is not None:
        groups.append(session)
    if owner is not None:
        groups.append(("owner", owner))
    return groups


class AlikeCall(Struct, array_like=True, omit_defaults=True, gc=False):
    """What tells a call from the entry that it is stored with."""

    at: int
    micros: int
    args: Raw
    step: str | None = None


class CallEntry(Struct, omit_defaults=True, gc=False):
    at: int
    """When it began, in nanoseconds. With the daemon's mark, this is its id."""
    tool: str
    args: Raw
    via: str
    caller: str
    effect: Effect | None = None
    """None for a tool that is not known."""
    session: str | None = None
    owner: str | None = None
    micros: int = 0
    status: str = "succeeded"
    cached: bool = False
    shortened: bool = False
    error: str | None = None
    run: str | None = None
    step: str | None = None
    question: str | None = None
    undo: str | None = None
    """The call that takes it back, as `undo.py` writes it."""
    workspace: Workspace | None = None
    """Where `undo` is to be made."""
    no_undo: str | None = None
    """Why its tool's undo cannot be used on it."""
    in_flight: bool = False
    """It had not ended yet. If it did end, another entry has its id, and counts in place of this one."""
    again: Sequence[int] = ()
    """When the same caller got the same memo hit again."""
    alike: Sequence[AlikeCall] = ()
    """Other calls of the same caller and tool that simply succeeded."""

    @property
    def ended(self) -> int:
        return self.at + self.micros * 1000

    def each_call(self) -> Iterator[CallEntry]:
        yield self
        for at in self.again:
            yield replace(self, at=at)
        for call in self.alike:
            yield replace(self, at=call.at, micros=call.micros, args=call.args, step=call.step)

    def times(self) -> list[int]:
        """When each of its calls began."""
        return [self.at, *self.again, *[call.at for call in self.alike]]


class CallBatch(StoredRecord, tag="calls"):
    daemon: str
    """Four hex digits, which keep apart the ids that two daemons make at one instant."""
    entries: list[CallEntry]


read_batch = msgspec.json.Decoder(CallBatch).decode


def call_id(at: int, daemon: str) -> str:
    """Ids sort as their calls began."""
    return f"c_{at:016x}{daemon}"


def began_at(call: str) -> int | None:
    """None for what is no id."""
    match = _CALL_ID.fullmatch(call)
    return int(match[1], 16) if match else None


def encode_batch(batch: CallBatch, secrets: Secrets) -> bytes:
    """One search of the whole batch tells whether any arguments need to be gone through for secrets."""
    data = values.encode(batch)
    if not secrets.occur_in(data):
        return data
    for entry in batch.entries:
        calls: list[CallEntry | AlikeCall] = [entry, *entry.alike]
        for call in calls:
            if secrets.occur_in(bytes(call.args)):
                call.args = Raw(values.encode(without_secrets(values.decode(call.args), secrets)))
    return values.encode(batch)


def halves(entries: list[CallEntry]) -> tuple[list[CallEntry], list[CallEntry]] | None:
    """The same calls in two parts. None for a single call."""
    if len(entries) == 1:
        entries = [replace(call, again=(), alike=()) for call in entries[0].each_call()]
    if len(entries) == 1:
        return None
    middle = len(entries) // 2
    return entries[:middle], entries[middle:]


def without_secrets(value: Json, secrets: Secrets) -> Json:
    """A secret made of digits may have been passed as a number."""
    if isinstance(value, dict):
        return {secrets.hide(name): without_secrets(member, secrets) for name, member in value.items()}
    if isinstance(value, list):
        return [without_secrets(member, secrets) for member in value]
    text = values.as_text(value)
    hidden = secrets.hide(text)
    return value if hidden == text else hidden


def shorten(args: Json, secrets: Secrets) -> bytes:
    """Arguments within `MAX_ARGS`. Small ones stay whole, such as the path beside a file's content."""
    if not isinstance(args, dict):
        return values.encode(_shorten_part(args, secrets))
    kept: Object = {}
    room = MAX_ARGS
    for name, value in args.items():
        part = {beginning(name, secrets): _shorten_part(value, secrets)}
        room -= len(values.encode(part))
        if room < 0:
            break
        kept |= part
    return values.encode(kept)


def beginning(text: str, secrets: Secrets) -> str:
    """Secrets go before the cut, which could leave half of one."""
    text = secrets.hide(text)
    if len(text) <= _MAX_PART:
        return text
    return f"{text[:_MAX_PART]}… ({len(text):,} characters)"


def _shorten_part(value: Json, secrets: Secrets) -> Json:
    if isinstance(value, str):
        return beginning(value, secrets)
    text = values.as_text(value)
    if len(text) <= _MAX_PART:
        return value
    return beginning(text, secrets)

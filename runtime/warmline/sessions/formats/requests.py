"""Any sequence of messages into a request that the provider accepts.

The history stays as it was, so another provider may still get what is mended here:

- Arguments that are cut off, or are no JSON object, become `{"input": TEXT}`.
- An image or PDF gets the type that its bytes have, in standard base64. Media given by URL or id is counted,
  and not fetched.
- For Bedrock, other content beside tool results gets a user turn of its own, after `(results received)`.
- For Anthropic and Bedrock, `(continue)` follows the model's text at the end.

Reasoning fields such as `reasoning_content` go back exactly, even when empty or null. On Bedrock a failed
call's result has a `status`, which only Claude and Nova take.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from warmline.base import values
from warmline.base.formats import Format
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.formats import rules
from warmline.sessions.formats.dialect import Seen, Turn
from warmline.sessions.formats.rules import LegalNames
from warmline.sessions.formats.writer import BlockWriter, Rendered, continues, dialect_of
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult

_PLACEHOLDER = ToolResult("", (Text(wording.PENDING),))
_NO_SOURCE = Message("user", ())


def request(
    messages: Sequence[Message], format: Format, system: Message | None = None, *, mends: bool = True
) -> Rendered:
    """A valid request, in which each call is followed at once by its result or by a placeholder.

    A further message changes only the end of the request, unless it replaces a placeholder or brings more
    cache marks, images or documents than the provider allows.
    """
    builder = _RequestBuilder(format, system, mends)
    builder.add_messages(messages)
    return builder.finish()


class RequestMemo:
    """Gives what `request` gives, but writes only once the start that a session's requests share.

    That start ends before a reply, and before any media or other block that a later one could change.
    """

    def __init__(self) -> None:
        self._start: _Start | None = None
        self._basis = b""

    def request(self, messages: list[Message], format: Format, system: Message | None) -> Rendered:
        basis = values.encode([format, system and system.format, system and system.raw])
        start = self._start
        if start and (basis != self._basis or messages[: len(start.source)] != start.source):
            start = None
        try:
            start = _extended(start, messages, format, system)
            builder = _RequestBuilder(format, system, True, start)
            builder.add_messages(messages[builder.messages_before :])
        except _StartChanged:
            self._start = None
            return request(messages, format, system)
        self._start = start
        self._basis = basis
        return builder.finish()


@dataclass(frozen=True, slots=True)
class _Start:
    """The written start of a request, which ends with a user's turn, and what is needed to go on from it."""

    source: list[Message]
    messages: list[Json]
    left_out: list[Object]
    pending: list[Object]
    prompts: list[Message]
    ids: LegalNames
    seen: Seen


class _StartChanged(Exception):
    """A later message answers a call of the written start, or joins its last turn."""


def _extended(
    start: _Start | None, messages: list[Message], format: Format, system: Message | None
) -> _Start | None:
    """The longest start of these messages that can be written for good. They begin with `start`."""
    spans_request = dialect_of(format).spans_request
    written = len(start.source) if start else 0
    end = written
    for at in range(written, len(messages) - 1):
        message = messages[at]
        if spans_request(message) or any(isinstance(part, Media) for part in message.all_parts):
            break
        if message.role == "user" and messages[at + 1].role == "assistant":
            end = at + 1
    if end == written:
        return start
    builder = _RequestBuilder(format, system, True, start)
    builder.add_messages(messages[written:end])
    return builder.as_start(messages[:end]) or start


def _grouped(messages: Sequence[Message]) -> list[list[Message]]:
    """Each message by itself, except that the pieces of one reply go together."""
    groups: list[list[Message]] = []
    for message in messages:
        if groups and groups[-1][-1].role == "assistant" and continues(groups[-1][-1], message):
            groups[-1].append(message)
        else:
            groups.append([message])
    return groups


@dataclass(slots=True, eq=False)
class _UnansweredCall:
    call: ToolCall
    place: int
    sent_id: str
    reply: Turn
    """Where its result goes."""


class _RequestBuilder:
    def __init__(
        self, format: Format, system: Message | None, mends: bool, start: _Start | None = None
    ) -> None:
        self._format = format
        self._mends = mends
        self._writer = BlockWriter(format, mends=mends)
        self._dialect = self._writer.dialect
        self._names = LegalNames("A-Za-z0-9_-", self._dialect.MAX_NAME)
        self._start = start or self._empty_start()
        self._ids = self._start.ids.copy()
        self._seen = self._start.seen.copy()
        self._prompts = list(self._start.prompts)
        self._writer.left_out += self._start.left_out
        self._turns: list[Turn] = []
        self._waiting: dict[int | None, list[_UnansweredCall]] = {}
        self._end_of_start = Turn("user")
        """Stands for the last turn of `start`. While it stays empty it is not written."""
        if start:
            self._turns.append(self._end_of_start)
        elif system:
            self._add_prompt(system)

    @property
    def messages_before(self) -> int:
        return len(self._start.source)

    def add_messages(self, messages: Sequence[Message]) -> None:
        for group in self._dialect.prepare(_grouped(messages), self._writer.leave_out, self._seen):
            first = group[0]
            if first.role == "assistant":
                self._add_assistant(group)
            elif first.role == "system":
                self._add_system(first)
            else:
                self._add_user(first, first.parts)
        if self._end_of_start.blocks:
            raise _StartChanged

    def finish(self) -> Rendered:
        pending = self._add_placeholders()
        if not self._turns:
            self._turns.append(self._filler())
        system = self._writer.system(self._prompts)
        messages = self._write(system)
        return Rendered(system, messages, self._writer.left_out, pending, len(self._start.messages))

    def as_start(self, source: list[Message]) -> _Start | None:
        """In place of `finish`. None unless the last turn is a user's."""
        if not self._turns or self._turns[-1].role != "user":
            return None
        pending = self._add_placeholders()
        messages = self._write(None)
        return _Start(source, messages, self._writer.left_out, pending, self._prompts, self._ids, self._seen)

    def _empty_start(self) -> _Start:
        ids = LegalNames(self._dialect.ID_CHARACTERS, self._dialect.MAX_ID)
        return _Start(source=[], messages=[], left_out=[], pending=[], prompts=[], ids=ids, seen=Seen())

    def _add_placeholders(self) -> list[Object]:
        """Gives the calls that have one."""
        pending = list(self._start.pending)
        for index, calls in self._waiting.items():
            for waiting in calls:
                waiting.reply.results.append(self._writer.result(_NO_SOURCE, _PLACEHOLDER, waiting.sent_id))
                pending.append({"id": waiting.call.id, "name": waiting.call.name, "index": index})
        return pending

    def _write(self, system: Json) -> list[Json]:
        self._writer.limit_media(self._turns)
        self._dialect.enforce(system, self._turns)
        if self._mends:
            self._dialect.mend(self._turns)
        return self._start.messages + self._writer.messages(self._turns)

    def _add_prompt(self, system: Message) -> None:
        if self._dialect.SYSTEM_BESIDE:
            self._prompts.append(system)
        else:
            self._add_system(system)

    def _add_system(self, message: Message) -> None:
        after = self._turns[-1].role if self._turns else None
        if self._dialect.keeps_system_role(message, after):
            self._push(self._turn("system", message, self._writer.blocks(message, message.parts, "system")))
        elif not self._turns:
            self._prompts.append(message)
        else:
            # Moved up into the system prompt, it would lose its place and void the prompt cache.
            self._add_user(replace(message, raw=None), self._labelled(message, wording.SYSTEM, message.parts))

    def _add_user(self, message: Message, parts: Sequence[Part]) -> None:
        blocks: list[Object] = []
        for part in parts:
            if not isinstance(part, ToolResult):
                blocks += self._writer.blocks(message, (part,), "user")
            elif waiting := self._take_call(message, part):
                waiting.reply.results.append(self._writer.result(message, part, waiting.sent_id))
                waiting.reply.raw = waiting.reply.raw or self._raw(message)
            else:
                label = wording.ORPHAN
                if part.is_error:
                    label += wording.ERROR
                blocks += self._writer.blocks(message, self._labelled(message, label, part.content), "user")
        if blocks:
            self._push(self._turn("user", message, blocks))

    def _labelled(self, message: Message, label: str, parts: Sequence[Part]) -> list[Part]:
        """Parts for a place other than their own, where blocks that we do not know may be refused."""
        kept: list[Part] = []
        for part in parts:
            if isinstance(part, Opaque):
                self._writer.leave_out(message, part.kind, "it cannot stand in a user's message")
            elif not isinstance(part, Text):
                kept.append(part)
            elif part.text.strip():
                kept.append(Text(label + part.text))
                label = ""
        return kept

    def _add_assistant(self, pieces: Sequence[Message]) -> None:
        """In their own format the pieces of a reply stay apart. In any other they are one message."""
        reply = Turn("user")
        turns: list[Turn] = []
        for message in pieces:
            turn = self._turn("assistant", message, self._assistant_blocks(message, reply))
            if turns and message.format != self._format:
                turns[-1].blocks += turn.blocks
            else:
                turns.append(turn)
        for turn in turns:
            self._push(turn)
        if any(message.calls for message in pieces):
            self._turns.append(reply)

    def _assistant_blocks(self, message: Message, reply: Turn) -> list[Object]:
        """Its blocks. Its calls then wait for results, which will go in `reply`."""
        blocks = []
        calls: list[_UnansweredCall] = []
        for part in message.parts:
            if isinstance(part, ToolCall):
                call_id = self._ids.unique(part.id)
                name = self._names.legal(part.name)
                calls.append(_UnansweredCall(part, len(calls), call_id, reply))
                if call_id != part.id or name != part.name:
                    part = ToolCall(call_id, name, part.args, part.raw)
            if (block := self._writer.block(message, part, "assistant")) is not None:
                blocks.append(block)
        if calls:
            self._waiting.setdefault(message.index, []).extend(calls)
        return blocks

    def _take_call(self, message: Message, result: ToolResult) -> _UnansweredCall | None:
        """The call that the result answers. Messages that are in no history pair by id."""
        if result.answers is None and message.index is not None:
            return None
        index, place = result.answers or (None, None)
        if any(call["index"] == index for call in self._start.pending):
            raise _StartChanged
        calls = self._waiting.get(index, [])
        same_id = [waiting for waiting in calls if waiting.call.id == result.call_id]
        if not same_id:
            return None
        # An edit that removes a call shifts the places of the others.
        found = next((waiting for waiting in same_id if waiting.place == place), same_id[0])
        calls.remove(found)
        return found

    def _raw(self, message: Message) -> Json:
        """The message as it came, if that was in the target format."""
        if message.format == self._format and isinstance(message.raw, dict):
            return message.raw
        return None

    def _turn(self, role: Role, message: Message, blocks: list[Object]) -> Turn:
        return Turn(role, blocks, self._raw(message))

    def _filler(self) -> Turn:
        return Turn("user", [self._dialect.text(wording.CONTINUE, None)])

    def _push(self, turn: Turn) -> None:
        if not turn.blocks:
            return
        if not self._dialect.ALTERNATES:
            self._turns.append(turn)
        elif self._follows_own_role(turn) or not all(map(rules.is_cache_point, turn.blocks)):
            if turn.role == "assistant":
                self._prepare_for_assistant(turn)
            self._alternate(turn)

    def _follows_own_role(self, turn: Turn) -> bool:
        return bool(self._turns) and self._turns[-1].role == turn.role

    def _prepare_for_assistant(self, turn: Turn) -> None:
        """The user speaks first, and thinking opens its message and never ends it."""
        thinks = any(map(rules.is_thinking, turn.blocks))
        if not self._turns or (thinks and self._follows_own_role(turn)):
            self._turns.append(self._filler())
        content = [block for block in turn.blocks if not rules.is_cache_point(block)]
        if thinks and rules.is_thinking(content[-1]):
            turn.blocks.append(self._dialect.text(wording.EMPTY, None))

    def _alternate(self, turn: Turn) -> None:
        turns = self._turns
        if self._follows_own_role(turn):
            turns[-1].blocks += turn.blocks
        elif turns and turns[-1].role == "system" and turn.role == "user":
            turns[-2].blocks += turn.blocks  # Only the assistant may follow a system message.
        else:
            turns.append(turn)

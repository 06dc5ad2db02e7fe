"""What the extractive summariser remembers of a message. It can be stored, and shortened again later."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Literal, TypeAlias

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from warmline.context.extractive import prose
from warmline.text import cues
from warmline.text.tokens import estimate

BODY = -1
"""The parent of what a message said or a tool returned."""
ARGS = -2
"""The parent of a call's arguments."""
SHARED = "in each"
"""The key of the fields that all records of a list have in common."""

Choice: TypeAlias = dict[int, set[int]]
"""For each note that is shown, by its place, the details that are."""


class Detail(Struct, frozen=True, omit_defaults=True):
    """A sentence, a field, or a container of other details, which follow it."""

    key: str
    value: str
    rank: float
    """Its place in the queue for the budget: lower goes sooner."""
    parent: int = BODY
    anchor: bool = False
    """It says what its siblings are about, so none of them is shown without it."""
    place: int = 0
    """Among the sentences of a message, so that a gap can be marked."""
    members: int = 0
    """How many a list had, so that a part of it does not pass for the whole."""


class Note(Struct, frozen=True, omit_defaults=True, dict=True):
    """One line of a summary: what someone said, or a call with its outcome."""

    at: int
    kind: Literal["system", "user", "assistant", "narration", "result", "error", "unanswered"]
    """`narration` is what the assistant said beside a call, and `assistant` a reply that ended its turn."""
    details: tuple[Detail, ...]
    tool: str = ""
    in_view: bool = False
    """The message itself is shown. Its note is here for what goes with it, and is never stored."""

    @cached_property
    def _anchors_below(self) -> dict[int, list[int]]:
        below: dict[int, list[int]] = {}
        for at, detail in enumerate(self.details):
            if detail.anchor:
                below.setdefault(detail.parent, []).append(at)
        return below

    @cached_property
    def _outer_anchors(self) -> set[int]:
        """Those that go with any detail."""
        anchors: set[int] = set()
        self._add_anchors(anchors, [BODY, ARGS])
        return anchors

    @cached_property
    def text(self) -> str:
        return " ".join(detail.value for detail in self.details)

    @cached_property
    def tokens(self) -> int:
        return estimate(self.text)

    @cached_property
    def has_codes(self) -> bool:
        return bool(prose.codes(self.text))

    @cached_property
    def questions(self) -> list[int]:
        """The details that ask something."""
        return [at for at, detail in enumerate(self.details) if cues.asks(detail.value)]

    @cached_property
    def written(self) -> dict[tuple[object, frozenset[int]], str]:
        """Its texts so far, by writer and details. A search for what fits asks for most of them again."""
        return {}

    @property
    def is_speech(self) -> bool:
        return self.kind in ("system", "user", "assistant", "narration")

    def is_argument(self, at: int) -> bool:
        while at >= 0:
            at = self.details[at].parent
        return at == ARGS

    def only(self, chosen: Collection[int]) -> Note:
        """The note with just those details, which must include their parents."""
        places = {old: new for new, old in enumerate(sorted(chosen))}
        details = []
        for old in places:
            detail = self.details[old]
            details.append(replace(detail, parent=places.get(detail.parent, detail.parent)))
        return replace(self, details=tuple(details))

    def sooner(self, head_start: float) -> Note:
        details = tuple(replace(detail, rank=detail.rank - head_start) for detail in self.details)
        return replace(self, details=details)

    def with_setting(self, chosen: Collection[int]) -> set[int]:
        """Those details, their parents, and the anchors that go with them."""
        needed = set(self._outer_anchors)
        added = []
        for at in chosen:
            while at >= 0 and at not in needed:
                needed.add(at)
                added.append(at)
                at = self.details[at].parent
        self._add_anchors(needed, added)
        return needed

    def _add_anchors(self, needed: set[int], parents: list[int]) -> None:
        for parent in parents:  # It grows, since an anchor brings the anchors below it.
            for at in self._anchors_below.get(parent, ()):
                if at not in needed:
                    needed.add(at)
                    parents.append(at)


def joined(choices: Iterable[Choice]) -> Choice:
    """A new choice with all that those have."""
    union: Choice = {}
    for choice in choices:
        for n, details in choice.items():
            if n in union:
                union[n] |= details
            else:
                union[n] = set(details)
    return union


def write_notes(notes: list[Note]) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(notes))


def read_notes(data: msgspec.Raw) -> list[Note]:
    """The notes that a milestone keeps."""
    stored: list[Note] | str = msgspec.json.decode(data, type=list[Note] | str)
    if isinstance(stored, list):
        return stored
    # Format 1 has them as JSON within a string, with each note and each detail as an array.
    notes = []
    for at, kind, details, *tool in msgspec.json.decode(stored):
        notes.append(Note(at, kind, tuple(Detail(*fields) for fields in details), *tool))
    return notes

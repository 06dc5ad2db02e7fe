"""Quoting messages so that none is misread for lack of those around it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence

from warmline.context.extractive import reading, writing
from warmline.context.extractive.dialogue import Dialogue
from warmline.context.extractive.notes import Choice, Note
from warmline.context.turns import index_of
from warmline.sessions.message import Message

_LATER_REMARKS = 3


class Quoter:
    def __init__(self, messages: Sequence[Message]) -> None:
        self._messages = messages
        self._notes: list[Note] = []
        self._note_of: dict[int, int] = {}
        """By the place of its message. One with no letters or digits has no note."""
        most = reading.details_per_message(len(messages))
        for place, message in enumerate(messages):
            if note := reading.read_speech(index_of(message), message, most):
                self._note_of[place] = len(self._notes)
                self._notes.append(note)
        self._dialogue = Dialogue(self._notes)
        self._remarks = [n for n in range(len(self._notes)) if self._dialogue.is_standing(n)]
        """What the user said that was only acknowledged."""

    def quote(self, places: Collection[int]) -> list[tuple[Message, str]]:
        """Those messages whole, and the sentences of others that they need, in order."""
        needed: Choice = {}
        for place in self._note_of.keys() & places:
            for choice in self._needs(self._note_of[place]):
                for n, details in choice.items():
                    needed.setdefault(n, set()).update(details)
        texts = {
            place: writing.sentences(self._notes[n], needed[n])
            for place, n in self._note_of.items()
            if n in needed
        }
        texts.update((place, self._messages[place].text) for place in places)
        return [(self._messages[place], texts[place]) for place in sorted(texts)]

    def _needs(self, n: int) -> Iterator[Choice]:
        """A retraction need share no word with what it takes back, and may come some turns later."""
        yield self._dialogue.needs(n)
        later = bisect_right(self._remarks, n)
        for remark in self._remarks[later : later + _LATER_REMARKS]:
            yield self._dialogue.turn(remark)

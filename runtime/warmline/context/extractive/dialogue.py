"""What the user and the assistant said, and which of it cannot be shown alone.

All of this rests on the order of the turns, on lengths and on punctuation, so it holds in any language.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias

from warmline.context.extractive import prose
from warmline.context.extractive.notes import BODY, Choice, Note, joined
from warmline.text import words
from warmline.text.tokens import estimate

_SHORT_ANSWER = 20
"""Tokens up to which a message with no identifier may mean nothing without the turn before it."""
_SHORT_REPLY = 40
"""Tokens up to which a reply is kept whole as a question or an outcome."""
_SHORT_LEAD = 6
"""Tokens of an opening such as "Done!", which needs the sentence after it."""
_OPTIONS = 160
"""Tokens of the options that a short answer may have picked from."""
_RESTATED = 3
"""Words that any answer may share with its question, such as "please" and "option"."""
_RARE = 3
"""A word in no more of the user's messages than this says that they are about the same thing."""
_SAME_WORDS = 0.3
_MOST_FOLLOW_UPS = 6
_READ = 400
"""Characters of a message that are compared with others."""

_Requests: TypeAlias = tuple[int | None, int | None]
"""The note itself if the user wrote it, and the user's next message."""


class Dialogue:
    """The speech among some notes. Places are those of the notes."""

    def __init__(self, notes: Sequence[Note]) -> None:
        self._notes = notes
        self._next_request: dict[int, int] = {}
        self._reply_before: dict[int, int] = {}
        self._reply_after: dict[int, int] = {}
        self._needs: dict[_Requests, Choice] = {}
        self._turns: dict[int, Choice] = {}
        self._find_turns()
        self._subjects = {
            n: _subjects(note.text[:_READ]) for n, note in enumerate(notes) if note.kind == "user"
        }
        self._mentions: dict[str, list[int]] = defaultdict(list)
        for n, subjects in self._subjects.items():
            for subject in subjects:
                self._mentions[subject].append(n)

    def needs(self, n: int) -> Choice:
        """What has to be shown with any part of that note, so that it is not misread.

        A request brings the question that it answers, how it ended, and what the user said next or later
        about it, since that may take it back. A reply brings what the user said to it.
        """
        own = n if self._notes[n].kind == "user" else None
        requests = (own, self._next_request.get(n))
        if requests not in self._needs:
            self._needs[requests] = joined(map(self.turn, self._with_follow_ups(requests)))
        return self._needs[requests]

    def turn(self, request: int) -> Choice:
        """A user's message with the question that it answers and how it ended."""
        if request not in self._turns:
            self._turns[request] = self._gather_turn(request)
        return self._turns[request]

    def _gather_turn(self, request: int) -> Choice:
        needed = {request: _gist(self._notes[request])}
        if request in self._reply_before:
            before = self._reply_before[request]
            if question := _question(self._notes[before], self._notes[request]):
                needed[before] = question
        if request in self._reply_after:
            after = self._reply_after[request]
            if outcome := _outcome(self._notes[request], self._notes[after]):
                needed[after] = outcome
        return {n: self._notes[n].with_setting(details) for n, details in needed.items()}

    def is_standing(self, n: int) -> bool:
        """Whether it is a user's message that set no work going and was only acknowledged, as a rule is."""
        if n not in self._reply_after:
            return False
        request = self._notes[n]
        reply = self._notes[self._reply_after[n]]
        if reply.at > request.at + 1 or request.questions or reply.questions:
            return False
        return reply.tokens <= _SHORT_ANSWER

    def is_answer(self, n: int) -> bool:
        """Whether it is a user's message that needs the question before it."""
        if n not in self._reply_before:
            return False
        if self._notes[n].tokens <= _SHORT_LEAD:
            return True
        return _is_short(self._notes[n]) and bool(self._notes[self._reply_before[n]].questions)

    def _find_turns(self) -> None:
        request = None
        replies: list[int] = []
        for n, note in enumerate(self._notes):
            if note.kind == "assistant":
                replies.append(n)
                if request is not None and self._notes[n - 1].kind != "assistant":
                    self._reply_after[request] = n
            elif note.kind == "user":
                if request is not None:
                    self._next_request[request] = n
                self._next_request.update(dict.fromkeys(replies, n))
                if replies and self._notes[replies[-1]].at == note.at - 1:
                    self._reply_before[n] = replies[-1]
                request = n
                replies = []

    def _with_follow_ups(self, requests: _Requests) -> list[int]:
        """Those messages, and later ones that come back to one of them or are too short to stand alone."""
        found = [n for n in requests if n is not None]
        for n in found:  # It grows as it is read.
            if len(found) >= _MOST_FOLLOW_UPS:
                break
            later = self._returns_to(n)
            following = self._next_request.get(n)
            if following is not None and _is_short(self._notes[following]):
                later.append(following)
            found += sorted(set(later) - set(found))
        return found

    def _returns_to(self, request: int) -> list[int]:
        """The user's later messages that share an uncommon identifier with it, or many of their words."""
        shared: dict[int, list[str]] = defaultdict(list)
        for subject in self._subjects[request]:
            if len(self._mentions[subject]) <= _RARE:
                for n in self._mentions[subject]:
                    shared[n].append(subject)
        return [
            n
            for n, subjects in shared.items()
            if n > request
            and (any(map(prose.is_code, subjects)) or len(subjects) >= _SAME_WORDS * len(self._subjects[n]))
        ]


def _subjects(text: str) -> set[str]:
    return {*prose.codes(text), *(word for word in words.split(text) if len(word) > 3 or not word.isascii())}


def _gist(request: Note) -> set[int]:
    """Its anchors. Notes in store format 1 have none."""
    return request.with_setting(()) or set(range(len(request.details)))


def _is_short(request: Note) -> bool:
    return len(request.text) <= _READ and request.tokens <= _SHORT_ANSWER and not request.has_codes


def _question(reply: Note, answer: Note) -> set[int]:
    """The sentences of a reply that the user's next message answers, with the options if it is short."""
    asking = reply.questions[-2:]
    if not _is_short(answer):
        if answer.questions or answer.has_codes:
            return set()  # It has a subject of its own.
        if answer.in_view and not asking:
            return {len(reply.details) - 1}  # "Please confirm." asks too.
        return set(asking[-1:])
    if reply.tokens <= _SHORT_REPLY:
        return set(range(len(reply.details)))
    chosen = {*asking} or {len(reply.details) - 1}
    if _restates(answer.text, " ".join(reply.details[at].value for at in chosen)):
        return chosen
    room = _OPTIONS
    listed = [at for at, detail in enumerate(reply.details) if prose.is_numbered(detail.value)]
    for at in listed or reversed(range(min(chosen))[-2:]):
        room -= estimate(reply.details[at].value)
        if room >= 0:
            chosen.add(at)
    return chosen


def _restates(answer: str, question: str) -> bool:
    """Whether the answer says in the question's words what it agrees to, and so needs no options."""
    own = _subjects(answer)
    return len(own & _subjects(question)) > max(_RESTATED, len(own) // 2)


def _outcome(request: Note, reply: Note) -> set[int]:
    """The start of the reply that ended a request's turn. One that only asks back has ended nothing."""
    if reply.at == request.at + 1 and (reply.questions or reply.tokens > _SHORT_ANSWER):
        return set()
    if reply.tokens <= _SHORT_REPLY:
        return set(range(len(reply.details)))
    outer = [at for at, detail in enumerate(reply.details) if detail.parent == BODY]
    # A line that only announces a list does not say how anything ended.
    first, *rest = [at for at in outer if not reply.details[at].value.endswith(prose.COLONS)] or outer
    lead = reply.details[first].value
    if estimate(lead) <= _SHORT_LEAD:
        return {first, *rest[:1]}
    return {first}

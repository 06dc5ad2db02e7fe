"""Splitting what leaves the view into milestones, and keeping all milestones within their room."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from msgspec.structs import replace

from warmline.context.extractive import reading, writing
from warmline.context.extractive.notes import Choice, Note, read_notes, write_notes
from warmline.context.extractive.ranking import DetailRanking
from warmline.context.turns import index_of, is_request
from warmline.context.view import MilestoneSummary
from warmline.sessions import measure
from warmline.sessions.identity import span_handle
from warmline.sessions.message import Message
from warmline.text.tokens import estimate

_MOST = 8
_ROOM_FOR_ONE = 400
_ROOM_FOR_TWO = 600
"""From here on the latest request stands between what came before it and after it."""
_ROOM_FOR_WRITTEN = 100
"""Merging loses a model's summary, so each of those makes do with less."""
_SHORTEST = 6
"""Messages in a milestone, unless it is the last."""
_LONG_LOOP = 24
"""Messages after which a tool loop is split, though no user spoke."""
_UNREAD = 0.3
"""The head start of a result that the model has yet to read."""
_NOTES_BEYOND_ROOM = 3000
"""Notes hold more than is shown, since room comes back when a large result leaves the view."""


@dataclass(slots=True)
class _MilestoneDraft:
    start: int
    end: int
    notes: list[Note] = field(default_factory=list)
    written: MilestoneSummary | None = None
    """A model's summary of exactly these notes."""


def least_tokens(uid: str, upto: int) -> int:
    """Tokens that are enough to say that turns are missing, and where they are."""
    return _tokens(writing.heading(span_handle(uid, upto, upto)))


def rewrite(
    old: Sequence[MilestoneSummary],
    leaving: Sequence[Message],
    staying: Sequence[Message],
    uid: str,
    room: int,
    focus: str,
) -> tuple[MilestoneSummary, ...]:
    """Milestones that cover the old ones and `leaving` within `room`, which is `least_tokens` or more.

    They do not repeat what `staying` shows, and prefer what bears on `focus`.
    """
    by_models = sum(milestone.by != "extractive" for milestone in old)
    most = max(1, room // _ROOM_FOR_ONE, min(by_models + 1, room // _ROOM_FOR_WRITTEN))
    request = max((index_of(message) for message in staying if is_request(message)), default=0)
    if room >= _ROOM_FOR_TWO and any(index_of(message) > request for message in leaving):
        most = max(most, 2)
    drafts = _draft_milestones(old, leaving, min(most, _MOST), request)
    free = _keep_written(drafts, uid, room)
    written = [draft.written for draft in drafts if draft.written]
    shown = "\n".join([*map(measure.searchable_text, staying), *(milestone.summary for milestone in written)])
    in_view = _requests_in_view(staying)
    extractive = _ExtractiveSummaries([draft for draft in drafts if not draft.written], uid, in_view)
    milestones = [*written, *extractive.within(free, shown, focus)]
    return tuple(sorted(milestones, key=lambda milestone: milestone.start))


def tokens_for_unread(
    unread: Sequence[Note],
    old: Sequence[MilestoneSummary],
    leaving: Sequence[Message],
    staying: Sequence[Message],
    room: int,
    focus: str,
) -> int:
    """What the digests of the newest results get of `room`, when their details compete with the past's."""
    past = [note for milestone in old for note in read_notes(milestone.notes)]
    past += [*reading.read(leaving), *_requests_in_view(staying)]
    notes = [*sorted(past, key=lambda note: note.at), *(note.sooner(_UNREAD) for note in unread)]

    def digests(choice: Choice) -> int:
        return sum(estimate(writing.output(notes[n], choice[n])) for n in choice if n >= len(past))

    def fits(choice: Choice) -> bool:
        lines = writing.lines((notes[n], choice[n]) for n in sorted(choice) if n < len(past))
        return estimate("\n".join(lines)) + digests(choice) <= room

    shown = "\n".join(map(measure.text_without_results, staying))
    return digests(DetailRanking(notes, room, shown=shown, focus=focus).within(fits))


def _requests_in_view(staying: Sequence[Message]) -> list[Note]:
    requests = reading.read([message for message in staying if is_request(message)])
    return [replace(note, in_view=True) for note in requests]


class _ExtractiveSummaries:
    """The extractive milestones. They share one budget, so each gets as much as it has to say."""

    def __init__(self, drafts: Sequence[_MilestoneDraft], uid: str, in_view: Sequence[Note]) -> None:
        self._uid = uid
        self._notes: list[Note] = []
        self._drafts: list[tuple[_MilestoneDraft, range]] = []
        """Each with the places of its own notes among `_notes`."""
        for draft in drafts:
            start = len(self._notes)
            within = [note for note in in_view if note.at < draft.end]
            in_view = in_view[len(within) :]
            self._notes += sorted([*draft.notes, *within], key=lambda note: note.at)
            self._drafts.append((draft, range(start, len(self._notes))))
        self._notes += in_view[:1]  # It may answer the last question in a summary.

    def within(self, room: int, shown: str, focus: str) -> Iterator[MilestoneSummary]:
        def fits(choice: Choice) -> bool:
            return sum(_tokens(self._write(draft, own, choice)) for draft, own in self._drafts) <= room

        choice = DetailRanking(self._notes, room, shown=shown, focus=focus).within(fits)
        stored = DetailRanking(self._notes, room + _NOTES_BEYOND_ROOM).everything()
        for n, details in choice.items():
            stored.setdefault(n, set()).update(details)
        for draft, own in self._drafts:
            notes = [
                self._notes[n].only(stored[n]) for n in own if n in stored and not self._notes[n].in_view
            ]
            yield MilestoneSummary(
                draft.start, draft.end, self._write(draft, own, choice), notes=write_notes(notes)
            )

    def _write(self, draft: _MilestoneDraft, own: range, choice: Choice) -> str:
        chosen = [(self._notes[n], choice[n]) for n in sorted(choice) if n in own]
        lines = writing.lines(chosen)
        return "\n".join([writing.heading(span_handle(self._uid, draft.start, draft.end)), *lines])


def _draft_milestones(
    old: Sequence[MilestoneSummary], leaving: Sequence[Message], most: int, request: int
) -> list[_MilestoneDraft]:
    """If it can be helped none spans the latest `request`, which would then come before what led to it."""
    drafts = [_draft_from(milestone) for milestone in old]
    covered = drafts[-1].end if drafts else 0
    new = [message for message in leaving if index_of(message) >= covered]
    shortest = max(_SHORTEST, len(new) // most)
    drafts += _split([message for message in new if index_of(message) < request], shortest)
    drafts += _split([message for message in new if index_of(message) >= request], shortest)
    _assign_notes(drafts, leaving)
    while len(drafts) > most:
        _merge_two(drafts, request)
    return drafts


def _draft_from(milestone: MilestoneSummary) -> _MilestoneDraft:
    draft = _MilestoneDraft(milestone.start, milestone.end, read_notes(milestone.notes))
    if milestone.by != "extractive":
        draft.written = milestone
    return draft


def _split(messages: Sequence[Message], shortest: int) -> list[_MilestoneDraft]:
    """A milestone is finished when the user speaks again, or when a long tool loop takes its next step."""
    drafts: list[_MilestoneDraft] = []
    for message in messages:
        at = index_of(message)
        if not drafts or _begins_milestone(message, drafts[-1], shortest):
            drafts.append(_MilestoneDraft(at, at))
        drafts[-1].end = at + 1
    return drafts


def _begins_milestone(message: Message, last: _MilestoneDraft, shortest: int) -> bool:
    if message.results:
        return False
    at = index_of(message)
    # A gap is a message that stays in the view, and those are mostly requests.
    if is_request(message) or at > last.end:
        return at - last.start >= shortest
    return at - last.start >= max(shortest, _LONG_LOOP)


def _assign_notes(drafts: list[_MilestoneDraft], leaving: Sequence[Message]) -> None:
    """Hands out the notes. A message that was kept so far joins the milestone of its time."""

    def draft_at(at: int) -> _MilestoneDraft:
        return next(draft for draft in drafts if at < draft.end)

    for at in map(index_of, leaving):
        draft = draft_at(at)
        draft.start = min(draft.start, at)
        draft.written = None
    for note in reading.read(leaving):
        draft_at(note.at).notes.append(note)
    for draft in drafts:
        draft.notes.sort(key=lambda note: note.at)


def _merge_two(drafts: list[_MilestoneDraft], request: int) -> None:
    """Joins the neighbours that are shortest for their age, so that detail thins out towards the past.

    Those that no model wrote go first, and then those on one side of `request`.
    """
    now = drafts[-1].end
    costs = []
    for first, second in pairwise(drafts):
        is_written = bool(first.written or second.written)
        length = (second.end - first.start) / (1 + now - second.start)
        costs.append((is_written, first.end <= request < second.start, length))
    at = costs.index(min(costs))
    first, second = drafts[at : at + 2]
    drafts[at : at + 2] = [_MilestoneDraft(first.start, second.end, first.notes + second.notes)]


def _keep_written(drafts: list[_MilestoneDraft], uid: str, room: int) -> int:
    """Gives up models' summaries, oldest first, until the others have a fair share. Returns that share."""
    if not drafts:
        return room
    fair = max(least_tokens(uid, drafts[-1].end), room // (2 * len(drafts)))
    while True:
        written = [draft for draft in drafts if draft.written]
        free = room - sum(_tokens(draft.written.summary) for draft in drafts if draft.written)
        if not written or free >= fair * (len(drafts) - len(written)):
            return free
        written[0].written = None


def _tokens(summary: str) -> int:
    return measure.text_message("user", summary).tokens

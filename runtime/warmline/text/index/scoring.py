"""How well each candidate answers a query. No I/O.

In a conversation a turn rarely stands alone: its subject was named in the question before it, or in the
reply after. So a candidate is read with its neighbours. A document in no session is its own surroundings.

It also scores for a speaker or a date that the query names. Dates are read in English.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log
from typing import TypeAlias

from warmline.text import cues, words
from warmline.text.ranking import nearness

REACH = 2
"""How many neighbours on each side bear on a document."""

# What a word counts for in the document that many places on, and in a question just before.
_SHARES = {-2: 0.5, -1: 0.6, 1: 0.5, 2: 0.3}
_QUESTION_SHARE = 0.9

# The weights are log-odds, rounded from a fit to two conversations of LoCoMo. bench/recall.py measures them.
_WORDS_NEARBY = 5.0
_WORDS_IN_SESSION = 1.5
_MEANING = 2.0
_MEANING_NEARBY = 3.0
_MEANING_OF_QUESTION = 1.5
_SPEAKER_NAMED = 2.4
_TELLS_WHEN = 2.0
_IN_PERIOD = 1.5
_SUBSTANCE = 0.7
_ONLY_ASKS = -0.3

_FULL_LENGTH = 300
_TOLD_WITHIN = 7 * cues.DAY
"""People tell of an event some days after it."""


@dataclass(frozen=True, slots=True)
class Candidate:
    row: int
    session: bytes | None
    place: int | None
    speaker: str | None
    at: float | None
    length: int
    asks: bool
    dated: bool


_Scores: TypeAlias = Mapping[int, float]
_Readers: TypeAlias = Mapping[int, list[tuple[int, float]]]
"""For each row, the rows that are read with it, itself too, and what its words count for there."""


def score(
    query: str, candidates: Sequence[Candidate], terms: Sequence[_Scores], cosines: _Scores
) -> dict[int, float]:
    """By row. `terms` has each query word's BM25 scores. Without `cosines`, words alone decide."""
    readers = _readers(candidates)
    signals = [
        (_WORDS_NEARBY, _words_nearby(readers, terms)),
        (_WORDS_IN_SESSION, _words_in_session(candidates, terms)),
        (1.0, _meaning(candidates, readers, cosines)),
        (1.0, _form(query, candidates)),
    ]
    return {row: sum(weight * signal.get(row, 0) for weight, signal in signals) for row in readers}


def _readers(candidates: Sequence[Candidate]) -> _Readers:
    rows = {(each.session, each.place): each.row for each in candidates}
    readers = {each.row: [(each.row, 1.0)] for each in candidates}
    for each in candidates:
        for step, share in _SHARES.items():
            if each.place and (reader := rows.get((each.session, each.place - step))):
                is_question_before = each.asks and step == -1
                readers[each.row].append((reader, _QUESTION_SHARE if is_question_before else share))
    return readers


def _words_nearby(readers: _Readers, terms: Sequence[_Scores]) -> _Scores:
    """Each word counts once, where it is strongest, so covering the query beats repeating part of it."""
    totals: dict[int, float] = defaultdict(float)
    for term in terms:
        best: dict[int, float] = defaultdict(float)
        for row, found in term.items():
            for reader, share in readers[row]:
                best[reader] = max(best[reader], share * found)
        for row, found in best.items():
            totals[row] += found
    return _relative(totals)


def _words_in_session(candidates: Sequence[Candidate], terms: Sequence[_Scores]) -> _Scores:
    sessions = {each.row: each.session or each.row for each in candidates}
    totals: dict[bytes | int, float] = defaultdict(float)
    for term in terms:
        best = {sessions[row]: term[row] for row in sorted(term, key=term.__getitem__)}
        for session, found in best.items():
            totals[session] += found
    return _relative({row: totals[session] for row, session in sessions.items()})


def _meaning(candidates: Sequence[Candidate], readers: _Readers, cosines: _Scores) -> _Scores:
    own = dict(zip(readers, nearness([cosines.get(each.row) for each in candidates]), strict=True))
    nearby = dict(own)
    answered = dict(own)
    for row, near in own.items():
        for reader, share in readers[row]:
            nearby[reader] = max(nearby[reader], near)
            if share == _QUESTION_SHARE:
                answered[reader] = max(answered[reader], near)
    return {
        row: _MEANING * near + _MEANING_NEARBY * nearby[row] + _MEANING_OF_QUESTION * (answered[row] - near)
        for row, near in own.items()
    }


def _form(query: str, candidates: Sequence[Candidate]) -> _Scores:
    """Who spoke, when, and whether the turn says much."""
    asked = set(words.terms(query))
    when = cues.asks_when(query)
    period = cues.period(query)
    named = {name for name in {each.speaker for each in candidates} if name and asked & {*words.split(name)}}

    def about_named(each: Candidate) -> bool:
        # A fact has no speaker, and must not lose to every turn of the person that the query is about.
        if each.speaker:
            return each.speaker in named
        return bool(named)

    def in_period(each: Candidate) -> bool:
        return bool(period and each.at is not None and period[0] <= each.at < period[1] + _TOLD_WITHIN)

    return {
        each.row: _SPEAKER_NAMED * about_named(each)
        + _TELLS_WHEN * (when and each.dated)
        + _IN_PERIOD * in_period(each)
        + _SUBSTANCE * _substance(each)
        + _ONLY_ASKS * each.asks
        for each in candidates
    }


def _substance(candidate: Candidate) -> float:
    """BM25 and cosines both favour short texts, but a short turn is mostly a greeting or a nod."""
    is_turn = candidate.session is not None and candidate.speaker is not None
    length = _FULL_LENGTH
    if is_turn:
        length = min(candidate.length, _FULL_LENGTH)
    return log(1 + length / 20)


def _relative(scores: _Scores) -> _Scores:
    best = max(scores.values(), default=0) or 1
    return {row: found / best for row, found in scores.items()}

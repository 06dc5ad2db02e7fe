"""How well each candidate answers a query. No I/O.

In a conversation a turn rarely stands alone: its subject was named in the question before it, or in the
reply after. So a candidate is read with its neighbours.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from warmline.text import words
from warmline.text.ranking import nearness

REACH = 2
"""How many neighbours on each side bear on a document."""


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


def score(
    query: str,
    candidates: Sequence[Candidate],
    terms: Sequence[Mapping[int, float]],
    cosines: Mapping[int, float],
) -> dict[int, float]:
    places = {(each.session, each.place): each.row for each in candidates}
    near = nearness([cosines.get(each.row) for each in candidates])
    named, scores = set(words.split(query)), {}
    for each in candidates:
        around = [places.get((each.session, each.place + step), 0) for step in (-1, 1)] if each.place else []
        scores[each.row] = sum(
            term.get(each.row, 0) + 0.4 * sum(term.get(row, 0) for row in around) for term in terms
        )
    best = max(scores.values(), default=0) or 1
    return {
        each.row: (scores[each.row] / best + meaning) * (1.3 if (each.speaker or "").lower() in named else 1)
        for each, meaning in zip(candidates, near, strict=True)
    }

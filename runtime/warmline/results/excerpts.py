"""Previews of logs and prose: the head, the tail, the errors and the lines that bring new identifiers."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice, takewhile
from math import log2
from typing import TypeAlias

from warmline.results import salience
from warmline.results.fitting import CUT, largest
from warmline.text.tokens import fits

_Span: TypeAlias = tuple[int, int]

# A line, or as much of a long line as ends at a sentence, or else at a word.
_PASSAGE = re.compile(
    r"\S(?:[^\n]{0,160}(?=\n|\Z)|[^\n]{20,160}?(?:[.!?;](?= )|[\u3002\uff01\uff1f])|[^\n]{40,160}(?= )|[^\n]{0,160})"
)
_TROUBLE = re.compile(
    r"\b(?:error|fatal|panic|fail(?:ed|ure)?|traceback|critical|denied)\b|(?:Error|Exception)\b|ERR\b|ERROR|F[AI]{2}L"
    r"|\b(?:FATAL|CRITICAL|PANIC|Fatal|Failed|Traceback)\b"
)
_TROUBLE_STEMS = (
    "rror",
    "ERR",
    "ail",
    "FAIL",
    "atal",
    "FATAL",
    "xception",
    "raceback",
    "anic",
    "CRITICAL",
    "denied",
)
_DIGITS = re.compile(r"\d+")
_MOST_SUSPECTS = 2000
_TAIL, _ERROR, _IDENTIFIER = 1.0, 0.1, 0.2
_SCANNED = 200_000


class Excerpts:
    """One text, ranked once, to be shown at any budget."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._spans = _by_rank(text)

    def within(self, max_tokens: int) -> str:
        """Passages in their order, with a mark for each gap, in at most `max_tokens`."""
        spans = self._spans[:max_tokens]
        taken = largest(len(spans), lambda taken: fits(self._join(spans[:taken]), max_tokens))
        chosen = spans[:taken]
        if taken < len(spans):
            start, end = spans[taken]
            stops = self._stops(start, end)
            part = largest(
                len(stops), lambda n: fits(self._join([*chosen, (start, stops[n - 1])]), max_tokens)
            )
            chosen += [(start, stops[part - 1])] if part else []
        return self._join(chosen) if chosen else CUT

    def _stops(self, start: int, end: int) -> list[int]:
        """Where a passage may be cut. Half an identifier would pass for a whole one, so at spaces if any."""
        spaces = [at for at in range(start + 1, end) if self._text[at] == " "]
        return spaces or list(range(start + 1, end))

    def _join(self, spans: list[_Span]) -> str:
        parts, at = [], 0
        for start, end in sorted(spans):
            parts += [self._gap(at, start), self._text[start:end]]
            at = end
        return "".join(parts) + self._gap(at, len(self._text)).rstrip()

    def _gap(self, start: int, end: int) -> str:
        """Space as it is; otherwise a mark, which tells the size of a gap that is worth the tokens."""
        size = end - start
        if size < 80 and not self._text[start:end].strip():
            return self._text[start:end]
        mark = f"[{CUT}{size} chars]" if size > 1000 else CUT
        return f" {mark}\n" if self._text[start : start + 1] == "\n" else f"{mark} "


def _by_rank(text: str) -> list[_Span]:
    head = [match.span() for match in takewhile(lambda m: m.start() < _SCANNED, _PASSAGE.finditer(text))]
    head_end = head[-1][1] if head else 0
    tail_start = max(head_end, len(text) - _SCANNED)
    passages = head + [match.span() for match in _PASSAGE.finditer(text, tail_start)]
    ranks = {
        span: min(log2(1 + index), _TAIL + 1.5 * log2(len(passages) - index))
        for index, span in enumerate(passages)
    }
    suspects = sorted([*passages, *_suspects(text, head_end, tail_start)])
    for first, spans in ((_ERROR, _errors(text, suspects)), (_IDENTIFIER, _introductions(text, head))):
        for index, span in enumerate(spans):
            rank = first + log2(1 + index) / 2
            ranks[span] = min(rank, ranks.get(span, rank))
    return sorted(ranks, key=ranks.__getitem__)


def _suspects(text: str, start: int, end: int) -> list[_Span]:
    """Lines that may report an error, in a stretch too long to split. Plain searches are far the quickest."""
    found: dict[int, int] = {}
    for stem in _TROUBLE_STEMS:
        for match in islice(re.compile(stem).finditer(text, start, end), _MOST_SUSPECTS):
            reach = max(start, match.start() - 120)
            first = max(reach, text.rfind("\n", reach, match.start()) + 1)
            if passage := _PASSAGE.search(text, first, end):
                found[passage.start()] = passage.end()
    apart: list[_Span] = []
    for span in sorted(found.items()):
        if not apart or span[0] >= apart[-1][1]:
            apart.append(span)
    return apart


def _errors(text: str, spans: list[_Span]) -> Iterator[_Span]:
    """The first of each kind: lines that differ only in their numbers say the same."""
    seen: set[str] = set()
    for start, end in spans:
        if _TROUBLE.search(text, start, end) and (kind := _DIGITS.sub("", text[start:end])) not in seen:
            seen.add(kind)
            yield start, end


def _introductions(text: str, spans: list[_Span]) -> Iterator[_Span]:
    seen: set[str] = set()
    for start, end in spans:
        found = salience.identifiers(text[start:end])
        if not seen.issuperset(found):
            seen.update(found)
            yield start, end

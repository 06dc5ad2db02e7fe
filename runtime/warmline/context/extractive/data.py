"""Arguments and tool output as a tree of facts, whether they are JSON, a repr or text."""

from __future__ import annotations

import re
from itertools import islice
from math import log2

from msgspec.structs import replace

from warmline.context.extractive import prose
from warmline.context.extractive.notes import ARGS, BODY, Fact
from warmline.results import salience
from warmline.results.pruning import decoded
from warmline.values import Json, as_text

_IDENTIFIER = 1.0
_DEEPEST = 8
_LONGEST_VALUE = 100
_LONGEST_LINK = 300
_MOST_LINES = 3000
_SURPLUS = 4
"""How many facts are read for each one that may be kept."""
_FIELD = re.compile(r"""\**([A-Za-z_][\w -]{0,30}?)\**:\**(?: +(.*))?""")
_BULLET = re.compile(r"(?:[-*•]|\d{1,3}[.)]) +")
_TOKEN = re.compile(r"[\w./:@~+-]{2,200}", re.ASCII)
_TROUBLE = re.compile(r"\b(?:error|failed|failure|exception|denied|fatal|not found)\b", re.IGNORECASE)
_FAILURE = re.compile(r"\W{0,3}(?:\w*error|\w*exception|failed|traceback|fatal)\b", re.IGNORECASE)


def read_output(text: str) -> tuple[Json, bool]:
    """What a tool said, out of its wrappings, and whether that reads as a failure."""
    value = decoded(text)
    if isinstance(value, dict) and value.get("isError") is True and "content" in value:
        return value["content"], True
    if isinstance(value, dict):
        return value, bool(value.get("error"))
    return value, isinstance(value, str) and _FAILURE.match(value) is not None


def facts_of(args: Json, output: Json, most: int) -> list[Fact]:
    """Parents come before their children. Either of `args` and `output` may be None."""
    tree = _Tree(_SURPLUS * most)
    if args is not None:
        tree.add_arguments(args)
    if isinstance(output, str):
        tree.add_text(output, BODY, 0)
    elif output in ([], {}):
        tree.facts.append(Fact("", as_text(output), 2.0))
    elif output is not None:
        tree.add_members(output, "", BODY, 0, 0)
    return tree.facts


class _Tree:
    def __init__(self, most: int) -> None:
        self.facts: list[Fact] = []
        self._most = most

    def add_arguments(self, args: Json) -> None:
        self.add_members(args, "", ARGS, 0, 0)
        for at, fact in enumerate(self.facts):
            # What the model passed once, it is likely to pass again.
            if _TOKEN.fullmatch(fact.value) and len(fact.value) > 3:
                named = fact.parent == ARGS and at < 3
                self.facts[at] = replace(fact, rank=min(fact.rank, 1.6) - 0.4, anchor=fact.anchor or named)
        self._most += len(self.facts)

    def add_members(self, value: Json, key: str, parent: int, delay: float, depth: int) -> None:
        first = len(self.facts)
        if isinstance(value, dict):
            for name, member in islice(value.items(), self._most):
                self._add(prose.clip(name, 80), name, member, parent, delay, depth)
            self._choose_anchor(parent, first)
        elif isinstance(value, list):
            for n, member in enumerate(value[: self._most]):
                later = (0.35 if isinstance(member, (dict, list)) else 0.15) * log2(1 + n)
                self._add("", key, member, parent, delay + later, depth)
        else:
            self._add("", key, value, parent, delay, depth)

    def add_text(self, text: str, parent: int, delay: float) -> None:
        """Indentation and bullets give the tree, so that a field stays with the record that it is in."""
        lines = [line for line in text.splitlines() if line.strip()]
        if len(lines) > _MOST_LINES:
            lines = lines[: _MOST_LINES // 2] + lines[-_MOST_LINES // 2 :]
        above: list[tuple[int, int]] = []
        for n, line in enumerate(lines):
            indent, line = len(line) - len(line.lstrip()), line.strip()
            if len(self.facts) >= self._most and not (_TROUBLE.search(line) or n == len(lines) - 1):
                continue
            bullet = _BULLET.match(line)
            while above and above[-1][0] >= indent:
                above.pop()
            under = above[-1][1] if above else parent
            later = delay + 0.12 * log2(1 + n) + 0.5 * max(0, len(above) - 1)
            first, line = len(self.facts), line[bullet.end() :] if bullet else line
            if bullet and _FIELD.fullmatch(line):
                self.facts.append(Fact("", "", salience.NOISE, under))
                above.append((indent, first))
                under, indent, first = first, indent + bullet.end(), first + 1
            self._add_line(line, under, later, edge=n in (0, len(lines) - 1))
            if len(self.facts) > first and len(above) < _DEEPEST:
                opens_record = under == first - 1 >= 0 and bullet is not None
                self.facts[first] = replace(self.facts[first], anchor=opens_record)
                above.append((indent, first))

    def _add_line(self, line: str, parent: int, delay: float, *, edge: bool) -> None:
        field = _FIELD.fullmatch(line)
        if field and len(line) <= 2 * _LONGEST_VALUE and not _TROUBLE.search(line):
            value = (field[2] or "").strip("'\"")
            rank = _rank(field[1], value) if value else salience.NOISE
            self.facts.append(Fact(field[1], _shorten(value), rank + delay, parent))
            return
        for n, sentence in enumerate(prose.sentences(line[: 200 * self._most])):
            rank = 1.5 if _TROUBLE.search(sentence) or prose.codes(sentence) else 2.2 if edge else 4.0
            rank += len(sentence) / 200 + 0.4 * log2(1 + n)
            self.facts.append(Fact("", prose.plain(sentence), rank + delay, parent))

    def _add(self, label: str, key: str, value: Json, parent: int, delay: float, depth: int) -> None:
        at = len(self.facts)
        if at >= self._most and (depth > 0 or not label):
            return
        if isinstance(value, (dict, list)) and value and depth < _DEEPEST:
            # In a map from ids to records, the key is the identifier.
            is_id = prose.is_code(label) and any(map(str.isdigit, label))
            rank = _IDENTIFIER - 0.3 + delay if is_id else salience.NOISE
            self.facts.append(Fact(label, "", rank, parent, members=len(value) * isinstance(value, list)))
            self.add_members(value, key, at, delay + 0.05 + is_id * 0.3, depth + 1)
        elif isinstance(value, str) and len(value) > 3 * _LONGEST_VALUE and label and not _is_link(value):
            self.facts.append(Fact(label, _shorten(value), 3.5 + delay, parent))
            self._add_rest(value, at, delay + 1.5)
        else:
            self.facts.append(
                Fact(label, _shorten(as_text(value) or '""'), _rank(key, value) + delay, parent)
            )

    def _add_rest(self, text: str, parent: int, delay: float) -> None:
        """The sentences of a long value that name something, past the start that is shown anyway."""
        start = self.facts[parent].value
        named = (s for s in prose.sentences(text[:20_000]) if any(c not in start for c in prose.codes(s)))
        for n, sentence in enumerate(islice(named, 8)):
            self.facts.append(Fact("", prose.plain(sentence), 2.0 + delay + 0.4 * n, parent))

    def _choose_anchor(self, parent: int, first: int) -> None:
        if parent < 0 or self.facts[parent].rank < salience.NOISE:
            return
        fields = [at for at in range(first, len(self.facts)) if self.facts[at].parent == parent]
        best = min((at for at in fields if self.facts[at].value), key=self._rank_at, default=None)
        if best is not None:
            self.facts[best] = replace(self.facts[best], anchor=True)

    def _rank_at(self, at: int) -> float:
        return self.facts[at].rank


def _rank(key: str, value: Json) -> float:
    rank = salience.rank(key, value)
    if not isinstance(value, str) or rank >= salience.NOISE:
        return max(rank, 1.5) + 0.3
    if _is_link(value):
        return 2.2 + len(value) / 150
    if not _TOKEN.fullmatch(value):
        is_label = rank <= salience.IDENTIFIER and len(value) <= _LONGEST_VALUE and value[0] != "("
        return 1.8 if is_label else 2.5 if prose.codes(value[:_LONGEST_VALUE]) else max(rank, 3.2)
    if prose.is_code(value):
        return _IDENTIFIER + (-0.2 if rank <= salience.IDENTIFIER else 0.1) + max(0, len(value) - 40) / 60
    if rank <= salience.IDENTIFIER:
        return _IDENTIFIER + 0.2
    return 2.2 if value[0].isalpha() else 3.2


def _is_link(value: str) -> bool:
    return value.startswith(("http://", "https://")) and len(value) <= _LONGEST_LINK and " " not in value


def _shorten(value: str) -> str:
    """A path or a link is of no use unless it is whole."""
    return prose.clip(value, _LONGEST_VALUE if " " in value else _LONGEST_LINK)

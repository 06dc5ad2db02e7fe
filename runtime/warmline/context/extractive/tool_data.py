"""Arguments and tool output as a tree of details, whether they are JSON, a repr or text.

The numbers here are ranks, and delays that are added to them: a lower rank is kept sooner.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import islice
from math import log2
from typing import NamedTuple

from msgspec.structs import replace

from warmline.base.values import Json, as_text
from warmline.context.extractive import prose
from warmline.context.extractive.notes import ARGS, BODY, SHARED, Detail
from warmline.results import cut_off, salience
from warmline.results.pruning import decoded

CUT_OFF = "(the result was cut off)"

_IDENTIFIER = 1.0
_FIGURE = 1.2
_COUNT = 2.2
_BLOCK = 4
"""So many records of a list rank alike, so that they show the same fields and can be compared."""
_DEEPEST = 8
_LONGEST_VALUE = 120
_LONGEST_LINK = 300
_LONGEST_TEXT = 20_000
_MOST_LINES = 3000
_MOST_ANCHORS = 2
_MOST_SENTENCES = 60
_INNER = 0.6
"""The delay for a sentence within a field's long text."""
_FURTHER = 0.2
"""The delay for each doubling of the sentences before one."""
_NAMING_ARGUMENTS = 4
_SURPLUS = 4
"""How many details are read for each one that may be kept."""
_FIELD = re.compile(r"\**([A-Za-z_][\w -]{0,30}?)\**:\**(?: +(.*))?", re.DOTALL)
_BULLET = re.compile(r"(?:[-*•]|\d{1,3}[.)]) +")
_IMAGE = re.compile(r"!\[\]\([^\s()]{1,500}\)")
"""A Markdown image with no caption."""
_FOLD = re.compile(r"\\\n(?:\\(?= ))?")
_PARAGRAPH = re.compile(r"\\n(?:\\n| )+")
_TOKEN = re.compile(r"[\w./:@~+-]{2,200}", re.ASCII)
_NUMBER = re.compile(r"[-+]?\d[\d,]*(?:\.\d+)?")
_WORDS = re.compile(r"[A-Za-z_]+")
_TROUBLE = re.compile(r"(?:error|exception)\b|\b(?:failed|failure|denied|fatal|not found)\b", re.IGNORECASE)
_FAILURE = re.compile(r"\W{0,3}(?:\w{0,40}(?:error|exception)|failed|traceback|fatal)\b", re.IGNORECASE)


class Output(NamedTuple):
    value: Json
    failed: bool
    is_cut_off: bool


def read_output(text: str) -> Output:
    """What a tool said, out of its wrappings, and whether that reads as a failure."""
    value = decoded(text)
    is_cut_off = False
    # Where a wrapping was cut off, so was the text inside it.
    while isinstance(value, str) and (closed := cut_off.close(value)):
        inner = decoded(closed)
        if inner == closed:
            break
        value = inner
        is_cut_off = True
    if isinstance(value, dict) and value.get("isError") is True and "content" in value:
        return Output(value["content"], True, is_cut_off)
    if isinstance(value, dict):
        return Output(value, bool(value.get("error")) or value.get("status") == "error", is_cut_off)
    return Output(value, isinstance(value, str) and _FAILURE.match(value) is not None, is_cut_off)


def details_of(args: Json, output: Json, most: int) -> list[Detail]:
    """Parents come before their children. Either of `args` and `output` may be None."""
    reader = _DetailReader(_SURPLUS * most)
    if args is not None:
        reader.add_arguments(args)
    if isinstance(output, str):
        reader.add_text(output)
    elif output in ([], {}):
        reader.details.append(Detail("", as_text(output), 2.0, anchor=True))
    elif isinstance(output, list):
        reader.details.append(Detail("", "", salience.NOISE, members=len(output)))
        reader.add_members(output, "", len(reader.details) - 1, 0, 0)
    elif output is not None:
        reader.add_members(output, "", BODY, 0, 0)
    return _ranked_by_column(reader.details)


def _ranked_by_column(details: list[Detail]) -> list[Detail]:
    """Gives a number the head start of the longest under the same key, so that they can be compared."""
    numbers = [at for at, detail in enumerate(details) if _NUMBER.fullmatch(detail.value)]

    def column(at: int) -> tuple[str, str]:
        parent = details[at].parent
        return details[parent].key if parent >= 0 else "", details[at].key

    best: dict[tuple[str, str], float] = {}
    for at in numbers:
        best[column(at)] = min(best.get(column(at), salience.NOISE), _rank_number(details[at].value))
    for at in numbers:
        head_start = _rank_number(details[at].value) - best[column(at)]
        details[at] = replace(details[at], rank=max(_IDENTIFIER, details[at].rank - head_start))
    return details


class _DetailReader:
    def __init__(self, most: int) -> None:
        self.details: list[Detail] = []
        self._most = most
        self._arguments: set[tuple[str, str]] = set()

    def add_arguments(self, args: Json) -> None:
        """The first short ones say which call this was. A name that was passed once may be needed again."""
        self.add_members(args, "", ARGS, 0, 0)
        naming = 0
        for at, detail in enumerate(self.details):
            if _TOKEN.fullmatch(detail.value):
                is_short = True
                rank = min(detail.rank, 1.2)
            else:
                # The model's own prose is worth its start, and little more.
                is_short = 0 < len(detail.value) <= 40
                rank = detail.rank + 0.3
                if detail.key and detail.value:
                    rank = min(detail.rank, 1.6 + len(detail.value) / 120)
            if detail.parent == ARGS and is_short and naming < _NAMING_ARGUMENTS:
                naming += 1
                # An anchor comes with any finding of the call, so it need not go before one.
                self.details[at] = replace(detail, rank=max(rank, 1.4), anchor=True)
            else:
                self.details[at] = replace(detail, rank=rank)
        self._arguments = {(detail.key, detail.value) for detail in self.details if detail.parent == ARGS}
        self._most += len(self.details)

    def add_members(self, value: Json, key: str, parent: int, delay: float, depth: int) -> None:
        first = len(self.details)
        if isinstance(value, dict):
            for name, member in islice(value.items(), self._most):
                self._add(prose.clip(name, 80), name, member, parent, delay, depth)
            self._choose_anchors(parent, first)
        elif isinstance(value, list):
            if shared := _shared_fields(value):
                value = [{k: v for k, v in record.items() if k not in shared} for record in value]
                news = {k: v for k, v in shared.items() if (k, v) not in self._arguments}
                if news:
                    self._add_shared(news, parent, delay, depth)
            for n, member in enumerate(value[: self._most]):
                later = 0.4 * log2(1 + n // _BLOCK)
                if not isinstance(member, (dict, list)):
                    # A bare list of ids is an index of what can be looked up next, and cheap.
                    later = later / 2 - 0.7
                self._add("", key, member, parent, delay + later, depth)
        else:
            self._add("", key, value, parent, delay, depth)

    def _add_shared(self, fields: dict[str, Json], parent: int, delay: float, depth: int) -> None:
        """If one of them names the records, it is shown with any of those."""
        at = len(self.details)
        self._add(SHARED, "", fields, parent, delay - 0.1, depth)
        if any(detail.anchor for detail in self.details[at:]):
            self.details[at] = replace(self.details[at], anchor=True)

    def add_text(self, text: str) -> None:
        """Indentation and bullets give the tree, so that a field stays with the record that it is in."""
        lines = list(_unfolded(_informative_lines(_IMAGE.sub("", text))))
        above: list[tuple[int, int]] = []  # The indent and first detail of each line that this one is under.
        for n, (indent, line) in enumerate(lines):
            is_edge = n in (0, len(lines) - 1)
            while above and above[-1][0] >= indent:
                above.pop()
            if len(self.details) >= self._most and not (is_edge or _TROUBLE.search(line)):
                continue
            parent = above[-1][1] if above else BODY
            delay = 0.12 * log2(1 + n) + 0.5 * max(0, len(above) - 2)
            if bullet := _BULLET.match(line):
                line = line[bullet.end() :]
                if _FIELD.fullmatch(line):
                    self.details.append(Detail("", "", salience.NOISE, parent))
                    parent = len(self.details) - 1
                    above.append((indent, parent))
                    indent += bullet.end()
            first = len(self.details)
            self._add_line(line, parent, delay, is_edge=is_edge)
            if len(self.details) > first and len(above) < _DEEPEST:
                above.append((indent, first))

    def _add_line(self, line: str, parent: int, delay: float, *, is_edge: bool) -> None:
        field = _FIELD.fullmatch(line)
        if not field or _TROUBLE.search(line[:60]):
            self._add_sentences(prose.sentences(line[: 200 * self._most]), parent, delay, is_edge=is_edge)
            return
        at = len(self.details)
        key = field[1]
        value = (field[2] or "").strip("'\" ")
        self._add_string(key, key, value, parent, delay)
        in_record = parent >= 0 and not (self.details[parent].key or self.details[parent].value)
        is_first = at == parent + 1
        is_early = at <= parent + _MOST_ANCHORS
        if in_record and (is_first or (is_early and _names_record(key, value))):
            self.details[at] = replace(self.details[at], anchor=True)

    def _add_sentences(
        self, sentences: list[str], parent: int, delay: float, *, is_edge: bool = False
    ) -> None:
        for n, sentence in enumerate(sentences):
            if _is_informative(sentence):
                rank = 1.5
            elif prose.particulars(sentence):
                rank = _FIGURE + 0.5
            elif is_edge:
                rank = 2.2
            else:
                rank = 3.8
            rank += len(sentence) / 400 + _FURTHER * log2(1 + n)
            self.details.append(Detail("", prose.plain(sentence), rank + delay, parent))

    def _add(self, label: str, key: str, value: Json, parent: int, delay: float, depth: int) -> None:
        at = len(self.details)
        if at >= self._most and (depth > 0 or not label):
            return
        if isinstance(value, (dict, list)) and value and depth < _DEEPEST:
            rank: float = salience.NOISE
            if _is_id(label):
                # In a map from ids to records, the key is the identifier.
                rank = _IDENTIFIER - 0.5 + delay
            members = 0
            if isinstance(value, list) or _is_id(next(iter(value))):
                members = len(value)
            self.details.append(Detail(label, "", rank, parent, members=members))
            self.add_members(value, key, at, delay + 0.1, depth + 1)
        elif not isinstance(value, str):
            rank = max(salience.rank(key, value), 1.2) + 0.2
            if _NUMBER.fullmatch(as_text(value)):
                rank = min(rank, _rank_number(as_text(value)))
            self.details.append(
                Detail(label, prose.clip(as_text(value), _LONGEST_VALUE), rank + delay, parent)
            )
        elif value and not self._repeats(label, value, parent):
            self._add_string(label, key, value, parent, delay)

    def _repeats(self, label: str, value: str, parent: int) -> bool:
        """Whether it only echoes the call's argument, or the key that its record is filed under."""
        if parent == BODY:
            return (label, value) in self._arguments
        return parent >= 0 and self.details[parent].key == value

    def _add_string(self, label: str, key: str, value: str, parent: int, delay: float) -> None:
        """A long text is its first sentence, with the others below it."""
        start, rest = _split_start(value)
        self.details.append(Detail(label, start, _rank(key, start) + delay, parent))
        informative = (s for n, s in enumerate(rest) if n < 3 or _is_informative(s) or prose.particulars(s))
        self._add_sentences(list(islice(informative, _MOST_SENTENCES)), len(self.details) - 1, delay + _INNER)

    def _choose_anchors(self, parent: int, first: int) -> None:
        """The fields that name a record; failing those, its most telling one."""
        if parent == ARGS or (parent >= 0 and self.details[parent].rank < salience.NOISE):
            return
        fields = [
            (f.rank, at) for at, f in enumerate(self.details[first:], first) if f.parent == parent and f.value
        ]
        names = [
            (rank, at) for rank, at in fields if _names_record(self.details[at].key, self.details[at].value)
        ]
        if parent == BODY:
            anchors = [(rank, at) for rank, at in names if self.details[at].key in ("id", "name", "title")]
        elif names or self.details[parent].key:
            anchors = sorted(names)[:_MOST_ANCHORS]
        else:
            anchors = sorted(fields)[:1]
        for _, at in anchors:
            self.details[at] = replace(self.details[at], anchor=True)


def _shared_fields(members: list[Json]) -> dict[str, Json]:
    """The texts and numbers that are the same in all of several records, unless the records are equal."""
    if len(members) < 2 or not all(isinstance(member, dict) for member in members):
        return {}
    shared = {
        key: value
        for key, value in members[0].items()
        if isinstance(value, (str, int, float)) and all(record.get(key) == value for record in members)
    }
    if any(len(record) == len(shared) for record in members):
        return {}
    return shared


def _split_start(text: str) -> tuple[str, list[str]]:
    """Enough of a text's start to tell what it is, on one line, and the sentences after that."""
    if not _is_long(text):
        return " ".join(text.split()), []
    start = ""
    rest = prose.sentences(text[:_LONGEST_TEXT])
    while rest and len(start) < _LONGEST_VALUE // 3:
        start = f"{start} {rest.pop(0)}".lstrip()
    if not _is_long(start):
        return start, rest
    clipped = prose.clip(start, _LONGEST_VALUE)
    cut_off = start[len(clipped) - 1 :].strip()
    if _is_informative(cut_off):
        rest.insert(0, cut_off)
    return clipped, rest


def _informative_lines(text: str) -> list[str]:
    """Of a very long text: its start, its end, and the trouble in between."""
    lines = [line for line in text.splitlines() if line.strip()]
    if len(lines) <= _MOST_LINES:
        return lines
    part = _MOST_LINES // 3
    return [*lines[:part], *islice(filter(_TROUBLE.search, lines[part:-part]), part), *lines[-part:]]


def _unfolded(lines: list[str]) -> Iterator[tuple[int, str]]:
    """Each line with its indentation. A field's value that runs over several lines is one line again."""
    at = 0
    while at < len(lines):
        indent = _indent(lines[at])
        line = lines[at].strip()
        bullet = _BULLET.match(line)
        field = _FIELD.fullmatch(line, bullet.end() if bullet else 0)
        at += 1
        if field and field[2]:
            is_quoted = field[2][0] in "'\""
            pieces = [line]
            while at < len(lines) and _indent(lines[at]) > indent + field.start():
                more = lines[at].strip()
                if not is_quoted and (_FIELD.fullmatch(more) or _BULLET.match(more)):
                    break
                pieces.append(more)
                at += 1
            line = _unescaped(pieces) if is_quoted and len(pieces) > 1 else " ".join(pieces)
        yield indent, line


def _unescaped(pieces: list[str]) -> str:
    """A quoted value that was folded as YAML folds it. Only its paragraphs and items start new lines."""
    text = _PARAGRAPH.sub("\n", _FOLD.sub("", "\n".join(pieces)).replace("\n", " "))
    return text.replace("\\n", " ").replace('\\"', '"').replace("''", "'")


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _rank(key: str, value: str) -> float:
    if not value or (key, value) == ("success", "true"):
        return salience.NOISE
    if value.startswith(("http://", "https://")) and " " not in value:
        return 2.2 + len(value) / 150
    names = _names_record(key, value)
    if not _TOKEN.fullmatch(value):
        return _rank_phrase(value, names)
    if _WORDS.fullmatch(value) and not (value.isupper() and prose.is_code(value)):
        return _rank_word(value, names)
    length_delay = max(0, len(value) - 20) / 60
    if names:
        return _IDENTIFIER - 0.2 + length_delay
    if _NUMBER.fullmatch(value):
        return _rank_number(value)
    if prose.is_code(value):
        return _IDENTIFIER + 0.1 + length_delay
    if value[0].isalpha() or len(value) <= 10:
        return 2.2
    return 3.0


def _rank_number(number: str) -> float:
    """A price or a measurement cannot be guessed. A small count says less, and a long one costs more."""
    if len(number) == 1:
        return _COUNT + 0.3
    if len(number) == 2:
        return _COUNT
    return _FIGURE + min(0.7, max(0, len(number) - 7) / 10)


def _rank_phrase(value: str, names_record: bool) -> float:
    if names_record:
        return 1.8
    if len(value) <= 40 and prose.particulars(value):
        return 2.0
    if _is_informative(value):
        return 2.4
    if len(value) <= 40:
        return 2.8
    return 3.2


def _rank_word(value: str, names_record: bool) -> float:
    if names_record:
        return _IDENTIFIER + 0.2
    if value.isupper():
        return _IDENTIFIER + 0.5
    return _IDENTIFIER + 0.7


def _names_record(key: str, value: str) -> bool:
    """Whether the field is one by which a record is known."""
    return 0 < len(value) <= 80 and value[0] != "(" and salience.rank(key, 1) <= salience.IDENTIFIER


def _is_informative(sentence: str) -> bool:
    """Whether it reports trouble, quotes a value or has an identifier."""
    return bool(_TROUBLE.search(sentence) or prose.has_literals(sentence) or prose.codes(sentence))


def _is_id(label: str) -> bool:
    return prose.is_code(label) and sum(map(str.isdigit, label)) > 1


def _is_long(value: str) -> bool:
    """A path or a link is of no use unless it is whole."""
    if " " in value or not value.isascii():
        return len(value) > _LONGEST_VALUE
    return len(value) > _LONGEST_LINK

"""Token counts without a vocabulary, erring on the high side.

A BPE tokenizer such as o200k_base first splits text into words, groups of three digits, runs of
punctuation and runs of space. No token spans two such pieces, and a familiar piece is one token. So we
split in the same way, and charge more for each sign that a piece is not familiar.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from math import ceil

from warmline.base.turns import give_way
from warmline.base.values import Json, as_text
from warmline.text.character_costs import SPELLED_OUT, character_cost

# No text has fewer tokens than its length divided by this.
MOST_CHARACTERS = 32

_MARK = r"[!-/:-@\[-`{-~]"
_PIECES = re.compile(
    rf"""[\t -/:-@\[-`{{-~]?(?:[A-Z]{{0,12}}[a-z]{{1,18}}|[A-Z]{{1,24}})
    | [0-9]{{1,3}}
    | [ ]?{_MARK}{{1,24}}(?:\r?\n){{0,2}}
    | [ ]?[^\x00-\x7f]{{1,8}}
    | [ \t]{{0,16}}(?:\r?\n){{1,8}}
    | [ \t]{{1,32}}(?![^ \t])
    | .""",
    re.VERBOSE | re.DOTALL,
)
_LINES = re.compile(r".*(?:\r?\n)*")
"""No piece spans two of these."""
_CHUNK = 1 << 16
# What the character before a word adds to its cost. Any other adds a whole token.
_LEAD_COSTS = {"": 0, " ": 0, "_": 0.25, ".": 0.25, "'": 0.25, "/": 0.6, "-": 0.6, "(": 0.6}

# The letters that often follow each letter in English. A vocabulary has few tokens across other pairs.
_FOLLOWERS = (
    "a:bcdgiklmnprstuvwy b:aeijlorsuy c:acehiklortu d:adeiorsuy e:acdefglmnpqrstvwxy f:aefilortu "
    "g:aehilnorsu h:aeiortu i:abcdefglmnoprstvz j:eosu k:eins l:adeilostuy m:abeimopsuy n:acdefgiklnostuvy "
    "o:abcdfgiklmnoprstuvw p:adehiloprstu q:u r:acdegikmnorstuvy s:acehikopstuy t:acehilorstuy "
    "u:abcdegilmnprst v:aeio w:aehinos x:pt y:eops z:e"
)
_ODD_PAIRS = re.compile("|".join(f"{rule[0]}(?=[^{rule[2:]}])" for rule in _FOLLOWERS.split()))
_SYNTAX = re.compile(
    r""""?[\]}]{0,2},[{\[]?"|"?:[{\[]{0,2}"|"[\]}]{0,2}[:,]|://|\[\]|\{\}|([-=*#._/])\1{1,7}"""
)

# Vocabularies hold the words of widely written languages, and cut those of others into syllables.
_PHRASE = re.compile(r"[A-Za-z\u00c0-\u052f\u1e00-\u1eff'\u2019,. \n-]{24,4000}")
_UNFAMILIAR_HUNDREDTHS = 14
"""Of a token, for each letter."""
_WORDS_PER_FAMILIAR = 14
"""A phrase is familiar if one in this many of its words is."""
_FAMILIAR_WORDS = frozenset(
    "the and of for that with you your this is are was be to it or from by have has not will can all if "  # noqa: SIM905
    "der und ist nicht das den von für oder auf werden les des est une pour dans du et le "
    "que los las del por para el não uma com che della per non il het een van voor och att för "
    "się jest nie jsou bir için yang dan untuk của và các không có là được "
    "и в с что это на не по для или от як що και το να της του την".split()  # noqa: RUF001
)

_remembered: ContextVar[Callable[[str], int] | None] = ContextVar("remembered", default=None)


def estimate(text: str) -> int:
    """About how many tokens the text takes, and seldom fewer. Only the empty text takes none."""
    count = _remembered.get() or _chunk_hundredths
    hundredths = 0
    # In chunks, since a search keeps the interpreter until it finds something.
    for start in range(0, len(text), _CHUNK):
        give_way()
        hundredths += count(text[start : start + _CHUNK])
    return ceil(hundredths / 100)


@contextmanager
def remembering() -> Iterator[None]:
    """Within this, `estimate` counts each line only once. It is for trying many drafts of one text."""
    line = cache(_piece_hundredths)
    phrase = cache(_unfamiliar_hundredths)

    @cache
    def count(chunk: str) -> int:
        return sum(map(line, _LINES.findall(chunk))) + sum(map(phrase, _PHRASE.findall(chunk)))

    before = _remembered.set(count)
    try:
        yield
    finally:
        _remembered.reset(before)


def estimate_value(value: Json) -> int:
    """The estimate for a string as it is, and for anything else as compact JSON."""
    return estimate(as_text(value))


def fits(value: Json, max_tokens: int) -> bool:
    """Whether `estimate_value(value) <= max_tokens`, without counting a value that is far too long."""
    text = as_text(value)
    return len(text) <= max_tokens * MOST_CHARACTERS and estimate(text) <= max_tokens


def _chunk_hundredths(chunk: str) -> int:
    return _piece_hundredths(chunk) + sum(map(_unfamiliar_hundredths, _PHRASE.findall(chunk)))


def _piece_hundredths(text: str) -> int:
    return sum(map(_hundredths, _PIECES.findall(text)))


@lru_cache(maxsize=1 << 15)
def _hundredths(piece: str) -> int:
    """Whole numbers, so that a sum is the same on every version of Python."""
    return round(100 * max(1.0, _cost(piece)))


def _unfamiliar_hundredths(phrase: str) -> int:
    """The extra for a phrase that has too few common words of a widely written language."""
    words = phrase.lower().split()
    familiar = sum(map(_FAMILIAR_WORDS.__contains__, words))
    is_label = len(words) < 4 and phrase.isascii()  # English labels and names have no common words either.
    if is_label or familiar * _WORDS_PER_FAMILIAR >= len(words):
        return 0
    return _UNFAMILIAR_HUNDREDTHS * sum(map(len, words))


def _cost(piece: str) -> float:
    if not piece.isascii():
        return _other_script(piece)
    if piece[-1].isalpha():
        return _word(piece)
    if piece.isdigit():
        return 1
    if piece.isspace():
        return _space(piece)
    return _punctuation(piece.strip())


def _other_script(piece: str) -> float:
    costs = [character_cost(character) for character in piece.removeprefix(" ")]
    if not piece.startswith(" "):
        return sum(costs)
    # A space joins only a character that has a token.
    if costs[0] >= SPELLED_OUT:
        return sum(costs) + 1
    return sum(costs) + 0.3


def _word(piece: str) -> float:
    lead = "" if piece[0].isalpha() else piece[0]
    word = piece.removeprefix(lead)
    capitals = sum(map(str.isupper, word))
    odd = len(_ODD_PAIRS.findall(word.lower()))
    # Vocabularies hold most words with a space before them, and far fewer in any other form.
    per_letter = 0.07 if lead == " " else 0.12
    cost = 1 + 0.7 * odd + per_letter * max(0, len(word) - 5)
    cost += 0.3 * max(0, len(word) - 12)
    if odd > 1:
        cost += 0.12 * len(word)
    if capitals > 1:
        cost += 0.2 * capitals + 0.5 * (capitals < len(word))
    if len(word) > 3 and word[-1] in "aiou":
        cost += 0.7  # Seldom English.
    return cost + _LEAD_COSTS.get(lead, 1)


def _space(piece: str) -> float:
    changes = piece.count(" \t") + piece.count("\t ")
    return 1 + changes + piece.count("\t") // 12 + piece.count("\r") // 3 + (len(piece) > 4 and "\n" in piece)


def _punctuation(marks: str) -> float:
    """The joints of JSON and rules such as `----` are one token each; other marks seldom merge."""
    rest, joints = _SYNTAX.subn("", marks)
    if len(marks) > 2:
        return joints + 0.7 * len(rest)
    if len(rest) > 1:
        return 1.1
    return 1

"""Sentences, the identifiers in them, and how much each is worth to a later reader."""

from __future__ import annotations

import re
from functools import lru_cache

from warmline.base.turns import give_way
from warmline.results.fitting import CUT
from warmline.text import cues

RULE = 0.0
"""The rank of a rule or a correction. These do not age."""

FULL_STOPS = (".", "!", "。", "！", "।", "۔", "։", "።")  # noqa: RUF001
COLONS = (":", "\N{FULLWIDTH COLON}")

_LONGEST_SENTENCE = 320
_BREAK = re.compile(r"(?<=[^\d\s][.!?])\s+(?=[^a-z])|(?<=\d\d[.!?])\s+(?=[A-Z])|(?<=[。！？।؟])")  # noqa: RUF001
_TERM = re.compile(r"[\w/~][\w./:@-]*[\w/]|\w", re.ASCII)
_CODE = re.compile(
    r"[A-Za-z][-_]?\d|\d[A-Za-z]{1,8}\d|\d[A-Z]{2}|\w_\w|^[/~]\w|\w/[\w.-]+/\w|\w@\w|\w\w\.[a-z]{2,4}(?:$|/)"
    r"|^\d{4}-\d\d-\d\d$|^\d{5,}$|\d{4}\.\d{4}|^[A-Z]{5,8}$"
)
_LITERAL = re.compile(r"""(?<!\w)['"`][\w.:/-]{2,40}['"`](?!\w)|\((?:[\w-]{2,20}, ){2}|\bone of\b:""")
_MOMENT = re.compile(r"\d{4}-\d\d-\d\dT")
_DECORATION = re.compile(r"\*\*|^#{1,6} |^[-*•] ")
_NUMBERED = re.compile(r"\(?(?:\d{1,2}|[A-Za-z])[.)] ")
_FIGURE = re.compile(r"\d(?<![\w./-]\d)\d*(?:[.,:]\d+)*", re.ASCII)
_DIGITS = re.compile(r"\d+")
_PARTICULAR = re.compile(r"\d|[a-z,] [A-Z][A-Za-z]")
_RULE = re.compile(
    r"\b(?:always|never|must|from now on|remember|make sure|instead|correction|i meant|no longer|wrong"
    r"|rule|important|under no|avoid|only use|use only|whenever|every time|each time|going forward"
    r"|from here on|keep in mind|be sure to|i prefer|call me|your (?:answers|replies|responses))\b"
    r"|(?:^|[,:;] |please |and |but )(?:do not|don['’]t|stop|only|actually|no,)(?!\w)",  # noqa: RUF001
    re.IGNORECASE,
)


def sentences(text: str) -> list[str]:
    """The text in pieces of one line and a bounded length each."""
    found = []
    for line in text.splitlines():
        give_way()
        for sentence in _BREAK.split(" ".join(line.split())):
            found += _wrap(sentence)
    return [sentence for sentence in found if any(map(str.isalnum, sentence))]


def plain(sentence: str) -> str:
    return _DECORATION.sub("", sentence)


def clip(text: str, most: int) -> str:
    """The text on one line, cut between words if it has more than `most` characters."""
    line = " ".join(text[: 8 * most].split())
    if len(line) <= most and len(text) <= 8 * most:
        return line
    space = line.rfind(" ", most // 2, most)
    end = space if space > 0 else most
    return line[:end] + CUT


def terms(text: str) -> list[str]:
    give_way()
    return _TERM.findall(text)


@lru_cache(maxsize=1 << 14)
def is_code(term: str) -> bool:
    """Whether it is an id, a path, a date or the like: something that cannot be guessed or paraphrased."""
    return 4 <= len(term) <= 200 and _CODE.search(term) is not None and not _MOMENT.match(term)


def codes(text: str) -> list[str]:
    return list(filter(is_code, terms(text)))


def particulars(text: str) -> list[str]:
    """Its identifiers and its figures."""
    return codes(text) + figures(text)


def figures(text: str) -> list[str]:
    """Such as amounts and times. The number of a list's item is not one."""
    numbered = _NUMBERED.match(text)
    return _FIGURE.findall(text, numbered.end() if numbered else 0)


def is_numbered(sentence: str) -> bool:
    return _NUMBERED.match(sentence) is not None


def has_literals(text: str) -> bool:
    """Whether it quotes a value or lists the possible ones, which a reader would have to spell just so."""
    return _LITERAL.search(text) is not None


def pattern(text: str) -> str:
    """What messages that were filled in from one template have in common."""
    return _DIGITS.sub("0", text[:200])


def is_rule(text: str) -> bool:
    """Whether it reads as a standing instruction or a correction."""
    return _RULE.search(text) is not None


def rank_request(sentence: str) -> float:
    """The rank of a user's or a system sentence. Lower is kept sooner."""
    if is_rule(sentence):
        return RULE
    if codes(sentence) or has_literals(sentence):
        return 0.5
    if _PARTICULAR.search(sentence):
        return 1.2
    return 1.5


def rank_reply(sentence: str) -> float:
    """The rank of an assistant's sentence. Lower is kept sooner."""
    if sentence.endswith(COLONS) or cues.asks(sentence):
        return 4.5  # It says little without what followed it.
    if particulars(sentence):
        return 1.8
    return 2.6


def _wrap(sentence: str) -> list[str]:
    pieces = []
    start = 0
    while len(sentence) - start > _LONGEST_SENTENCE:
        space = sentence.rfind(" ", start + 1, start + _LONGEST_SENTENCE)
        end = space if space > 0 else start + _LONGEST_SENTENCE
        pieces.append(sentence[start:end].strip())
        start = end
    return [*pieces, sentence[start:].strip()]

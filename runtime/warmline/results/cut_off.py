"""Closes JSON or a repr that was cut off, as tools and frameworks cut a long result."""

from __future__ import annotations

import re

from warmline.results.fitting import CUT

_START = re.compile(r"\s*(?:[\[{]|[A-Za-z_][\w.]{0,80}[(=])")
_TOKEN = re.compile(
    r"""(?P<text>'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")
    | (?P<unclosed>['"])
    | (?P<open>[\[{(])
    | (?P<close>[\]})])
    | (?P<comma>,)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSERS = str.maketrans("[{(", "]})")
_LAST_ESCAPE = re.compile(r"\\+\w{0,8}\Z")
_MOST_DROPPED = 200
"""Characters. A longer rest is not half a member, but text of another kind."""


def close(text: str) -> str | None:
    """The text with its open string and brackets closed, or None if it does not end inside brackets.

    Half a string ends in a mark. Half a key or number is dropped.
    """
    if not _START.match(text):
        return None
    opened: list[str] = []
    whole = 0  # Where the last whole member ends.
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "open":
            opened.append(token[0])
            whole = token.end()
        elif token.lastgroup == "close":
            if not opened:
                return None
            opened.pop()
            whole = token.end()
        elif token.lastgroup == "comma":
            whole = token.start()
        elif token.lastgroup == "unclosed":
            if opened and (opened[-1] != "{" or ":" in text[whole : token.start()]):
                return _without_last_escape(text) + CUT + token[0] + _closers(opened)
            break
    if not opened or len(text) - whole > _MOST_DROPPED:
        return None
    return text[:whole] + _closers(opened)


def _closers(opened: list[str]) -> str:
    return "".join(reversed(opened)).translate(_CLOSERS)


def _without_last_escape(text: str) -> str:
    return text[:-_MOST_DROPPED] + _LAST_ESCAPE.sub("", text[-_MOST_DROPPED:])

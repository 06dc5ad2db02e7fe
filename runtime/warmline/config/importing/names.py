"""Names for imported servers.

A name is reduced to letters, digits, `-` and `_`. One over 24 characters loses its `owner/`, then the words
`mcp` and `server`, then its end, since providers allow only 64 for a tool's whole name.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from itertools import count

# Of the 64 characters that providers allow, `mcp__warmline__` and the `__` take 17. This leaves a tool 23.
_LONGEST = 24
_FILLER = ("mcp", "server")


def candidates(given: str) -> Iterator[str]:
    """Legal names, best first and without end. A name that is legal and short stays as it is."""
    name = _legal(given)
    if name != "warmline":
        yield name
    for number in count(2):
        suffix = f"-{number}"
        yield name[: _LONGEST - len(suffix)].rstrip("-_") + suffix


def _legal(given: str) -> str:
    name = _slug(given)
    if len(name) > _LONGEST:
        # Registries name a server `owner/name`.
        name = _slug(given.rpartition("/")[2]) or name
    if len(name) > _LONGEST:
        name = "-".join(word for word in re.split("[-_]", name) if word.lower() not in _FILLER)
    if len(name) > _LONGEST:
        name = re.sub(r"-[^-]*$", "", name[: _LONGEST + 1])[:_LONGEST]
    return name or "server"


def _slug(text: str) -> str:
    unaccented = "".join(c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return re.sub(r"([-_])[-_]+", r"\1", re.sub(r"[^A-Za-z0-9_]+", "-", unaccented)).strip("-_")

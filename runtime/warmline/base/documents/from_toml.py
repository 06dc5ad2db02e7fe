"""TOML, which Codex keeps its servers in."""

from __future__ import annotations

import re
import tomllib
from contextlib import suppress
from functools import partial
from pathlib import Path

from warmline.base.documents.document import KeyPath, ParsedDocument, SourceMap, bad_line

_PLACE = re.compile(r" \(at (?:line (\d+).*|end of document)\)$")


def parse(path: Path, text: str) -> ParsedDocument:
    """Raises BadFile. Only tables know their lines."""
    try:
        return ParsedDocument(path, tomllib.loads(text), partial(_source_map, text))
    except tomllib.TOMLDecodeError as error:
        place = _PLACE.search(str(error))
        line = int(place[1]) if place and place[1] else text.rstrip().count("\n") + 1
        raise bad_line(path, line, f"This is not TOML: {_PLACE.sub('', str(error))}. Correct it.") from None


def _source_map(text: str) -> SourceMap:
    found = SourceMap()
    for number, line in enumerate(text.split("\n"), 1):
        if not line.lstrip().startswith("["):
            continue
        with suppress(tomllib.TOMLDecodeError):
            table = tomllib.loads(line)
            keys: KeyPath = ()
            while isinstance(table, dict) and table:
                key, table = table.popitem()
                keys = (*keys, key)
                found.lines.setdefault(keys, number)
    return found

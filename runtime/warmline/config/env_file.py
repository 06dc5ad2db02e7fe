"""Files of `NAME=value` lines, which keep secrets out of the config.

They are read as python-dotenv reads them, except that `$` means nothing.
"""

from __future__ import annotations

import io
from collections.abc import Iterable
from pathlib import Path

from warmline.base.errors import BadFile
from warmline.base.files import read_text
from warmline.base.locate import MAX_CONFIG_SIZE


def read_all(paths: Iterable[Path]) -> dict[str, str]:
    """The variables of those files, where a later one wins. Raises BadFile."""
    found: dict[str, str] = {}
    for path in paths:
        found |= read(path)
    return found


def read(path: Path) -> dict[str, str]:
    """Its variables. A `$` in a value means nothing, since passwords have them. Raises BadFile."""
    from dotenv.parser import parse_stream

    found = {}
    for entry in parse_stream(io.StringIO(read_text(path, MAX_CONFIG_SIZE))):
        if entry.key and entry.value is not None and "\0" not in entry.original.string:
            found[entry.key] = entry.value
        elif entry.key or entry.error:
            # An entry begins with the blank lines above it.
            written = entry.original.string
            line = entry.original.line + written.removesuffix(written.lstrip()).count("\n")
            raise BadFile(f"{path}:{line}: This sets no variable. Write NAME=value.")
    return found

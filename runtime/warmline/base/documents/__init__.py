"""Config and plan files as plain JSON values that remember their lines.

A file is YAML 1.2 or JSON, in UTF-8 or UTF-16. Anchors and `<<` work. These are refused with their line:
duplicate keys, `.nan` and `.inf`, tags that give no JSON value, a second document, nesting past 200 levels,
and aliases that loop or multiply the file. A large plan is much faster to read as JSON.
"""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

from warmline.base.documents.document import KeyPath, ParsedDocument
from warmline.base.errors import BadFile
from warmline.base.files import read_text

__all__ = ["KeyPath", "ParsedDocument", "parse_document", "read_document"]

_MB = 1024 * 1024
# Past this size, a file that opens as JSON does and then breaks is not given a slow second try as YAML.
_LARGEST_RETRY = _MB // 4
_OPENS_AS_JSON = re.compile(r'\s*[\[{]\s*["{\[/]|\s*/[/*]')
_JSON_COMMENT = re.compile(r"(?:^|\s)/[/*]")


def read_document(path: Path, *, max_size: int = 64 * _MB) -> ParsedDocument:
    """Read YAML 1.2 or JSON. An empty file's value is None. Raises BadFile as `file:line: cause. Fix.`"""
    return parse_document(path, read_text(path, max_size))


def parse_document(path: Path, text: str) -> ParsedDocument:
    """As `read_document`, for text that is already read. Imports only the parser that it needs."""
    if not _OPENS_AS_JSON.match(text):
        return _parse_yaml(path, text)
    from warmline.base.documents import from_json

    try:
        return from_json.parse(path, text)
    except from_json.NotJson:
        # `{"a": 1, b: 2}` is YAML. But YAML would take a `//` comment for part of the next key.
        if path.suffix != ".json" and len(text) <= _LARGEST_RETRY and not _JSON_COMMENT.search(text):
            with suppress(BadFile):
                return _parse_yaml(path, text)
        raise


def _parse_yaml(path: Path, text: str) -> ParsedDocument:
    from warmline.base.documents import from_yaml

    return from_yaml.parse(path, text)

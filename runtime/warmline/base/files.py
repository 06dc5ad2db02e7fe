"""Text files and paths as people write them."""

from __future__ import annotations

import io
import json
import os
from pathlib import Path

from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.workspace import FOLDER


def read_text(path: Path, max_size: int) -> str:
    """The file's text, with no byte order mark and with `\\n` ending its lines. Raises BadFile."""
    try:
        with path.open("rb") as file:
            data = file.read(max_size + 1)
    except OSError as error:
        raise BadFile(f"{path}: {error.strerror}. Name a file that exists and that you can read.") from error
    if len(data) > max_size:
        raise BadFile(f"{path}: The file is over the limit of {max_size:,} bytes. Make it smaller.")
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data)).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise BadFile(
            f"{path}:{line}: This is not {error.encoding.upper()} text. Save it as UTF-8."
        ) from None


def absolute(text: str, base: Path) -> Path:
    """A path that starts at `base` or `~`. Links stay, since a virtual environment's Python is one."""
    if not text or "\0" in text:
        raise InvalidRequest("A path cannot be empty or hold a NUL. Write a path, or . for this folder.")
    if text.startswith(FOLDER):
        return Path(text)  # It is absolute once the workspace is known.
    return Path(os.path.abspath(base / os.path.expanduser(text)))

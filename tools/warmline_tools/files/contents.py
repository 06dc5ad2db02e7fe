"""Reading and replacing one file, byte for byte. Paths here are real, and already checked."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from io import BufferedReader

from warmline_tools.files.matcher import open_at_once
from warmline_tools.files.walk import TEMPORARY

MAX_READ = 32 * 1024 * 1024


def read_text(real: str, start: int, lines: int | None) -> str:
    """Raises `OSError` unless the lines are UTF-8 text of a regular file, and at most `MAX_READ` bytes."""
    with open(real, "rb", opener=open_at_once) as file:
        status = os.fstat(file.fileno())
        _require_regular(status)
        if start == 1 and lines is None:
            _require_small(status.st_size)
            data = file.read()
        else:
            data = _window(file, start, lines)
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return data.decode()
    raise OSError(errno.EILSEQ, "It is binary, or not UTF-8. Only text can be read")


def replace(real: str, data: bytes) -> bool:
    """Make `data` the file's content in one step, keeping its mode. Returns whether the file is new."""
    try:
        before = os.stat(real)
    except FileNotFoundError:
        before = None
    if before:
        _require_regular(before)
        if not os.access(real, os.W_OK):  # A rename would ask only the folder.
            raise OSError(errno.EACCES, "It is read-only")
    folder = os.path.dirname(real)
    os.makedirs(folder, exist_ok=True)
    temporary = os.path.join(folder, f".{os.urandom(8).hex()}{TEMPORARY}")
    try:
        _create(temporary, data, before)
        os.replace(temporary, real)
    except OSError:
        with suppress(OSError):
            os.unlink(temporary)
        raise
    return before is None


def _create(path: str, data: bytes, like: os.stat_result | None) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if like else 0o666)
    with open(descriptor, "wb") as file:
        file.write(data)
        file.flush()
        if like:
            with suppress(PermissionError):
                os.fchown(descriptor, like.st_uid, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
        os.fsync(descriptor)  # Or a power cut could leave an empty file under the old name.


def _window(file: BufferedReader, start: int, lines: int | None) -> bytes:
    data = bytearray()
    number = 1
    while (lines is None or number < start + lines) and (piece := file.readline(MAX_READ)):
        if number >= start:
            data += piece
            _require_small(len(data))
        number += piece.endswith(b"\n")
    return bytes(data)


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "It is not a regular file")


def _require_small(size: int) -> None:
    if size > MAX_READ:
        raise OSError(
            errno.EFBIG, f"That is over {MAX_READ >> 20}MB. Ask for a part with 'start' and 'lines'"
        )

"""The Lua scripts. Each starts with a `#!lua` line, so Redis refuses it whole or runs it whole."""

from __future__ import annotations

from hashlib import sha1
from importlib.resources import files
from typing import Any, NamedTuple

import msgpack


class Script(NamedTuple):
    source: bytes
    sha: str


def _load(name: str, flags: str = "") -> Script:
    text = files("warmline.store.redis").joinpath("lua", f"{name}.lua").read_text()
    source = f"#!lua flags={flags}\n{text}".encode()
    return Script(source, sha1(source, usedforsecurity=False).hexdigest())


COMMIT = _load("commit")
SHRINK = _load("commit", "allow-oom")
"""For commits that add nothing, so that a full Redis can be emptied."""
RENEW = _load("renew", "allow-oom")
ORPHANS = _load("orphans", "no-writes")
SCAN = _load("scan", "no-writes")
READ = _load("read", "no-writes")


def pack(value: object) -> bytes:
    """One argument in place of thousands. Redis's msgpack has no binary type."""
    return bytes(msgpack.packb(value, use_bin_type=False))


def unpack(reply: bytes) -> Any:
    return msgpack.unpackb(reply, raw=True)

"""A server with `isolate: workspace`, as it runs in one project."""

from __future__ import annotations

import os
import re
import string
from collections.abc import Callable, Mapping
from pathlib import Path
from urllib.parse import quote

from msgspec.structs import replace

from warmline.base.errors import Unavailable
from warmline.base.workspace import BASENAME, FOLDER
from warmline.config.settings import Server

_UNBOUND = re.compile(f"{re.escape(FOLDER)}|{re.escape(BASENAME)}")
_DEFERRED = re.compile(r"\$\{(\w+):deferred(?::([0-9a-f]*))?\}")

DEFERRED_KEYS = ("headers", "env", "args")
"""Where a project's own env file gives variables. It has no say in where the server is."""


def defer(name: str, otherwise: str | None) -> str:
    """What a loaded config has for a variable that a project's env file may set."""
    if otherwise is None:
        return f"${{{name}:deferred}}"
    return f"${{{name}:deferred:{os.fsencode(otherwise).hex()}}}"


def with_variables(server: Server, variables: Mapping[str, str], *, strict: bool = True) -> Server:
    """With its deferred variables filled in. If `strict`, raises `Unavailable` for one that has no value."""

    def value(match: re.Match[str]) -> str:
        name, otherwise = match.groups()
        if otherwise is not None:
            return variables.get(name) or os.fsdecode(bytes.fromhex(otherwise))
        if strict and name not in variables:
            raise Unavailable(f"its env_file in this project does not set {name}")
        return variables.get(name, "")

    return replace(
        server,
        headers={name: _DEFERRED.sub(value, text) for name, text in server.headers.items()},
        env={name: _DEFERRED.sub(value, text) for name, text in server.env.items()},
        args=tuple(_DEFERRED.sub(value, text) for text in server.args),
    )


def is_unbound(value: object) -> bool:
    """Whether the text or path depends on the workspace."""
    return _UNBOUND.search(str(value)) is not None


def in_workspace(server: Server, folder: str) -> Server:
    values = {FOLDER: folder, BASENAME: os.path.basename(folder)}

    def text(written: str, escape: Callable[[str], str] = str) -> str:
        return _UNBOUND.sub(lambda match: escape(values[match[0]]), written)

    def path(written: Path) -> Path:
        return Path(os.path.normpath(text(str(written))))

    return replace(
        server,
        url=server.url and text(server.url, quote),
        openapi=server.openapi and text(server.openapi, quote if server.document_url else str),
        base_url=server.base_url and text(server.base_url, quote),
        headers={name: text(value, _for_header) for name, value in server.headers.items()},
        command=server.command and text(server.command),
        python=server.python and text(server.python),
        args=tuple(map(text, server.args)),
        env={name: text(value) for name, value in server.env.items()},
        env_file=tuple(map(path, server.env_file)),
        cwd=server.cwd and path(server.cwd),
        ca_file=server.ca_file and path(server.ca_file),
        watch=tuple(map(path, server.watch)),
    )


def _for_header(text: str) -> str:
    return quote(text, safe=string.punctuation + " ")

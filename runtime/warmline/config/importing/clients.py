"""Where each client keeps its servers, and how it is pointed at Warmline.

A file's project is its own folder, or the one above `.cursor`, `.codex`, `.gemini` or `.vscode`. Claude
Desktop's file has none, and nor have the user's own settings.
"""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from warmline.base.documents import KeyPath, ParsedDocument, from_json, from_toml
from warmline.base.errors import BadFile
from warmline.base.files import read_text
from warmline.base.values import Json, Object

# The keys that lead to the servers in: most clients; VS Code's mcp.json; its settings.json, nested or dotted;
# Codex.
_SECTIONS = (("mcpServers",), ("servers",), ("mcp", "servers"), ("mcp.servers",), ("mcp_servers",))
_INPUTS = (("inputs",), ("mcp", "inputs"), ("mcp.inputs",))
# Claude Code keeps the history of every project in the same file as its servers.
_LARGEST = 256 * 1024 * 1024
_USER_FILES = ("claude_desktop_config.json", ".claude.json")
_CLIENT_FOLDERS = (".vscode", ".cursor", ".codex", ".gemini")

ClientKind: TypeAlias = Literal["codex", "gemini", "desktop", "other"]
"""The clients that read an entry in a way of their own."""


class Untranslatable(Exception):
    """An entry cannot be carried over. The message gives the cause and the fix, and quotes no value."""


@dataclass(frozen=True, slots=True)
class ClientEntry:
    """One server, as its client wrote it."""

    name: str
    value: Json
    key_path: KeyPath
    workspace: Path | None
    """The folder that the client runs it in. None where that is whichever project is open."""


@dataclass(frozen=True, slots=True)
class ClientFile:
    document: ParsedDocument
    section: tuple[str, ...]
    entries: list[ClientEntry]
    inputs: dict[str, Object]
    """What VS Code asks its user for, by id."""
    kind: ClientKind


def read_client(path: Path) -> ClientFile:
    """Raises BadFile if the file cannot be read or lists no server."""
    if path.suffix.lower() == ".toml":
        document = from_toml.parse(path, read_text(path, _LARGEST))
    else:
        document = read_json(path)
    sections = [keys for keys in _SECTIONS if at(document.value, keys) is not None]
    workspace = _workspace(Path(os.path.abspath(path)))
    entries = [entry for keys in sections for entry in _entries(document, keys, workspace)]
    entries += _project_entries(document)
    if not (entries or sections):
        entries = _flat_entries(document, workspace)
    if not entries:
        raise BadFile(
            f"{path}:1: This file lists no MCP servers. Name one that has them under "
            '"mcpServers", "servers" or "mcp_servers", as in '
            '{"mcpServers": {"git": {"command": "mcp-server-git"}}}.'
        )
    inputs = {
        str(each["id"]): each
        for keys in _INPUTS
        for each in items(at(document.value, keys))
        if isinstance(each, dict) and "id" in each
    }
    section = next(iter(sections), _SECTIONS[0])
    return ClientFile(document, section, entries, inputs, _kind(path, section))


def read_json(path: Path) -> ParsedDocument:
    """Raises BadFile."""
    return from_json.parse_with_comments(path, read_text(path, _LARGEST).rstrip() or "{}")


def snippet(client: ClientFile, config: Path, env: dict[str, str], needed: list[str]) -> Object:
    """What takes the place of the imported servers in the client's file. They read the `needed` variables."""
    # By its full path, since a desktop app does not have the PATH of a shell.
    script = Path(sysconfig.get_path("scripts"), "warmline")
    args = ["mcp", "-c", str(config)]
    server: Object = {}
    if client.section not in (("mcpServers",), ("mcp_servers",)):
        server["type"] = "stdio"
    if os.access(script, os.X_OK):
        server |= {"command": str(script), "args": args}
    else:
        server |= {"command": sys.executable, "args": ["-m", "warmline", *args]}
    # These two keep their own environment from a server, unless its entry asks.
    if client.kind == "codex" and needed:
        server["env_vars"] = needed
    if client.kind == "gemini":
        env = env | {name: f"${name}" for name in needed}
    if env:
        server["env"] = env
    shape: Object = {"warmline": server}
    for key in reversed(client.section):
        shape = {key: shape}
    return shape


def _kind(path: Path, section: tuple[str, ...]) -> ClientKind:
    if section == ("mcp_servers",):
        return "codex"
    if path.name == "claude_desktop_config.json":
        return "desktop"
    is_geminis = path.name in ("settings.json", "gemini-extension.json") and section == ("mcpServers",)
    return "gemini" if is_geminis or path.absolute().parent.name == ".gemini" else "other"


def _flat_entries(document: ParsedDocument, workspace: Path | None) -> list[ClientEntry]:
    """A plugin of Claude Code has its servers at the top level."""
    members = document.value if isinstance(document.value, dict) else {}
    servers = {name: value for name, value in members.items() if isinstance(value, dict)}
    if not any("command" in server or "url" in server for server in servers.values()):
        return []
    return [ClientEntry(name, value, (name,), workspace) for name, value in servers.items()]


def _project_entries(document: ParsedDocument) -> Iterator[ClientEntry]:
    projects = at(document.value, ("projects",))
    if not isinstance(projects, dict):
        return
    for folder in projects:
        workspace = Path(folder) if os.path.isabs(folder) else None
        yield from _entries(document, ("projects", folder, "mcpServers"), workspace)


def _entries(
    document: ParsedDocument, keys: tuple[str, ...], workspace: Path | None
) -> Iterator[ClientEntry]:
    servers = at(document.value, keys) or {}
    if not isinstance(servers, dict):
        raise BadFile(
            f'{document.path}:{document.line(keys)}: "{keys[-1]}" is not an object. '
            'Write {"NAME": {"command": ...}}, with a key for each server.'
        )
    for name, value in servers.items():
        yield ClientEntry(name, value, (*keys, name), workspace)


def _workspace(path: Path) -> Path | None:
    folder = path.parent
    if folder.name in _CLIENT_FOLDERS:
        return None if folder.parent == Path.home() else folder.parent
    in_vscode_profile = folder.name == "User" or folder.parent.parts[-2:] == ("User", "profiles")
    if path.name in _USER_FILES or in_vscode_profile:
        return None
    return folder


def at(value: Json, keys: Iterable[str]) -> Json:
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def items(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []

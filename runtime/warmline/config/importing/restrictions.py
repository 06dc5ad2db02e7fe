"""What a client has switched off: servers, and single tools. Some of it is in files beside its servers'.

For Claude Code those are `~/.claude.json`, `~/.claude/settings.json`, and the project's
`.claude/settings.json` and `settings.local.json`. For Cursor they are `~/.cursor/cli-config.json` and the
project's `.cursor/cli.json`. If one is broken, nothing is imported.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from warmline.base.documents import ParsedDocument
from warmline.base.values import Json, Object, matches
from warmline.config.importing.clients import ClientEntry, ClientFile, Untranslatable, at, items, read_json

_DENY_LISTS = ("disabledTools", "disabled_tools", "excludeTools")
_ALLOW_LISTS = ("enabledTools", "enabled_tools", "includeTools", "allowedTools", "tools")
TOOL_KEYS = (*_DENY_LISTS, *_ALLOW_LISTS)
"""The keys of an entry that say which of its tools are on."""

_SERVERS_OFF = (("disabledMcpServers",), ("mcp", "excluded"), ("excludeMCPServers",))
_SERVERS_ON = (("mcp", "allowed"), ("allowMCPServers",))
# A permission in Claude Code's form, and in Cursor's.
_PERMISSION = re.compile(r"mcp__(.+?)(?:__(.+))?|Mcp\((.+?)(?::(.+))?\)")


@dataclass(frozen=True, slots=True)
class _ClientSettings:
    """An object of settings, and the file that it is in."""

    file: Path
    settings: Json


class Restrictions:
    """Methods raise BadFile if one of the client's other files exists and cannot be read."""

    def __init__(self, client: ClientFile, folder: Path) -> None:
        """`folder` stands in for the workspace of an entry that has none."""
        self._client = client.document
        self._folder = folder
        self._documents: dict[Path, ParsedDocument] = {}

    def why_disabled(self, entry: ClientEntry) -> str | None:
        if at(entry.value, ("disabled",)) in (True, "true") or at(entry.value, ("enabled",)) in (
            False,
            "false",
        ):
            return "It is disabled."
        lists = list(_SERVERS_OFF)
        if self._client.path.name != ".claude.json":
            lists.append(("disabledMcpjsonServers",))
        for scope in self._scopes(entry):
            keys = [keys for keys in lists if entry.name in items(at(scope.settings, keys))]
            for allow in _SERVERS_ON:
                if (allowed := items(at(scope.settings, allow))) and entry.name not in allowed:
                    keys.append(allow)
            if any(_names(pattern, entry) for pattern in items(at(scope.settings, ("deniedMcpServers",)))):
                keys.append(("deniedMcpServers",))
            if "*" in _permissions(scope, "deny", entry):
                keys.append(("permissions", "deny"))
            if keys:
                return f"It is disabled by {'.'.join(keys[0])} in {scope.file}."
        return None

    def rules(self, entry: ClientEntry) -> dict[str, Object]:
        """The server's `tools` in the config, where a later rule wins. Raises Untranslatable."""
        rules: dict[str, Object] = {}
        allow_lists = [_tool_list(entry, key) for key in _ALLOW_LISTS if at(entry.value, (key,)) is not None]
        allow_lists = [names for names in allow_lists if "*" not in names]
        if len(allow_lists) > 1:
            raise Untranslatable("It has several lists of the tools that are on. Keep one.")
        if allow_lists:
            rules["*"] = {"deny": True}
            rules |= {name: {"deny": False} for name in allow_lists[0]}
        denied = [name for key in _DENY_LISTS for name in _tool_list(entry, key)]
        for scope in self._scopes(entry):
            denied += _permissions(scope, "deny", entry)
            for name in _permissions(scope, "ask", entry):
                rules.setdefault(name, {})["ask"] = True
        for name in denied:
            rules.pop(name, None)
            rules[name] = {"deny": True}
        return rules

    def _scopes(self, entry: ClientEntry) -> Iterator[_ClientSettings]:
        source = self._client.path
        workspace = entry.workspace or self._folder
        home = Path.home()
        yield _ClientSettings(source, self._client.value)
        files = []
        if source.name in (".mcp.json", ".claude.json"):
            user = Path(os.environ.get("CLAUDE_CONFIG_DIR") or home / ".claude")
            project = workspace / ".claude"
            files = [user / "settings.json", project / "settings.json", project / "settings.local.json"]
            state = self._client
            if source.name == ".mcp.json":
                state = self._read(Path(os.environ.get("CLAUDE_CONFIG_DIR") or home, ".claude.json"))
            for folder in dict.fromkeys([str(workspace), os.path.realpath(workspace)]):
                yield _ClientSettings(state.path, at(state.value, ("projects", folder)))
        elif source.absolute().parent.name == ".cursor":
            files = [home / ".cursor" / "cli-config.json", workspace / ".cursor" / "cli.json"]
        for file in files:
            yield _ClientSettings(file, self._read(file).value)

    def _read(self, path: Path) -> ParsedDocument:
        if path not in self._documents:
            self._documents[path] = read_json(path) if os.path.exists(path) else ParsedDocument(path, None)
        return self._documents[path]


def _tool_list(entry: ClientEntry, key: str) -> list[str]:
    names = at(entry.value, (key,))
    if names is None:
        return []
    if isinstance(names, str):
        names = [names]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise Untranslatable(f'Its {key} has the wrong shape. Write it like ["one_tool", "another"].')
    return [name.strip() for name in names if name.strip()]


def _permissions(scope: _ClientSettings, kind: str, entry: ClientEntry) -> list[str]:
    """Globs of the entry's tools that the scope's `deny` or `ask` permissions name."""
    names = (entry.name, re.sub(r"[^A-Za-z0-9_-]", "_", entry.name))
    globs = []
    for permission in items(at(scope.settings, ("permissions", kind))):
        if found := _PERMISSION.fullmatch(str(permission)):
            server = found[1] or found[3]
            if any(matches(name, (server,)) for name in names):
                globs.append(found[2] or found[4] or "*")
    return globs


def _names(pattern: Json, entry: ClientEntry) -> bool:
    """Whether an item of Claude Code's `deniedMcpServers` means this entry."""
    if not isinstance(pattern, dict):
        return bool(pattern == entry.name)
    command = [at(entry.value, ("command",)), *items(at(entry.value, ("args",)))]
    url = at(entry.value, ("url",))
    if isinstance(url, str) and isinstance(pattern.get("serverUrl"), str):
        return matches(url, (pattern["serverUrl"],))
    return bool(pattern.get("serverName") == entry.name or pattern.get("serverCommand") == command)

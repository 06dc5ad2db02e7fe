"""Rules and grants that can do nothing, as far as the config alone shows."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

from warmline.base.caller import OWN_TOOLS
from warmline.base.documents import KeyPath
from warmline.base.errors import did_you_mean
from warmline.base.values import matches
from warmline.config.settings import WRITES, Rule, Server, Settings

_WILDCARD = re.compile(r"[*?\[]")
_BRACKETS = re.compile(r"\[.+?\]")
_NOT_GLOB = re.compile(r"[|{},^$\\]|(?:^|__)\.[*+]")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")
_ADDED_LATER = "For a server that is added while the daemon runs, begin with `*__`."


@dataclass(frozen=True, slots=True)
class DeadGlob:
    key: KeyPath
    message: str
    unsafe: bool = False
    """Its writer believes that a tool is out of reach, and it is not. So the daemon does not start."""


def dead_globs(settings: Settings) -> Iterator[DeadGlob]:
    servers = list(settings.servers)
    for glob, rule in settings.tools.items():
        yield from _check_rule(("tools", glob), rule, _full_name_problem(glob, servers, cleaned=True))
        yield from _check_reach(("tools", glob), rule, servers)
    for name, server in settings.servers.items():
        yield from _check_reach(("servers", name), server, servers)
        yield from dead_server_rules(name, server)
        for glob, rule in server.tools.items():
            yield from _check_reach(("servers", name, "tools", glob), rule, servers)
    for key, tool, owner in undo_tools(settings):
        if problem := _undo_problem(tool, owner, servers):
            yield DeadGlob(key, problem)
    for key, grant in grants(settings):
        for index, glob in enumerate(grant):
            if problem := _full_name_problem(glob, servers):
                yield DeadGlob((*key, index), problem, unsafe=_is_granted_despite(glob, grant))


def dead_server_rules(name: str, server: Server) -> Iterator[DeadGlob]:
    for glob, rule in server.tools.items():
        yield from _check_rule(("servers", name, "tools", glob), rule, _own_name_problem(glob, name))


def grants(settings: Settings) -> Iterator[tuple[KeyPath, tuple[str, ...]]]:
    if settings.http:
        for index, token in enumerate(settings.http.tokens or ()):
            yield ("http", "tokens", index, "tools"), token.tools or ()


def undo_tools(settings: Settings) -> Iterator[tuple[KeyPath, str, str | None]]:
    """Each `undo.tool` with its place, and the server under which its rule stands."""
    for glob, rule in settings.tools.items():
        if rule.undo:
            yield ("tools", glob, "undo", "tool"), rule.undo.tool, None
    for name, server in settings.servers.items():
        for glob, rule in server.tools.items():
            if rule.undo:
                yield ("servers", name, "tools", glob, "undo", "tool"), rule.undo.tool, name


def may_match(glob: str, server: str) -> bool:
    """Whether a glob of full names could match some tool of that server."""
    return _may_start(glob, f"{server}__") or _may_start(glob, _ILLEGAL.sub("_", f"{server}__"))


def _check_rule(key: KeyPath, rule: Rule, problem: str | None) -> Iterator[DeadGlob]:
    if problem:
        yield DeadGlob(key, problem, unsafe=bool(rule.deny or rule.ask))
    for name in ("deny", "ask"):
        if getattr(rule, name) == WRITES and rule.effect in ("read", "pure"):
            yield DeadGlob((*key, name), f"With effect {rule.effect} nothing is a write. Write true.", True)


def _check_reach(key: KeyPath, owner: Rule | Server, servers: list[str]) -> Iterator[DeadGlob]:
    for name in ("invalidates", "keeps"):
        for index, glob in enumerate(getattr(owner, name) or ()):
            if problem := _full_name_problem(glob, servers):
                yield DeadGlob((*key, name, index), problem)


def _undo_problem(tool: str, owner: str | None, servers: list[str]) -> str | None:
    if tool in OWN_TOOLS:
        return None
    if _WILDCARD.search(tool):
        return f"'{tool}' is a glob, and an undo calls one tool. Write its full name."
    server, separator, _ = tool.partition("__")
    if not separator:
        return f"An undo takes a tool's full name. Write '{owner or 'SERVER'}__{tool}'."
    if server == "warmline":
        return f"'{tool}' is none of Warmline's own tools.{did_you_mean(tool, OWN_TOOLS)}"
    if any(may_match(tool, name) for name in servers):
        return None
    hint = did_you_mean(server, servers) or " Correct it, or add the server."
    return f"'{tool}' is no tool of a server in the config.{hint}"


def _syntax_problem(glob: str) -> str | None:
    if glob.startswith("!"):
        return (
            f"'{glob}' excludes nothing, since a glob has no '!'. List only what it should match. "
            "To keep a tool from everyone, give it the rule `deny: true`."
        )
    if not glob or glob != glob.strip():
        return f"'{glob}' is empty or has a space at one end, so it matches no tool. Correct it."
    if _NOT_GLOB.search(_BRACKETS.sub("_", glob)):
        return f"'{glob}' matches no tool, since a glob knows only *, ? and [ab]. Give each name by itself."
    return None


def _own_name_problem(glob: str, server: str) -> str | None:
    for prefix in (f"{server}__", f"mcp__{server}__"):
        if glob.startswith(prefix):
            return f"A server's rules take its own names for its tools. Write '{glob.removeprefix(prefix)}'."
    return _syntax_problem(glob)


def _full_name_problem(glob: str, servers: list[str], cleaned: bool = False) -> str | None:
    """With `cleaned`, the name that providers are shown for a tool counts too."""
    if any(matches(name, (glob,)) for name in OWN_TOOLS):
        return None
    # A server's name may hold any character.
    plain = glob
    for name in servers:
        if glob.startswith(f"{name}__"):
            plain = _ILLEGAL.sub("_", name) + glob.removeprefix(name)
    if problem := _syntax_problem(plain):
        return problem
    if glob.startswith("*") or any(_may_start(glob, f"{name}__") for name in servers):
        return None
    if cleaned and any(may_match(glob, name) for name in servers):
        return None
    server, separator, _ = glob.partition("__")
    if server == "warmline":
        return f"'{glob}' matches none of Warmline's own tools.{did_you_mean(glob, OWN_TOOLS)}"
    if server in servers:
        return f"'{glob}' names a server and no tool. Write '{server}__*'."
    if not separator:
        return f"'{glob}' matches no tool, since a full name is SERVER__TOOL. Write one, or '*__{glob}'."
    hint = did_you_mean(server, servers) or f" Remove this, or add the server. {_ADDED_LATER}"
    return f"'{glob}' matches no tool, since the config has no server '{server}'.{hint}"


def _may_start(glob: str, prefix: str) -> bool:
    """Whether the glob could match a name that is longer than `prefix` and starts with it."""
    if glob.startswith(prefix):
        return glob != prefix
    for end in range(1, len(glob) + 1):
        if matches(prefix, (glob[:end],)) and (end < len(glob) or glob.endswith("*")):
            return True
    return False


def _is_granted_despite(glob: str, grant: tuple[str, ...]) -> bool:
    """Whether it is a negation, and the rest of the grant may give what it was meant to take away."""
    if not glob.strip().startswith("!"):
        return False
    excluded = _WILDCARD.split(glob.strip()[1:])[0]
    granted = [_WILDCARD.split(other)[0] for other in grant if not other.strip().startswith("!")]
    return any(each.startswith(excluded) or excluded.startswith(each) for each in granted)

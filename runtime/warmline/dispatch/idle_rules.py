"""Rules and grants that can do nothing, which only the servers' lists of tools show.

`warmline check` launches nothing and cannot open a running daemon's store. So the daemon leaves each server's
last list in the state folder.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from warmline.base import values
from warmline.base.caller import OWN_TOOLS
from warmline.base.errors import did_you_mean
from warmline.base.paths import Path as JmesPath
from warmline.base.values import Object, matches
from warmline.config.globs import DeadGlob, grants, may_match, undo_tools
from warmline.config.settings import WRITES, Rule, Server, Settings
from warmline.dispatch.archive import StoredTools, identity_of
from warmline.dispatch.tool import RegisteredTool

# With one of these, a schema may take arguments that its `properties` do not name.
_OPEN = ("$ref", "allOf", "anyOf", "oneOf", "if", "patternProperties", "additionalProperties")


def keep_listing(state_dir: Path, name: str, server: Server, definitions: list[Object]) -> None:
    """This blocks. A list that cannot be kept only leaves `check` with less to go by."""
    path = _listing_file(state_dir, name)
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    with suppress(OSError):
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            draft.write_bytes(msgspec.json.encode(StoredTools(identity_of(server), definitions)))
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def idle_in_config(settings: Settings) -> Iterator[DeadGlob]:
    """Judges a glob only if every server that it could match has left a list."""
    listed = {name: _last_listed(settings, name) for name in settings.servers}
    for name, tools in listed.items():
        for glob, problem in idle_server_rules(name, settings.servers[name], tools):
            yield DeadGlob(("servers", name, "tools", glob), f"This rule {problem}")
    known = [tool for tools in listed.values() for tool in tools]

    def can_judge(glob: str) -> bool:
        reached = [tools for name, tools in listed.items() if may_match(glob, name)]
        return bool(reached) and all(reached) and not any(matches(own, (glob,)) for own in OWN_TOOLS)

    for glob, rule in settings.tools.items():
        ruled = [tool for tool in known if matches(tool.full_name, (glob,)) or matches(tool.name, (glob,))]
        if not can_judge(glob):
            continue
        if not ruled:
            yield DeadGlob(("tools", glob), f"This rule {_no_match(glob, known)}")
        elif reason := _why_idle(glob, rule, ruled):
            yield DeadGlob(("tools", glob), f"This rule {reason}")
    names = [tool.name for tool in known]
    for key, undo, _ in undo_tools(settings):
        if can_judge(undo) and undo not in names:
            hint = did_you_mean(undo, names) or " Correct it."
            yield DeadGlob(key, f"'{undo}' is not a tool that was listed.{hint}")
    for key, grant in grants(settings):
        for index, glob in enumerate(grant):
            if can_judge(glob) and not any(matches(tool.full_name, (glob,)) for tool in known):
                yield DeadGlob((*key, index), f"'{glob}' {_no_match(glob, known)}")


def idle_server_rules(name: str, server: Server, tools: list[RegisteredTool]) -> Iterator[tuple[str, str]]:
    """Each idle rule's glob, and the rest of a sentence about it. Nothing if there are no tools."""
    if not tools:
        return
    for glob, rule in server.tools.items():
        ruled = [tool for tool in tools if matches(tool.own_name, (glob,))]
        if not ruled:
            hint = did_you_mean(glob.removeprefix(f"{name}__"), [tool.own_name for tool in tools])
            yield (
                glob,
                f"matches no tool. Rules take the server's own names.{hint or ' Correct or remove it.'}",
            )
        elif problem := _why_idle(glob, rule, ruled):
            yield glob, problem


def _no_match(glob: str, tools: list[RegisteredTool]) -> str:
    hint = did_you_mean(glob, [tool.full_name for tool in tools])
    return f"matches no tool that was listed.{hint or ' Correct or remove it.'}"


def _why_idle(glob: str, rule: Rule, tools: list[RegisteredTool]) -> str | None:
    if rule.ttl and all(tool.policy.traits.writes for tool in tools):
        return "has a `ttl`, which does nothing on a write. Add `effect: read`."
    for key, when in (("deny", rule.deny), ("ask", rule.ask)):
        if when == WRITES:
            # A wildcard rightly waits for writes that the server may come to have.
            if "*" not in glob and not any(tool.policy.traits.writes for tool in tools):
                return f"has `{key}: writes` for a tool that only reads. Write `{key}: true`."
        elif isinstance(when, str) and (problem := _unknown_argument(when, tools)):
            return f"has a path in `{key}` that {problem}"
    return None


def _unknown_argument(path: str, tools: list[RegisteredTool]) -> str | None:
    arguments: set[str] = set()
    for tool in tools:
        schema = tool.input_schema
        properties = schema.get("properties")
        if not isinstance(properties, dict) or any(schema.get(key, False) is not False for key in _OPEN):
            return None
        arguments.update(properties)
    for name in JmesPath.parse(path).root_keys():
        if name not in arguments:
            hint = (
                did_you_mean(name, arguments) or " Write text as 'a', and a number or boolean in backticks."
            )
            return f"names '{name}', which is not an argument ({', '.join(sorted(arguments)[:40])}).{hint}"
    return None


def _last_listed(settings: Settings, name: str) -> list[RegisteredTool]:
    """Empty unless the server was reached in the same way then, and its file has not changed since."""
    server = settings.servers[name]
    path = _listing_file(settings.state_dir, name)
    try:
        stored = msgspec.json.decode(path.read_bytes(), type=StoredTools)
        files = [
            Path(server.cwd or "", word) for word in (server.python, server.command, *server.args) if word
        ]
        scripts = [file for file in files if file.suffix in (".py", ".js", ".mjs", ".ts") and file.is_file()]
        if server.openapi and not server.document_url:
            scripts.append(Path(server.openapi))
        edited = any(script.stat().st_mtime > path.stat().st_mtime for script in scripts)
    except (OSError, msgspec.DecodeError):
        return []
    if edited or stored.server != identity_of(server):
        return []
    return [RegisteredTool.listed(name, server, definition, settings.tools) for definition in stored.tools]


def _listing_file(state_dir: Path, name: str) -> Path:
    return state_dir / "listed-tools" / f"{values.digest(name)}.json"

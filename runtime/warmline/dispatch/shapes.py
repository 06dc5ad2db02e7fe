"""Tools as each model provider wants them described, and no more of them than it takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, assert_never

from warmline.base.caller import CALL_BY_NAME, READ_RESULT, SEARCH_TOOLS
from warmline.base.errors import TooLarge
from warmline.base.formats import MAX_OPENAI_TOOLS, Format
from warmline.base.values import Object
from warmline.dispatch.registry import OWN_SERVER
from warmline.dispatch.tool import RegisteredTool

SEARCH_AND_CALL = (SEARCH_TOOLS, CALL_BY_NAME)
_MAX_TOOLS: dict[str | None, int] = {"openai": MAX_OPENAI_TOOLS, "responses": MAX_OPENAI_TOOLS}
_SERVERS_NAMED = 40


class ToolList(NamedTuple):
    described: list[Object]
    warning: Object | None = None
    """Set if tools were left out."""


def describe_all(
    tools: Sequence[RegisteredTool],
    own: Sequence[RegisteredTool],
    provider: Format | None,
    globs: Sequence[str] = (),
    limit: int | None = None,
) -> ToolList:
    """Past `limit`, by default the provider's, the last tools give way to those of `own` that reach them.

    Warmline's own tools, and those that `globs` name in full, are the last to be left out.
    """
    limit = limit or _MAX_TOOLS.get(provider)
    if limit is None or len(tools) <= limit:
        return ToolList([describe(tool, provider) for tool in tools])
    finders = [tool for tool in own if tool.name in SEARCH_AND_CALL and not tool.is_denied]
    if len(finders) < len(SEARCH_AND_CALL):
        finders = []
    candidates = list(dict.fromkeys([*tools, *finders]))
    ranked = sorted(candidates, key=lambda tool: _rank(tool, globs))
    kept = set(ranked[:limit])
    left_out = ranked[limit:]
    notes = {}
    remedy = f"The model cannot reach them, since the config denies {SEARCH_TOOLS} or {CALL_BY_NAME}."
    if finders:
        notes[SEARCH_TOOLS] = _note_of_unlisted(left_out)
        remedy = f"The model is told to find them with {SEARCH_TOOLS}, and call them with {CALL_BY_NAME}."
    warning = TooLarge(
        f"At most {limit} tools can be offered, so {len(left_out)} of {len(tools)} are left out. {remedy} "
        "To choose which are listed, narrow `tools`."
    )
    described = [describe(tool, provider, notes.get(tool.name, "")) for tool in candidates if tool in kept]
    return ToolList(described, warning.brief())


def describe(tool: RegisteredTool, provider: Format | None, note: str = "") -> Object:
    """The schema is the same for every provider, so a session's calls stay right when its model changes."""
    if provider is None:
        return tool.describe()
    schema, usage = tool.offered_schema
    # Bedrock refuses an empty description.
    paragraphs = [tool.description.strip() or tool.own_name, usage, note]
    named = {"name": tool.name, "description": "\n\n".join(filter(None, paragraphs))}
    match provider:
        case "openai":
            return {"type": "function", "function": named | {"parameters": schema}}
        case "responses":
            # Unless told otherwise, it rewrites the schema so that every property is required.
            return {"type": "function", **named, "parameters": schema, "strict": False}
        case "anthropic":
            return named | {"input_schema": schema}
        case "bedrock":
            return {"toolSpec": named | {"inputSchema": {"json": schema}}}
    assert_never(provider)


def _rank(tool: RegisteredTool, globs: Sequence[str]) -> int:
    if tool.name in (*SEARCH_AND_CALL, READ_RESULT):
        return 0
    if tool.name in globs or tool.full_name in globs:
        return 1
    if tool.server == OWN_SERVER:
        return 2
    return 3


def _note_of_unlisted(tools: Sequence[RegisteredTool]) -> str:
    servers = list(dict.fromkeys(tool.server for tool in tools))
    named = ", ".join(servers[:_SERVERS_NAMED])
    if len(servers) > _SERVERS_NAMED:
        named += " and others"
    return (
        f"{len(tools)} more tools are available than are listed here, from: {named}. If no listed tool fits, "
        f"search for one, and call it with {CALL_BY_NAME}."
    )

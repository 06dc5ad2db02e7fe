"""Checking code, and the tools that it names, before any tool runs."""

from __future__ import annotations

from collections.abc import Callable

from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidPlan, TooLarge, Unavailable, UnknownTool
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json
from warmline.dispatch.registry import Registry
from warmline.runs.code.source import NamedTool, named_tools
from warmline.runs.code.workers import Workers

MAX_SOURCE = 256 * 1024
LONG_SOURCE = 4096
"""Characters past which source is read off the event loop."""
_LISTED = 20


async def admit_code(
    source: str,
    caller: Caller,
    registry: Registry,
    workers: Workers,
    on_denied: Callable[[str, Json, Denied], object],
) -> None:
    """Raises `InvalidPlan`, `Denied`, `TooLarge`, or `Unavailable` if the sandbox cannot start.

    The tools of a server that is down cannot be checked, and fail when they are called.
    """
    if len(source) > MAX_SOURCE:
        raise TooLarge(f"The code is over {MAX_SOURCE:,} characters long. Pass its data as `inputs`.")
    if not source.strip():
        _refuse([(1, "The code is empty.")])
    if problem := await workers.syntax_problem(caller.namespace, source):
        _refuse([problem])
    problems: list[tuple[int, str]] = []
    for tool in await run_in_thread_if(len(source) > LONG_SOURCE, named_tools, source):
        try:
            fault = await _fault_of(tool, caller, registry)
        except Denied as error:
            on_denied(tool.name, {}, error)
            raise
        if fault:
            problems.append((tool.line, fault))
        if len(problems) == _LISTED:
            break
    if problems:
        _refuse(problems)


async def _fault_of(tool: NamedTool, caller: Caller, registry: Registry) -> str | None:
    try:
        if registry.known(tool.name, caller) is None:
            await registry.find(tool.name, caller, patient=False)
    except UnknownTool as error:
        if "-" in error.message:
            return f'{error.message} A name with a hyphen is called as call("NAME", {{...}}).'
        return error.message
    except Unavailable:
        pass
    if tool.dropped:
        return f"Put `await` before the call of {tool.name}."
    return None


def _refuse(problems: list[tuple[int, str]]) -> None:
    lines = "".join(f"\n- line {line}: {message}" for line, message in problems)
    raise InvalidPlan(
        f"The code cannot run, and no tool was called:{lines}",
        problems=[{"path": ["code"], "line": line, "message": message} for line, message in problems],
    )

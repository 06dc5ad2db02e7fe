"""Checking code, and the modules and tools that it names, before any tool runs."""

from __future__ import annotations

import textwrap
from collections.abc import Callable

from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidPlan, TooLarge, Unavailable, UnknownTool
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json
from warmline.dispatch.registry import Registry
from warmline.runs.code.hints import with_hint
from warmline.runs.code.source import NamedCall, named_calls, required_imports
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
) -> str:
    """The source to run. Raises `InvalidPlan`, `Denied`, `TooLarge`, or the sandbox's `Unavailable`.

    The tools of a server that is down cannot be checked, and fail when they are called.
    """
    if len(source) > MAX_SOURCE:
        raise TooLarge(f"The code is over {MAX_SOURCE:,} characters long. Pass its data as `inputs`.")
    if not source.strip():
        _refuse([(1, "The code is empty.")])
    if source.lstrip("\r\n").startswith((" ", "\t")):  # As in a string inside a function.
        source = textwrap.dedent(source)
    if problem := await workers.syntax_problem(caller.namespace, source):
        _refuse([problem])
    problems = await _import_problems(source, caller, workers)
    for call in await run_in_thread_if(len(source) > LONG_SOURCE, named_calls, source):
        try:
            fault = await _fault_of(call, caller, registry)
        except Denied as error:
            on_denied(call.name, {}, error)
            raise
        if fault:
            problems.append((call.line, fault))
        if len(problems) >= _LISTED:
            break
    if problems:
        _refuse(sorted(problems)[:_LISTED])
    return source


async def _import_problems(source: str, caller: Caller, workers: Workers) -> list[tuple[int, str]]:
    imports = await run_in_thread_if(len(source) > LONG_SOURCE, required_imports, source)
    if not imports:
        return []
    failed = await workers.failed_imports(caller.namespace, imports)
    return [(imports[statement], with_hint(message)) for statement, message in failed.items()]


async def _fault_of(call: NamedCall, caller: Caller, registry: Registry) -> str | None:
    try:
        if call.of_tool and registry.known(call.name, caller) is None:
            await registry.find(call.name, caller, patient=False)
    except UnknownTool as error:
        if "-" in error.message:
            return f'{error.message} A name with a hyphen is called as call("NAME", {{...}}).'
        return error.message
    except Unavailable:
        pass
    if call.dropped:
        return f"Put `await` before the call of {call.name}."
    return None


def _refuse(problems: list[tuple[int, str]]) -> None:
    lines = "".join(f"\n- line {line}: {message}" for line, message in problems)
    raise InvalidPlan(
        f"The code cannot run, and no tool was called:{lines}",
        problems=[{"path": ["code"], "line": line, "message": message} for line, message in problems],
    )

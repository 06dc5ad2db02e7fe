"""The resolve stage: which tool a call means, and whether its caller may use it, in which session."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import Protocol

from msgspec.structs import replace

from warmline.base import access
from warmline.base.caller import CALL_BY_NAME, OWN_TOOLS, Caller
from warmline.base.errors import Timeout, WarmlineError
from warmline.dispatch.approve import needs_approval
from warmline.dispatch.call import Call
from warmline.dispatch.check import check
from warmline.dispatch.registry import Registry
from warmline.dispatch.tool import RegisteredTool


class SessionOwners(Protocol):
    """Says on whose behalf a call in a session is made. Both raise `Denied` for another owner's session."""

    def known_caller(self, caller: Caller, name: str) -> Caller | None:
        """None if the store must be asked."""

    async def caller_in(self, caller: Caller, name: str) -> Caller:
        """Raises `Unavailable` if the store does."""


def needs_owner(registry: Registry, call: Call) -> bool:
    """If not, the owner of its session only labels the call, which can go on while the store is down."""
    tool = registry.last_known(call.tool)
    if tool is None or call.caller.fixed_owner or tool.full_name in OWN_TOOLS:
        return True
    return tool.policy.sees_caller or tool.policy.isolated


def unwrap(registry: Registry, call: Call) -> Call:
    """The call that is really meant, so that every later stage, and the journal, sees the tool itself.

    Raises `InvalidArgs` or `Denied`.
    """
    session = access.session_of(call.caller, call.session)
    if session != call.session:
        call = replace(call, session=session)
    while call.tool == CALL_BY_NAME and (wrapper := registry.known(call.tool, call.caller)):
        call = replace(call, args=wrapper.checked(call.args))
        check(call, wrapper)
        must_ask = needs_approval(call, wrapper)
        call = replace(call, tool=call.args["tool"], args=call.args.get("args", {}), must_ask=must_ask)
    return call


def workspace_of(registry: Registry, call: Call) -> str | None:
    """The folder that the call belongs to, if it belongs to one."""
    with suppress(WarmlineError):
        call = unwrap(registry, call)
    return registry.workspace_of(call.tool, call.caller)


def only_reads(registry: Registry, call: Call) -> bool:
    """False too if that cannot be told without waiting for the tool's server."""
    tool = registry.known(unwrap(registry, call).tool, call.caller)
    return tool is not None and not tool.policy.traits.writes


async def find_tool(registry: Registry, call: Call) -> RegisteredTool:
    """The tool, once its server has listed it. Raises `UnknownTool`, `Denied`, `Unavailable` or `Timeout`."""
    try:
        async with asyncio.timeout(call.timeout):
            return await registry.find(call.tool, call.caller)
    except TimeoutError:
        raise Timeout(
            f"The server of {call.tool} is still starting. Raise `timeout`, or try again."
        ) from None

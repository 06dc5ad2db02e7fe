"""Methods that list and call tools."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from warmline.api.method import Client, Duration, Limit, Name, Offset, Params, page, positive_duration
from warmline.dispatch.call import Call, Outcome
from warmline.values import Json, Object


class ListTools(Params):
    offset: Offset = 0
    limit: Limit | None = None


async def list_tools(client: Client, params: ListTools) -> Object:
    """The tools that the caller may use. Waits for each server's first attempt to connect."""
    tools = await client.services.dispatcher.registry.tools(client.caller)
    return page("tools", [tool.describe() for tool in tools], params.offset, params.limit)


class CallTool(Params):
    tool: str
    args: dict[str, Any] | None = None
    session: Name | None = None
    timeout: Duration | None = None
    fresh: bool = False
    progress: bool = False


def call_tool(client: Client, params: CallTool) -> Json:
    """Call one tool. `fresh` passes the memo by; `progress` asks for `progress` notifications."""
    call = Call(client.caller, params.tool, params.args or {}, params.session, fresh=params.fresh)
    if params.timeout is not None:
        call.timeout = positive_duration("timeout", params.timeout)
    if params.progress:
        call.progress = _reporter(client)
    outcome = client.services.dispatcher.begin(call)
    return _answer(outcome) if isinstance(outcome, Outcome) else _answer_later(outcome)


async def _answer_later(outcome: Awaitable[Outcome]) -> Object:
    return _answer(await outcome)


def _answer(outcome: Outcome) -> Object:
    result = outcome.result
    answer = {"value": result.value, "cached": outcome.cached}
    if result.content:
        answer["content"] = result.content
    if result.warning:
        answer["warning"] = result.warning
    return answer


def _reporter(client: Client) -> Callable[[Object], None]:
    request_id = client.request_id
    return lambda update: client.notify("progress", {"id": request_id, **update})

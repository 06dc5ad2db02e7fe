"""Methods that list and call tools."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, structs

from warmline.api.input import ClientInput
from warmline.api.method import (
    ClientConnection,
    Duration,
    Limit,
    Name,
    Offset,
    Params,
    Query,
    page,
    positive_duration,
)
from warmline.api.results import view_of
from warmline.base.formats import Format
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Light, Object
from warmline.dispatch import shapes
from warmline.dispatch.call import Call, Key, Outcome
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.registry import Registry
from warmline.dispatch.search import ToolSearch
from warmline.results.handles import ResultStore
from warmline.results.view import View


class ListTools(Params):
    format: Format | None = None
    tools: tuple[str, ...] | None = None
    max_tools: Annotated[int, Meta(ge=3)] | None = None
    offset: Offset = 0
    limit: Limit | None = None
    wait: bool = True


class SearchTools(Params):
    query: Query
    limit: Limit = 10


class CallTool(Params):
    tool: str
    args: dict[str, Any] | None = None
    session: Name | None = None
    timeout: Duration | None = None
    fresh: bool = False
    key: Name | None = None
    write_key: Name | None = None
    select: str | None = None
    max_tokens: Limit | None = None
    progress: bool = False
    input: bool = False
    wait: bool = True
    tools: tuple[str, ...] | None = None
    traceparent: str | None = None


class ToolHandlers:
    def __init__(
        self, registry: Registry, search: ToolSearch, dispatcher: Dispatcher, results: ResultStore
    ) -> None:
        self._registry = registry
        self._search = search
        self._dispatcher = dispatcher
        self._results = results

    async def list_tools(self, client: ClientConnection, params: ListTools) -> Object:
        """The caller's tools, in the shape of `format`: `openai`, `responses`, `anthropic` or `bedrock`.

        `tools` are globs that choose among them. Past `max_tools`, by default the provider's limit, the
        search tool stands in for the rest, and there is a `warning`. Waits for a server only if no
        list of its tools is stored, and never with `wait: false`.
        """
        tools = await self._registry.tools(client.caller, wait=params.wait)
        if params.tools is not None:
            tools = [tool for tool in tools if tool.is_named(params.tools)]
        described, warning = await run_in_thread_if(
            params.format is not None,
            shapes.describe_all,
            tools,
            self._registry.own,
            params.format,
            params.tools or (),
            params.max_tools,
        )
        listed = page("tools", described, params.offset, params.limit)
        if warning:
            listed["warning"] = warning
        return listed

    async def search_tools(self, client: ClientConnection, params: SearchTools) -> Object:
        """The tools that best match plain words, best first."""
        mode, found = await self._search.search(params.query, client.caller, params.limit)
        return {"mode": mode, "tools": [tool.describe() for tool in found]}

    def list_usage(self, client: ClientConnection, params: Params) -> Object:
        """Each tool that was called since the daemon started, with [its counts](observing.md#metrics).

        `calls` went to its server, `retries` among them, and took `seconds`.
        """
        return {"tools": [name._asdict() | usage.summary() for name, usage in self._registry.usage.used()]}

    def call_tool(self, client: ClientConnection, params: CallTool) -> Json:
        """Call one tool. `fresh` passes the memo by, and `progress` asks for `progress` notifications.

        The same `key` again joins that call or returns its outcome. `write_key` is a `key` that a tool which
        only reads ignores. When `select` or `max_tokens` leaves something out, `handle` names the whole
        value. A call that needs approval waits for it, or with `wait: false` is `input_required`.
        `tools` are the globs that a model was offered: the call, and all that it calls, is held to them.
        With `input`, what the tool asks for comes as [`input` requests](input.md#on-the-wire).
        """
        timeout = progress = key = None
        if params.timeout is not None:
            timeout = positive_duration("timeout", params.timeout)
        if params.progress:
            progress = _progress_reporter(client)
        if params.key is not None:
            key = Key(params.key)
        elif params.write_key is not None:
            key = Key(params.write_key, writes_only=True)
        caller = client.caller
        if params.tools is not None:
            caller = self._registry.hold_to_offer(caller, params.tools)
        call = Call(
            caller,
            params.tool,
            params.args or {},
            session=params.session,
            timeout=timeout,
            fresh=params.fresh,
            progress=progress,
            key=key,
            via=client.via,
            input=ClientInput(client) if params.input else None,
        )
        view = None
        if params.select is not None or params.max_tokens is not None:
            view = replace(
                view_of(params.select, params.max_tokens), reader=caller.handoff, owner=caller.owner
            )
            if call.session is not None:
                return self._answer_for_owner(client, call, call.session, params.wait, view)
        outcome = self._dispatcher.begin(call)
        if view is None and isinstance(outcome, Outcome):  # Such as a memo hit, which must cost no task.
            return answer_of(outcome)
        return self.answer_later(client, call, outcome, params.wait, view)

    async def _answer_for_owner(
        self, client: ClientConnection, call: Call, session: str, wait: bool, view: View
    ) -> Object:
        """What the view leaves out belongs to the session's owner."""
        caller = await self._dispatcher.owners.caller_in(call.caller, session)
        call = structs.replace(call, caller=caller)
        view = replace(view, owner=caller.owner)
        return await self.answer_later(client, call, self._dispatcher.begin(call), wait, view)

    async def answer_later(
        self,
        client: ClientConnection,
        call: Call,
        pending: Outcome | Awaitable[Outcome],
        wait: bool,
        view: View | None,
    ) -> Object:
        outcome = pending if isinstance(pending, Outcome) else await pending
        if outcome.sent.error and wait:
            outcome = await self._dispatcher.wait_through(call, outcome, client.cancelled_on_close)
        answer = answer_of(outcome)
        if view is None:
            return answer
        result = outcome.answer()
        if result.warning and result.value is None:
            return answer
        try:
            return answer | await view.of(
                result.value, self._results, client.caller.namespace, content=result.content
            )
        except asyncio.CancelledError:
            return answer  # The call is made, and `cancelled` would say that it was not.


def answer_of(outcome: Outcome) -> Object:
    result = outcome.answer()
    answer: Object = Light() if result.is_text or result.is_light else {}
    answer["value"] = result.value
    answer["cached"] = outcome.cached
    if not result.is_text and (content := result.content):
        answer["content"] = content
    if result.warning:
        answer["warning"] = result.warning
    if outcome.reset:
        answer["reset"] = True
    return answer


def _progress_reporter(client: ClientConnection) -> Callable[[Object], None]:
    request_id = client.request_id
    return lambda update: client.notify("progress", {"id": request_id, **update})

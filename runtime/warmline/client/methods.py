"""The methods that stand directly on a client."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from warmline.client.handles import Results
from warmline.client.handoff import Handoffs
from warmline.client.memory import Memory
from warmline.client.providers import Format
from warmline.client.request import Link, Methods, Request, given, listing, method, plain, several
from warmline.client.results import CallResult, Changes, Progress, Run, ServerStatus, Status, Tool, read
from warmline.client.runs import Runs, reporting
from warmline.client.sessions import Context, SessionMethods, Sessions
from warmline.client.state import State

_call_result = partial(read, CallResult)


class ClientMethods(Methods[Link]):
    """What `Client` and `AsyncClient` share. A duration is seconds or a string such as `30s`."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.runs: Runs[Link] = Runs(link)
        self.results: Results[Link] = Results(link)
        self.sessions: Sessions[Link] = Sessions(link)
        self.state: State[Link] = State(link, None)
        self.handoff: Handoffs[Link] = Handoffs(link)
        self.memory: Memory[Link] = Memory(link)
        self.context: Context[Link] = Context(link)

    def session(
        self, name: str, *, format: Format = "openai", window: int | None = None
    ) -> SessionMethods[Link]:
        """The session of that name, which is made on first use. This sends nothing, so it is never awaited.

        `format` is the provider's whose messages go in and come out. `window` is the model's, in tokens.
        """
        return SessionMethods(self._link, name, format, window)

    @method
    def call(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        session: str | None = None,
        timeout: float | str | None = None,
        fresh: bool = False,
        key: str | None = None,
        select: str | None = None,
        max_tokens: int | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Request[CallResult]:
        """Call a tool. `fresh` passes the memo by. The same `key` again gives the first call's outcome.

        When `select` (a JMESPath) or `max_tokens` leaves something out, `handle` names the whole value.
        Raises `OutcomeUnknown` if a write was sent and no reply came. An interrupt, a cancellation or an
        exception from `on_progress` cancels the call upstream, and propagates.
        """
        params: dict[str, Any] = {"tool": tool}
        if args is not None:
            params["args"] = plain(args)
        if session is not None:
            params["session"] = session
        if timeout is not None:
            params["timeout"] = timeout
        if fresh:
            params["fresh"] = True
        if key is not None:
            params["key"] = key
        if select is not None:
            params["select"] = select
        if max_tokens is not None:
            params["max_tokens"] = max_tokens
        if on_progress is not None:
            params["progress"] = True
        return Request("tools.call", params, _call_result, on_progress)

    @method
    def run(
        self,
        plan: Mapping[str, Any],
        inputs: Mapping[str, Any] | None = None,
        *,
        run: str | None = None,
        session: str | None = None,
        wait: bool | float | str = True,
        max_tokens: int | None = None,
    ) -> Request[Run]:
        """Start a plan, and wait for its end, not at all, or for a duration.

        The same `run` id again returns that run. A run outlives its caller: only `runs.cancel` stops it.
        """
        run = os.urandom(12).hex() if run is None else run
        params = given(plan=plain(plan), inputs=plain(inputs), run=run, session=session, wait=wait)
        return reporting("runs.start", params | given(max_tokens=max_tokens))

    @method
    def tools(self) -> Request[list[Tool]]:
        """Every tool that this client may call."""
        return listing("tools.list", {}, "tools", Tool, None)

    @method
    def tool_schemas(self, format: Format) -> Request[list[dict[str, Any]]]:
        """The same tools, as plain dicts in the shape that the provider's API takes."""
        return listing("tools.list", {"format": format}, "tools", dict[str, Any], None)

    @method
    def search_tools(self, query: str, *, limit: int | None = None) -> Request[list[Tool]]:
        """The tools that best match plain words, best first."""
        params = given(query=query, limit=limit)
        return Request("tools.search", params, lambda result: read(list[Tool], result["tools"]))

    @method
    def status(self) -> Request[Status]:
        """The state of the daemon, its servers and its memo."""
        return Request("status", {}, partial(read, Status))

    @method
    def reload(self) -> Request[Changes]:
        """Apply the config file as it now stands. A bad file changes nothing."""
        return Request("reload", {}, partial(read, Changes))

    @method
    def clear_memo(self, tools: str | Sequence[str] | None = None) -> Request[int]:
        """Drop the memoized results of the tools that match the globs, or all. Returns how many."""
        return Request("memo.clear", given(tools=several(tools)), lambda result: int(result["dropped"]))

    @method
    def add_server(self, name: str, server: Mapping[str, Any]) -> Request[ServerStatus]:
        """Add a server, described as in the config."""
        return Request("servers.add", {"name": name, "server": plain(server)}, partial(read, ServerStatus))

    @method
    def remove_server(self, name: str) -> Request[None]:
        """Remove a server and its tools."""
        return Request("servers.remove", {"name": name}, lambda _: None)

    @method
    def request(self, method: str, params: Mapping[str, Any] | None = None) -> Request[Any]:
        """Send any method of the protocol, and return its result as it came."""
        return Request(method, {} if params is None else plain(params), lambda result: result)

"""The methods that stand directly on a client."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from warmline.base.formats import Format
from warmline.client.input import OnInput
from warmline.client.methods.calls import CallMethods
from warmline.client.methods.group import Link, MethodGroup, method
from warmline.client.methods.handles import ResultMethods
from warmline.client.methods.handoff import HandoffMethods
from warmline.client.methods.memory import MemoryMethods
from warmline.client.methods.questions import QuestionMethods, after_answer
from warmline.client.methods.runs import RunMethods, report_request
from warmline.client.methods.sessions import ContextMethods, SessionListMethods, SessionMethods
from warmline.client.methods.state import StateMethods
from warmline.client.request import ClientRequest, as_dict, as_list, given, paged_request, raw_request
from warmline.client.results import CallResult, Changes, Progress, Run, ServerStatus, Status, Tool, read

_call_result = partial(read, CallResult)


class ClientMethods(MethodGroup[Link]):
    """What `Client` and `AsyncClient` share. A duration is seconds or a string such as `30s`."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self.runs: RunMethods[Link] = RunMethods(link)
        self.calls: CallMethods[Link] = CallMethods(link)
        self.questions: QuestionMethods[Link] = QuestionMethods(link)
        self.results: ResultMethods[Link] = ResultMethods(link)
        self.sessions: SessionListMethods[Link] = SessionListMethods(link)
        self.state: StateMethods[Link] = StateMethods(link, None)
        self.handoff: HandoffMethods[Link] = HandoffMethods(link)
        self.memory: MemoryMethods[Link] = MemoryMethods(link)
        self.context: ContextMethods[Link] = ContextMethods(link)

    def session(
        self, name: str, *, format: Format = "openai", window: int | None = None, owner: str | None = None
    ) -> SessionMethods[Link]:
        """The session of that name, which is made on first use. This sends nothing, so it is never awaited.

        `format` is the provider's whose messages go in and come out. `window` is the model's, in tokens.
        `owner` is the person whose data it is. Only sessions with the same owner recall each other.
        """
        return SessionMethods(self._link, name, format, window, owner)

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
        on_input: OnInput | None = None,
        wait: bool = True,
    ) -> ClientRequest[CallResult]:
        """Call a tool. `fresh` passes the memo by. The same `key` again gives the first call's outcome.

        When `select` (a JMESPath) or `max_tokens` leaves something out, `handle` names the whole value.
        Raises `OutcomeUnknown` if a write was sent and no reply came. An interrupt, a cancellation or an
        exception from a callback cancels the call upstream, and propagates. `on_input` answers each
        `InputRequest` of the tool, in place of the client's own.

        A call that needs approval waits for it. Without `wait` it raises `InputRequired`, whose `data` has
        the `question`; the same call goes through once that is accepted.

        `on_progress` is a plain function, called in the calling thread or on the event loop. If a lost
        connection leaves a keyed call's outcome unknown, the key is in `data["key"]`.
        """
        params: dict[str, Any] = {"tool": tool, "wait": False}
        if args is not None:
            params["args"] = as_dict(args)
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
        request = ClientRequest("tools.call", params, _call_result, on_progress)
        if on_input is not None:
            request.take_input(on_input)
        if wait:
            request.on_error = after_answer
        return request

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
    ) -> ClientRequest[Run]:
        """Start a plan, and wait for its end, not at all, or for a duration.

        The same `run` id again returns that run. A run outlives its caller: only `runs.cancel` stops it.

        If the daemon stops, a wait for the end goes on at the next one. A client that cannot start one raises
        `Unavailable`, with the id in `data["run"]`. A wait for a duration returns the report, still
        `running`, with a `warning`.
        """
        if run is None:
            run = os.urandom(12).hex()
        params = given(plan=as_dict(plan), inputs=as_dict(inputs), run=run, session=session, wait=wait)
        return report_request("runs.start", params | given(max_tokens=max_tokens))

    @method
    def run_code(
        self,
        code: str,
        inputs: Mapping[str, Any] | None = None,
        *,
        on_error: str | None = None,
        run: str | None = None,
        session: str | None = None,
        wait: bool | float | str = True,
        max_tokens: int | None = None,
    ) -> ClientRequest[Run]:
        """As `run`, for Python in which each tool is an async function. Its last expression is the output."""
        if run is None:
            run = os.urandom(12).hex()
        params = given(code=code, inputs=as_dict(inputs), run=run, session=session, wait=wait)
        return report_request("runs.start", params | given(on_error=on_error, max_tokens=max_tokens))

    @method
    def tools(self) -> ClientRequest[list[Tool]]:
        """Every tool that this client may call."""
        return paged_request("tools.list", {}, "tools", Tool, None)

    @method
    def tool_schemas(
        self, format: Format, tools: str | Sequence[str] | None = None, *, max_tools: int | None = None
    ) -> ClientRequest[list[dict[str, Any]]]:
        """The tools that match the globs, or all, as plain dicts that the provider's API accepts.

        Past `max_tools`, by default the provider's limit, the search tool stands in for the rest, and a
        warning is logged.

        Tools named in full are kept first, then Warmline's own, then the rest in the config's order. If the
        config denies `warmline__search_tools` or `warmline__call`, the list is only cut.
        """
        params = given(format=format, tools=as_list(tools), max_tools=max_tools)
        return paged_request("tools.list", params, "tools", dict[str, Any], None)

    @method
    def search_tools(self, query: str, *, limit: int | None = None) -> ClientRequest[list[Tool]]:
        """The tools that best match plain words, best first."""
        params = given(query=query, limit=limit)
        return ClientRequest("tools.search", params, lambda result: read(list[Tool], result["tools"]))

    @method
    def status(self) -> ClientRequest[Status]:
        """The state of the daemon, its servers and its memo."""
        return ClientRequest("status", {}, partial(read, Status))

    @method
    def reload(self, *, env: Mapping[str, str] | None = None) -> ClientRequest[Changes]:
        """Apply the config file as it now stands, with `env` set. A bad file changes nothing."""
        return ClientRequest("reload", given(env=env if env is None else dict(env)), partial(read, Changes))

    @method
    def clear_memo(self, tools: str | Sequence[str] | None = None) -> ClientRequest[int]:
        """Drop the memoized results of the tools that match the globs, or all. Returns how many."""
        return ClientRequest("memo.clear", given(tools=as_list(tools)), lambda result: int(result["dropped"]))

    @method
    def add_server(self, name: str, server: Mapping[str, Any]) -> ClientRequest[ServerStatus]:
        """Add a server, described as in the config."""
        return ClientRequest(
            "servers.add", {"name": name, "server": as_dict(server)}, partial(read, ServerStatus)
        )

    @method
    def remove_server(self, name: str) -> ClientRequest[None]:
        """Remove a server and its tools."""
        return ClientRequest("servers.remove", {"name": name}, lambda _: None)

    @method
    def login(self, name: str, *, scopes: Sequence[str] = ()) -> ClientRequest[str | None]:
        """Begin a server's OAuth login. Returns the address for a person; None if it needed nobody."""
        params = {"name": name, "scopes": as_list(scopes)}
        return ClientRequest("servers.login", params, lambda result: result.get("url"))

    @method
    def finish_login(self, name: str, redirect: str | None = None) -> ClientRequest[ServerStatus]:
        """Wait for that login. `redirect` is where the browser ended up, if it is on another machine."""
        params = given(name=name, redirect=redirect)
        return ClientRequest("servers.finish_login", params, partial(read, ServerStatus))

    @method
    def logout(self, name: str) -> ClientRequest[bool]:
        """Forget a server's login, and revoke its tokens. Returns whether there was one."""
        return ClientRequest("servers.logout", {"name": name}, lambda result: bool(result["removed"]))

    @method
    def request(self, method: str, params: Mapping[str, Any] | None = None) -> ClientRequest[Any]:
        """Send any method of the protocol, and return its result as it came."""
        return raw_request(method, {} if params is None else as_dict(params))

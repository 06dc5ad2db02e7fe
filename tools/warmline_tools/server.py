"""A named set of tools."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

from warmline.base.errors import did_you_mean
from warmline_tools.policy import Options
from warmline_tools.tool import Tool

if TYPE_CHECKING:
    from warmline_tools.serving import Service

F = TypeVar("F", bound=Callable[..., Any])


class Server:
    """An MCP server whose tools are Python functions. Making one starts nothing."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError(f"A server's name must be text, as in Server('mine'), not {name!r:.80}.")
        self.name = name
        self._tools: dict[str, Tool] = {}
        self._watchers: list[Callable[[], object]] = []

    @overload
    def tool(self, function: F, /, **options: Unpack[Options]) -> F: ...

    @overload
    def tool(self, /, **options: Unpack[Options]) -> Callable[[F], F]: ...

    def tool(self, function: F | None = None, /, **options: Unpack[Options]) -> F | Callable[[F], F]:
        """Publish a function as a tool, and return it unchanged. Connected clients are told.

        Raises `ValueError` for a bad option or a name in use, and `TypeError` for a signature that JSON
        cannot fill. Safe from any thread.

        It works bare or with keywords. `name` and `description` are by default the function's own. An option
        that does nothing with the tool's effect is refused. `undo` takes the bare name of a tool of this
        server, and `invalidates` and `keeps` take globs of full names.

        An argument may be one of JSON's types, a dataclass, `TypedDict`, `Literal`, enum, date, `UUID`,
        `Path`, `bytes` (sent as base64), msgspec struct or pydantic model. pydantic's `Field` works only
        inside a model. A union can hold only one kind of object, unless its members are tagged structs.
        `*args` and `**kwargs` are refused. Describe an argument in a Google, Sphinx or NumPy docstring, or
        with `Annotated[int, "text"]`.

        A return hint other than `str` is published as the `outputSchema`, and values are not checked against
        it. NaN, `bytes`, a key that is no string and a lone surrogate cannot be returned.
        """

        def publish(function: F) -> F:
            self._add(function, options)
            return function

        return publish if function is None else publish(function)

    def run(self, host: str = "127.0.0.1", port: int = 0, token: str | None = None) -> None:
        """Serve MCP over WebSocket, and print the URL. Port 0 takes any free one.

        Returns after SIGINT or SIGTERM, once calls in flight have ended or a second signal has come.
        Raises `ValueError` for a host beyond loopback with no token, and `OSError` if it cannot listen.

        The subprotocol is `mcp` or `mcp.msgpack`. A request with an `Origin` header is refused, which keeps
        web pages out.
        """
        service_of(self).on_port(host, port, token)

    def _add(self, function: Callable[..., Any], options: Options) -> None:
        if not callable(function):
            raise TypeError(f"Options go by keyword, as in @server.tool(name={function!r:.80}).")
        name = options.get("name") or getattr(function, "__name__", "<lambda>")
        if name == "<lambda>":
            raise ValueError("This function has no name. Give it one: server.tool(function, name='...').")
        try:
            tool = Tool(name, function, options)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"Tool {name!r}: {error}") from None
        if self._tools.setdefault(name, tool) is not tool:
            raise ValueError(f"Tool {name!r} is already defined. Give this one another with name='...'.")
        for watcher in self._watchers:
            watcher()


def service_of(server: Server) -> Service:
    """Ready a server to run. Raises `ValueError` if an undo names a tool that it does not have."""
    from warmline_tools.serving import Service

    tools = server._tools
    for tool in tools.values():
        if (undo := tool.policy.get("undo")) and undo["tool"] not in tools:
            raise ValueError(
                f"Tool {tool.name!r}: its undo names {undo['tool']!r}, which is not a tool of this server. "
                f"Give the bare name of one that is.{did_you_mean(undo['tool'], tools)}"
            )
    return Service(server.name, tools, server._watchers)

"""What may be sent again when the connection drops before the reply. A write without a key never may."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from warmline.client.request import Request, listing
from warmline.client.results import Tool
from warmline.errors import OutcomeUnknown, Unavailable, WarmlineError, from_wire
from warmline.values import Object

ATTEMPTS = 3
"""How often one request is sent at most, since it may be what brings the daemon down."""

_READS = frozenset(
    {
        "hello",
        "status",
        "tools.list",
        "tools.search",
        "results.get",
        "runs.get",
        "runs.list",
        "runs.watch",
        "sessions.history",
        "sessions.list",
        "state.get",
        "state.list",
        "state.watch",
        "context.assemble",
        "context.get",
        "context.explain",
        "memory.recall",
        "memory.entity",
        "memory.list",
        "handoff.wait",
    }
)
_REPEATABLE = frozenset({"sessions.compact", "sessions.prune", "memory.relate", "handoff.accept"})
_GUARDS = {"runs.start": "run", "sessions.append": "key", "sessions.run_tools": "key"}
"""The parameter by which the daemon knows a repeat of each of these."""
_READ_EFFECTS = ("pure", "read")


class Dropped(Unavailable):
    """The connection ended after the request was sent, so it may have been carried out."""


class NotSent(Unavailable):
    """The daemon did nothing: it never had the whole request, or is draining. Try a new connection."""


def refusal(error: Object) -> WarmlineError:
    """The exception for an error reply."""
    found = from_wire(error)
    return NotSent(found.message) if isinstance(found, Unavailable) and found.data.get("draining") else found


def conceivable(request: Request[Any]) -> bool:
    """Whether any daemon's answer could allow it, and so whether to reconnect at all."""
    if request.method == "memory.store":
        items = request.params.get("items")
        return isinstance(items, list) and all(isinstance(item, dict) and item.get("id") for item in items)
    if request.method in _GUARDS:
        return request.params.get(_GUARDS[request.method]) is not None
    return request.method == "tools.call" or request.method in _READS | _REPEATABLE


def allowed(request: Request[Any], before: Object, after: Object) -> bool | Request[bool]:
    """Whether a conceivable request may go again, or the question to the daemon that settles it.

    `before` and `after` are the `hello` results of the lost connection and of the new one.
    """
    # An id or a key guards against a repeat only if the first was recorded where this daemon looks.
    same = before.get("instance") is not None and before["instance"] == after.get("instance")
    remembered = same or (before.get("durable") is True and after.get("durable") is True)
    if request.method in _GUARDS:
        return remembered
    if remembered and request.params.get("key") is not None:
        return True
    if request.method == "tools.call":
        return _only_reads(request.params.get("tool"), listing("tools.list", {}, "tools", Tool, None))
    return True


def failure(request: Request[Any], cause: WarmlineError) -> WarmlineError:
    """The error for a request that was sent, has no reply, and will not be sent again."""
    if request.method in _READS:
        return Unavailable(cause.message, **cause.data)
    subject = {
        name: request.params[name] for name in ("tool", "session", "key", "run") if name in request.params
    }
    named = "".join(f" ({name} '{value}')" for name, value in subject.items())
    return OutcomeUnknown(
        f"The connection to the daemon dropped after {request.method}{named} was sent, so it may or may not "
        "have taken effect. Check before you repeat it; `warmline logs` may say why the connection dropped.",
        **subject,
    )


@contextmanager
def naming_run(request: Request[Any]) -> Iterator[None]:
    """If no next daemon answers a wait, say which run it was for: the caller may never have seen the id."""
    try:
        yield
    except Unavailable as error:
        if (run := request.params.get("run")) is None:
            raise
        message = f"{error.message} Run '{run}' goes on when a daemon starts."
        raise Unavailable(message, **error.data | {"run": run}) from error


def _only_reads(name: object, page: Request[list[Tool]]) -> Request[bool]:
    def parse(result: Any) -> bool | Request[bool]:
        tools = page.parse(result)
        if isinstance(tools, Request):
            return _only_reads(name, tools)
        return any(tool.name == name and tool.effect in _READ_EFFECTS for tool in tools)

    return Request(page.method, page.params, parse)

"""The methods under `client.handoff`."""

from __future__ import annotations

from functools import partial
from typing import Any

from msgspec import Struct, field

from warmline.base.formats import Format
from warmline.base.values import Json
from warmline.client import providers
from warmline.client.methods.group import Link, MethodGroup, method
from warmline.client.request import ClientRequest, given
from warmline.client.results import read


class OpenedHandoff(Struct, frozen=True, kw_only=True):
    """The `ticket` is for the sub-agent, and `handoff` is what to wait for.

    The `brief` has:

    - `task`, `returns` if it was given, and the globs of the granted `tools`
    - `state`: `{KEY: {value, pin?, source?, expires?}}`, of the pinned and included keys
    - `handles`: `[{handle, preview?}]`, of the included handles
    - `quotes`: `[{index, role, text}]`, each with the question that it answers and any retraction
    - `history`: the lines of a summary of the rest, weighted towards the task
    - `vector`, if asked for: `{model, values}`, the messages' embeddings pooled by relevance. It is outside
      the budget
    """

    handoff: str
    ticket: str
    brief: dict[str, Any]
    tokens: dict[str, int] = field(default_factory=dict)


class AcceptedHandoff(Struct, frozen=True, kw_only=True):
    """The sub-agent's own session, and its first request."""

    session: str
    brief: dict[str, Any]
    messages: list[Any]
    system: Any = None


class HandoffOutcome(Struct, frozen=True, kw_only=True):
    """`status` is `open`, `accepted`, `finished` or `expired`. `handle` names a result that was pruned.

    A pruned result need not fit `returns`, so read the `handle` where there is one.
    """

    status: str
    result: Any = None
    summary: str | None = None
    handle: str | None = None


class HandoffMethods(MethodGroup[Link]):
    """A hand-off is opened from its parent, with `Session.hand_off`."""

    @method
    def accept(
        self, ticket: str, *, format: Format = "openai", budget: int | None = None
    ) -> ClientRequest[AcceptedHandoff]:
        """Take on the task. From now on this client is confined by the ticket, on later connections too.

        Calls in flight end as they began, and watches go on only if the ticket allows them.
        """

        def parse(result: Json) -> AcceptedHandoff:
            self._link.use_ticket(ticket)
            return read(
                AcceptedHandoff, result | {"messages": providers.from_json(result["messages"], format)}
            )

        return ClientRequest("handoff.accept", given(ticket=ticket, format=format, budget=budget), parse)

    @method
    def finish(self, result: Any, *, summary: str | None = None) -> ClientRequest[HandoffOutcome]:
        """Give the result to the parent, which ends the ticket. Raises `InvalidArgs` if it does not fit."""
        return ClientRequest(
            "handoff.finish", {"result": result} | given(summary=summary), partial(read, HandoffOutcome)
        )

    @method
    def wait(self, handoff: str, *, timeout: float | str | None = None) -> ClientRequest[HandoffOutcome]:
        """Wait until it is finished or expired, or for `timeout`."""
        return ClientRequest(
            "handoff.wait", given(handoff=handoff, timeout=timeout), partial(read, HandoffOutcome)
        )

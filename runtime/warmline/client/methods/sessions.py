"""A session's methods, and those under `client.sessions` and `client.context`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from warmline.base.errors import InvalidRequest
from warmline.base.formats import FORMATS, Format
from warmline.base.values import Json, Object
from warmline.client import providers
from warmline.client.methods.group import Link, MethodGroup, group_method, method
from warmline.client.methods.handoff import OpenedHandoff
from warmline.client.methods.state import Source, StateMethods
from warmline.client.providers import Message
from warmline.client.request import ClientRequest, as_dict, as_list, given, paged_request
from warmline.client.results import read
from warmline.client.session_results import (
    Assembly,
    Compaction,
    Explanation,
    History,
    PastAssembly,
    Pruned,
    SessionSummary,
    ToolAnswers,
)


class SessionMethods(MethodGroup[Link]):
    """One session, spoken to in one provider's format. All that it holds is in the daemon."""

    def __init__(
        self, link: Link, name: str, format: Format, window: int | None, owner: str | None = None
    ) -> None:
        if format not in FORMATS:
            raise InvalidRequest(f"There is no format {format!r}. Use one of: {', '.join(FORMATS)}.")
        if not isinstance(name, str):  # With None, `state` would be the whole namespace's.
            raise InvalidRequest(f"A session's name is a string, not {name!r:.40}.")
        super().__init__(link)
        self.name = name
        self.format = format
        self.window = window
        self.owner = owner
        self.state: StateMethods[Link] = StateMethods(link, name, owner)

    def __repr__(self) -> str:
        return f"<session {self.name!r}, {self.format}>"

    @method
    def append(
        self,
        messages: Message | Iterable[Message] = (),
        *,
        system: str | Sequence[Message] | None = None,
        key: str | None = None,
        if_length: int | None = None,
    ) -> ClientRequest[int]:
        """Append one message or several, all or none, and return the history's length once it is durable.

        A message is a dict or the SDK's own object. `system` replaces the system prompt. The same `key`
        appends once. Raises `Conflict` if the history does not have `if_length` messages.

        A malformed message is refused with its index. In the `responses` format a message is a `Response`,
        its `output` or one item, and `system` is the request's `instructions`. Of Anthropic's `Message`, the
        `role` and `content` are stored.
        """
        params = self._params(
            messages=providers.messages_to_json(messages, self.format),
            format=self.format,
            system=providers.to_json(system, self.format),
            window=self.window,
            key=_new_key() if key is None else key,
            if_length=if_length,
        )
        return ClientRequest("sessions.append", params, _length)

    @method
    def assemble(
        self,
        *,
        tools: str | Sequence[str] | None = None,
        budget: int | None = None,
        reserve: int | None = None,
        transient: str | Sequence[str] | None = None,
        recall: str | None = None,
        sources: Source | Sequence[Source] | None = None,
        cache: bool | None = None,
    ) -> ClientRequest[Assembly]:
        """What the model should see next, within `budget` (the window) less `reserve`, or `CannotFit`.

        `tools` are globs. `transient` is text for this call only. `recall` is a query whose memories are
        added. `cache` turns Anthropic's and Bedrock's cache marks on or off. The history is not changed.

        `sources` are those of the state and memories to show, by default `explicit` and `inferred`. A glob
        that matches no tool gives a `warning`. Against a history that does not fit, state that is not pinned
        gets up to a quarter of the room.
        """
        params = self._params(
            format=self.format,
            budget=self.window if budget is None else budget,
            reserve=reserve,
            tools=as_list(tools),
            transient=as_list(transient),
            recall=recall,
            sources=as_list(sources),
            cache=cache,
        )
        asked = {"format": self.format}
        return ClientRequest("context.assemble", params, lambda result: read(Assembly, result | asked))

    @method
    def run_tools(
        self, *, max_tokens: int | None = None, tools: str | Sequence[str] | None = None, wait: bool = True
    ) -> ClientRequest[ToolAnswers]:
        """Run the model's unanswered tool calls, and append each result or error once, even across a crash.

        The list is empty if there were none. `max_tokens` bounds each result. Only the tools that the last
        `assemble` offered are run, or those that `tools` name.
        Without `wait`, a call that needs approval stays unanswered, and the list has its `questions`.

        A call of another tool is `unknown_tool`, or `denied` inside a plan or `warmline__call`. The offer
        outlasts a restart, and a fork inherits it. An assembly with no list does not lift it while calls are
        unanswered. A run keeps the offer that it started under, also in nested runs and when resumed. An undo
        that a tool declares need not be offered, but one that a plan names must be.
        """
        params = self._params(max_tokens=max_tokens, tools=as_list(tools), key=_new_key(), wait=wait)
        return ClientRequest("sessions.run_tools", params, ToolAnswers.of)

    @method
    def history(self, *, offset: int = 0) -> ClientRequest[History]:
        """The original messages from `offset` on, whatever has been compacted or pruned."""
        whole: dict[str, Any] = {"messages": [], "left_out": []}

        def page(offset: int) -> ClientRequest[History]:
            return ClientRequest("sessions.history", self._params(format=self.format, offset=offset), parse)

        def parse(result: Json) -> History | ClientRequest[History]:
            whole["messages"] += providers.from_json(result["messages"], self.format)
            whole["left_out"] += result.get("left_out", ())
            whole.setdefault("system", providers.from_json(result.get("system"), self.format))
            if result.get("next") is None:
                return read(History, whole)
            return page(result["next"])

        return page(offset)

    @method
    def prune(self, call_id: str, select: str) -> ClientRequest[Pruned]:
        """From now on, show only the part of that call's result at the JMESPath, and its handle."""
        return ClientRequest(
            "sessions.prune", self._params(call_id=call_id, select=select), partial(read, Pruned)
        )

    @method
    def hand_off(
        self,
        task: str,
        *,
        budget: int,
        tools: str | Sequence[str] | None = None,
        include: str | Sequence[str] | None = None,
        returns: Mapping[str, Any] | None = None,
        vector: bool = False,
        ttl: float | str | None = None,
        call_id: str | None = None,
    ) -> ClientRequest[OpenedHandoff]:
        """Make a brief of at most `budget` tokens, and a ticket that grants a sub-agent those `tools`.

        `include` names state keys and handles, and `returns` is the JSON Schema of the result.

        The ticket lasts for `ttl`, by default an hour, and never grants more than this client has. With
        `call_id`, the result answers that tool call.
        """
        params = self._params(task=task, budget=budget, tools=as_list(tools), include=as_list(include))
        params |= given(returns=as_dict(returns), vector=vector, ttl=ttl, call_id=call_id)
        return ClientRequest("handoff.open", params, partial(read, OpenedHandoff))

    @method
    def compact(self) -> ClientRequest[Compaction]:
        """Summarise the finished milestones now. Past the watermark this happens by itself."""
        return ClientRequest("sessions.compact", self._params(), partial(read, Compaction))

    @method
    def checkpoint(self, name: str) -> ClientRequest[int]:
        """Name the history and state as they are now, for `fork`. Returns the history's length."""
        return ClientRequest("sessions.checkpoint", self._params(name=name), _length)

    @group_method
    def fork(self, into: str, *, at: str | int | None = None) -> ClientRequest[SessionMethods[Any]]:
        """Copy this session, or its checkpoint or first messages `at`. Raises `Conflict` if `into` exists.

        A fork at a number of messages takes today's state. A call that is unanswered in both sessions runs in
        each.
        """
        made = SessionMethods(self._link, into, self.format, self.window, self.owner)
        return ClientRequest("sessions.fork", self._params(into=into, at=at), lambda _: made)

    @method
    def truncate(self, length: int, *, if_length: int | None = None) -> ClientRequest[int]:
        """Erase all but the first `length` messages, and return how many are left. The state stays.

        Raises `Conflict` if the history does not have `if_length` messages, or the session has hand-offs.

        Summaries, prunings and assemblies go. Earlier checkpoints and logged calls stay, and a watch of the
        state must be started again. A call whose result was cut off is unanswered again.
        """
        return ClientRequest("sessions.truncate", self._params(length=length, if_length=if_length), _length)

    @method
    def delete(self) -> ClientRequest[bool]:
        """Erase the messages and all derived from them, and say whether there was such a session.

        Its state, hand-offs and logged calls go too, and the results that only it has. Its forks stay.
        """
        return ClientRequest("sessions.delete", self._params(), lambda result: bool(result["deleted"]))

    @method
    def explain(self, text: str, *, assembly: str | None = None) -> ClientRequest[Explanation]:
        """Whether the model saw this text in an assembly, by default the last, and if not, why not."""
        params = self._params(text=text, assembly=assembly)
        return ClientRequest("context.explain", params, partial(read, Explanation))

    def _params(self, **params: Json) -> Object:
        return given(session=self.name, owner=self.owner, **params)


class SessionListMethods(MethodGroup[Link]):
    """The sessions of this client's namespace."""

    @method
    def list(
        self, *, owner: str | None = None, limit: int | None = None
    ) -> ClientRequest[list[SessionSummary]]:
        """The sessions, or that owner's, the last appended to first."""
        return paged_request("sessions.list", given(owner=owner), "sessions", SessionSummary, limit)


class ContextMethods(MethodGroup[Link]):
    """The assemblies of this client's namespace."""

    @method
    def get(self, assembly: str) -> ClientRequest[PastAssembly]:
        """What the model saw, beside the state as it then stood. Raises `NotFound` once it has expired."""
        return ClientRequest("context.get", {"assembly": assembly}, partial(read, PastAssembly))


def _new_key() -> str:
    return os.urandom(12).hex()


def _length(result: Json) -> int:
    return int(result["length"])

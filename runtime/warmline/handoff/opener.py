"""The parent's side: gathering a brief, and issuing a ticket that grants no more than the parent has."""

from __future__ import annotations

import asyncio
import glob
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Denied, NotFound, Unavailable, did_you_mean
from warmline.base.values import Object
from warmline.dispatch.registry import Registry
from warmline.handoff import brief, records, returns
from warmline.handoff.records import Handoff
from warmline.results import handles
from warmline.sessions import identity
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.history import HistoryStore
from warmline.sessions.identity import Session
from warmline.sessions.state import StateEntry, StateStore
from warmline.store.base import Commit
from warmline.text import ranking
from warmline.text.embeddings import Embedder
from warmline.text.tokens import estimate_value

REACH = 4000
"""The latest messages, which a brief is drawn from."""


@dataclass(frozen=True, slots=True)
class HandoffRequest:
    task: str
    budget: int
    ttl: float
    tools: Sequence[str] = ()
    include: Sequence[str] = ()
    returns: Object | None = None
    vector: bool = False
    call_id: str | None = None


class HandoffOpener:
    def __init__(
        self,
        sessions: SessionCatalog,
        state: StateStore,
        history: HistoryStore,
        registry: Registry,
        embedder: Embedder,
    ) -> None:
        self._sessions = sessions
        self._state = state
        self._history = history
        self._registry = registry
        self._embedder = embedder

    async def open(self, caller: Caller, parent: Session, request: HandoffRequest) -> Object:
        caller = replace(caller, owner=parent.owner, for_model=True)  # A model reads the brief.
        head = await self._history.head(parent)
        if request.call_id is not None and request.call_id not in {call.id for call in head.waiting}:
            raise NotFound(f"The session has no unanswered call '{request.call_id}'. Leave `call_id` out.")
        named = [
            name
            for name in request.include
            if handles.HANDLE.fullmatch(name) or identity.HANDLE.fullmatch(name)
        ]
        included = {handle: await self._sessions.results.read(caller, handle) for handle in named}
        required = {
            "task": request.task,
            "tools": await self._grant_tools(caller, request.tools),
            "state": await self._brief_state(
                caller, parent, [name for name in request.include if name not in included]
            ),
        }
        if request.returns is not None:
            await returns.check_schema(caller.namespace, request.returns)
            required["returns"] = request.returns
        messages = await self._history.messages(parent, max(head.length - REACH, 0), head.length)
        texts = [message.text for message in brief.quotable(messages)]
        _, scores = await ranking.rank(request.task, texts, self._embedder)
        content = await asyncio.to_thread(brief.build, required, included, messages, scores, request.budget)
        tokens = {"parent": head.tokens, "brief": estimate_value(content)}
        if request.vector:
            content["vector"] = await self._vector(request.task, texts)
        handoff, ticket = await self._issue_ticket(caller, parent, request, content)
        return {"handoff": handoff.id, "ticket": ticket, "brief": content, "tokens": tokens}

    async def _issue_ticket(
        self, caller: Caller, parent: Session, request: HandoffRequest, content: Object
    ) -> tuple[Handoff, str]:
        handoff_id = records.new_id(parent.uid)
        ticket = records.new_ticket(caller.namespace, handoff_id)
        data = values.encode(content)
        readable = []
        included = [each["handle"] for each in content["handles"]]
        for handle in sorted({*handles.find_all(caller.namespace, [data]), *included}):
            with suppress(Denied):  # Writing a handle into a task must not be a way to get at it.
                await self._sessions.results.permit(caller, handle)
                readable.append(handle)
        expires = time.time() + request.ttl
        if caller.ticket:
            expires = min(expires, caller.ticket.expires)
        handoff = Handoff(
            id=handoff_id,
            ticket_hash=records.hash_ticket(ticket),
            expires=expires,
            budget=request.budget,
            brief=content,
            handles=tuple(readable),
            opener=caller.handoff,
            call_id=request.call_id,
            token_id=caller.token_id,
            owner=parent.owner,
            workspace=caller.workspace,
        )
        await self._sessions.holds.add(parent, [data])
        puts = {records.OPENED + handoff_id: values.encode(handoff)}
        await self._sessions.write(parent, Commit(parent.partition, puts))
        return handoff, ticket

    async def _grant_tools(self, caller: Caller, asked: Sequence[str]) -> list[str]:
        """A glob that the opener's grant may not cover becomes the names of the tools that both match."""
        granted = [pattern for pattern in asked if caller.covers((pattern,))]
        rest = tuple(pattern for pattern in asked if pattern not in granted)
        if rest:
            tools = await self._registry.tools(caller)
            granted += [glob.escape(tool.full_name) for tool in tools if values.matches(tool.full_name, rest)]
        return list(dict.fromkeys(granted))

    async def _brief_state(self, caller: Caller, parent: Session, keys: list[str]) -> Object:
        """The pinned state and those keys, as the brief shows them. The session's own values win."""
        every = []
        if access.may_read_shared_state(caller):
            every += await self._state.for_model(caller.namespace)
            if unread := set(keys) - {entry.key for entry in every}:
                every += await self._state.named(caller.namespace, None, sorted(unread))
        every += await self._state.entries(caller.namespace, parent)
        pinned = {entry.key for entry in every if entry.pin}
        entries = {entry.key: entry for entry in every if entry.source != "unverified" or entry.key in keys}
        for key in keys:
            if key not in entries:
                raise NotFound(
                    f"`include` names '{key}', which is no state key or handle.{did_you_mean(key, entries)}"
                )
            if entries[key].hidden:
                raise Denied(
                    f"The state '{key}' is hidden, so no model may see it. Take it out of `include`."
                )
        chosen = (
            entry for key, entry in entries.items() if not entry.hidden and (key in pinned or key in keys)
        )
        return {entry.key: _describe_entry(entry, entry.key in pinned) for entry in chosen}

    async def _vector(self, task: str, texts: list[str]) -> Object:
        embedder = self._embedder
        pooled = await ranking.pooled(task, texts or [task], embedder)
        if pooled is None:
            raise Unavailable(f"`vector` needs an embedding model. {embedder.why_not}")
        return {"model": embedder.name, "values": pooled}


def _describe_entry(entry: StateEntry, pin: bool) -> Object:
    fields = {"value": entry.value}
    if pin:
        fields["pin"] = True
    if entry.source != "explicit":
        fields["source"] = entry.source
    if entry.expires:
        fields["expires"] = entry.expires
    return fields

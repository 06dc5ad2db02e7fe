"""Methods about long-term memory."""

from __future__ import annotations

import time
from typing import Annotated, Any, TypeAlias

from msgspec import Meta

from warmline.api.erasure import Eraser
from warmline.api.method import (
    ClientConnection,
    Limit,
    Name,
    Offset,
    Params,
    Query,
    Wait,
    page,
    seconds_to_wait,
)
from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Conflict, Denied, InvalidRequest, NotFound
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Object
from warmline.memory import entities, items, records
from warmline.memory.facts import Facts
from warmline.memory.items import NewFact
from warmline.memory.memory import Memory
from warmline.memory.recall import RecallQuery
from warmline.memory.records import TRUSTED, normal
from warmline.memory.standing import with_standing
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.state import Source

Sources: TypeAlias = Annotated[tuple[Source, ...], Meta(min_length=1)]
_PAGE = 1000


class StoreItems(Params):
    items: list[Any]
    wait: Wait = False


class RecallItems(Params):
    query: Query
    limit: Limit = 10
    entity: Name | None = None
    session: Name | None = None
    owner: Name | None = None
    as_of: float | str | None = None
    sources: Sources = TRUSTED


class Relate(Params):
    subject: Name
    relation: Name
    object: Name
    owner: Name | None = None


class ShowEntity(Params):
    entity: Name
    owner: Name | None = None
    as_of: float | str | None = None
    sources: Sources = TRUSTED
    history: bool = False
    offset: Offset = 0
    limit: Limit | None = None


class ListFacts(Params):
    owner: Name | None = None
    offset: Annotated[int, Meta(ge=0, lt=10**18)] = 0
    limit: Limit = _PAGE
    standing: bool = False


class FactHistory(Params):
    id: Name
    offset: Offset = 0
    limit: Limit = _PAGE


class Forget(Params):
    ids: list[Name] | None = None
    entity: Name | None = None
    owner: Name | None = None


class MemoryHandlers:
    def __init__(self, memory: Memory, facts: Facts, sessions: SessionCatalog, eraser: Eraser) -> None:
        self._memory = memory
        self._facts = facts
        self._sessions = sessions
        self._eraser = eraser

    async def store(self, client: ClientConnection, params: StoreItems) -> Object:
        """Store all the items or none. The same `id` again replaces. `wait` also waits for the vectors."""
        wait = seconds_to_wait(params.wait)
        drafts = await run_in_thread_if(values.is_large(params.items), items.parse, params.items, time.time())
        drafts = await self._with_owners(client.caller, drafts)
        await self._memory.store(client.caller.namespace, drafts, wait)
        return {"ids": [draft.fact.id for draft in drafts]}

    async def recall(self, client: ClientConnection, params: RecallItems) -> Object:
        """The facts and the messages of sessions that best match plain words, best first."""
        query = RecallQuery(
            params.query,
            access.visibility(client.caller, params.owner),
            params.limit,
            normal(params.entity),
            params.session,
            _as_of(params.as_of),
            params.sources,
        )
        return (await self._memory.recall(client.caller.namespace, query)).describe()

    async def relate(self, client: ClientConnection, params: Relate) -> Object:
        """Store a triple, once however often it is sent. Gives its `id`, and what is known of the subject."""
        namespace = client.caller.namespace
        draft = items.triple(params.subject, params.relation, params.object, time.time())
        draft = draft.owned_by(access.owner_for(client.caller, params.owner))
        await self._memory.store(namespace, [draft])
        query = entities.EntityQuery(params.subject, access.visibility(client.caller, params.owner))
        subject = await entities.describe(self._facts, namespace, query)
        return subject | {"id": draft.fact.id}

    async def show_entity(self, client: ClientConnection, params: ShowEntity) -> Object:
        """All that is known of an entity, which may be nothing. `history` adds every value of its keys."""
        query = entities.EntityQuery(
            params.entity,
            access.visibility(client.caller, params.owner),
            params.sources,
            _as_of(params.as_of),
            params.history,
            params.offset,
            params.limit,
        )
        return await entities.describe(self._facts, client.caller.namespace, query)

    async def list_facts(self, client: ClientConnection, params: ListFacts) -> Object:
        """Every fact in the order of storing, replaced ones too. `offset` is a page's `next`, not a count.

        `standing` adds to each whether it is `current`, `replaced`, `outranked` by an older value from a
        better source, or `planned` for the future.
        """
        limit = min(params.limit, _PAGE)
        now = time.time()
        visibility = access.visibility(client.caller, params.owner)
        facts = await self._facts.since(client.caller.namespace, params.offset, limit + 1, params.owner)
        shown = len(page("items", facts, 0, limit)["items"])
        live = [fact for fact in facts[:shown] if not fact.expired(now)]
        if visibility:
            live = [fact for fact in live if visibility.has_fact(fact.owner)]
        listed: Object = {"items": [fact.describe() for fact in live]}
        if params.standing:
            listed["items"] = await with_standing(self._facts, client.caller.namespace, live)
        if shown < len(facts):
            listed["next"] = facts[shown].order
        return listed

    async def list_history(self, client: ClientConnection, params: FactHistory) -> Object:
        """Every value that this fact's key has had, the latest first, each with its `standing`."""
        namespace = client.caller.namespace
        now = time.time()
        visibility = access.visibility(client.caller)
        ref = records.ref(params.id)
        fact = (await self._facts.get(namespace, [ref])).get(ref)
        if fact is None or fact.expired(now) or (visibility and not visibility.has_fact(fact.owner)):
            raise NotFound(f"There is no fact '{params.id}'. It may have been erased, or have expired.")
        refs = await self._facts.values_of_key(namespace, fact)
        wanted = refs[params.offset :][: min(params.limit, _PAGE)]
        found = await self._facts.get(namespace, wanted)
        shown = len(page("items", [found.get(ref) for ref in wanted], 0, None)["items"])
        live = [found[ref] for ref in wanted[:shown] if ref in found and not found[ref].expired(now)]
        listed: Object = {"items": await with_standing(self._facts, namespace, live)}
        if params.offset + shown < len(refs):
            listed["next"] = params.offset + shown
        return listed

    async def forget(self, client: ClientConnection, params: Forget) -> Object:
        """Erase facts and the values they replaced, or all of an entity, from the store and the index.

        `owner` alone erases that owner's facts, sessions, questions and logged calls. Beside `ids` or
        `entity` it spares what is not that owner's. `forgotten` counts facts.
        """
        named = [part for part in (params.ids, params.entity) if part is not None]
        if len(named) > 1 or not (named or params.owner):
            raise InvalidRequest("Give either `ids` or `entity`, or `owner`, to say what to forget.")
        namespace = client.caller.namespace
        owner = access.owner_for(client.caller, params.owner)
        answer = {}
        if owner and not named:
            # The sessions go first, so that none of them stores a fact afterwards.
            answer["sessions"] = await self._eraser.erase_owner(namespace, owner)
        answer["forgotten"] = await self._memory.forget(namespace, params.ids, params.entity, owner)
        return answer

    async def _with_owners(self, caller: Caller, drafts: list[NewFact]) -> list[NewFact]:
        """Each with the owner that it names, or else its session's or the caller's."""
        owners: dict[tuple[str | None, str | None], str | None] = {}
        owned = []
        for index, draft in enumerate(drafts):
            origin = (draft.fact.session, draft.fact.owner)
            if origin not in owners:
                try:
                    owners[origin] = await self._owner_of(caller, *origin)
                except (Conflict, Denied) as error:
                    message = f"items[{index}]: {error.message} Nothing was stored."
                    raise type(error)(message, index=index) from error
            if owners[origin] is not None:
                draft = draft.owned_by(owners[origin], may_take_shared=not caller.owner_fixed)
            owned.append(draft)
        return owned

    async def _owner_of(self, caller: Caller, session_name: str | None, named: str | None) -> str | None:
        owner = access.owner_for(caller, named)
        session = await self._sessions.find(caller, session_name) if session_name else None
        if session is None or session.owner is None:
            return owner
        if owner not in (None, session.owner):
            raise Conflict(f"The session '{session_name}' has another owner. Leave `owner` or `session` out.")
        return session.owner


def _as_of(value: float | str | None) -> float | None:
    return None if value is None else items.moment("as_of", value)

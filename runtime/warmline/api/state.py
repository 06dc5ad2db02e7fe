"""Methods that read, write and follow state."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Sequence
from typing import Annotated, Any

from msgspec import UNSET, Meta

from warmline.api.method import (
    PAGE_BYTES,
    ClientConnection,
    Cursor,
    Duration,
    Limit,
    Name,
    Params,
    page,
    positive_duration,
)
from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidRequest, NotFound, Overloaded
from warmline.base.values import Object
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.state import Source, StateEntry, StateStore, Write
from warmline.sessions.state_watch import StateWatches
from warmline.store.listing import split_offset

MAX_WRITES = 1000
MAX_WATCHES = 1000
"""On one connection."""

Version = Annotated[int, Meta(ge=0)]
Prefix = Annotated[str, Meta(max_length=256)]


class StateScope(Params, kw_only=True):
    session: Name | None = None
    owner: Name | None = None


class SetState(StateScope, kw_only=True):
    key: Name
    value: Any
    pin: bool | None = None
    hidden: bool | None = None
    ttl: Duration | None = None
    source: Source | None = None
    if_version: Version | None = None


class GetState(StateScope, kw_only=True):
    key: Name


class StateWrite(Params):
    key: Name
    value: Any = UNSET
    delete: bool = False
    pin: bool | None = None
    hidden: bool | None = None
    ttl: Duration | None = None
    source: Source | None = None
    if_version: Version | None = None


class CommitState(StateScope, kw_only=True):
    writes: Annotated[list[StateWrite], Meta(max_length=MAX_WRITES)]


class StateSelection(StateScope, kw_only=True):
    key: Name | None = None
    prefix: Prefix | None = None

    def __post_init__(self) -> None:
        if self.key is not None and self.prefix is not None:
            raise ValueError("Give `key` or `prefix`, not both")


class ListState(StateSelection):
    offset: Cursor = 0
    limit: Limit = 1000


class DeleteState(StateSelection):
    if_version: Version | None = None


class StateHandlers:
    def __init__(self, state: StateStore, watches: StateWatches, sessions: SessionCatalog) -> None:
        self._state = state
        self._watches = watches
        self._sessions = sessions

    async def set_state(self, client: ClientConnection, params: SetState) -> Object:
        """Write a key of the session or, with none, of the namespace. `if_version: 0` means absent.

        `pin` and `hidden` stay as they were unless they are given; `ttl` and `source` belong to this value.
        """
        versions = await self._commit(client, params, [_value_write(params)])
        return {"version": versions[params.key]}

    async def get_state(self, client: ClientConnection, params: GetState) -> Object:
        """A key's entry in that one scope, or `not_found`."""
        if entries := await self._find(client, params, params.key, None):
            return _describe(entries[0])
        scope = f"Session '{params.session}'" if params.session else "The namespace"
        raise NotFound(
            f"{scope} has no key '{params.key}': it was never set there, was deleted or has expired."
        )

    async def commit_state(self, client: ClientConnection, params: CommitState) -> Object:
        """Make all the writes or none. Each is as `state.set`, or `{key, delete: true, if_version?}`."""
        writes = [_write(index, each) for index, each in enumerate(params.writes)]
        for key, count in Counter(write.key for write in writes).items():
            if count > 1:
                raise InvalidRequest(f"`writes` names the key '{key}' {count} times. Keep one write for it.")
        versions = await self._commit(client, params, writes)
        return {"versions": {write.key: versions[write.key] for write in writes if not write.delete}}

    async def list_state(self, client: ClientConnection, params: ListState) -> Object:
        """The live entries of that one scope, hidden ones too, in the order of their keys."""
        after, skip = split_offset(params.offset)
        listed: list[Object] = []
        room = PAGE_BYTES
        async for entry in self._following(client, params, after, skip + params.limit + 1):
            if skip:
                skip -= 1
                continue
            if room <= 0 or len(listed) == params.limit:
                return {"entries": listed, "next": listed[-1]["key"]}
            listed.append(_describe(entry))
            room -= len(values.encode(listed[-1]))
        return {"entries": listed}

    async def delete_state(self, client: ClientConnection, params: DeleteState) -> Object:
        """Delete a key, or all the keys with a prefix at once. An absent key is no error."""
        _check_scope(client.caller, params)
        prefix = None
        if params.key is not None:
            writes = [Write(params.key, delete=True, if_version=params.if_version)]
        elif params.prefix is None:
            raise InvalidRequest('Say what to delete: a `key` or a `prefix`. The prefix "" means every key.')
        elif params.if_version is not None:
            raise InvalidRequest(
                "`if_version` belongs to one key. Give `key`, or use state.commit for several."
            )
        else:
            prefix = params.prefix
            entries = await self._find(client, params, None, prefix)
            writes = [Write(entry.key, delete=True) for entry in entries]
        return {"deleted": len(await self._commit(client, params, writes, prefix))}

    def watch_state(self, client: ClientConnection, params: StateSelection) -> Awaitable[Object]:
        """The entries now, then an `event` notification for each change, expiry included.

        An event is `{session?, key, version, value}` or `{session?, key, version, deleted: true}`.
        Entries that do not fit the result come as events. The watch ends with the connection, or when its
        session is deleted.
        """
        _check_scope(client.caller, params)
        if len(client.cleanups) >= MAX_WATCHES:
            raise Overloaded(f"This connection has {MAX_WATCHES:,} watches. Watch a prefix, or open another.")
        ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # Before any await: a request goes on when its client leaves, and would then miss the cleanup.
        client.cleanups.add(ended.cancel)
        ended.add_done_callback(lambda _: client.cleanups.discard(ended.cancel))
        return self._watch(client, params, ended)

    async def _watch(
        self, client: ClientConnection, params: StateSelection, ended: asyncio.Future[None]
    ) -> Object:
        caller = client.caller
        try:
            session = None
            if params.session:
                session = await self._sessions.open(caller, params.session, params.owner)
            watch = await self._watches.watch(caller.namespace, session, params.key, params.prefix or "")
        except BaseException:
            ended.cancel()
            raise

        def send(event: Object) -> None:
            if params.session:
                event = {"session": params.session, **event}
            client.notify("event", event)

        # Events wait for the next turn of the loop, so the result goes first.
        result = page("entries", [_describe(entry) for entry in watch.entries], 0, None)
        shown = result.pop("next", len(watch.entries))
        for entry in watch.entries[shown:]:
            event = {"key": entry.key, "version": entry.version, "value": entry.value}
            asyncio.get_running_loop().call_soon(send, event)
        following = self._watches.follow(watch, send)
        following.add_done_callback(lambda _: ended.cancel())
        ended.add_done_callback(lambda _: following.cancel())
        return result

    async def _find(
        self, client: ClientConnection, scope: StateScope, key: str | None, prefix: str | None
    ) -> list[StateEntry]:
        """Reading makes no session."""
        caller = client.caller
        _check_scope(caller, scope)
        session = None
        if scope.session:
            session = await self._sessions.find(caller, scope.session, scope.owner)
            if session is None:
                return []
        if key is None:
            return await self._state.entries(caller.namespace, session, prefix or "")
        entry = await self._state.get(caller.namespace, session, key)
        return [entry] if entry else []

    async def _following(
        self, client: ClientConnection, params: ListState, after: str | None, wanted: int
    ) -> AsyncIterator[StateEntry]:
        caller = client.caller
        _check_scope(caller, params)
        if params.key is not None:
            for entry in await self._find(client, params, params.key, None):
                if after is None or entry.key > after:
                    yield entry
            return
        session = None
        if params.session:
            session = await self._sessions.find(caller, params.session, params.owner)
            if session is None:
                return
        async for entry in self._state.following(
            caller.namespace, session, params.prefix or "", after, wanted
        ):
            yield entry

    async def _commit(
        self, client: ClientConnection, scope: StateScope, writes: Sequence[Write], prefix: str | None = None
    ) -> dict[str, int]:
        """Then erase the values of the keys that it deletes, or of all those with `prefix` that are gone."""
        caller = client.caller
        _check_scope(caller, scope)
        session = None
        if scope.session:
            only_deletes = all(write.delete and not write.if_version for write in writes)
            if only_deletes and await self._sessions.find(caller, scope.session, scope.owner) is None:
                return {}
            session = await self._sessions.open(caller, scope.session, scope.owner)
        versions = await self._state.commit(caller.namespace, session, writes)
        if prefix is not None:
            await self._state.erase(caller.namespace, session, None, prefix)
        elif deleted := [write.key for write in writes if write.delete]:
            await self._state.erase(caller.namespace, session, deleted)
        return versions


def _check_scope(caller: Caller, scope: StateScope) -> None:
    access.owner_for(caller, scope.owner)
    if scope.session is not None:
        return
    if not access.may_use_namespace_state(caller):
        raise Denied(
            "The namespace's state is common to all owners, and this token has one. Name a `session`."
        )
    if scope.owner is not None:
        raise InvalidRequest("State has an owner only through its session. Name a `session` with `owner`.")


def _write(index: int, given: StateWrite) -> Write:
    if not given.delete:
        if given.value is UNSET:
            raise InvalidRequest(f"`writes[{index}]` has no `value`. Give one, or `delete: true`.")
        return _value_write(given)
    if given != StateWrite(key=given.key, delete=True, if_version=given.if_version):
        raise InvalidRequest(f"`writes[{index}]` is a delete, which takes only `key` and `if_version`.")
    return Write(given.key, delete=True, if_version=given.if_version)


def _value_write(given: SetState | StateWrite) -> Write:
    return Write(
        given.key,
        given.value,
        pin=given.pin,
        hidden=given.hidden,
        ttl=positive_duration("ttl", given.ttl),
        source=given.source or "explicit",
        if_version=given.if_version,
    )


def _describe(entry: StateEntry) -> Object:
    fields = ("key", "value", "version", "pin", "hidden", "source", "at")
    described = {name: getattr(entry, name) for name in fields}
    if entry.expires:
        described["expires"] = entry.expires
    return described

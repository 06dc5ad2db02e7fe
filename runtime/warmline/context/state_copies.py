"""Erasing a deleted state value from the records of what models were shown."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Raw, structs

from warmline.base import values
from warmline.base.caller import Caller
from warmline.base.errors import NotFound
from warmline.context import assemblies, tail
from warmline.context.assemblies import Assemblies
from warmline.context.tail import TailLine
from warmline.sessions import forks, identity, sent
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.forks import Checkpoint
from warmline.sessions.identity import Session
from warmline.sessions.sent import SentRequest, SentRequests
from warmline.sessions.state import DeletedValues
from warmline.store.base import Commit, Partition, retry_on_conflict

_PAGE = 200


class StateCopies:
    def __init__(self, sessions: SessionCatalog, kept: Assemblies, retention: Callable[[], float]) -> None:
        self._sessions = sessions
        self._assemblies = kept
        self._retention = retention

    async def erase(self, namespace: str, session: Session | None, deleted: DeletedValues) -> None:
        """A fork's or a checkpoint's own state stays. The caller purges the store."""
        holders = [session] if session else await self._may_have_seen(namespace, deleted)
        for holder in holders:
            with suppress(NotFound):
                await self._assemblies.erase_state(holder, deleted)
                if not deleted.all_hidden:
                    await retry_on_conflict(partial(self._erase_sent, holder, deleted))

    async def _may_have_seen(self, namespace: str, deleted: DeletedValues) -> set[Session]:
        """An assembly records hidden values too, but a session's requests have only what was shown."""
        since = deleted.since
        found = set()
        async for mark in self._stamped_since(assemblies.KIND, namespace, since):
            found.add(await self._sessions.by_uid(namespace, mark.name.partition("_")[0]))
        if since < time.time() - self._retention():
            since = 0  # A session remembers its requests for longer than their assemblies are kept.
        if not deleted.all_hidden:
            async for partition in self._stamped_since(identity.KIND, namespace, since):
                found.add(await self._sessions.find(Caller(namespace), partition.name))
        return {session for session in found if session}

    async def _stamped_since(self, kind: str, namespace: str, since: float) -> AsyncIterator[Partition]:
        """In one query, since a partition that is stamped again could pass a cursor."""
        limit = _PAGE
        while True:
            entries = await self._sessions.store.partitions(kind, namespace, limit=limit)
            if len(entries) < limit or entries[-1].stamp < since:
                break
            limit *= 4
        for entry in entries:
            if entry.stamp >= since:
                yield entry.partition

    async def _erase_sent(self, session: Session, deleted: DeletedValues) -> None:
        keys = [sent.key(format) for format in sent.FORMATS]
        found = dict(zip(keys, await self._sessions.read(session, *keys), strict=True))
        if deleted.scope == "namespace":
            found |= await self._sessions.store.scan(session.partition, forks.CHECKPOINTS)
        puts = {}
        versions = {}
        for key, record in found.items():
            if record is None:
                continue
            if key in keys:
                data = values.encode(_without(sent.read(record), deleted))
            else:
                point = msgspec.json.decode(record.value, type=Checkpoint)
                point.requests = {name: _without(each, deleted) for name, each in point.requests.items()}
                data = values.encode(point)
            if data != record.value:
                puts[key] = data
                versions[key] = record.version
        if puts:
            await self._sessions.write(session, Commit(session.partition, puts, versions=versions))


def _without(requests: SentRequests, deleted: DeletedValues) -> SentRequests:
    def erase(request: SentRequest) -> SentRequest:
        lines = msgspec.json.decode(request.lines, type=list[TailLine])
        erased = tail.erase_state(lines, deleted)
        if erased == lines:
            return request
        return structs.replace(request, lines=Raw(values.encode(erased)))

    latest = requests.latest and erase(requests.latest)
    return structs.replace(requests, answered=tuple(map(erase, requests.answered)), latest=latest)

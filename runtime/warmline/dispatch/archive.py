"""What the dispatcher keeps across restarts: tool lists, and the results of tools with a `cache_version`.

Both only save time, so a store that fails is a miss and never an error.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

import msgspec
import structlog

from warmline.base import values
from warmline.base.errors import Unavailable
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.config.settings import Server
from warmline.dispatch.call import Call
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.meta import bearing_on_result
from warmline.store import listing
from warmline.store.base import Commit, Partition, PartitionEntry, Store, StoredRecord
from warmline.upstream.sending import Answered

RESULTS = "memo"
SCHEMAS = "schemas"

_log = structlog.get_logger()


class StoredTools(StoredRecord, tag="tools"):
    server: str
    """A digest of how the server was reached."""
    tools: list[Object]
    capabilities: Object | None = None
    lists: dict[str, Object] = msgspec.field(default_factory=dict)
    """The last result of each of its other lists, by method, if it ends when it is idle."""
    instructions: str = ""


class Archive:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def listing(self, name: str, server: Server) -> StoredTools | None:
        """What the server last listed, if it was reached in the same way then."""
        kept = await self._read(Partition(SCHEMAS, "", name))
        if kept is None:
            return None
        stored = msgspec.convert(kept, StoredTools)
        if stored.server == identity_of(server):
            return stored
        return None

    async def keep_listing(self, name: str, listing: StoredTools) -> None:
        await self._write(Partition(SCHEMAS, "", name), name, listing)

    async def result(self, tool: RegisteredTool, call: Call) -> Answered | None:
        raw = await self._read(_place(tool, call))
        return None if raw is None else Answered(raw)

    async def keep_result(self, tool: RegisteredTool, call: Call, answer: Answered) -> None:
        await self._write(_place(tool, call), tool.full_name, answer.result)

    async def clear(self, chosen: Callable[[str], bool]) -> int:
        """Drop the results of the tools with those full names, and say how many."""
        dropped = 0
        async for entries in listing.pages(self._store, RESULTS):
            for entry in entries:
                if entry.head is None or chosen(entry.head.value.decode()):
                    dropped += await self.expire(entry)
        return dropped

    async def expire(self, entry: PartitionEntry) -> bool:
        await self._store.commit(Commit(entry.partition, drop=True))
        return True

    async def _read(self, partition: Partition) -> Json:
        with suppress(Unavailable):
            [record] = await self._store.get(partition, ["value"])
            if record:
                return await run_in_thread_if(len(record.value) > values.LARGE, values.decode, record.value)
        return None

    async def _write(self, partition: Partition, owner: str, value: Json) -> None:
        puts = {
            "head": owner.encode(),
            "value": await run_in_thread_if(values.is_large(value), values.encode, value),
        }
        try:
            await self._store.commit(Commit(partition, puts, stamp=time.time(), durable=False))
        except Unavailable as error:
            _log.warning("cannot keep for the next start", what=owner, error=error.message)


def identity_of(server: Server) -> str:
    if server.openapi:
        return values.digest([server.openapi, server.base_url, server.headers])
    return values.digest(
        [server.url, server.headers, server.command, server.python, server.args, server.env, str(server.cwd)]
    )


def _place(tool: RegisteredTool, call: Call) -> Partition:
    schemas = [tool.input_schema, tool.definition.get("outputSchema")]
    caller: list[Json] = []
    if tool.policy.per_workspace:
        caller.append(call.caller.workspace)
    if tool.policy.isolated or tool.policy.sees_caller:
        caller.append(call.session)
        if call.caller.owner is not None:
            caller.append(call.caller.owner)
    if call.meta and (meta := bearing_on_result(call.meta)):
        caller.append(meta)
    name = values.digest([tool.full_name, tool.policy.cache_version, schemas, call.args, *caller])
    return Partition(RESULTS, call.caller.namespace, name)

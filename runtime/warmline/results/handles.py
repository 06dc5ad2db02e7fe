"""Values stored once in a namespace, and named by handles.

A handle is a hash of the value with a checksum, so one that is gone can be told from one that never was.
"""

from __future__ import annotations

import re
import time
from base64 import b32encode
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from hashlib import blake2b
from typing import TypeAlias

import msgspec

from warmline.base import access, pieces, values
from warmline.base.caller import Caller
from warmline.base.errors import Denied, NotFound
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json
from warmline.base.workers import Reused
from warmline.store.base import (
    CheckFailed,
    Commit,
    Partition,
    PartitionEntry,
    Store,
    StoredRecord,
    retry_on_conflict,
)

KIND = "result"
HANDLE = re.compile(r"\br_[a-z2-7]{19}\b")
_HANDLE_IN_TEXT = re.compile(rb"r_[a-z2-7]{19}")
"""No word boundary is asked for: in JSON, a handle that starts a line follows the `n` of an escape."""
_HOLD = "hold/"
_READER = "reader/"
_OWNER = "owner/"

Holding: TypeAlias = Callable[[Partition, str], AbstractAsyncContextManager[Partition]]


class ResultHead(StoredRecord, tag="result"):
    size: int


class ResultHold(StoredRecord, tag="result-hold"):
    """The partition that keeps a result for as long as it exists."""

    kind: str
    namespace: str
    name: str


# Format 1 stored the holder as an array.
_decode_hold = msgspec.json.Decoder(ResultHold | tuple[str, str, str]).decode


class ResultStore:
    """A result's partition has `head` and `value`, written once; `used`, written by each use; holds;
    and `loose` if its handle was given out with no holder. Each owner that it was stored for has a mark,
    and so has "no owner". A result of format 1 has none.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.resolvers: list[Callable[[str, str], Awaitable[tuple[Json] | None]]] = []
        """For handles of other forms. Given a namespace and a handle, each gives `(value,)` or None."""
        self.guards: list[Callable[[Caller, str], Awaitable[None]]] = []
        """For handles of other forms. Each raises `Denied` if one leads to what the caller may not see."""
        self.holder_kinds: dict[str, Holding] = {}
        """For holders that list their results. Each surrounds a `put`, and gives the holder to record."""

    async def put(
        self,
        namespace: str,
        value: Json,
        holder: Partition | None = None,
        reader: str | None = None,
        owner: str | None = None,
    ) -> str:
        """Store the value durably, or renew it. It is kept at least as long as the `holder` exists.

        `reader` is a hand-off whose ticket may read it.
        """
        handle, data = await run_in_thread_if(values.is_large(value), _handle_and_bytes, namespace, value)
        partition = Partition(KIND, namespace, handle)
        async with self._holding(holder, handle) as recorded:
            use = _use(recorded)
            use[_owner_mark(owner)] = b""
            if reader:
                use[_READER + reader] = b""
            if not await self._renew(partition, use):
                puts = {"head": values.encode(ResultHead(len(data))), "value": data, **use}
                await self._store.commit(Commit(partition, puts, stamp=time.time()))
        return handle

    async def permit(self, caller: Caller, handle: str) -> None:
        """Raises `Denied` for what is another owner's or session's, or is beyond the caller's ticket."""
        if caller.ticket:
            if not access.ticket_has_handle(caller.ticket, handle):
                await self._check_reader(caller, handle)
        elif access.visibility(caller):
            for guard in self.guards:
                await guard(caller, handle)
            await self._check_owner(caller, handle)

    async def _check_owner(self, caller: Caller, handle: str) -> None:
        partition = Partition(KIND, caller.namespace, handle)
        head, own, shared = await self._store.get(
            partition, ["head", _owner_mark(caller.owner), _owner_mark(None)]
        )
        if head is None or own:
            return
        if caller.fixed_owner is None and (shared or not await self._store.scan(partition, _OWNER, limit=1)):
            return
        raise Denied(f"The result {handle} was not made for this owner. Call the tool again.")

    async def _check_reader(self, caller: Caller, handle: str) -> None:
        partition = Partition(KIND, caller.namespace, handle)
        [permission] = await self._store.get(partition, [f"{_READER}{caller.handoff}"])
        if permission is None:
            raise Denied(
                "A ticket can read only its own results and its brief's. The parent can `include` more."
            )

    async def read(self, caller: Caller, handle: str) -> Json:
        await self.permit(caller, handle)
        return await self.get(caller.namespace, handle)

    async def get(self, namespace: str, handle: str) -> Json:
        """Raises `NotFound`."""
        for resolve in self.resolvers:
            if found := await resolve(namespace, handle):
                return found[0]
        data = await self._encoded(namespace, handle)
        return await run_in_thread_if(len(data) > values.LARGE, pieces.decode, data)

    async def read_for_paging(self, caller: Caller, handle: str) -> Json | Reused:
        """As `read`, but a large value is left for a worker, which decodes it once for all its pages."""
        await self.permit(caller, handle)
        namespace = caller.namespace
        [head] = await self._store.get(Partition(KIND, namespace, handle), ["head"])
        if head and values.decode(head.value)["size"] > values.LARGE:
            return Reused((namespace, handle), partial(self._encoded, namespace, handle))
        return await self.get(namespace, handle)

    async def _encoded(self, namespace: str, handle: str) -> bytes:
        [record] = await self._store.get(Partition(KIND, namespace, handle), ["value"])
        if record is None:
            raise _missing(namespace, handle)
        return record.value

    async def hold(self, namespace: str, handle: str, holder: Partition) -> None:
        """Keep the result as long as the holder exists. Raises `NotFound`."""
        if not await self._renew(Partition(KIND, namespace, handle), _use(holder)):
            await self.get(namespace, handle)  # One of another form lasts as long as what it leads into.

    async def disown(self, namespace: str, handle: str, holder: Partition) -> None:
        """Give up a hold, and erase the result now unless another has one, or it was given out loose."""
        partition = Partition(KIND, namespace, handle)
        own = _HOLD + values.digest(holder)

        async def attempt() -> None:
            used, loose = await self._store.get(partition, ["used", "loose"])
            if used is None:
                return
            alone = loose is None and not await self._is_held(partition, but_for=own)
            await self._store.commit(
                Commit(partition, deletes=[own], drop=alone, versions={"used": used.version})
            )

        await retry_on_conflict(attempt)

    async def expire(self, entry: PartitionEntry) -> bool:
        """Drop a result that is past its retention, unless it is held or has just been used.

        A hold need not be released: it lapses with its holder, so a crash cannot leave one behind.
        """
        partition = entry.partition
        [used] = await self._store.get(partition, ["used"])
        if used and values.decode(used.value) > entry.stamp:
            return False
        if await self._is_held(partition):
            return False
        with suppress(CheckFailed):
            await self._store.commit(
                Commit(partition, drop=True, versions={"used": used.version if used else 0})
            )
            return True
        return False

    def _holding(
        self, holder: Partition | None, handle: str
    ) -> AbstractAsyncContextManager[Partition | None]:
        if holder and holder.kind in self.holder_kinds:
            return self.holder_kinds[holder.kind](holder, handle)
        return nullcontext(holder)

    async def _is_held(self, partition: Partition, but_for: str | None = None) -> bool:
        for key, hold in (await self._store.scan(partition, _HOLD)).items():
            if key == but_for:
                continue
            [head] = await self._store.get(_holder(hold.value), ["head"])
            if head:
                return True
        return False

    async def _renew(self, partition: Partition, puts: dict[str, bytes]) -> bool:
        [head] = await self._store.get(partition, ["head"])
        if head:
            with suppress(CheckFailed):
                await self._store.commit(
                    Commit(partition, puts, versions={"head": head.version}, stamp=time.time())
                )
                return True
        return False


def find_all(namespace: str, texts: Iterable[bytes]) -> list[str]:
    """The handles of this namespace that stand anywhere in the texts, sorted."""
    found = {match.decode() for text in texts for match in _HANDLE_IN_TEXT.findall(text)}
    return sorted(handle for handle in found if _has_valid_checksum(namespace, handle))


def _owner_mark(owner: str | None) -> str:
    return _OWNER + values.digest(owner)


def _use(holder: Partition | None) -> dict[str, bytes]:
    puts = {"used": values.encode(time.time())}
    if holder:
        puts[_HOLD + values.digest(holder)] = values.encode(ResultHold(*holder))
    else:
        puts["loose"] = b""
    return puts


def _holder(data: bytes) -> Partition:
    hold = _decode_hold(data)
    if isinstance(hold, ResultHold):
        return Partition(hold.kind, hold.namespace, hold.name)
    return Partition(*hold)


def _handle_and_bytes(namespace: str, value: Json) -> tuple[str, bytes]:
    data = pieces.encode(value)
    body = b32encode(blake2b(data, digest_size=10).digest()).decode().lower()
    return f"r_{body}{_checksum(namespace, body)}", data


def _checksum(namespace: str, body: str) -> str:
    return b32encode(blake2b(values.encode([namespace, body]), digest_size=5).digest()).decode().lower()[:3]


def _has_valid_checksum(namespace: str, handle: str) -> bool:
    return handle[-3:] == _checksum(namespace, handle[2:-3])


def _missing(namespace: str, handle: str) -> NotFound:
    if HANDLE.fullmatch(handle) and _has_valid_checksum(namespace, handle):
        return NotFound(f"The result {handle} has expired. Call the tool again, or raise retention.results.")
    return NotFound(
        f"There is no result '{handle[:80]}' in namespace '{namespace}'. Copy the handle exactly."
    )

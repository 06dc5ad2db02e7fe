"""Values stored once in a namespace, and named by handles.

A handle is a hash of the value with a checksum, so one that is gone can be told from one that never was.
"""

from __future__ import annotations

import re
import time
from base64 import b32encode
from collections.abc import Awaitable, Callable
from contextlib import suppress
from hashlib import blake2b

from warmline import values
from warmline.caller import Caller
from warmline.effort import aside
from warmline.errors import Denied, NotFound
from warmline.store.base import CheckFailed, Commit, Entry, Partition, Store
from warmline.values import Json

KIND = "result"
HANDLE = re.compile(r"\br_[a-z2-7]{19}\b")
_HOLD, _READER = "hold/", "reader/"


class Results:
    """A result's partition has `head` and `value`, written once; `used`, written by each use; holds;
    and `loose` if its handle was given out with no holder.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self.resolvers: list[Callable[[str, str], Awaitable[tuple[Json] | None]]] = []
        """For handles of other forms. Given a namespace and a handle, each gives `(value,)` or None."""

    async def put(
        self, namespace: str, value: Json, holder: Partition | None = None, reader: str | None = None
    ) -> str:
        """Store the value durably, or renew it. It is kept at least as long as the `holder` exists.

        `reader` is a hand-off whose ticket may read it.
        """
        handle, data = await aside(values.is_large(value), _name, namespace, value)
        partition = Partition(KIND, namespace, handle)
        use = _use(holder) | ({_READER + reader: b""} if reader else {})
        if not await self._renew(partition, use):
            puts = {"head": values.encode({"size": len(data)}), "value": data, **use}
            await self._store.commit(Commit(partition, puts, stamp=time.time()))
        return handle

    async def permit(self, caller: Caller, handle: str) -> None:
        """Raises `Denied` if the caller holds a ticket, and the handle is neither its own nor its brief's."""
        ticket = caller.ticket
        if ticket is None or handle in ticket.handles or handle.startswith(f"m_{ticket.session_uid}_"):
            return
        if not (await self._store.get(Partition(KIND, caller.namespace, handle), [_READER + ticket.handoff]))[
            0
        ]:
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
        [record] = await self._store.get(Partition(KIND, namespace, handle), ["value"])
        if record is None:
            raise _missing(namespace, handle)
        return await aside(len(record.value) > values.LARGE, values.decode, record.value)

    async def hold(self, namespace: str, handle: str, holder: Partition) -> None:
        """Keep the result as long as the holder exists. Raises `NotFound`."""
        if not await self._renew(Partition(KIND, namespace, handle), _use(holder)):
            await self.get(namespace, handle)  # One of another form lasts as long as what it leads into.

    async def disown(self, namespace: str, handle: str, holder: Partition) -> None:
        """Give up a hold, and erase the result now if nobody else was ever given it."""
        partition = Partition(KIND, namespace, handle)
        used, loose = await self._store.get(partition, ["used", "loose"])
        if used is None:
            return
        own = _HOLD + values.digest(holder)
        alone = loose is None and set(await self._store.scan(partition, _HOLD)) <= {own}
        with suppress(CheckFailed):
            await self._store.commit(
                Commit(partition, deletes=[own], drop=alone, versions={"used": used.version})
            )

    async def expire(self, entry: Entry) -> bool:
        """Drop a result that is past its retention, unless it is held or has just been used.

        A hold need not be released: it lapses with its holder, so a crash cannot leave one behind.
        """
        partition = entry.partition
        [used] = await self._store.get(partition, ["used"])
        if used and values.decode(used.value) > entry.stamp:
            return False
        for hold in (await self._store.scan(partition, _HOLD)).values():
            if (await self._store.get(Partition(*values.decode(hold.value)), ["head"]))[0]:
                return False
        with suppress(CheckFailed):
            await self._store.commit(
                Commit(partition, drop=True, versions={"used": used.version if used else 0})
            )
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


def _use(holder: Partition | None) -> dict[str, bytes]:
    hold = {_HOLD + values.digest(holder): values.encode(holder)} if holder else {"loose": b""}
    return {"used": values.encode(time.time()), **hold}


def _name(namespace: str, value: Json) -> tuple[str, bytes]:
    data = values.encode(value)
    body = b32encode(blake2b(data, digest_size=10).digest()).decode().lower()
    return f"r_{body}{_checksum(namespace, body)}", data


def _checksum(namespace: str, body: str) -> str:
    return b32encode(blake2b(values.encode([namespace, body]), digest_size=5).digest()).decode().lower()[:3]


def _missing(namespace: str, handle: str) -> NotFound:
    if HANDLE.fullmatch(handle) and handle[-3:] == _checksum(namespace, handle[2:-3]):
        return NotFound(f"The result {handle} has expired. Call the tool again, or raise retention.results.")
    return NotFound(
        f"There is no result '{handle[:80]}' in namespace '{namespace}'. Copy the handle exactly."
    )

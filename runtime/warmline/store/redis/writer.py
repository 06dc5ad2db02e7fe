"""Sends commits: in order within a partition, and each applied at most once.

A partition has one batch in flight, and what arrives meanwhile forms the next. So no redirection, reloaded
script or second attempt can reorder them. A batch's id is its lane and serial number. Redis keeps the
outcome of each lane's last batch, and answers a repeat with that.
"""

from __future__ import annotations

import asyncio
import itertools
import time
import uuid
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from warmline.base import clock
from warmline.base.errors import TooLarge, Unavailable, WarmlineError
from warmline.base.tasks import Tasks
from warmline.store.base import Commit, Leased, Partition
from warmline.store.redis import faults, replicas, scripts
from warmline.store.redis.changes import Change
from warmline.store.redis.layout import join
from warmline.store.redis.leases import Leases
from warmline.store.redis.link import BYTES_A_SECOND
from warmline.store.redis.nodes import Nodes
from warmline.store.redis.notices import Notices
from warmline.store.redis.replicas import Receipt

# Redis's limit for one argument is 512 MB, unless it is configured otherwise.
MAX_COMMIT_BYTES = 500_000_000

_BATCH_COMMITS = 256
_BATCH_BYTES = 1 << 20
_KEEP_RECEIPTS = 3600
_SETTLE_WITHIN = 0.9
_SETTLE_PAUSE = 0.05
_INTERRUPTED = "A commit was interrupted. See the log."


class _Job(NamedTuple):
    change: Change
    result: asyncio.Future[int]
    ended: asyncio.Future[str | None]
    """Unlike `result`, no caller can cancel it. It gives the reason if Redis was lost meanwhile."""


class _Reply(NamedTuple):
    verdicts: list[Any]
    receipt: Receipt
    unconfirmed: bool
    """The primary has a replica, which may not have the batch yet."""


class RedisWriter:
    def __init__(self, nodes: Nodes, leases: Leases, notices: Notices) -> None:
        self._nodes = nodes
        self._leases = leases
        self._notices = notices
        self._id = uuid.uuid4().hex
        self._queues: dict[Partition, deque[_Job]] = {}
        self._serials = itertools.count(1)
        self._new_lanes = itertools.count()
        self._free_lanes: list[int] = []
        self._uncertain_lanes: dict[Partition, int] = {}
        self._tasks = Tasks()
        self._closed = False

    def submit(self, commit: Commit) -> asyncio.Future[int]:
        loop = asyncio.get_running_loop()
        job = _Job(Change(commit), loop.create_future(), loop.create_future())
        if self._closed:
            self._refuse(job, Unavailable(f"The store {self._nodes.url} is closed. Start the daemon again."))
        elif (size := len(job.change.packed)) > MAX_COMMIT_BYTES:
            self._refuse(
                job, TooLarge(f"A commit of {size} bytes is over Redis's {MAX_COMMIT_BYTES}. Split it.")
            )
        elif queue := self._queues.get(commit.partition):
            queue.append(job)
        else:
            self._queues[commit.partition] = deque([job])
            self._tasks.spawn(self._drain(commit.partition))
        return job.result

    def is_ending_lease(self, partition: Partition) -> bool:
        """Whether a commit that would end the partition's lease is under way."""
        return any(job.change.ends_lease for job in self._queues.get(partition, ()))

    async def caught_up(self, scope: Partition | str) -> None:
        """Wait for the commits submitted so far to a partition, or to any of a kind.

        Raises `Unavailable` if Redis was lost meanwhile, so that a read does not wait out the outage twice.
        """
        if isinstance(scope, str):
            last = [queue[-1].ended for each, queue in self._queues.items() if each.kind == scope]
        elif scope in self._queues:
            last = [self._queues[scope][-1].ended]
        else:
            return
        for ended in last:
            if reason := await asyncio.shield(ended):
                raise Unavailable(reason)

    async def close(self) -> None:
        self._closed = True
        await self._tasks.wait()

    async def _drain(self, partition: Partition) -> None:
        queue = self._queues[partition]
        try:
            while queue:
                batch = _next_batch(queue)
                sent = clock.now()
                try:
                    reply = await self._send(partition, batch)
                except Unavailable as error:
                    self._fail(queue, len(batch), error)
                else:
                    self._answer([queue.popleft() for _ in batch], reply, sent)
        finally:
            del self._queues[partition]
            self._fail(queue, len(queue), faults.ReplyLost(_INTERRUPTED))

    def _answer(self, jobs: list[_Job], reply: _Reply, sent: float) -> None:
        """Reads and the next batch go on at once. Only the callers of durable commits wait for a replica."""
        waiting = []
        for job, verdict in zip(jobs, reply.verdicts, strict=True):
            outcome = job.change.outcome(verdict)
            self._track_lease(job, outcome, sent)
            job.ended.set_result(None)
            if isinstance(outcome, int) and job.change.notify:
                self._notices.subscribers.notify(job.change.partition, job.change.about)
            if isinstance(outcome, int) and job.change.durable and reply.unconfirmed:
                waiting.append((job, outcome))
            else:
                self._resolve(job, outcome)
        if waiting:
            self._tasks.spawn(self._confirm(reply.receipt, waiting))
        else:
            self._free_lanes.append(reply.receipt.lane)

    async def _confirm(self, receipt: Receipt, waiting: list[tuple[_Job, int]]) -> None:
        failure: str | None = _INTERRUPTED
        try:
            await replicas.confirm(self._nodes, receipt)
            failure = None
        except Unavailable as error:
            failure = error.message
        finally:
            self._free_lanes.append(receipt.lane)
            for job, number in waiting:
                if job.change.claims and (failure or job.result.cancelled()):
                    self._leases.forget(job.change.partition, number)
                self._resolve(job, _uncertain(failure) if failure else number)

    def _fail(self, queue: deque[_Job], sent: int, error: Unavailable) -> None:
        """Those behind the batch fail with it, or each would wait out the outage in turn."""
        lost = error.message if isinstance(error, faults.ReplyLost) else None
        for position in range(len(queue)):
            if lost and position < sent:
                self._refuse(queue.popleft(), _uncertain(error.message), lost)
            else:
                self._refuse(queue.popleft(), Unavailable(error.message), lost)

    async def _send(self, partition: Partition, batch: Sequence[Change]) -> _Reply:
        """If it returns, the caller frees the receipt's lane."""
        lane = self._uncertain_lanes.pop(partition, None)
        was_uncertain = lane is not None
        if lane is None:
            lane = self._free_lanes.pop() if self._free_lanes else next(self._new_lanes)
        try:
            return await self._settle(partition, batch, lane, next(self._serials))
        except Unavailable as error:
            # The batch may yet arrive. The partition's next one takes the same lane, which shuts it out.
            if was_uncertain or isinstance(error, faults.ReplyLost):
                self._uncertain_lanes[partition] = lane
            else:
                self._free_lanes.append(lane)
            raise

    async def _settle(self, partition: Partition, batch: Sequence[Change], lane: int, serial: int) -> _Reply:
        """Raises `ReplyLost` if the batch may have been applied, and another `Unavailable` if it was not."""
        sent = time.time()
        try:
            return await self._attempt(partition, batch, lane, serial)
        except faults.ReplyLost as error:
            lost = error
        with suppress(TimeoutError):
            size = sum(len(change.packed) for change in batch)
            async with asyncio.timeout(_SETTLE_WITHIN + size / BYTES_A_SECOND):
                # A daemon that was suspended may have outlived the receipt.
                while time.time() - sent < _KEEP_RECEIPTS / 2:
                    with suppress(Unavailable):
                        return await self._attempt(partition, batch, lane, serial)
                    await asyncio.sleep(_SETTLE_PAUSE)
        raise lost

    async def _attempt(self, partition: Partition, batch: Sequence[Change], lane: int, serial: int) -> _Reply:
        shard = (await self._nodes.layout()).shard(partition)
        kind, namespace, _ = partition
        keys = (
            *(shard.data(partition), shard.order(partition)),
            *(shard.listing(kind), shard.listing(kind, namespace), *shard.leases(kind)),
            *(shard.counter(), shard.receipts(self._id), shard.replicated(), shard.tagged(kind, namespace)),
        )
        about = [name for change in batch for name in change.about]
        waits = self._nodes.url.wait_for_replica and any(change.durable for change in batch)
        verdicts, unconfirmed = await self._nodes.run(
            scripts.COMMIT if batch[0].grows else scripts.SHRINK,
            keys,
            *(lane, serial, _KEEP_RECEIPTS),
            *(join(*partition), self._leases.term, self._leases.fence(partition)),
            *(self._notices.channel, self._notices.message(partition, about)),
            replicas.GRACE if waits else 0,
            *(change.packed for change in batch),
        )
        return _Reply(scripts.unpack(verdicts), Receipt(shard, self._id, lane, serial), bool(unconfirmed))

    def _refuse(self, job: _Job, error: WarmlineError, lost: str | None = None) -> None:
        if job.change.releases and isinstance(error, Unavailable):
            self._leases.forget(job.change.partition, job.change.fence)
        job.ended.set_result(lost)
        self._resolve(job, error)

    def _resolve(self, job: _Job, outcome: int | WarmlineError) -> None:
        if job.result.done():
            return
        if isinstance(outcome, int):
            job.result.set_result(outcome)
        else:
            job.result.set_exception(outcome)

    def _track_lease(self, job: _Job, outcome: int | WarmlineError, sent: float) -> None:
        """Renew only what a caller knows that it holds and has not tried to give up. The rest runs out."""
        change = job.change
        partition = change.partition
        if not isinstance(outcome, int):
            if isinstance(outcome, Leased) and not change.claims:
                self._leases.forget(partition, change.fence)
        elif change.ends_lease:
            self._leases.forget(partition, self._leases.fence(partition))
        elif change.fence is not None:
            self._leases.hold(partition, change.fence, sent)
        elif change.claims and not job.result.cancelled():
            self._leases.hold(partition, outcome, sent)


def _uncertain(cause: str) -> Unavailable:
    return Unavailable(f"{cause} The change may have been stored.", uncertain=True)


def _next_batch(queue: deque[_Job]) -> list[Change]:
    batch: list[Change] = []
    size = 0
    for change, _, _ in itertools.islice(queue, _BATCH_COMMITS):
        size += len(change.packed)
        if batch and (size > _BATCH_BYTES or change.grows != batch[0].grows):
            break
        batch.append(change)
    return batch

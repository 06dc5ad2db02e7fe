"""The reuse stage for calls with a key: made once, however often and from wherever they are asked for.

A call that provably did nothing leaves its key free. Any other keeps its outcome, error or not.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import msgspec
import structlog
from msgspec import structs

from warmline.base import values
from warmline.base.caller import STARTS_RUN
from warmline.base.errors import (
    Cancelled,
    Conflict,
    NotFound,
    OutcomeUnknown,
    TooLarge,
    Unavailable,
    WarmlineError,
    from_kind,
)
from warmline.base.tasks import Tasks, run_in_thread_if
from warmline.base.values import Object
from warmline.config.settings import Effect
from warmline.dispatch.call import Call, Key, Outcome, in_doubt, refused
from warmline.dispatch.effects import TRAITS
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.results import from_value
from warmline.results.handles import ResultStore
from warmline.store.base import (
    CheckFailed,
    Commit,
    Leased,
    Partition,
    PartitionEntry,
    Record,
    Store,
    StoredRecord,
    retry_on_conflict,
)
from warmline.upstream.sending import Answered, LateReply, NeedsInput, NotSent, Sent, Unknown

KIND = "key"
_POLL = 0.05
_RETRY = 1.0
_SHARERS = "sharers"
_CREATION_SECONDS = 60
"""A holder shares a key before it is made, so for this long it counts as if it existed."""

Perform: TypeAlias = Callable[[Call], Awaitable[Outcome]]

_log = structlog.get_logger()


class KeyRecord(StoredRecord, tag="key"):
    """The `head` of a key's partition."""

    fingerprint: str
    """Of the tool's name and the arguments."""
    holder: Partition | None = None
    tool: str | None = None
    effect: Effect | None = None
    """With `tool`, set before a write is sent."""
    error: Object | None = None
    result: Object | None = None
    handle: str | None = None
    """In place of a large `result`."""
    warning: Object | None = None
    workspace: str | None = None
    """The folder that the call belongs to, if it belongs to one."""

    @property
    def has_outcome(self) -> bool:
        return self.error is not None or self.result is not None or self.handle is not None

    @property
    def may_have_been_sent(self) -> bool:
        """A write was recorded, and nothing has since proved that it stayed unsent."""
        return self.effect is not None

    @property
    def may_be_sent_again(self) -> bool:
        return self.effect is None or TRAITS[self.effect].repeatable


class _Sharers(StoredRecord, tag="key-sharers"):
    """The holders that have the key's call and no answer to it, each with when it began to."""

    holders: list[tuple[Partition, float]]


def _read_sharers(record: Record | None) -> dict[Partition, float]:
    if record is None:
        return {}
    return dict(msgspec.json.decode(record.value, type=_Sharers).holders)


def _write_sharers(since: dict[Partition, float]) -> bytes:
    return values.encode(_Sharers(list(since.items())))


_read_record = msgspec.json.Decoder(KeyRecord).decode


@dataclass(slots=True)
class _Claim:
    """This daemon's lease on a key. It is the `Recorder` of the call that is made under it."""

    store: Store
    partition: Partition
    head: KeyRecord
    fence: int
    recorded: bool = False
    lost: bool = False
    """This daemon stalled, and another took the key over."""

    async def record(self, call: Call, tool: RegisteredTool) -> None:
        # A plan that is sent again under its key finds its run.
        effect = "idempotent" if tool.full_name in STARTS_RUN else tool.policy.effect
        head = structs.replace(self.head, tool=tool.name, effect=effect)
        # The lease may lapse during the commit. Committing again renews it, or shows that it is lost.
        while not (self.recorded and self.store.holds(self.partition, self.fence)):
            try:
                await self.store.commit(
                    Commit(self.partition, {"head": values.encode(head)}, fence=self.fence)
                )
            except Leased:
                self.lost = True
                raise
            self.head = head
            self.recorded = True


@dataclass(slots=True)
class _InFlight:
    fingerprint: str
    workspace: str | None
    waiters: int = 0
    task: asyncio.Task[Outcome] = field(init=False)


class Keys:
    def __init__(self, store: Store, results: ResultStore) -> None:
        self.tasks = Tasks()
        self._store = store
        self._results = results
        self._in_flight: dict[Partition, _InFlight] = {}

    async def call_once(
        self, call: Call, key: Key, perform: Perform, workspace: str | None = None
    ) -> Outcome:
        """The key's outcome, which `perform` makes if there is none. Raises `Unavailable` if none can tell.

        Cancelling this cancels the call only if nobody else waits for it. A key that was used in a
        `workspace` neither answers nor repeats its call in another.
        """
        partition = _partition(call, key)
        fingerprint = await _fingerprint(call)
        shared = self._in_flight.get(partition)
        if shared is None:
            shared = self._in_flight[partition] = _InFlight(fingerprint, workspace)
            blank = KeyRecord(fingerprint, key.holder, workspace=workspace)
            shared.task = self.tasks.spawn(self._find_or_make(partition, blank, call, perform))
            shared.task.add_done_callback(lambda _: self._in_flight.pop(partition))
        if shared.fingerprint != fingerprint:
            return _conflict(key.name)
        if shared.workspace not in (None, call.caller.workspace_folder):
            return refused(_used_elsewhere(key.name))
        shared.waiters += 1
        try:
            return await asyncio.shield(shared.task)
        except asyncio.CancelledError:
            if shared.waiters > 1:
                return _doubt(call.tool, "Another caller still waits for it; ask again with the key.")
            shared.task.cancel()
            return await shared.task
        finally:
            shared.waiters -= 1

    async def is_used(self, call: Call, key: Key) -> bool:
        """Whether a call has been, or may have been, sent under the key."""
        [record] = await self._store.get(_partition(call, key), ["head"])
        if record is None:
            return False
        head = _read_record(record.value)
        return head.has_outcome or head.may_have_been_sent

    async def share(self, namespace: str, key: str, holders: Sequence[Partition]) -> None:
        """Keep the key and its outcome until each of the holders has sealed it or is gone."""
        partition = Partition(KIND, namespace, key)

        async def attempt() -> None:
            [record] = await self._store.get(partition, [_SHARERS])
            since = dict.fromkeys(holders, time.time()) | _read_sharers(record)
            puts = {_SHARERS: _write_sharers(since)}
            await self._store.commit(Commit(partition, puts, versions={_SHARERS: _version(record)}))

        await retry_on_conflict(attempt)

    async def seal(self, namespace: str, key: str, holder: Partition) -> None:
        """The holder is done with the outcome. Erase it, unless another needs it.

        The key stays used.
        """
        partition = Partition(KIND, namespace, key)

        async def attempt() -> None:
            record, sharers = await self._store.get(partition, ["head", _SHARERS])
            others = await self._living_sharers(sharers)
            others.pop(holder, None)
            puts = {}
            if sharers:
                puts[_SHARERS] = _write_sharers(others)
            if record and not others:
                head = _read_record(record.value)
                if head.handle:
                    await self._results.disown(namespace, head.handle, partition)
                error = OutcomeUnknown("This call was made before, and its outcome is erased.")
                puts["head"] = values.encode(KeyRecord(head.fingerprint, error=error.brief()))
            if puts:
                versions = {_SHARERS: _version(sharers)}
                await self._store.commit(Commit(partition, puts, versions=versions, durable=False))

        await retry_on_conflict(attempt)

    async def _living_sharers(self, record: Record | None) -> dict[Partition, float]:
        living = {}
        for holder, since in _read_sharers(record).items():
            [head] = await self._store.get(holder, ["head"])
            if head or time.time() - since < _CREATION_SECONDS:
                living[holder] = since
        return living

    async def recover(self) -> list[str]:
        """Free the keys that a dead daemon held, and name the tools of the writes that it had in flight."""
        if self._store.shared:
            return []  # A holder that only stalled can then still record its outcome.
        in_flight = []
        for partition in await self._store.orphans(KIND):
            with suppress(Leased):
                fence = await self._store.commit(Commit(partition, claim=True))
                [record] = await self._store.get(partition, ["head"])
                head = _read_record(record.value) if record else KeyRecord("")
                if head.tool:
                    in_flight.append(head.tool)
                await self._release(_Claim(self._store, partition, head, fence), None)
        return in_flight

    async def expire(self, entry: PartitionEntry) -> bool:
        holder = _read_record(entry.head.value).holder if entry.head else None
        if holder and (await self._store.get(holder, ["head"]))[0]:
            return False
        [sharers] = await self._store.get(entry.partition, [_SHARERS])
        if await self._living_sharers(sharers):
            return False
        with suppress(Leased, CheckFailed):
            unchanged = {"head": _version(entry.head), _SHARERS: _version(sharers)}
            await self._store.commit(Commit(entry.partition, drop=True, claim=True, versions=unchanged))
            return True
        return False

    async def _find_or_make(
        self, partition: Partition, blank: KeyRecord, call: Call, perform: Perform
    ) -> Outcome:
        head = blank
        try:
            while True:
                [record] = await self._store.get(partition, ["head"])
                head = _read_record(record.value) if record else blank
                if head.fingerprint != blank.fingerprint:
                    return _conflict(partition.name)
                if head.workspace not in (None, call.caller.workspace_folder):
                    if head.holder is None:
                        return refused(_used_elsewhere(partition.name))
                    # A session's call has its outcome wherever the session goes on, but is not sent there.
                    if not head.has_outcome:
                        return _unclaimed(call, head, _used_elsewhere(partition.name))
                if head.has_outcome:
                    return await self._replay(partition, head, call)
                try:
                    claim = await self._claim(partition, head, record.version if record else 0)
                except (Leased, CheckFailed):
                    await asyncio.sleep(_POLL)  # Another daemon is making the call.
                    continue
                except Unavailable as error:
                    return _unclaimed(call, head, Unavailable(error.message))
                outcome = await self._make(claim, call, perform)
                if not (claim.lost and isinstance(outcome.sent, NotSent)):
                    return outcome
        except asyncio.CancelledError:
            return _unclaimed(call, head, Cancelled("The call was cancelled."))
        except Unavailable as error:
            if head.may_have_been_sent:
                return _doubt(call.tool, error.message)
            raise

    async def _claim(self, partition: Partition, head: KeyRecord, version: int) -> _Claim:
        puts = {"head": values.encode(head)}
        commit = Commit(partition, puts, versions={"head": version}, claim=True, durable=False)
        claiming = asyncio.ensure_future(self._store.commit(commit))
        try:
            return _Claim(self._store, partition, head, await asyncio.shield(claiming))
        except asyncio.CancelledError:
            with suppress(WarmlineError):
                await self._release(_Claim(self._store, partition, head, await claiming), None)
            raise

    async def _make(self, claim: _Claim, call: Call, perform: Perform) -> Outcome:
        before = claim.head
        outcome = None
        try:
            if not before.may_be_sent_again:
                outcome = _doubt(call.tool, "The daemon stopped while it waited for the reply.")
            else:
                upstream_key = values.digest(claim.partition)
                outcome = await perform(
                    structs.replace(
                        call,
                        key=None,
                        upstream_key=upstream_key,
                        recorder=claim,
                        sent_before=before.may_have_been_sent,
                    )
                )
                if before.may_have_been_sent:
                    outcome = outcome.after_lost_attempt(call.tool)
                elif isinstance(outcome.sent, NotSent):
                    claim.head = before  # Forgetting the write frees the key.
            return outcome
        finally:
            # Its outcome is known now, so a cancellation has nothing left to stop.
            with suppress(asyncio.CancelledError):
                await self.tasks.finish(self._release(claim, outcome))

    async def _release(self, claim: _Claim, outcome: Outcome | None) -> None:
        """Record what is known and free the lease. Failing that, the caller hears and this keeps trying."""
        sent = outcome.sent if outcome else None
        try:
            await self._record_end(claim, sent)
        except WarmlineError as error:
            _log.warning("cannot record a keyed call", error=error.message)
            if not isinstance(error, Leased):
                self.tasks.spawn(self._release_later(claim, outcome and structs.replace(outcome)))
            if outcome and isinstance(sent, Answered) and not (sent.error or sent.warning):
                outcome.sent = Answered(sent.result, warning=error.brief())

    async def _release_later(self, claim: _Claim, outcome: Outcome | None) -> None:
        await asyncio.sleep(_RETRY)
        await self._release(claim, outcome)

    async def _record_end(self, claim: _Claim, sent: Sent | None) -> None:
        head = await self._with_outcome(claim.partition, claim.head, sent)
        did_nothing = not (head.has_outcome or head.may_have_been_sent)
        commit = Commit(claim.partition, stamp=time.time())
        if not did_nothing:
            commit.puts = {"head": values.encode(head)}
        elif head.holder:
            commit.deletes = ["head"]  # Its sharers must stay.
        else:
            commit.drop = True
        commit.fence = claim.fence
        commit.release = True
        version = await self._store.commit(commit)
        if isinstance(sent, Unknown) and sent.late and not did_nothing:
            self.tasks.spawn(self._record_late(claim, version, sent.late))

    async def _record_late(self, claim: _Claim, version: int, late: LateReply) -> None:
        """Put a late answer in the place of the doubt, unless the key has been used or sealed since."""
        await asyncio.wait([late])
        answer = None if late.cancelled() else late.result()
        while answer:
            try:
                head = await self._with_outcome(claim.partition, claim.head, answer)
                await self._store.commit(
                    Commit(claim.partition, {"head": values.encode(head)}, versions={"head": version})
                )
                return
            except CheckFailed:
                return
            except Unavailable:
                await asyncio.sleep(_RETRY)

    async def _with_outcome(self, partition: Partition, head: KeyRecord, sent: Sent | None) -> KeyRecord:
        if isinstance(sent, Answered) and sent.error is None:
            head = structs.replace(head, warning=sent.warning)
            if not values.is_large(sent.result):
                return structs.replace(head, result=sent.result)
            try:
                handle = await self._results.put(partition.namespace, sent.result, partition)
            except TooLarge as error:  # As with a reply that is too large, a repeat learns that it succeeded.
                return structs.replace(head, result=from_value(None), warning=error.brief())
            return structs.replace(head, handle=handle)
        if sent is None or sent.error is None or not head.may_have_been_sent:
            return head
        if isinstance(sent, NeedsInput) and sent.question:
            return head
        if isinstance(sent, Unknown) and head.may_be_sent_again:
            return head  # The same key sends it again.
        return structs.replace(head, error=sent.error.brief())

    async def _replay(self, partition: Partition, head: KeyRecord, call: Call) -> Outcome:
        writes = head.may_have_been_sent
        if head.error:
            error = from_kind(head.error["kind"], head.error["message"], tool=call.tool)
            unknown = error.kind == OutcomeUnknown.kind
            return Outcome(Unknown(error) if unknown else Answered({}, error), writes)
        result = head.result
        if head.handle:
            try:
                result = await self._results.get(partition.namespace, head.handle)
            except NotFound:
                return _doubt(call.tool, "It was made before, and its result is erased.")
        return Outcome(Answered(result or {}, warning=head.warning), writes)


def _version(record: Record | None) -> int:
    return record.version if record else 0


def _partition(call: Call, key: Key) -> Partition:
    if call.caller.ticket and key.holder is None:
        # A ticket has keys of its own, or it could read back the outcomes of its parent's calls.
        return Partition(KIND, call.caller.namespace, f"{call.caller.handoff}/{key.name}")
    if call.caller.fixed_owner and key.holder is None:
        return Partition(KIND, call.caller.namespace, f"{values.digest(call.caller.owner)}/{key.name}")
    return Partition(KIND, call.caller.namespace, key.name)


def _fingerprint(call: Call) -> Awaitable[str]:
    return run_in_thread_if(values.is_large(call.args), values.digest, [call.tool, call.args])


def _unclaimed(call: Call, head: KeyRecord, error: WarmlineError) -> Outcome:
    if head.may_have_been_sent:
        return _doubt(call.tool, error.message)
    return refused(error)


def _conflict(key: str) -> Outcome:
    return refused(
        Conflict(f"The key '{key}' was used with another tool or other arguments. Choose a new key.")
    )


def _used_elsewhere(key: str) -> Conflict:
    return Conflict(
        f"The key '{key}' was used in another workspace. Ask there for its outcome, or choose a new key."
    )


def _doubt(tool: str, cause: str) -> Outcome:
    return Outcome(in_doubt(tool, cause), writes=True)

"""Calls with a `key`: made once, however often and from wherever they are asked for."""

from __future__ import annotations

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from warmline import values
from warmline.dispatch.call import Call, Outcome, Result
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.effects import TRAITS
from warmline.dispatch.tool import Tool
from warmline.effort import Tasks, aside
from warmline.errors import (
    Conflict,
    InputRequired,
    OutcomeUnknown,
    ToolError,
    Unavailable,
    WarmlineError,
    from_kind,
)
from warmline.results.handles import Results
from warmline.store.base import CheckFailed, Commit, Entry, Leased, Partition, Store
from warmline.values import Object

KIND = "key"
_POLL = 0.05

_log = structlog.get_logger()


@dataclass(slots=True)
class _Attempt:
    """One holder of a key's lease. `head` is `{fingerprint, tool?, effect?, error?, result?, handle?}`."""

    partition: Partition
    head: Object
    fence: int = 0
    waiters: int = 0
    task: asyncio.Task[Outcome] = field(init=False)


class Keys:
    """A call that provably did nothing leaves its key free. Any other keeps its outcome, error or not."""

    def __init__(self, dispatcher: Dispatcher, store: Store, results: Results) -> None:
        self.tasks = Tasks()
        self._dispatcher = dispatcher
        self._store = store
        self._results = results
        self._attempts: dict[Partition, _Attempt] = {}

    async def call(self, call: Call, key: str, holder: Partition | None = None) -> Outcome:
        """Cancelling this cancels the call only if nobody else waits for it.

        With a `holder`, the key outlasts its retention until it is sealed or the holder is gone.
        """
        self._dispatcher.registry.check_grant(call.tool, call.caller)
        # A ticket has keys of its own, or it could read back the outcomes of its parent's calls.
        own = f"{call.caller.handoff}/{key}" if call.caller.ticket and holder is None else key
        partition = Partition(KIND, call.caller.namespace, own)
        fingerprint = await aside(values.is_large(call.args), values.digest, [call.tool, call.args])
        attempt = self._attempts.get(partition)
        if attempt is None:
            attempt = self._attempts[partition] = _Attempt(
                partition, {"fingerprint": fingerprint, "holder": holder}
            )
            attempt.task = self.tasks.spawn(self._settle(attempt, call))
            attempt.task.add_done_callback(lambda _: self._attempts.pop(partition))
        _compare(attempt.head, fingerprint, key)
        attempt.waiters += 1
        try:
            return await asyncio.shield(attempt.task)
        except asyncio.CancelledError:
            if attempt.waiters > 1:
                raise _unknown(
                    call.tool, "Another caller still waits for it; ask again with the key."
                ) from None
            attempt.task.cancel()
            return await attempt.task
        finally:
            attempt.waiters -= 1

    async def seal(self, namespace: str, key: str) -> None:
        """Erase an outcome that is now kept elsewhere. The key stays used."""
        partition = Partition(KIND, namespace, key)
        [record] = await self._store.get(partition, ["head"])
        if record is None:
            return
        head = values.decode(record.value)
        used = {
            "fingerprint": head["fingerprint"],
            "error": Conflict("This call is already answered.").brief(),
        }
        await self._store.commit(Commit(partition, {"head": values.encode(used)}, durable=False))
        if "handle" in head:
            await self._results.disown(namespace, head["handle"], partition)

    async def recover(self) -> None:
        """Keep the memo wary of the writes that a dead daemon had in flight."""
        if self._store.shared:
            return  # The epochs do that. And a holder that only stalled can then still record its outcome.
        for partition in await self._store.orphans(KIND):
            with suppress(Leased):
                attempt = _Attempt(partition, {}, await self._store.commit(Commit(partition, claim=True)))
                [record] = await self._store.get(partition, ["head"])
                attempt.head = values.decode(record.value) if record else {}
                if "effect" in attempt.head:
                    self._dispatcher.distrust(attempt.head["tool"])
                await self._release(attempt)

    async def expire(self, entry: Entry) -> bool:
        holder = values.decode(entry.head.value).get("holder") if entry.head else None
        if holder and (await self._store.get(Partition(*holder), ["head"]))[0]:
            return False
        with suppress(Leased, CheckFailed):
            unchanged = {"head": entry.head.version if entry.head else 0}
            await self._store.commit(Commit(entry.partition, drop=True, claim=True, versions=unchanged))
            return True
        return False

    async def _settle(self, attempt: _Attempt, call: Call) -> Outcome:
        while True:
            [record] = await self._store.get(attempt.partition, ["head"])
            head = values.decode(record.value) if record else attempt.head
            _compare(head, attempt.head["fingerprint"], attempt.partition.name)
            if "error" in head or "result" in head or "handle" in head:
                return await self._replay(head, call)
            attempt.head = head
            claim = Commit(attempt.partition, {"head": values.encode(head)}, claim=True, durable=False)
            claim.versions = {"head": record.version if record else 0}
            claiming = asyncio.ensure_future(self._store.commit(claim))
            try:
                attempt.fence = await asyncio.shield(claiming)
            except (Leased, CheckFailed):
                await asyncio.sleep(_POLL)  # Another daemon is making the call.
            except Unavailable as error:
                raise (_unknown(call.tool, error.message) if "effect" in head else error) from None
            except asyncio.CancelledError:
                attempt.fence = await claiming
                await self._release(attempt)
                raise
            else:
                with suppress(Leased):  # This daemon stalled before it sent anything, and another took over.
                    return await self._perform(attempt, call)
                call.attempts = 0

    async def _perform(self, attempt: _Attempt, call: Call) -> Outcome:
        head = attempt.head
        earlier = head.get("effect")
        call.key = values.digest(attempt.partition)
        call.before_write = lambda _, tool: self._before_write(attempt, tool)
        outcome = None
        try:
            if earlier and not TRAITS[earlier].repeatable:
                raise _unknown(call.tool, "The daemon stopped while it waited for the reply.")
            outcome = await self._dispatcher.call(call)
            return outcome
        except (ToolError, InputRequired) as error:
            if "effect" in head:
                head["error"] = error.brief()
            raise
        except OutcomeUnknown as error:
            if not TRAITS[head["effect"]].repeatable:
                head["error"] = error.brief()
            raise
        except (WarmlineError, asyncio.CancelledError) as error:
            if earlier and not isinstance(error, Leased):
                raise _unknown(call.tool, f"It could not be sent again. {error}") from None
            head.pop("effect", None)
            raise
        finally:
            # Its outcome is known now, so a cancellation has nothing left to stop.
            with suppress(asyncio.CancelledError):
                await self.tasks.finish(self._release(attempt, outcome))

    async def _before_write(self, attempt: _Attempt, tool: Tool) -> None:
        head = attempt.head | {"tool": tool.name, "effect": tool.policy.effect}
        await self._store.commit(
            Commit(attempt.partition, {"head": values.encode(head)}, fence=attempt.fence)
        )
        attempt.head.update(head)

    async def _release(self, attempt: _Attempt, outcome: Outcome | None = None) -> None:
        """Record what is known and free the lease. Failing that, the caller hears and this keeps trying."""
        try:
            await self._record(attempt, outcome)
        except WarmlineError as error:
            _log.warning("cannot record a keyed call", error=error.message)
            if not isinstance(error, Leased):
                self.tasks.spawn(self._release_later(attempt, outcome and Outcome(outcome.result)))
            if outcome:
                outcome.result = Result(outcome.result.raw, warning=error.brief())

    async def _release_later(self, attempt: _Attempt, outcome: Outcome | None) -> None:
        await asyncio.sleep(1)
        await self._release(attempt, outcome)

    async def _record(self, attempt: _Attempt, outcome: Outcome | None) -> None:
        partition, head = attempt.partition, attempt.head
        if outcome:
            result = outcome.result
            head = head | {"warning": result.warning}
            if values.is_large(result.raw):
                head["handle"] = await self._results.put(partition.namespace, result.raw, partition)
            else:
                head["result"] = result.raw
        did_nothing = outcome is None and "effect" not in head
        commit = Commit(partition, {"head": values.encode(head)}, drop=did_nothing, stamp=time.time())
        commit.fence, commit.release = attempt.fence, True
        await self._store.commit(commit)

    async def _replay(self, head: Object, call: Call) -> Outcome:
        if "error" in head:
            raise from_kind(head["error"]["kind"], head["error"]["message"], tool=call.tool)
        raw = (
            head["result"]
            if "result" in head
            else await self._results.get(call.caller.namespace, head["handle"])
        )
        return Outcome(Result(raw, head.get("warning")))


def _compare(head: Object, fingerprint: str, key: str) -> None:
    if head["fingerprint"] != fingerprint:
        raise Conflict(f"The key '{key}' was used with another tool or other arguments. Choose a new key.")


def _unknown(tool: str, cause: str) -> OutcomeUnknown:
    return OutcomeUnknown(f"{tool} may or may not have taken effect. {cause}", tool=tool)

"""Taking up a run that rests in the store, to resume it, roll it back or recover it."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from warmline.base import values
from warmline.results.handles import ResultStore
from warmline.runs import records, recoveries, remote
from warmline.runs.active import ActiveRuns
from warmline.runs.events import (
    Recovered,
    StoredRunEvent,
)
from warmline.runs.reporter import RunReporter
from warmline.runs.run import RunState
from warmline.runs.scheduler import revise
from warmline.store.base import Commit, Partition, Store

EventFor: TypeAlias = Callable[[RunState], Awaitable[StoredRunEvent]]
"""Says what is to happen to a run that was just loaded."""


async def take_over(
    partition: Partition,
    event_for: EventFor,
    store: Store,
    results: ResultStore,
    active: ActiveRuns,
    version: int = 0,
) -> RunReporter:
    """The lease is claimed last, with a check that nothing changed, so a refusal leaves all as it was."""
    length = await store.length(partition, records.LOG)
    [head] = await store.get(partition, ["head"])
    if head is None:
        raise records.not_found(partition)
    run = await records.load(partition, store, results)
    plan = run.plan
    event = await event_for(run)
    changed = revise(run, event)
    goes_on = not (isinstance(event, Recovered) and event.given_up)
    deletes = [remote.CANCEL]
    if not isinstance(event, Recovered):
        deletes.append(recoveries.KEY)
    if not goes_on:
        run.head.ended = time.time()
    puts = {"head": values.encode(run.head)}
    if run.plan is not plan:
        puts["start"] = records.start_of(run)
    commit = Commit(
        partition,
        puts,
        await records.batch_of(run, changed, (), results),
        deletes=deletes,
        versions={"head": version or head.version},
        lengths={records.LOG: length},
        claim=True,
    )
    fence = await store.commit(commit)
    if goes_on:
        return active.launch(run, fence)
    await store.commit(Commit(partition, fence=fence, release=True, notify=True))
    active.ended[run.head.status] += 1
    return active.reporter(run, None)

"""Settling a step of a stored run by an answer that came after its timeout.

A run that had ended sends nothing more by itself. It becomes `succeeded` or `failed` if no step was held
back, and otherwise still needs attention.
"""

from __future__ import annotations

import asyncio
from functools import partial
from math import inf

from warmline.base import values
from warmline.base.errors import NotFound, Unavailable
from warmline.results.handles import ResultStore
from warmline.runs import records, remote
from warmline.runs.evaluation import Evaluator
from warmline.runs.events import AnsweredLate
from warmline.runs.scheduler import revise
from warmline.store.base import CheckFailed, Commit, Partition, Store, retry_on_conflict

_RETRY = 1.0


async def record(partition: Partition, answer: AnsweredLate, store: Store, results: ResultStore) -> None:
    """Apply it once nobody drives the run, and once the store can be written."""
    while True:
        try:
            await retry_on_conflict(partial(_rewrite, partition, answer, store, results))
        except Unavailable:
            await asyncio.sleep(_RETRY)
        except NotFound:
            return
        else:
            return


async def _rewrite(partition: Partition, answer: AnsweredLate, store: Store, results: ResultStore) -> None:
    await remote.until_ended(partition, store, inf)
    [stored] = await store.get(partition, ["head"])
    run = await records.load(partition, store, results)
    if stored is None or run.head.status == "running":
        raise CheckFailed("It was resumed meanwhile.")
    changed = revise(run, answer)
    if not changed:
        return
    run.output, fault = await Evaluator(run, results).output()
    run.explain_end(run.head.status, fault)
    puts = {"head": values.encode(run.head)} | await records.output_of(run, results)
    appends = await records.batch_of(run, changed, (), results)
    await store.commit(Commit(partition, puts, appends, versions={"head": stored.version}, notify=True))

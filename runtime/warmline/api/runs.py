"""Methods that start and follow runs."""

from __future__ import annotations

from math import inf
from typing import Any

from warmline.api.method import Client, Limit, Name, Offset, Params, Wait, page, seconds_to_wait
from warmline.plans.run import RunStatus
from warmline.plans.runs import wait_for
from warmline.values import Object


class StartRun(Params):
    plan: Any
    inputs: dict[str, Any] | None = None
    run: Name | None = None
    session: Name | None = None
    wait: Wait = True


async def start_run(client: Client, params: StartRun) -> Object:
    """Run a plan. The same `run` id again returns that run. A run outlives its client."""
    wait = seconds_to_wait(params.wait)
    runs = client.services.runs
    runner = await runs.start(client.caller, params.plan, params.inputs or {}, params.run, params.session)
    await wait_for(runner, wait)
    return runner.run.report()


class NamedRun(Params):
    run: Name


class GetRun(NamedRun):
    wait: Wait = False
    values: bool = False


async def get_run(client: Client, params: GetRun) -> Object:
    """A run's report. `values` adds each step's value."""
    runner = client.services.runs.find(client.caller, params.run)
    await wait_for(runner, seconds_to_wait(params.wait))
    return runner.run.report(values=params.values)


class ListRuns(Params):
    status: RunStatus | None = None
    offset: Offset = 0
    limit: Limit = 100


def list_runs(client: Client, params: ListRuns) -> Object:
    """The namespace's runs, newest first."""
    return page(
        "runs", client.services.runs.summaries(client.caller, params.status), params.offset, params.limit
    )


def watch_run(client: Client, params: NamedRun) -> Object:
    """The run's report now, then an `event` notification for each change until the run ends."""
    runner = client.services.runs.find(client.caller, params.run)

    def send(event: Object) -> None:
        client.notify("event", event)

    def stop(_: object = None) -> None:
        runner.watchers.discard(send)
        client.cleanups.discard(stop)

    if runner.finished.done():
        send({"run": runner.run.id, "status": runner.run.status, "at": runner.run.ended})
    else:
        runner.watchers.add(send)
        client.cleanups.add(stop)
        runner.finished.add_done_callback(stop)
    return runner.run.report()


async def cancel_run(client: Client, params: NamedRun) -> Object:
    """Stop a run. Answers once the writes already sent have ended."""
    runner = client.services.runs.find(client.caller, params.run)
    runner.cancel()
    await wait_for(runner, inf)
    return runner.run.report()

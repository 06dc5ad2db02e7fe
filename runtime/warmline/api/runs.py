"""Methods that start, follow and mend runs."""

from __future__ import annotations

import asyncio
import time
from itertools import product
from typing import Any, Literal

from msgspec import field

from warmline.api.method import (
    PAGE_BYTES,
    ClientConnection,
    Cursor,
    Limit,
    Name,
    Offset,
    Params,
    Wait,
    seconds_to_wait,
)
from warmline.api.run_tools import show_printed
from warmline.base import values
from warmline.base.errors import Denied, InvalidRequest
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.results.handles import ResultStore
from warmline.results.view import View
from warmline.runs.events import CancelAsked, ResumeAsked, RollbackAsked, Verdict
from warmline.runs.plans.plan import OnError
from warmline.runs.reporter import RunReporter, is_end
from warmline.runs.run import KIND, ShownStatus
from warmline.runs.runs import Runs
from warmline.runs.script import CodeText
from warmline.store.base import Partition

_LONGEST_PAGE = 1000
_TAKES = {"resume": ("redo", "repeat", "settle"), "rollback": ("to", "settle"), "cancel": ()}


class StartRun(Params):
    plan: Any = None
    code: str | None = None
    on_error: OnError | None = None
    inputs: dict[str, Any] | None = None
    run: Name | None = None
    session: Name | None = None
    wait: Wait = True
    max_tokens: Limit | None = None
    traceparent: str | None = None


class NamedRun(Params):
    run: Name


class GetRun(NamedRun):
    wait: Wait = False
    values: bool | frozenset[str] = False
    graph: bool = False
    max_tokens: Limit | None = None


class ListRuns(Params):
    status: ShownStatus | None = None
    offset: Cursor = 0
    limit: Limit = 100


class Settlement(Params):
    status: Literal["succeeded", "failed"]
    value: Any = None


class PreviewRun(NamedRun):
    action: Literal["resume", "rollback", "cancel"]
    redo: tuple[str, ...] = ()
    repeat: tuple[str, ...] = ()
    to: str | None = None
    settle: dict[str, Settlement] = field(default_factory=dict)
    offset: Offset = 0
    limit: Limit = 100


class RollBack(NamedRun):
    to: str | None = None
    settle: dict[str, Settlement] = field(default_factory=dict)
    if_version: Offset | None = None
    wait: Wait = True


class Resume(NamedRun):
    steps: dict[str, Any] = field(default_factory=dict)
    redo: tuple[str, ...] = ()
    repeat: tuple[str, ...] = ()
    settle: dict[str, Settlement] = field(default_factory=dict)
    if_version: Offset | None = None
    wait: Wait = True


class RunHandlers:
    def __init__(self, runs: Runs, results: ResultStore) -> None:
        self._runs = runs
        self._results = results

    async def start_run(self, client: ClientConnection, params: StartRun) -> Object:
        """Run a `plan`, or [`code`](code.md). The same `run` id again returns that run.

        `max_tokens` bounds the output. `on_error` goes with `code`.
        """
        wait = seconds_to_wait(params.wait)
        found = await self._runs.start(
            client.caller, _plan_or_code(params), params.inputs or {}, params.run, params.session
        )
        report = await found.report_started(wait)
        try:
            return await self._shorten(client, found, report, params.max_tokens)
        except asyncio.CancelledError:
            return report  # The run is made, and `cancelled` would say that it was not.

    async def get_run(self, client: ClientConnection, params: GetRun) -> Object:
        """A run's report. `values` adds each step's `value`, and a failed one's `args`.

        As a list of ids, it does so only for those, and adds a write's `args` and an item's `item`.
        `max_tokens` bounds the output, and each of these.

        `graph` adds `graph: {ID: [ID]}`, the steps that each step waits for. For a run of code it adds
        `code`, the source, to which each step's `line` points.
        """
        wait = seconds_to_wait(params.wait)
        found = await self._runs.find(client.caller, params.run)
        report = await found.report(wait, with_values=params.values)
        if params.graph:
            # The run may have gone on since the report was taken.
            edges = found.run.graph()
            report["graph"] = {name: edges[name] for name in report["steps"] if name in edges}
            if found.run.code:
                report["code"] = found.run.code.script.source
        return await self._shorten(client, found, report, params.max_tokens)

    async def list_runs(self, client: ClientConnection, params: ListRuns) -> Object:
        """The namespace's runs, newest first."""
        return await self._runs.summaries(client.caller, params.status, params.offset, params.limit)

    async def watch_run(self, client: ClientConnection, params: NamedRun) -> Object:
        """The run's report now, then an `event` notification for each change until the run ends."""

        def send(event: Object) -> None:
            client.notify("event", event)
            if is_end(event):
                client.cleanups.discard(stop)

        report, stop = await self._runs.watch(client.caller, params.run, send)
        client.cleanups.add(stop)
        return report

    async def preview_run(self, client: ClientConnection, params: PreviewRun) -> Object:
        """What a resume, rollback or cancel would send. See [Recovery](recovery.md#previews)."""
        run, preview, version = await self._runs.preview(client.caller, params.run, _event_of(params))
        reply: Object = {"version": version, "status": preview.status, "on_error": run.plan.on_error}
        reply["totals"] = preview.totals()
        steps: list[Object] = []
        room = PAGE_BYTES
        for forecast in preview.steps[params.offset :]:
            if room <= 0 or len(steps) == min(params.limit, _LONGEST_PAGE):
                reply["next"] = params.offset + len(steps)
                break
            steps.append(forecast.describe())
            room -= await run_in_thread_if(values.is_large(steps[-1]), values.json_size, steps[-1])
        return reply | {"steps": steps}

    async def cancel_run(self, client: ClientConnection, params: NamedRun) -> Object:
        """Stop a run. Answers once the writes already sent have ended."""
        return await self._runs.cancel(client.caller, params.run)

    async def roll_back_run(self, client: ClientConnection, params: RollBack) -> Object:
        """Undo finished writes, dependants first, each once. With `to`, only that step's descendants."""
        wait = seconds_to_wait(params.wait)
        found = await self._runs.roll_back(
            client.caller, params.run, params.to, _verdicts(params), params.if_version
        )
        return await found.report_started(wait)

    async def resume_run(self, client: ClientConnection, params: Resume) -> Object:
        """Run what failed, was cancelled, skipped or undone. See [Recovery](recovery.md#resume)."""
        if client.caller.methods is not None and (params.steps or params.redo or params.repeat):
            # With these, the dashboard's token could call any tool.
            raise Denied("This token cannot add or repeat steps. Use `warmline runs resume`.")
        wait = seconds_to_wait(params.wait)
        found = await self._runs.resume(
            client.caller,
            params.run,
            params.steps,
            params.redo,
            params.repeat,
            _verdicts(params),
            params.if_version,
        )
        return await found.report_started(wait)

    async def _shorten(
        self, client: ClientConnection, found: RunReporter, report: Object, max_tokens: int | None
    ) -> Object:
        if max_tokens is None:
            return report
        namespace = client.caller.namespace
        view = View(None, max_tokens, client.caller.handoff, found.run.head.owner)
        holder = Partition(KIND, namespace, report["run"])
        places = [(report, "output")]
        for step in report["steps"].values():
            places += product([step, *step.get("items", ())], ("value", "args", "item"))
        for part, key in places:
            if key in part:
                shown = await view.of(part[key], self._results, namespace, holder=holder)
                part[key] = shown.pop("value")
                if key in ("output", "value"):
                    part.update(shown)
                elif "handle" in shown:
                    part[f"{key}_handle"] = shown["handle"]
        report |= await show_printed(report, view, self._results, holder)
        return report


def _plan_or_code(params: StartRun) -> Json | CodeText:
    if params.plan is not None and params.code is not None:
        raise InvalidRequest("Give `plan` or `code`, and not both.")
    if params.code is not None:
        return CodeText(params.code, params.on_error or "abort")
    if params.on_error:
        raise InvalidRequest("`on_error` goes with `code`. A plan has its own, beside `steps`.")
    return params.plan


def _event_of(params: PreviewRun) -> ResumeAsked | RollbackAsked | CancelAsked:
    given = {"redo": params.redo, "repeat": params.repeat, "to": params.to, "settle": params.settle}
    for name, value in given.items():
        if value and name not in _TAKES[params.action]:
            raise InvalidRequest(f"A {params.action} takes no `{name}`. Leave it out.")
    if params.action == "resume":
        return ResumeAsked(None, params.redo, params.repeat, _verdicts(params))
    if params.action == "rollback":
        return RollbackAsked(params.to, _verdicts(params))
    return CancelAsked(time.time())


def _verdicts(params: PreviewRun | RollBack | Resume) -> dict[str, Verdict]:
    return {name: Verdict(said.status, said.value) for name, said in params.settle.items()}

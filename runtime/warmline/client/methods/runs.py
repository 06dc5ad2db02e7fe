"""The methods under `client.runs`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from warmline.base.values import Json, Object
from warmline.client.methods.group import Link, MethodGroup, method, stream
from warmline.client.request import ClientRequest, Subscription, as_dict, as_list, given, paged_request
from warmline.client.results import Event, Run, RunSummary, Step, read

_GOING = ("running", "waiting")


class RunMethods(MethodGroup[Link]):
    """The runs of this client's namespace. An id that is not one of them raises `NotFound`."""

    @method
    def get(
        self,
        run: str,
        *,
        wait: bool | float | str = False,
        values: bool = False,
        max_tokens: int | None = None,
    ) -> ClientRequest[Run]:
        """A run's report. `wait` waits for its end, or for a duration; `values` adds each step's value."""
        return report_request("runs.get", given(run=run, wait=wait, values=values, max_tokens=max_tokens))

    @method
    def resume(
        self,
        run: str,
        *,
        steps: Mapping[str, Any] | None = None,
        redo: str | Sequence[str] | None = None,
        repeat: str | Sequence[str] | None = None,
        settle: Mapping[str, Mapping[str, Any]] | None = None,
        wait: bool | float | str = True,
    ) -> ClientRequest[Run]:
        """Run what failed, was cancelled, skipped or undone.

        `steps` replaces or adds steps; `redo` runs steps and their descendants again; `settle` maps an
        unknown step to `{status, value?}`. Raises `Conflict` if the run is running, or if this would send
        a write again that `repeat` does not name.
        """
        changes = given(
            steps=as_dict(steps), redo=as_list(redo), repeat=as_list(repeat), settle=as_dict(settle)
        )
        return report_request("runs.resume", {"run": run, "wait": wait} | changes)

    @method
    def rollback(
        self,
        run: str,
        *,
        to: str | None = None,
        settle: Mapping[str, Mapping[str, Any]] | None = None,
        wait: bool | float | str = True,
    ) -> ClientRequest[Run]:
        """Undo finished writes, dependants first; with `to`, only that step's descendants.

        `settle` is as for `resume`. Raises `Conflict` if the run is running.
        """
        return report_request("runs.rollback", given(run=run, to=to, settle=as_dict(settle), wait=wait))

    @method
    def cancel(self, run: str) -> ClientRequest[Run]:
        """Cancel a run, and return its report once it has ended. Writes already sent are waited for."""
        return ClientRequest("runs.cancel", {"run": run}, partial(read, Run))

    @stream
    def watch(self, run: str) -> Subscription[Event]:
        """Where each step stands, then every change. The last event is the end of the run.

        That event has no `step`. Steps that are still `pending` are left out at first. Raises `Unavailable`
        after three lost connections with no event between.
        """
        return _RunSubscription(run)

    @method
    def list(self, status: str | None = None, *, limit: int | None = None) -> ClientRequest[list[RunSummary]]:
        """The runs, or those with one status."""
        return paged_request("runs.list", given(status=status), "runs", RunSummary, limit)


def report_request(method: str, params: Object) -> ClientRequest[Run]:
    """A request for a run's report. A wait for the end goes on at the next daemon if this one stops."""

    def parse(result: Json) -> Run | ClientRequest[Run]:
        report = read(Run, result)
        if params["wait"] is True and report.status in _GOING:
            kept = params.keys() & {"run", "wait", "values", "max_tokens"}
            return report_request("runs.get", {name: params[name] for name in kept})
        return report

    return ClientRequest(method, params, parse)


class _RunSubscription:
    """It derives from the report the events that came before it subscribed, or while it was cut off."""

    def __init__(self, run: str) -> None:
        self.method = "runs.watch"
        self.params: Object = {"run": run}
        self.ended = False
        self._seen: dict[str | None, str] = {}

    def on_event(self, params: Object) -> list[Event]:
        return [self._record(read(Event, params))]

    def on_result(self, result: Json) -> list[Event]:
        report = read(Run, result)
        missed = [
            Event(run=report.run, step=name, status=step.status, at=step.ended or step.started)
            for name, step in _steps(report)
            if step.status != self._seen.get(name, "pending")
        ]
        missed.sort(key=lambda event: event.at or float("inf"))
        if report.status not in _GOING:
            missed.append(Event(run=report.run, status=report.status, at=report.ended))
        return [self._record(event) for event in missed]

    def _record(self, event: Event) -> Event:
        self._seen[event.step] = event.status
        self.ended = event.step is None and event.status not in _GOING
        return event


def _steps(report: Run) -> Iterator[tuple[str, Step]]:
    for name, step in report.steps.items():
        for index, item in enumerate(step.items or ()):
            yield f"{name}[{index}]", item
        yield name, step

"""The state of one run, and how it is reported."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from warmline.caller import Caller
from warmline.plans.plan import Plan, Step
from warmline.values import Json, Object

StepStatus = Literal["pending", "running", "succeeded", "failed", "skipped", "cancelled", "unknown", "undone"]
RunStatus = Literal["running", "succeeded", "failed", "cancelled", "rolled_back", "needs_attention"]


@dataclass(slots=True, eq=False)
class Node:
    """A step in a run, or one item of a `for_each` step."""

    id: str
    step: Step
    parent: Node | None = None
    item: Json = None
    items: list[Node] | None = None
    status: StepStatus = "pending"
    attempts: int = 0
    cached: bool = False
    started: float | None = None
    ended: float | None = None
    value: Json = None
    error: Object | None = None
    warning: Object | None = None
    reason: str | None = None
    """Why it was skipped."""
    blocked: bool = False
    """It was skipped because something went wrong before it, so all that follows it is skipped too."""
    sent: bool = False
    """Its call writes and has been sent, so it must be waited for."""

    @property
    def is_over(self) -> bool:
        return self.status not in ("pending", "running")

    @property
    def lets_others_run(self) -> bool:
        return self.status == "succeeded" or (self.status == "skipped" and not self.blocked)

    def report(self, *, values: bool) -> Object:
        report: Object = {"status": self.status, "cached": self.cached, "attempts": self.attempts}
        if self.parent is None:
            report["tool"] = self.step.tool
        for key in ("started", "ended", "error", "warning", "reason"):
            if (detail := getattr(self, key)) is not None:
                report[key] = detail
        if self.items is not None:
            report["items"] = [
                item.report(values=values and self.status != "succeeded") for item in self.items
            ]
        if values and self.status == "succeeded":
            report["value"] = self.value
        return report


@dataclass(slots=True, eq=False)
class Run:
    id: str
    caller: Caller
    plan: Plan
    inputs: Object
    session: str | None
    fingerprint: str
    """Of the plan, inputs and session as they were asked for."""
    started: float
    ended: float | None = None
    status: RunStatus = "running"
    halted: Literal["abort", "cancel"] | None = None
    """Why no further step may start."""
    error: Object | None = None
    output: Json = None
    nodes: dict[str, Node] = field(init=False)

    def __post_init__(self) -> None:
        self.nodes = {name: Node(name, step) for name, step in self.plan.steps.items()}

    def every_node(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield node
            yield from node.items or ()

    def summary(self) -> Object:
        summary: Object = {"run": self.id, "status": self.status, "started": self.started}
        return summary | {key: v for key in ("ended", "error") if (v := getattr(self, key)) is not None}

    def report(self, *, values: bool = False) -> Object:
        report = self.summary() | {"steps": {n.id: n.report(values=values) for n in self.nodes.values()}}
        return report if self.status == "running" else report | {"output": self.output}

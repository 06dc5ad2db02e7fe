"""The state of one run, and how it is reported."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from warmline.base import access
from warmline.base.caller import CALLS_OTHERS, STARTS_RUN, Caller
from warmline.base.errors import Cancelled, WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Effect, UndoSpec
from warmline.dispatch.effects import TRAITS
from warmline.runs.plans.plan import Plan, PlanStep
from warmline.runs.script import CallSite, CodeStatus, ScriptState
from warmline.store.base import Partition, StoredRecord

KIND = "run"

StepStatus = Literal[
    "pending", "running", "waiting", "succeeded", "failed", "skipped", "cancelled", "unknown", "undone"
]
RunStatus = Literal["running", "succeeded", "failed", "cancelled", "rolled_back", "needs_attention"]
ShownStatus = RunStatus | Literal["waiting"]
"""A `running` run is shown as `waiting` while nothing can go on without a person."""
WithValues: TypeAlias = bool | Container[str]
"""Whether a report has its steps' values, or the ids of those for which it has."""


class Intent(Struct, frozen=True, omit_defaults=True):
    """A write, as recorded before it is sent. Recovery and rollback go by this, not by today's config."""

    tool: str
    args: Object
    effect: Effect
    key: str
    undo: UndoSpec | None = None
    undo_from_plan: bool = False
    """Only then may the undo read the run's other values; a server's own may not."""

    @property
    def may_follow_crash(self) -> bool:
        """Whether a daemon that finds it in flight sends it again."""
        return TRAITS[self.effect].repeatable or self.tool in STARTS_RUN

    @property
    def is_undone_by_its_run(self) -> bool:
        """It started a run, whose id is its key, and has no other undo than to roll that back."""
        return self.tool in STARTS_RUN and self.undo is None


class Undoing(Struct, frozen=True, omit_defaults=True):
    """How far the undo of a write has come. `missing` means that the write has none."""

    status: Literal["running", "waiting", "succeeded", "failed", "unknown", "missing"]
    intent: Intent | None = None
    error: Object | None = None

    def before_waiting(self) -> Undoing | None:
        """It had been sent only if it runs a plan, which stopped at the question."""
        return Undoing("running", self.intent) if self.intent else None


class Node(Struct, eq=False):
    """A step in a run, or one item of a `for_each` step. Only the scheduler changes it."""

    id: str
    step: PlanStep
    parent: Node | None = None
    item: Json = None
    items: list[Node] | None = None
    status: StepStatus = "pending"
    attempts: int = 0
    cached: bool = False
    started: float | None = None
    ended: float | None = None
    turn: int = 0
    """Its place in the order in which steps ended, which a clock could not be trusted to give."""
    value: Json = None
    error: Object | None = None
    warning: Object | None = None
    reason: str | None = None
    """Why it was skipped."""
    blocked: bool = False
    """It was skipped because something went wrong before it, so all that follows it is skipped too."""
    fresh: bool = False
    intent: Intent | None = None
    """Its write, if that may have been sent. A pending step that has one sends just that again."""
    args: Object | None = None
    """Of its call, if that failed."""
    undoing: Undoing | None = None
    question: str | None = None
    """The latest that it, or its undo, has waited for."""
    awaits_input: bool = False
    """It is shown as `waiting`. It is recorded as `running`, since a crash now catches its call in flight."""
    site: CallSite | None = None
    """In a run of code, the call that made this step."""

    @property
    def is_over(self) -> bool:
        return self.status not in ("pending", "running", "waiting")

    @property
    def lets_others_run(self) -> bool:
        return self.status == "succeeded" or (self.status == "skipped" and not self.blocked)

    @property
    def stands(self) -> bool:
        """It is a write whose effect is, or may be, in the world."""
        return self.intent is not None and self.status in ("succeeded", "unknown")

    @property
    def latest_intent(self) -> Intent | None:
        """Its undo if that was begun, and otherwise its write."""
        return self.undoing.intent if self.undoing else self.intent

    @property
    def write_in_flight(self) -> Intent | None:
        status = self.undoing.status if self.undoing else self.status
        return self.latest_intent if status == "running" else None

    def report(self, *, values: WithValues, rolling_back: bool = False) -> Object:
        report: Object = {"status": self.status, "cached": self.cached, "attempts": self.attempts}
        if self.awaits_input and self.status == "running":
            report["status"] = "waiting"
        if self.parent is None:
            report["tool"] = self.step.tool
        if self.site:
            report["line"] = self.site.line
        for key in ("started", "ended", "error", "warning", "reason", "question"):
            detail = getattr(self, key)
            if detail is not None:
                report[key] = detail
        if self.undoing:
            report["undo"] = {"status": self.undoing.status}
            if self.undoing.error:
                report["undo"]["error"] = self.undoing.error
        if sent := self._call_to_check():
            report["sent"] = {"tool": sent.tool, "args": sent.args, "key": sent.key}
        succeeded = self.status == "succeeded"
        if self.stands and succeeded and (rolling_back or self.undoing):
            report["stands"] = True
        if self.items is not None:
            of_items = False if values is True and succeeded else values
            report["items"] = [item.report(values=of_items, rolling_back=rolling_back) for item in self.items]
        if values is True:
            self._add_values(report)
        elif values and self.id in values:
            self._add_values(report)
            if self.intent:
                report["args"] = self.intent.args
            if self.parent:
                report["item"] = self.item
        return report

    def _add_values(self, report: Object) -> None:
        if self.status == "succeeded":
            report["value"] = self.value
        elif self.args is not None:
            report["args"] = self.args

    def _call_to_check(self) -> Intent | None:
        """The call that a person must look at: one that is unknown, or a write that could not be undone."""
        if self.status == "unknown":
            return self.latest_intent or self.intent
        if self.stands and self.undoing:
            return self.intent
        return None


def item_id(step: str, index: int) -> str:
    return f"{step}[{index}]"


class RunHead(StoredRecord, tag="run"):
    """What is known of a run without reading its steps."""

    fingerprint: str
    """Of the plan, inputs and session as they were first asked for."""
    tools: tuple[str, ...]
    """The full names of the tools that its plan names, and of their undos."""
    started: float
    status: RunStatus
    ended: float | None = None
    error: Object | None = None
    halted: Literal["abort", "cancel", "diverge"] | None = None
    """Why no further step may start."""
    rolling_back: bool = False
    back_to: str | None = None
    reach: tuple[str, ...] = ()
    """The starter's grant, if the plan has a tool that calls others and so may use any of it."""
    handoff: str | None = None
    """Of the ticket that started it."""
    resumes: int = 0
    """How often it was resumed or rolled back. An approval does not outlast that."""
    waiting_for: str | None = None
    """One of its open questions, while nothing else can go on."""
    owner: str | None = None
    depth: int = 0
    """How many runs it is inside."""
    code_status: CodeStatus | None = None
    """How its code has ended, if it has code and that has."""

    @property
    def shown_status(self) -> ShownStatus:
        return "waiting" if self.waiting_for and self.status == "running" else self.status

    def add_tools(self, tools: tuple[str, ...], starter: Caller) -> None:
        self.tools = tuple(sorted({*self.tools, *tools}))
        if CALLS_OTHERS.intersection(tools):
            self.reach = ("*",) if starter.tools is None else starter.tools

    def is_open_to(self, caller: Caller) -> bool:
        return access.may_reach_run(caller, self.handoff, self.owner, self.tools, self.reach)

    def summary(self, run_id: str) -> Object:
        summary: Object = {"run": run_id, "status": self.shown_status, "started": self.started}
        if self.ended is not None:
            summary["ended"] = self.ended
        if self.error is not None:
            summary["error"] = self.error
        return summary


@dataclass(slots=True, eq=False)
class RunState:
    id: str
    caller: Caller
    plan: Plan
    inputs: Object
    session: str | None
    head: RunHead
    code: ScriptState | None = None
    """If it runs code. Its plan then has no steps, and its own are numbered from 1 as the code makes them."""
    output: Json = None
    turns: int = 0
    nodes: dict[str, Node] = field(init=False)
    superseded: list[Node] = field(default_factory=list)
    """Writes that were repeated on request. Their first effect stands, so a rollback undoes them too."""
    stored_parts: set[str] = field(default_factory=set)
    """The digests of the parts of arguments that its journal has, or is being given."""

    def __post_init__(self) -> None:
        self.nodes = {name: Node(name, step) for name, step in self.plan.steps.items()}

    def __del__(self) -> None:
        # Items and their step hold each other, and so their values, until a collection that may be hours off.
        for node in self.nodes.values():
            if node.items:
                node.items.clear()

    @property
    def partition(self) -> Partition:
        return Partition(KIND, self.caller.namespace, self.id)

    @property
    def has_default_output(self) -> bool:
        return self.code is None and self.plan.output is None

    def every_node(self) -> Iterator[Node]:
        for node in self.nodes.values():
            yield node
            yield from node.items or ()
        yield from self.superseded

    def values(self) -> Object:
        """The default output."""
        return {node.id: node.value for node in self.nodes.values() if node.status == "succeeded"}

    def graph(self) -> dict[str, tuple[str, ...]]:
        """What each step waits for. A call of code follows the last step that the code had been told of."""
        if self.code is None:
            return {name: step.waits_for for name, step in self.plan.steps.items()}
        latest: list[tuple[str, ...]] = [()]
        for seen in self.code.history:
            latest.append(seen.steps[-1:] or latest[-1])
        return {name: latest[node.site.position] for name, node in self.nodes.items() if node.site}

    def first_error(self) -> Object | None:
        for node in self.every_node():
            if self.code and node.status == "failed":
                continue  # It counts only if the code does not catch it.
            if error := node.error or (node.undoing and node.undoing.error):
                return blame(node, error)
        return None

    def verdict(self) -> RunStatus:
        """How a run that goes forward has ended, once no step is running."""
        statuses = {node.status for node in self.nodes.values()}
        if "unknown" in statuses:
            return "needs_attention"
        if self.code:
            if self.head.halted == "cancel" and self.head.code_status is None:
                return "cancelled"
            return self.head.code_status or "needs_attention"
        if self.head.halted == "cancel" and "cancelled" in statuses:
            return "cancelled"
        if "failed" in statuses:
            return "failed"
        # With no failure left, these were held back by a doubt that a late answer has since settled.
        held_back = "cancelled" in statuses or any(node.blocked for node in self.nodes.values())
        return "needs_attention" if held_back else "succeeded"

    def explain_end(self, status: RunStatus, fault: WarmlineError | None) -> None:
        """Give the head its error, if it has none. `fault` is what was wrong with the `output`."""
        head = self.head
        head.error = head.error or self.first_error()
        if head.error is None and status == "needs_attention":
            action = "Roll it back again" if head.rolling_back else "Resume it"
            stopped = (
                f"The run stopped at a write with no reply, which has been answered since. {action} to go on."
            )
            head.error = Cancelled(stopped).brief()
        elif head.error is None and fault:
            head.error = fault.brief()

    def report(self, *, values: WithValues = False) -> Object:
        head = self.head
        nodes = (*self.nodes.values(), *self.superseded)
        steps = {node.id: node.report(values=values, rolling_back=head.rolling_back) for node in nodes}
        report = head.summary(self.id) | {"steps": steps}
        if head.rolling_back:
            report["rollback"] = {"to": head.back_to}
        if self.head.status != "running":
            report["output"] = self.output
            if self.code and self.code.printed:
                report["printed"] = self.code.printed
        return report


def blame(node: Node, error: Object) -> Object:
    """A step's error as the run's."""
    return error | {"message": f"Step '{node.id}': {error['message']}"}

"""What the scheduler is told, and what it commands. Time arrives inside the events."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from warmline.base.values import Json, Object
from warmline.runs.plans.plan import Plan
from warmline.runs.run import Intent, Node, RunStatus, StepStatus, Undoing
from warmline.runs.script import CallSite
from warmline.upstream.sending import LateReply


class Began(Struct):
    """The run starts, or goes on from the state that its steps are in."""

    at: float


class Expanded(Struct):
    """A `for_each` step's list is known."""

    at: float
    node: Node
    items: list[Json]


class AboutToWrite(Struct):
    """A step's write, or its undo, is sent once this is recorded."""

    at: float
    node: Node
    intent: Intent


class Ended(Struct):
    at: float
    node: Node
    status: StepStatus
    value: Json = None
    error: Object | None = None
    warning: Object | None = None
    reason: str | None = None
    cached: bool = False
    attempts: int = 0
    late: LateReply | None = None
    """For an unknown write, the answer that may yet come."""
    args: Object | None = None
    """Of a call that failed."""


class UndoEnded(Struct):
    at: float
    node: Node
    undoing: Undoing
    late: LateReply | None = None


class Asked(Struct):
    """The step's call, or its undo, cannot go on until a person answers."""

    at: float
    node: Node
    question: str


class InputAsked(Struct):
    """The server of the step's call, or of its undo, has asked a person. That call is still in flight."""

    at: float
    node: Node
    question: str


class InputEnded(Struct):
    """The question is answered, or the server has stopped waiting for it."""

    at: float
    node: Node
    question: str


class QuestionClosed(Struct):
    at: float
    node: Node


class AnsweredLate(Struct):
    """A write or an undo that timed out has got its answer."""

    at: float
    step: str
    turn: int
    key: str
    """With `turn`, tells that attempt from any later one."""
    value: Json
    error: Object | None
    warning: Object | None


class CancelAsked(Struct):
    at: float


CodeCall: TypeAlias = tuple[str, CallSite, Object]
"""A step's id, where the code made it, and its arguments."""


class CodeWaits(Struct):
    """The code can go no further until a step or a sleep ends. Any replay is over by now."""

    at: float
    calls: Sequence[CodeCall]
    """The steps to start: new ones, and those that a replay has reached again."""
    idle: bool
    """Only a step that has yet to end can move it on."""


class CodeEnded(Struct):
    at: float
    status: Literal["succeeded", "failed", "diverged"]
    output: Json = None
    error: Object | None = None
    calls: Sequence[CodeCall] = ()
    """The unfinished steps that a replay has reached again, and that the code did not wait for."""


Event: TypeAlias = (
    Began
    | Expanded
    | AboutToWrite
    | Ended
    | UndoEnded
    | Asked
    | InputAsked
    | InputEnded
    | QuestionClosed
    | AnsweredLate
    | CancelAsked
    | CodeWaits
    | CodeEnded
)


class Verdict(Struct, frozen=True):
    """What someone found out about a call whose outcome Warmline does not know."""

    status: Literal["succeeded", "failed"]
    value: Json = None


class Recovered(Struct):
    """The run's daemon is gone, and this one takes over."""

    cancel_asked: bool
    given_up: bool = False
    """It has been recovered too often, and ends as it stands."""


class ResumeAsked(Struct):
    plan: Plan | None
    """The run's plan with its new or mended steps, if it has any."""
    redo: Collection[str]
    repeat: Collection[str]
    verdicts: Mapping[str, Verdict]


class RollbackAsked(Struct):
    to: str | None
    verdicts: Mapping[str, Verdict]


StoredRunEvent: TypeAlias = Recovered | ResumeAsked | RollbackAsked | AnsweredLate
"""What can happen to a run that nobody drives."""


class Start(Struct):
    """Carry the step out, and answer with `Expanded`, `Asked` or `Ended`."""

    node: Node


class StartUndo(Struct):
    """Undo the step's write, and answer with `Asked` or `UndoEnded`."""

    node: Node


class Stop(Struct):
    """Interrupt the step. It still answers with `Ended`."""

    node: Node


class StartCode(Struct):
    """Run the code, and answer with `CodeWaits` each time that it waits, and at last with `CodeEnded`."""


class StopCode(Struct):
    """End the code where it is. It gets no exception, and so makes no further call."""


class StopInnerRun(Struct):
    """Cancel the run that a step has started."""

    run: str


class AwaitAnswer(Struct):
    """Answer with `QuestionClosed` once the question is."""

    node: Node
    question: str


class Withdraw(Struct):
    """The question no longer matters."""

    question: str
    why: str = "Its run was stopped."


class Announce(Struct):
    """The step has a new status, for watchers to hear. Unless that is `running`, record it too."""

    node: Node
    status: StepStatus


class AnnounceRun(Struct):
    """The run has begun to wait for a person, or goes on."""

    status: Literal["waiting", "running"]


class RecordStep(Struct):
    """The step has changed, but not its status."""

    node: Node
    expanded: bool = False


class RecordHead(Struct):
    """The run's head has changed."""


class Finish(Struct):
    """Nothing is running and nothing more will."""

    status: RunStatus


Command: TypeAlias = (
    Start
    | StartUndo
    | Stop
    | StartCode
    | StopCode
    | StopInnerRun
    | AwaitAnswer
    | Withdraw
    | Announce
    | AnnounceRun
    | RecordStep
    | RecordHead
    | Finish
)

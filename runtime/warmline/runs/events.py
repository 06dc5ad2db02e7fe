"""What the scheduler is told, and what it commands. Time arrives inside the events."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from warmline.base.values import Json, Object
from warmline.runs.plans.plan import Plan
from warmline.runs.run import Intent, Node, RunStatus, StepStatus, Undoing
from warmline.runs.script import CallSite
from warmline.upstream.sending import LateReply


@dataclass(slots=True)
class Began:
    """The run starts, or goes on from the state that its steps are in."""

    at: float


@dataclass(slots=True)
class Expanded:
    """A `for_each` step's list is known."""

    at: float
    node: Node
    items: list[Json]


@dataclass(slots=True)
class AboutToWrite:
    """A step's write, or its undo, is sent once this is recorded."""

    at: float
    node: Node
    intent: Intent


@dataclass(slots=True)
class Ended:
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


@dataclass(slots=True)
class UndoEnded:
    at: float
    node: Node
    undoing: Undoing
    late: LateReply | None = None


@dataclass(slots=True)
class Asked:
    """The step's call, or its undo, cannot go on until a person answers."""

    at: float
    node: Node
    question: str


@dataclass(slots=True)
class InputAsked:
    """The server of the step's call, or of its undo, has asked a person. That call is still in flight."""

    at: float
    node: Node
    question: str


@dataclass(slots=True)
class InputEnded:
    """The question is answered, or the server has stopped waiting for it."""

    at: float
    node: Node
    question: str


@dataclass(slots=True)
class QuestionClosed:
    at: float
    node: Node


@dataclass(slots=True)
class AnsweredLate:
    """A write or an undo that timed out has got its answer."""

    at: float
    step: str
    turn: int
    key: str
    """With `turn`, tells that attempt from any later one."""
    value: Json
    error: Object | None
    warning: Object | None


@dataclass(slots=True)
class CancelAsked:
    at: float


CodeCall: TypeAlias = tuple[str, CallSite, Object]
"""A step's id, where the code made it, and its arguments."""


@dataclass(slots=True)
class CodeWaits:
    """The code can go no further until a step or a sleep ends. Any replay is over by now."""

    at: float
    calls: Sequence[CodeCall]
    """The steps to start: new ones, and those that a replay has reached again."""
    idle: bool
    """Only a step that has yet to end can move it on."""


@dataclass(slots=True)
class CodeEnded:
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


@dataclass(frozen=True, slots=True)
class Verdict:
    """What someone found out about a call whose outcome Warmline does not know."""

    status: Literal["succeeded", "failed"]
    value: Json = None


@dataclass(slots=True)
class Recovered:
    """The run's daemon is gone, and this one takes over."""

    cancel_asked: bool
    given_up: bool = False
    """It has been recovered too often, and ends as it stands."""


@dataclass(slots=True)
class ResumeAsked:
    plan: Plan | None
    """The run's plan with its new or mended steps, if it has any."""
    redo: Collection[str]
    repeat: Collection[str]
    verdicts: Mapping[str, Verdict]


@dataclass(slots=True)
class RollbackAsked:
    to: str | None
    verdicts: Mapping[str, Verdict]


StoredRunEvent: TypeAlias = Recovered | ResumeAsked | RollbackAsked | AnsweredLate
"""What can happen to a run that nobody drives."""


@dataclass(slots=True)
class Start:
    """Carry the step out, and answer with `Expanded`, `Asked` or `Ended`."""

    node: Node


@dataclass(slots=True)
class StartUndo:
    """Undo the step's write, and answer with `Asked` or `UndoEnded`."""

    node: Node


@dataclass(slots=True)
class Stop:
    """Interrupt the step. It still answers with `Ended`."""

    node: Node


@dataclass(slots=True)
class StartCode:
    """Run the code, and answer with `CodeWaits` each time that it waits, and at last with `CodeEnded`."""


@dataclass(slots=True)
class StopCode:
    """End the code where it is. It gets no exception, and so makes no further call."""


@dataclass(slots=True)
class StopInnerRun:
    """Cancel the run that a step has started."""

    run: str


@dataclass(slots=True)
class AwaitAnswer:
    """Answer with `QuestionClosed` once the question is."""

    node: Node
    question: str


@dataclass(slots=True)
class Withdraw:
    """The question no longer matters."""

    question: str
    why: str = "Its run was stopped."


@dataclass(slots=True)
class Announce:
    """The step has a new status, for watchers to hear. Unless that is `running`, record it too."""

    node: Node
    status: StepStatus


@dataclass(slots=True)
class AnnounceRun:
    """The run has begun to wait for a person, or goes on."""

    status: Literal["waiting", "running"]


@dataclass(slots=True)
class RecordStep:
    """The step has changed, but not its status."""

    node: Node
    expanded: bool = False


@dataclass(slots=True)
class RecordHead:
    """The run's head has changed."""


@dataclass(slots=True)
class Finish:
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

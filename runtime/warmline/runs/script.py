"""What a run of code has beside its steps: the source, and all that the code has been told.

Code in the sandbox is deterministic. So its source, its inputs, its seed and its history are enough to bring
it back to where it was, with any version of the sandbox.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from msgspec import Struct

from warmline.base.references import Constant
from warmline.base.values import Object
from warmline.runs.plans.plan import OnError, PlanStep

CodeStatus: TypeAlias = Literal["succeeded", "failed"]


class CodeText(Struct, frozen=True):
    """Code, as it is given to be run."""

    source: str
    on_error: OnError = "abort"


class CallSite(Struct, frozen=True, gc=False):
    """A call that the code made. A replay must make the same one at the same point."""

    tool: str
    digest: str
    """Of its arguments."""
    line: int
    position: int
    """The length of the history when it was made."""


class Observation(Struct, frozen=True, omit_defaults=True):
    """One entry of the history: a reading of the clock, or the end of a wait."""

    clock: float | None = None
    steps: tuple[str, ...] = ()
    """Those whose outcomes the code was given, in that order."""
    sleeps: tuple[int, ...] = ()
    """Those that ended, by their place among the code's sleeps."""


@dataclass(slots=True)
class ScriptState:
    script: CodeText
    seed: str
    """Of the `random` module."""
    history: list[Observation] = field(default_factory=list)
    printed: str = ""

    def positions(self) -> dict[str, int]:
        """For each step whose outcome the code was given, where in the history that was."""
        return {step: position for position, seen in enumerate(self.history) for step in seen.steps}


def step_of(name: str, tool: str, args: Object) -> PlanStep:
    """A call of the code's, as a step that waits for nothing."""
    return PlanStep(name, tool, Constant(args), None, None, False, None, None, None, False, (), ())

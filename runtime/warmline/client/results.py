"""What the methods return. Unknown fields are ignored, and kinds and statuses are plain text."""

from __future__ import annotations

from typing import Any, TypeVar

import msgspec
from msgspec import Struct, field

from warmline.base.errors import Internal

T = TypeVar("T")


class Problem(Struct, frozen=True, kw_only=True):
    """An error that is part of a result. `kind` is that of one of the error classes."""

    kind: str
    message: str = ""


class CallResult(Struct, frozen=True, kw_only=True):
    """A tool's answer. `warning` says that the call succeeded but its value was lost, or not cut as asked."""

    value: Any = None
    cached: bool = False
    content: list[Any] | None = None
    handle: str | None = None
    content_handle: str | None = None
    reset: bool = False
    warning: Problem | None = None


class Page(Struct, frozen=True, kw_only=True):
    """A stored value, or a part of it. `next` is the offset of the rest."""

    value: Any = None
    next: int | None = None
    warning: Problem | None = None


class Undo(Struct, frozen=True, kw_only=True):
    """How far the undo of a step has come. The status `missing` means that its write has none."""

    status: str
    error: Problem | None = None


class SentCall(Struct, frozen=True, kw_only=True):
    """The call whose outcome is unknown: a step's own, or its undo."""

    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    key: str | None = None


class Step(Struct, frozen=True, kw_only=True):
    """One step of a run. A `for_each` step has `items`; a skipped one `reason`; an unknown one `sent`.

    `items` are the items' own reports; one that `when` skipped is left out of the step's value. `reason`
    says why it was skipped. `sent` is the call in doubt. `undo` is how far its undo has come. `cached` says
    that the memo answered, and `line` is where code made the call.
    """

    status: str
    tool: str | None = None
    line: int | None = None
    cached: bool = False
    attempts: int = 0
    started: float | None = None
    ended: float | None = None
    error: Problem | None = None
    warning: Problem | None = None
    reason: str | None = None
    question: str | None = None
    undo: Undo | None = None
    stands: bool = False
    args: dict[str, Any] | None = None
    sent: SentCall | None = None
    items: list[Step] | None = None
    value: Any = None
    handle: str | None = None


class Run(Struct, frozen=True, kw_only=True):
    """A run's report. A failed run is a result too, so look at `status`.

    It is `waiting` when nothing can go on without a person. It `needs_attention` if a step is unknown, an
    undo failed, a rollback met a write with no undo, or steps wait for a resume after a late reply.
    """

    run: str
    status: str
    output: Any = None
    handle: str | None = None
    printed: str = ""
    printed_handle: str | None = None
    error: Problem | None = None
    warning: Problem | None = None
    steps: dict[str, Step] = field(default_factory=dict)
    started: float | None = None
    ended: float | None = None


class RunSummary(Struct, frozen=True, kw_only=True):
    """One entry of the list of runs."""

    run: str
    status: str
    error: Problem | None = None
    started: float | None = None
    ended: float | None = None


class Event(Struct, frozen=True, kw_only=True):
    """A step changed its status; with no `step`, the run did."""

    run: str
    status: str
    step: str | None = None
    at: float | None = None


class Progress(Struct, frozen=True, kw_only=True):
    """How far a tool says that it has come."""

    progress: float
    total: float | None = None
    message: str | None = None


class Tool(Struct, frozen=True, kw_only=True):
    """One entry of the registry."""

    name: str
    effect: str = "write"
    description: str | None = None
    input_schema: Any = None
    output_schema: Any = None


class ServerStatus(Struct, frozen=True, kw_only=True):
    """One server's pool."""

    state: str
    connections: int = 0
    in_flight: int = 0
    restarts: int = 0
    error: str | None = None
    last_error: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)


class MemoStatus(Struct, frozen=True, kw_only=True):
    """The memo's counters. `size` is in bytes."""

    hits: int = 0
    misses: int = 0
    size: int = 0


class Question(Struct, frozen=True, kw_only=True):
    """An `approval` of a call, or a server's request for `input`. It is `open`, `accepted` or `declined`."""

    question: str
    kind: str
    status: str
    tool: str
    args: dict[str, Any]
    asked: float
    expires: float
    caller: str | None = None
    session: str | None = None
    owner: str | None = None
    workspace: str | None = None
    run: str | None = None
    step: str | None = None
    message: str | None = None
    schema: dict[str, Any] | None = None
    answered: float | None = None
    by: str | None = None
    note: str | None = None
    content: dict[str, Any] | None = None


class LoggedCall(Struct, frozen=True, kw_only=True):
    """An entry of the call log. `status` is `succeeded` or an error's kind.

    `call` is its id, `at` when it began as a Unix time, and `effect` None for an unknown tool. For
    `warmline__call`, `tool` is the tool that it named.

    Past 16 KB, each of `args` is cut to 1,000 characters and `shortened` is true. The memory tools'
    arguments are left out, so that a forgotten fact leaves no copy.

    `cached` says that nothing was sent: the memo, an equal call in flight or an earlier call with its key
    gave the answer.

    `caller` is `socket`, `admin`, `dashboard`, `token N` for the Nth of `http.tokens`, or `hand-off ID`. A
    step has its run's starter. `via` is `socket`, `http`, `websocket`, `gateway`, `run_tools`, `run` or
    `rollback`.

    `question` is the approval that it waits for, or went by. `undoable` says that it can be undone, and
    `undo_run` is the run that was started to do so. An undo's arguments are kept up to 1 MB.

    Only a caller with every tool sees calls of Warmline's own tools that run, search or read results, since
    those can be about any tool.
    """

    call: str
    at: float
    tool: str
    effect: str | None
    args: Any
    status: str
    seconds: float
    cached: bool
    via: str
    caller: str
    session: str | None = None
    owner: str | None = None
    run: str | None = None
    step: str | None = None
    question: str | None = None
    error: str | None = None
    shortened: bool = False
    undoable: bool = False
    undo_run: str | None = None
    undo: dict[str, Any] | None = None
    no_undo: str | None = None


class QuestionsStatus(Struct, frozen=True, kw_only=True):
    open: int = 0


class Status(Struct, frozen=True, kw_only=True):
    """The daemon, its servers and its memo. `url` is that of its HTTP listener."""

    pid: int
    version: str
    config: str | None = None
    url: str | None = None
    uptime: float | None = None
    servers: dict[str, ServerStatus] = field(default_factory=dict)
    memo: MemoStatus = field(default_factory=MemoStatus)
    questions: QuestionsStatus = field(default_factory=QuestionsStatus)
    durability: Any = None


class Changes(Struct, frozen=True, kw_only=True):
    """The names of the servers that a reload touched."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


def read(shape: type[T], result: Any) -> T:
    """Give a result its type. Tools' values pass through untouched."""
    try:
        return msgspec.convert(result, shape)
    except msgspec.ValidationError as error:
        raise Internal(
            f"The daemon carried out the request, but this client cannot read its answer ({error}). "
            "Use the same version of Warmline for both."
        ) from error

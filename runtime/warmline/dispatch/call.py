"""A call as every door hands it to the dispatcher, and what comes back."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from warmline.base.caller import Caller
from warmline.base.errors import Cancelled, InputRequired, OutcomeUnknown, WarmlineError, from_kind
from warmline.base.values import Object
from warmline.config.settings import Retry
from warmline.dispatch.question_records import QuestionRecord
from warmline.dispatch.tool import RegisteredTool
from warmline.dispatch.usage import Usage
from warmline.mcp import protocol, results
from warmline.mcp.input import InputSource
from warmline.mcp.logs import LogListener
from warmline.store.base import Partition
from warmline.upstream.sending import Answered, LateReply, NeedsInput, NotSent, Sent, Unknown

_keys = count(int.from_bytes(os.urandom(10) + bytes(6)))


def new_key() -> str:
    """A key for a write, which no other write of any daemon has."""
    return next(_keys).to_bytes(16).hex()


class Recorder(Protocol):
    """Keeps the record of one write: a run's journal, or a key's."""

    async def record(self, call: Call, tool: RegisteredTool) -> None:
        """Make it durable that the write may be sent, under a lease that is still held on return.

        It is awaited just before each attempt. If it raises, that attempt is not sent.
        """


class Key(Struct, frozen=True):
    """Under a key a call is made once, and its outcome is kept."""

    name: str
    holder: Partition | None = None
    """With one, the key outlasts its retention until it is sealed or the holder is gone."""
    writes_only: bool = False
    """A tool that only reads ignores it."""


class RunStep(Struct, frozen=True):
    """The step of a run that makes a call."""

    run: str
    step: str
    occasion: tuple[float, int, bool]
    """Differs each time that the run is set going, and for the step's undo."""


class RuleVerdicts(Struct, frozen=True):
    """Whether each of a tool's rules holds for a call's arguments."""

    deny: bool
    ask: bool


class Call(Struct, frozen=True):
    caller: Caller
    tool: str
    args: Object
    session: str | None = None
    timeout: float | None = None
    retry: Retry | None = None
    fresh: bool = False
    progress: Callable[[Object], None] | None = None
    key: Key | None = None
    input: InputSource | None = None
    """Who answers if the server asks for input."""
    upstream_key: str | None = None
    """What a write carries as `warmline/key`. One is made up if none is given."""
    recorder: Recorder | None = None
    step: RunStep | None = None
    sent_before: bool = False
    """It was already sent under its key, and may safely be again. So it needs no new approval."""
    must_ask: bool = False
    """It came through a `warmline__call` that an `ask` rule holds."""
    declined: QuestionRecord | None = None
    """The question that it waited for, if that was declined. Equal calls that share one are all declined."""
    via: str = "socket"
    """The door that it came through, for the call log."""
    verdicts: RuleVerdicts | None = None
    """Set once a worker has checked its arguments."""
    meta: Object | None = None
    """What an MCP client put in `_meta` for the server."""
    log: LogListener | None = None


class Outcome(Struct):
    """How a call ended, whichever stage ended it."""

    sent: Sent
    writes: bool = False
    attempts: int = 0
    cached: bool = False
    reset: bool = False
    """The session's connection was replaced, so the server may have lost its state."""
    question: str | None = None
    """The approval that it waits for, or went by."""

    @property
    def waits_for(self) -> str | None:
        """The open question that must be answered before the same call can go on."""
        return self.sent.question if isinstance(self.sent, NeedsInput) else None

    @property
    def asked_for_input(self) -> bool:
        """Then it is its own caller's alone, and is neither memoized nor shared."""
        if isinstance(self.sent, (Answered, Unknown)):
            return self.sent.asked
        return isinstance(self.sent, NeedsInput)

    @property
    def in_doubt(self) -> bool:
        """It is a write that may or may not have taken effect, or a plan that has in part."""
        if not self.writes:
            return False
        if isinstance(self.sent, Answered):
            failure = self.failure
            return failure is not None and failure["kind"] == OutcomeUnknown.kind
        return isinstance(self.sent, Unknown)

    @property
    def late(self) -> LateReply | None:
        """For a write in doubt, the answer that may yet come."""
        if isinstance(self.sent, Unknown):
            return self.sent.late
        return None

    @property
    def failure(self) -> Object | None:
        """Why what depends on this call must not go on, as `{kind, message}`. None if it may."""
        if self.sent.error:
            return self.sent.error.brief()
        assert isinstance(self.sent, Answered)
        unfinished = self.writes and results.meta_of(self.sent.result).get(protocol.UNFINISHED)
        if not isinstance(unfinished, dict):
            return None
        return {"kind": str(unfinished.get("kind")), "message": str(unfinished.get("message"))}

    def answer(self) -> Answered:
        """The answer of a call that succeeded. Raises the error of any other."""
        if error := self.sent.error:
            # A copy, since the traceback of the one that we hold would make a reference cycle.
            raise from_kind(error.kind, error.message, **error.data)
        assert isinstance(self.sent, Answered)
        return self.sent

    def after_lost_attempt(self, tool: str) -> Outcome:
        """For a write that was sent before, with no reply."""
        if self.sent.error is None or self.waits_for:
            return self
        return replace(self, sent=still_in_doubt(tool, self.sent, self.late), writes=True)


def refused(error: WarmlineError) -> Outcome:
    """A stage before `send` has ended the call."""
    return Outcome(NotSent(error))


def counted(usage: Usage, outcome: Outcome) -> Outcome:
    """Count what one caller is given, if it is a failure or a reused answer.

    A call that waits for a person has not ended, and one that was cancelled has not failed.
    """
    failure = outcome.failure
    if failure is None:
        if outcome.cached:
            usage.hits += 1
    elif not outcome.waits_for and failure["kind"] != Cancelled.kind:
        usage.errors[failure["kind"]] += 1
    return outcome


def waiting_for(question: str, situation: str, **data: str) -> NeedsInput:
    message = (
        f"{situation}, as question {question}, and has not been sent. A person answers it with "
        f"`warmline approve {question}`. Call again with the same arguments once they have."
    )
    return NeedsInput(InputRequired(message, question=question, **data), question)


_DOUBT = "may or may not have taken effect. Check before you call it again."


def in_doubt(tool: str, cause: str, late: LateReply | None = None) -> Unknown:
    # The tool kit and another Warmline give the same warning, which is said once.
    cause = re.sub(rf"(?<=: )\S+ {re.escape(_DOUBT)} ", "", cause, count=1)
    message = f"{tool} {_DOUBT} {cause}"
    return Unknown(OutcomeUnknown(message, tool=tool), late=late)


def still_in_doubt(tool: str, latest: Sent, late: LateReply | None) -> Unknown:
    """Only a success settles a write of which an earlier attempt got no reply.

    A failure says nothing of that attempt. Servers even refuse a repeat because the first is still running.
    """
    assert latest.error
    success: LateReply | None = None
    if late:
        success = late.get_loop().create_future()
        late.add_done_callback(partial(_pass_on_success, success))
    if isinstance(latest, Unknown) and isinstance(latest.error, OutcomeUnknown):
        return Unknown(latest.error, late=success)
    return in_doubt(
        tool, f"An earlier attempt got no reply. As for the latest: {latest.error.message}", success
    )


def _pass_on_success(success: LateReply, late: LateReply) -> None:
    answer = None if late.cancelled() else late.result()
    success.set_result(answer if answer and answer.error is None else None)

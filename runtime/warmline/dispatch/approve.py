"""The approve stage: a call that an `ask` rule holds goes on only with a person's acceptance.

Nothing waits here. While the question is open the call ends as `NeedsInput`, and its door makes it again once
there is an answer. So no connection is held, no deadline runs, and the rules are looked at afresh.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeAlias

from msgspec.structs import replace

from warmline.base import values
from warmline.base.caller import is_unnamed_session
from warmline.base.errors import Cancelled, Denied, Unavailable
from warmline.base.tasks import run_in_thread_if
from warmline.dispatch.call import Call, Outcome, counted, new_key, refused, waiting_for
from warmline.dispatch.question_records import QuestionDetails, QuestionRecord, WaitingRun
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import Registry
from warmline.dispatch.tool import RegisteredTool
from warmline.upstream.sending import NotSent

Send: TypeAlias = Callable[[Call, RegisteredTool], Awaitable[Outcome]]


def needs_approval(call: Call, tool: RegisteredTool) -> bool:
    if call.sent_before:
        return False
    if call.verdicts:
        return call.must_ask or call.verdicts.ask
    return call.must_ask or (tool.policy.ask is not None and tool.policy.ask.holds(call.args))


class Approver:
    def __init__(self, questions: Questions, registry: Registry) -> None:
        self._registry = registry
        self._questions = questions

    async def call(self, call: Call, tool: RegisteredTool, send: Send) -> Outcome:
        """Send the call if it is accepted, and otherwise say what it waits for, or that it was declined."""
        try:
            question = await self._decide(call, tool)
        except Unavailable as error:
            message = f"{tool.name} needs approval, which cannot be looked up. {error.message}"
            return counted(tool.usage, refused(Unavailable(message)))
        except asyncio.CancelledError:
            return refused(Cancelled("The call was cancelled."))
        if question.status == "open":
            outcome = Outcome(waiting_for(question.id, f"{tool.name} is waiting for a person's approval"))
        elif question.status == "declined":
            outcome = counted(tool.usage, refused(_declined(tool, question)))
        else:
            outcome = await send(call, tool)
            with suppress(Unavailable, asyncio.CancelledError):  # Nothing may change how the call ended.
                await self._after_sending(call, question, outcome)
        outcome.question = question.id
        return outcome

    async def start_run(self, call: Call, tool: RegisteredTool, send: Send) -> Outcome:
        """A run may stop at a question. The same call made again must find that run, and start no other."""
        if call.recorder:  # Its key or its step gives the run the same id each time.
            return await self._call_if_held(call, tool, send)
        namespace = call.caller.namespace
        try:
            subject = await _subject(call, tool, self._registry.workspace_of(tool.full_name, call.caller))
            waiting = await self._questions.waiting_run(namespace, subject)
        except Unavailable as error:
            return counted(tool.usage, refused(error))
        run_id = call.upstream_key or new_key()
        is_starter = waiting is not None and waiting.session == call.session
        if waiting and waiting.collected and not is_starter:
            waiting = None
        if waiting:
            run_id = waiting.run
            call = replace(call, session=waiting.session, sent_before=True)
        call = replace(call, upstream_key=run_id)
        outcome = await self._call_if_held(call, tool, send)
        failure = outcome.sent.error
        with suppress(Unavailable, asyncio.CancelledError):
            if failure and outcome.waits_for and "run" in failure.data:
                await self._questions.note_waiting_run(
                    namespace, subject, WaitingRun(run_id, call.session, time.time())
                )
            elif waiting and failure is None:
                # Another connection need not be the starter, who is then still to call again.
                kept = None if is_starter else replace(waiting, collected=True)
                await self._questions.note_waiting_run(namespace, subject, kept)
        return outcome

    def _call_if_held(self, call: Call, tool: RegisteredTool, send: Send) -> Awaitable[Outcome]:
        return self.call(call, tool, send) if needs_approval(call, tool) else send(call, tool)

    async def _decide(self, call: Call, tool: RegisteredTool) -> QuestionRecord:
        """The question that this call goes by. An answered one is this call's alone."""
        namespace = call.caller.namespace
        workspace = self._registry.workspace_of(tool.full_name, call.caller)
        subject = await _subject(call, tool, workspace)
        while True:
            draft = self._questions.draft("approval", tool.full_name, subject)
            draft = replace(draft, session=call.session, handoff=call.caller.handoff, caller=call.caller.name)
            draft = replace(draft, owner=call.caller.owner, workspace=workspace)
            if call.step:
                draft = replace(draft, run=call.step.run, step=call.step.step)
            if call.declined and call.declined.subject == subject:
                await self._questions.use(namespace, call.declined)
                return call.declined
            question = await self._questions.ask(namespace, draft, QuestionDetails(call.args))
            # A key or a journal already makes the call once, and must find the acceptance after a crash.
            if question.status == "open" or (question.status == "accepted" and call.recorder):
                return question
            if await self._questions.use(namespace, question):
                return question

    async def _after_sending(self, call: Call, question: QuestionRecord, outcome: Outcome) -> None:
        unsent = isinstance(outcome.sent, NotSent)
        if unsent and not call.recorder:
            await self._questions.give_back(call.caller.namespace, question)
        elif call.recorder and not (unsent or outcome.waits_for):
            await self._questions.use(call.caller.namespace, question)


def _subject(call: Call, tool: RegisteredTool, workspace: str | None) -> Awaitable[str]:
    """What is the same only when this very call is made again."""
    who: object
    if call.step:
        who = call.step
    elif call.recorder:
        who = call.upstream_key
    else:
        # An MCP client that connects again gets another unnamed session, and is still the same caller.
        named = tool.policy.isolated or not is_unnamed_session(call.session)
        who = [call.caller.token_id, call.caller.handoff, call.session if named else None]
    identity = [who, tool.full_name, call.args]
    if call.recorder:
        identity.append(call.session)
    if call.caller.owner is not None:
        identity.append({"owner": call.caller.owner})
    if workspace is not None:
        identity.append({"workspace": workspace})
    return run_in_thread_if(values.is_large(call.args), values.digest, identity)


def _declined(tool: RegisteredTool, question: QuestionRecord) -> Denied:
    why = f" The reason: {question.note}" if question.note else ""
    return Denied(
        f"The call of {tool.name} was declined, and was not sent.{why}", tool=tool.name, question=question.id
    )

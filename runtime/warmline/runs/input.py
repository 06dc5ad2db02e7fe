"""In a run, a server's elicitation becomes a question, and its call stays open until that is answered.

Content that does not fit the schema is refused, and the question stays open. The server hears `decline` if
a person declines, and `cancel` if the question expires or the run stops. If the server stops waiting, the
question is withdrawn. A read that is made again after a restart finds the same question.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from warmline.base import values
from warmline.base.errors import NotFound, Unavailable
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Object
from warmline.dispatch.question_records import QuestionDetails, QuestionRecord
from warmline.dispatch.questions import Questions
from warmline.dispatch.registry import Registry
from warmline.mcp import input
from warmline.runs.events import Event, InputAsked, InputEnded
from warmline.runs.run import Node, RunState


class StepInput:
    """The `InputSource` of one step's call, or of its undo. A run has no model to sample from."""

    accepts = input.FORMS

    def __init__(
        self,
        run: RunState,
        node: Node,
        questions: Questions,
        registry: Registry,
        feed: Callable[[Event], None],
    ) -> None:
        self._run = run
        self._node = node
        self._questions = questions
        self._registry = registry
        self._feed = feed

    async def ask(self, tool: str, args: Object, requests: Object) -> Object:
        return {key: await self._ask_one(tool, args, request) for key, request in requests.items()}

    async def _ask_one(self, tool: str, args: Object, request: Object) -> Object:
        node = self._node
        namespace = self._run.caller.namespace
        try:
            question = await self._open(tool, args, request["params"])
        except Unavailable as error:
            raise input.not_given(tool, f"Its question cannot be recorded. {error.message}") from error
        if question.status == "open":
            self._feed(InputAsked(time.time(), node, question.id))
            asked = question.id
            try:
                question = await self._wait(asked)
            except NotFound:
                return {"action": "cancel"}  # It was erased with its session.
            finally:
                self._feed(InputEnded(time.time(), node, asked))
        with suppress(Unavailable):
            await self._questions.use(namespace, question)
        if question.status == "accepted":
            return {"action": "accept", "content": question.content or {}}
        if question.by is None:  # It expired, or its run was stopped.
            return {"action": "cancel"}
        return {"action": "decline"}

    async def _open(self, tool: str, args: Object, params: Object) -> QuestionRecord:
        """A call that is made again after a restart finds the same question, and any answer to it."""
        run = self._run
        node = self._node
        known = self._registry.last_known(tool)
        identity = [run.id, node.id, run.head.started, run.head.resumes, tool, args, params]
        subject = await run_in_thread_if(values.is_large(args), values.digest, identity)
        draft = self._questions.draft("input", known.full_name if known else tool, subject)
        draft = replace(draft, session=run.session, run=run.id, step=node.id)
        draft = replace(draft, handoff=run.caller.handoff, owner=run.caller.owner)
        schema = params.get("requestedSchema")
        if not isinstance(schema, dict):
            schema = {"type": "object"}
        details = QuestionDetails(args, str(params.get("message", "")), schema)
        return await self._questions.ask(run.caller.namespace, draft, details)

    async def _wait(self, question: str) -> QuestionRecord:
        try:
            return await self._questions.wait(self._run.caller.namespace, question)
        except Unavailable:
            # The daemon is stopping. The server must not hear a refusal that nobody gave, so the call stays
            # as it is until the run is let go.
            never: asyncio.Future[QuestionRecord] = asyncio.get_running_loop().create_future()
            return await never

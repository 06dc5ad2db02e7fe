"""Methods about what a person must answer."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from math import inf
from typing import Annotated, Any, Literal

from msgspec import Meta

from warmline.api.method import (
    PAGE_BYTES,
    ClientConnection,
    Cursor,
    Limit,
    Name,
    Params,
    Wait,
    seconds_to_wait,
)
from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Denied, InvalidRequest
from warmline.base.values import Object
from warmline.dispatch.forms import fill_form
from warmline.dispatch.question_records import QuestionRecord
from warmline.dispatch.questions import Questions
from warmline.store.listing import bad_cursor, split_offset


class ListQuestions(Params):
    status: Literal["open", "accepted", "declined", "all"] = "open"
    offset: Cursor = 0
    limit: Limit = 1000


class GetQuestion(Params):
    question: Name
    wait: Wait = False


class AnswerQuestion(Params):
    question: Name
    action: Literal["accept", "decline"]
    content: dict[str, Any] | None = None
    note: Annotated[str, Meta(max_length=4000)] | None = None


class QuestionHandlers:
    def __init__(self, questions: Questions) -> None:
        self._questions = questions

    async def list_questions(self, client: ClientConnection, params: ListQuestions) -> Object:
        """The namespace's questions, oldest first. `status` is `open`, `accepted`, `declined` or `all`."""
        caller = client.caller
        status = None if params.status == "all" else params.status
        after, skip = split_offset(params.offset)
        if after is not None and not after.startswith("q_"):
            raise bad_cursor()
        listed: list[Object] = []
        room = PAGE_BYTES
        async for question in self._questions.with_status(caller.namespace, status, after, params.limit + 1):
            if not access.may_see_question(caller, question.handoff, question.owner, question.tool):
                continue
            if skip:
                skip -= 1
                continue
            if room <= 0 or len(listed) == params.limit:
                return {"questions": listed, "next": listed[-1]["question"]}
            listed.append(await self._questions.describe(caller.namespace, question))
            room -= len(values.encode(listed[-1]))
        return {"questions": listed}

    async def get_question(self, client: ClientConnection, params: GetQuestion) -> Object:
        """One question. `wait` waits for its answer, or for a duration."""
        namespace, question = await self._find(client.caller, params.question)
        wait = seconds_to_wait(params.wait)
        if wait and question.status == "open":
            with suppress(TimeoutError), client.cancelled_on_close():
                async with asyncio.timeout(None if wait == inf else wait):
                    question = await self._questions.wait(namespace, question.id)
        return await self._questions.describe(namespace, question)

    async def watch_questions(self, client: ClientConnection, params: Params) -> Object:
        """The open questions now, then an `event` notification for each one that opens or is answered."""
        caller = client.caller
        early: list[Object] | None = []

        def send(question: Object) -> None:
            if early is not None:
                early.append(question)
            elif access.may_see_question(caller, None, question.get("owner"), question["tool"]):
                client.notify("event", question)

        def send_early() -> None:
            nonlocal early
            missed = early or []
            early = None
            for question in missed:
                send(question)

        client.cleanups.add(self._questions.watch(caller.namespace, send))
        listed = await self.list_questions(client, ListQuestions())
        asyncio.get_running_loop().call_soon(send_early)  # After the list, which they may outdate.
        return listed

    async def answer_question(self, client: ClientConnection, params: AnswerQuestion) -> Object:
        """Accept or decline a question, once. `note` tells the caller why; `content` is input asked for."""
        caller = client.caller
        namespace, question = await self._find(caller, params.question)
        accept = params.action == "accept"
        if params.content is not None and not (accept and question.kind == "input"):
            raise InvalidRequest(
                "`content` is only for accepting a request for input. Use `note` for a remark."
            )
        content = params.content
        if accept and question.kind == "input" and question.status == "open":
            asked = await self._questions.describe(namespace, question)
            content = await fill_form(namespace, asked.get("schema"), content or {})
        question = await self._questions.answer(
            namespace, question.id, accept, by=caller.name, note=params.note, content=content
        )
        return await self._questions.describe(namespace, question)

    async def _find(self, caller: Caller, question_id: str) -> tuple[str, QuestionRecord]:
        """Whoever may choose a namespace need not name that of an open question."""
        namespace = caller.namespace
        if not caller.confined:
            namespace = self._questions.namespace_of(question_id) or namespace
        question = await self._questions.get(namespace, question_id)
        if not access.may_see_question(caller, question.handoff, question.owner, question.tool):
            raise Denied("Your grant does not cover this question.")
        return namespace, question

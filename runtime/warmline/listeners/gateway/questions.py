"""Putting the question that a call waits for to the person at its MCP client."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from msgspec.structs import replace

from warmline.base import values
from warmline.base.errors import Conflict, Denied, WarmlineError
from warmline.base.values import Object
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.forms import fill_form
from warmline.dispatch.questions import Questions
from warmline.mcp import input, protocol

_NO_FIELDS = {"type": "object", "properties": {}}


def can_be_asked(call: Call) -> bool:
    return call.input is not None and call.input.accepts >= input.FORMS and call.caller.may_approve


async def ask_through(
    dispatcher: Dispatcher, questions: Questions, call: Call, outcome: Outcome, stateless: bool
) -> Outcome:
    """Ask, and make the call again, until it ends. A question that gets no answer stays open."""
    namespace = call.caller.namespace
    while question_id := outcome.waits_for:
        try:
            asking = _ask(questions, call, question_id)
            # A stateless client may never come back, so only its own repeat sends its call.
            if not stateless:
                asking = _unless_answered_elsewhere(asking, questions.wait(namespace, question_id))
            action = await asking
            question = await questions.get(namespace, question_id)
        except WarmlineError:
            return outcome
        if action == "cancel":
            return outcome
        if question.status == "declined":
            outcome = await dispatcher.call(replace(call, declined=question))
        elif action == "decline" and not question.run:
            declined = Denied(f"The call of {call.tool} was declined in this client, and was not sent.")
            return dispatcher.refuse(call, declined)
        else:
            outcome = await dispatcher.call(call)
    return outcome


async def _ask(questions: Questions, call: Call, question_id: str) -> str | None:
    """Record what the client answers, and give its action."""
    assert call.input
    namespace = call.caller.namespace
    asked = await questions.describe(namespace, await questions.get(namespace, question_id))
    results = await call.input.ask(call.tool, call.args, {question_id: _form_for(asked)})
    action: str = results[question_id]["action"]
    if action == "cancel":
        return action
    accept = action == "accept"
    content = None
    if accept and asked["kind"] == "input":
        content = await fill_form(namespace, asked.get("schema"), results[question_id].get("content") or {})
    with suppress(Conflict):  # Someone else answered first.
        await questions.answer(namespace, question_id, accept, by=call.caller.name, content=content)
    return action


async def _unless_answered_elsewhere(
    asking: Awaitable[str | None], answered: Awaitable[object]
) -> str | None:
    """None if the question was closed first. The client's form is then withdrawn."""
    here = asyncio.ensure_future(asking)
    elsewhere = asyncio.ensure_future(answered)
    try:
        await asyncio.wait([here, elsewhere], return_when=asyncio.FIRST_COMPLETED)
    finally:
        here.cancel()
        elsewhere.cancel()
        await asyncio.gather(here, elsewhere, return_exceptions=True)
    if not here.cancelled():
        return here.result()
    elsewhere.result()  # It raises if the daemon is stopping.
    return None


def _form_for(asked: Object) -> Object:
    call = f"{values.literal(asked['tool'])[1:-1]} with these arguments"
    args = values.literal(asked["args"])
    if asked["kind"] == "input":
        return input.form(f"{asked['message']}\n\nAsked by {call}: {args}", asked["schema"])
    form = input.form(f"Allow one call of {call}?\n\n{args}", _NO_FIELDS)
    if "run" not in asked:
        form["params"]["_meta"] = {protocol.UNSENT: True}
    return form

"""Methods that read the call log, and take a logged write back."""

from __future__ import annotations

import re
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from math import inf

from warmline.api.method import (
    PAGE_BYTES,
    ClientConnection,
    Limit,
    Name,
    Params,
    Query,
    Wait,
    seconds_to_wait,
)
from warmline.base import access, values
from warmline.base.caller import Caller
from warmline.base.errors import Conflict, Denied, InputRequired, NotFound
from warmline.base.redaction import Secrets
from warmline.base.values import Object
from warmline.config.settings import Settings
from warmline.dispatch.call_log.entries import CallEntry, CallGroup, began_at, groups_of, without_secrets
from warmline.dispatch.call_log.log import CallLog
from warmline.dispatch.call_log.segments import FoundCall, Segments
from warmline.dispatch.call_log.undo import read_undo
from warmline.dispatch.effects import TRAITS
from warmline.dispatch.questions import Questions
from warmline.dispatch.tool import legal_name
from warmline.runs.runs import Runs
from warmline.store.listing import bad_cursor

_LONGEST_PAGE = 10_000
_PART_OF_ID = re.compile(r"(c?_)?[0-9a-f]*")


class ListCalls(Params):
    tool: Name | None = None
    session: Name | None = None
    since: float | str | None = None
    query: Query | None = None
    status: Name | None = None
    offset: Name | None = None
    limit: Limit = 100


class GetCall(Params):
    call: Name


class UndoCall(Params):
    call: Name
    wait: Wait = True


class CallEraser:
    def __init__(self, log: CallLog, segments: Segments, runs: Runs) -> None:
        self._log = log
        self._segments = segments
        self._runs = runs

    async def erase(self, namespace: str, group: CallGroup) -> bool:
        """Its logged calls, and the runs that undid them, which hold their data. Whether there were any."""
        async with aclosing(self._segments.newest_first(namespace, 0, group)) as portions:
            async for portion in portions:
                for found in portion:
                    if found.undo_asked and group in groups_of(found.entry.session, found.entry.owner):
                        await self._runs.erase(namespace, _undo_run(found.id))
        return await self._log.erase(namespace, group)


class CallHandlers:
    def __init__(
        self,
        log: CallLog,
        segments: Segments,
        runs: Runs,
        questions: Questions,
        secrets: Secrets,
        settings: Callable[[], Settings],
    ) -> None:
        self._log = log
        self._segments = segments
        self._runs = runs
        self._questions = questions
        self._secrets = secrets
        self._settings = settings

    async def list_calls(self, client: ClientConnection, params: ListCalls) -> Object:
        """The namespace's [logged calls](calls.md), newest first. `tool` is a glob.

        `since` is a Unix time, or a duration such as `10m`. To go on, give `next` as `offset`.
        `query` is text to find, in any case, in a call's names, arguments or error.
        `status` is a call's own, or `failed` for all but `succeeded` and `input_required`.
        """
        if params.offset is not None and began_at(params.offset) is None:
            raise bad_cursor()
        listed: list[Object] = []
        room = PAGE_BYTES
        async with aclosing(self._matching(client.caller, params)) as matching:
            async for found in matching:
                described = await self._describe(client.caller.namespace, found)
                if not _has_status(described["status"], params.status):
                    continue
                if room <= 0 or len(listed) == min(params.limit, _LONGEST_PAGE):
                    return {"calls": listed, "next": listed[-1]["call"]}
                listed.append(described)
                room -= len(values.encode(described))
        return {"calls": listed}

    async def get_call(self, client: ClientConnection, params: GetCall) -> Object:
        """One logged call. `undo` is what `calls.undo` would send, and `no_undo` says why it would not."""
        caller = client.caller
        found = await self._find(caller, params.call)
        if found.entry.in_flight and self._log.is_running(found.id, found.entry):
            raise NotFound(f"The call {found.id} has not ended yet. Ask again when it has.")
        described = await self._describe(caller.namespace, found)
        if found.undo_asked:
            return described
        try:
            undo = read_undo(_undo_of(found.entry), self._secrets, found.entry.at)
            access.check_tool(caller, undo["tool"], undo["tool"])
        except (Conflict, Denied) as error:
            return described | {"no_undo": self._secrets.hide(error.message)}
        return described | {"undo": without_secrets(undo, self._secrets)}

    async def undo_call(self, client: ClientConnection, params: UndoCall) -> Object:
        """Take back one write that was made outside a run. Asked again, it gives the same run."""
        caller = client.caller
        wait = seconds_to_wait(params.wait)
        found = await self._find(caller, params.call)
        run_id = _undo_run(found.id)
        if found.undo_asked:
            with suppress(NotFound):
                return await (await self._runs.find(caller, run_id)).report_started(wait)
        undo = read_undo(_undo_of(found.entry), self._secrets, found.entry.at)
        access.check_tool(caller, undo["tool"], undo["tool"])
        # The run's id makes it once for as long as the run is kept. After that only this claim does.
        until = await self._segments.claim_undo(found, time.time() + self._settings().retention.runs / 2)
        if until is None:
            raise _not_logged(caller, params.call)
        if found.undo_asked and time.time() > until:
            raise Conflict(
                f"An undo of {found.id} was asked for before, and its run has expired. Nothing was sent now."
            )
        plan = {"steps": {"undo": {"tool": undo["tool"], "args": {"$literal": undo["args"]}, "fresh": True}}}
        caller = caller.in_session(found.entry.session, found.entry.owner).in_workspace(found.entry.workspace)
        run = await self._runs.start(caller, plan, {}, run_id, found.entry.session)
        return await run.report_started(wait)

    async def _matching(self, caller: Caller, params: ListCalls) -> AsyncGenerator[FoundCall, None]:
        since = max(_moment(params.since), self._oldest_kept())
        until = began_at(params.offset or "")
        questions: set[str] = set()
        knows_earlier_pages = until is None
        await self._log.stored()
        wanted = _batch_filter(params.query.casefold()) if params.query else None
        portions = self._segments.newest_first(caller.namespace, since, params.session, until or inf, wanted)
        async with aclosing(portions):
            async for portion in portions:
                for found in portion:
                    if params.offset is not None and found.id >= params.offset:
                        continue
                    entry = found.entry
                    # A call that waited for a person is made again, and the last time is the one that counts.
                    if entry.status == InputRequired.kind and entry.question:
                        if not knows_earlier_pages:
                            questions |= await self._questions_on_earlier_pages(caller.namespace, params)
                            knows_earlier_pages = True
                        if entry.question in questions:
                            continue
                    if entry.question:
                        questions.add(entry.question)
                    if entry.ended < since or (entry.in_flight and self._log.is_running(found.id, entry)):
                        continue
                    if not _is_asked_for(entry, params):
                        continue
                    if params.query and not self._mentions(found, params.query.casefold()):
                        continue
                    if access.may_see_call(caller, entry.owner, entry.tool):
                        yield found

    def _mentions(self, found: FoundCall, sought: str) -> bool:
        entry = found.entry
        names = (found.id, entry.tool, entry.caller, entry.session, entry.owner, entry.run, entry.error)
        text = "\n".join(filter(None, names))
        args = bytes(entry.args)
        if not _occurs(sought, text, args):
            return False
        # A search must not spell out what became a secret after it was stored.
        hidden_args = values.encode(without_secrets(values.decode(args), self._secrets))
        return _occurs(sought, self._secrets.hide(text), hidden_args)

    async def _questions_on_earlier_pages(self, namespace: str, params: ListCalls) -> set[str]:
        assert params.offset
        questions = set()
        portions = self._segments.newest_first(namespace, began_at(params.offset) or 0, params.session)
        async with aclosing(portions):
            async for portion in portions:
                for found in portion:
                    if found.entry.question and found.id >= params.offset:
                        questions.add(found.entry.question)
        return questions

    async def _find(self, caller: Caller, call: str) -> FoundCall:
        at = began_at(call)
        found = None
        if at is not None:
            await self._log.stored()
            found = await self._segments.find(caller.namespace, call, at)
        if found is None or found.entry.ended < self._oldest_kept():
            raise _not_logged(caller, call)
        if not access.may_see_call(caller, found.entry.owner, found.entry.tool):
            raise Denied("Your grant does not cover this call.")
        return found

    def _oldest_kept(self) -> int:
        return int((time.time() - self._settings().retention.calls) * 1e9)

    async def _describe(self, namespace: str, found: FoundCall) -> Object:
        entry = found.entry
        described = {
            "call": found.id,
            "at": entry.at / 1e9,
            "tool": entry.tool,
            "effect": entry.effect,
            "args": values.decode(entry.args),
            "status": entry.status,
            "seconds": entry.micros / 1e6,
            "cached": entry.cached,
            "via": entry.via,
            "caller": entry.caller,
        }
        optional = {
            "session": entry.session and self._secrets.hide(entry.session),
            "owner": entry.owner,
            "run": entry.run,
            "step": entry.step,
            "question": entry.question,
            "error": entry.error,
            "shortened": entry.shortened,
            "undoable": entry.undo is not None and not found.undo_asked,
            "undo_run": found.undo_asked and _undo_run(found.id),
        }
        described |= {name: value for name, value in optional.items() if value}
        if self._secrets.occur_in(bytes(entry.args)):  # It became a secret after it was stored.
            described["args"] = without_secrets(described["args"], self._secrets)
        if entry.status == InputRequired.kind and entry.question:
            with suppress(NotFound):
                if (await self._questions.get(namespace, entry.question)).status == "declined":
                    described |= {"status": Denied.kind, "error": "It was declined, and was not sent."}
        return described


def _moment(since: float | str | None) -> int:
    """In nanoseconds. It is a little early, so that a call's own `at`, which is rounded, includes it."""
    if since is None:
        return 0
    seconds = time.time() - values.duration(since) if isinstance(since, str) else since
    return int(min(max(seconds, 0), 1e12) * 1e9) - 2000


def _batch_filter(sought: str) -> Callable[[bytes], bool] | None:
    """Tells the encoded batches that a search must decode. None if all: ids are not stored as text."""
    if "\n" in sought or _PART_OF_ID.fullmatch(sought):
        return None
    # A call with a question hides the earlier attempts that waited for it, whether or not it matches.
    return lambda data: b'"question":' in data or _occurs(sought, "", data)


def _occurs(sought: str, text: str, args: bytes) -> bool:
    """In JSON, a string's quotes and backslashes are escaped."""
    escaped = values.encode(sought).decode()[1:-1]
    whole = f"{text}\n{args.decode()}".casefold()
    return sought in whole or escaped in whole


def _has_status(status: str, wanted: str | None) -> bool:
    if wanted == "failed":
        return status not in ("succeeded", InputRequired.kind)
    return wanted in (None, status)


def _is_asked_for(entry: CallEntry, params: ListCalls) -> bool:
    # One that waited may have been declined since, which only its description tells.
    if entry.status != InputRequired.kind and not _has_status(entry.status, params.status):
        return False
    if params.session not in (None, entry.session):
        return False
    if params.tool is None:
        return True
    return any(values.matches(name, (params.tool,)) for name in (entry.tool, legal_name(entry.tool)))


def _undo_run(call: str) -> str:
    return f"undo-{call}"


def _undo_of(entry: CallEntry) -> str:
    if entry.undo:
        return entry.undo
    if entry.run:
        why = f"It is a step of a run. Roll that back: `warmline runs rollback {entry.run}`."
    elif entry.status == "outcome_unknown":
        why = "It may or may not have taken effect. Check, and undo it yourself if it did."
    elif entry.status != "succeeded":
        why = f"It did not succeed: its status is {entry.status}."
    elif entry.effect is None or not TRAITS[entry.effect].writes:
        why = "It only read."
    elif entry.cached:
        why = "It only got the outcome of an earlier call with the same key. Undo that one."
    elif entry.no_undo:
        why = f"Its undo could not be filled in. {entry.no_undo}"
    else:
        why = "The tool had no undo when it was called. Give it one with `undo` in its rule."
    raise Conflict(f"This call of {entry.tool} cannot be undone. {why}")


def _not_logged(caller: Caller, call: str) -> NotFound:
    return NotFound(
        f"There is no call '{call[:80]}' in namespace '{caller.namespace}', or it has expired. "
        "`warmline calls` lists them."
    )

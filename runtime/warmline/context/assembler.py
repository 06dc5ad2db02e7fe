"""Builds what a model sees in one call, within a budget. It changes no history."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import msgspec
from msgspec import structs

from warmline.base import access, values
from warmline.base.caller import READ_RESULT, Caller
from warmline.base.errors import CannotFit, Denied, UnknownTool
from warmline.base.formats import Format
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Object
from warmline.config.settings import ContextSettings
from warmline.context import compactor, fitting, replay, tail, view
from warmline.context.assemblies import Assemblies, AssemblyRecord
from warmline.context.loading import LoadedSession, SessionLoader
from warmline.context.memos import AssemblyMemo, AssemblyMemos
from warmline.context.tail import TailLine
from warmline.context.view import HistoryLayout, ViewMessage, ViewRecord
from warmline.dispatch import shapes
from warmline.dispatch.registry import Registry
from warmline.memory.memory import Memory
from warmline.memory.messages import text_of
from warmline.memory.recall import RecalledItem, RecallQuery
from warmline.sessions import formats, sent
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.identity import Session, version_of
from warmline.sessions.records import OFFER, Offer
from warmline.sessions.sent import SentRequests
from warmline.sessions.state import StateEntry, StateStore
from warmline.store.base import StoredRecord, retry_on_conflict

OPTIONAL_SHARE = 0.25
"""Of the room, what unpinned state and recalled memory may take from a history that does not fit."""
_MANY_TOOLS = 32
_LIGHT_TOKENS = 250_000
_FIT_RECORD = "fit"
_REFIT_UP_TO = 8
"""Up to this many times the room, a view is fitted anew from the originals, which loses least."""


@dataclass(frozen=True, slots=True)
class AssemblyRequest:
    budget: int | None = None
    reserve: int = 0
    format: Format = "openai"
    tools: tuple[str, ...] | None = None
    transient: Sequence[str] = ()
    sources: Sequence[str] = ("explicit", "inferred")
    recall: str | None = None
    cache: bool | None = None
    tentative: bool = False
    """The caller is likely to assemble again before it calls a model."""


class _BudgetFit(StoredRecord, tag="budget-fit"):
    """A layout made for one budget, kept so that later calls have the same prefix."""

    base: int
    """The version of the `ViewRecord` that it was made from."""
    room: int
    layout: HistoryLayout
    for_tails: bool = False
    """It makes room for earlier tails, so it holds even if the whole view would fit without them."""


class _Built(NamedTuple):
    record: AssemblyRecord
    answer: Object
    puts: dict[str, bytes]


class _FittedHistory(NamedTuple):
    layout: HistoryLayout
    shown: list[ViewMessage]
    new_fit: _BudgetFit | None = None


class Assembler:
    def __init__(
        self,
        sessions: SessionCatalog,
        loader: SessionLoader,
        state: StateStore,
        memory: Memory,
        assemblies: Assemblies,
        registry: Registry,
        settings: Callable[[], ContextSettings],
    ) -> None:
        self._sessions = sessions
        self._loader = loader
        self._state = state
        self._memory = memory
        self._assemblies = assemblies
        self._registry = registry
        self._settings = settings
        self._memos = AssemblyMemos()
        sessions.on_erase.append(self._memos.forget)

    async def assemble(self, caller: Caller, session: Session, request: AssemblyRequest) -> Object:
        """Raises `CannotFit` if what must stay is over the budget."""
        if request.format not in sent.FORMATS:
            return await self._assemble(caller, session, request)
        async with self._sessions.lock(session, "assemble"):
            return await retry_on_conflict(lambda: self._assemble(caller, session, request))

    async def _assemble(self, caller: Caller, session: Session, request: AssemblyRequest) -> Object:
        keys = [_FIT_RECORD, compactor.COMPACTION_RECORD]
        sent_key = sent.key(request.format)
        if request.format in sent.FORMATS:
            keys.append(sent_key)
        loaded, own_state, shared_state = await asyncio.gather(
            self._loader.load(session, *keys),
            self._state.entries(caller.namespace, session),
            self._shared_state(caller),
        )
        memo = self._memos.take(loaded, request.format)
        tools, offered, warning = await self._tools(caller, request, loaded)
        large = values.is_large([entry.value for entry in (*own_state, *shared_state)])
        many = len(own_state) + len(shared_state) > 200
        lines = await run_in_thread_if(
            large or many, tail.state_lines, own_state, shared_state, request.sources
        )
        budget = (request.budget or loaded.head.window or self._settings().window) - request.reserve
        recalled = await self._recall(loaded, request, budget)
        state_keys = await self._state_keys(caller, request, own_state, (item for _, item in recalled))
        lines += tail.memory_lines(recalled, state_keys)
        lines += await run_in_thread_if(
            values.is_large(list(request.transient)), tail.transient_lines, request.transient
        )
        draft = AssemblyRecord(
            at=time.time(),
            format=request.format,
            length=loaded.head.length,
            tool_tokens=memo.tool_tokens(tools),
            warning=warning or compactor.read_compaction(loaded.others[compactor.COMPACTION_RECORD]).warning,
            system=loaded.system,
            view=loaded.view,
            tools=tools,
            lines=lines,
            state=[],
        )
        fit = None
        if stored_fit := loaded.others[_FIT_RECORD]:
            fit = msgspec.json.decode(stored_fit.value, type=_BudgetFit)
        earlier = None
        versions = {}
        if request.format in sent.FORMATS:
            sent_requests = sent.read(loaded.others[sent_key])
            versions[sent_key] = version_of(loaded.others[sent_key])
            earlier = replay.Earlier(
                sent=sent_requests,
                memories=await self._memories_shown(caller, loaded, request, sent_requests, own_state),
                first_versions=_first_versions(own_state, shared_state),
                sources=request.sources,
                system_since=loaded.head.system_since,
                offers_tools=request.tools is not None,
                cache=request.cache,
                tentative=request.tentative,
            )
        record, answer, puts = await asyncio.to_thread(
            _build, draft, loaded, recalled, budget, fit, earlier, memo
        )
        state = _describe_state(own_state, "session", record) + _describe_state(
            shared_state, "namespace", record
        )
        record = replace(record, state=state)
        # Calls that are still unanswered stay held, as when a restarted sub-agent accepts its ticket again.
        if request.tools is not None or not loaded.head.waiting:
            puts[OFFER] = values.encode(Offer(offered))
        assembly = await self._assemblies.keep(session, record, puts, versions)
        tail_tokens = sum(line.tokens for line in record.lines if line.reason is None)
        other_tokens = record.fixed_tokens() + tail_tokens
        self._memos.put_back(session, memo, other_tokens)
        if memo.weight + other_tokens <= _LIGHT_TOKENS:
            return values.Light(assembly=assembly, **answer)
        return {"assembly": assembly, **answer}

    async def get(self, caller: Caller, assembly: str) -> tuple[Session, AssemblyRecord, list[ViewMessage]]:
        """An earlier assembly, and its view. What memory has since forgotten is not in it."""
        session, record = await self._assemblies.get(caller.namespace, assembly)
        if not access.may_reach_owner(caller, session.owner):
            raise Denied(f"The assembly {assembly} is not of a session of this owner's.")
        origins = [line.origin for line in record.lines if line.origin]
        if origins:
            items = await self._memory.look_up(caller.namespace, origins)
            record = replace(record, lines=tail.restore_memory(record.lines, items))
        messages = await self._loader.messages(session, record.view, record.length)
        return session, record, await asyncio.to_thread(view.arrange, record.view.layout, messages)

    async def _recall(
        self, loaded: LoadedSession, request: AssemblyRequest, budget: int
    ) -> list[RecalledItem]:
        if not request.recall:
            return []
        known = await asyncio.to_thread(_surely_shown, loaded, int(budget * (1 - OPTIONAL_SHARE)))
        query = RecallQuery(request.recall, _visibility(loaded.session), sources=request.sources, known=known)
        return (await self._memory.recall(loaded.session.partition.namespace, query)).found

    async def _memories_shown(
        self,
        caller: Caller,
        loaded: LoadedSession,
        request: AssemblyRequest,
        requests: SentRequests,
        own_state: Sequence[StateEntry],
    ) -> dict[str, Object]:
        """Of the memories in earlier requests, those that a recall could still show."""
        origins = replay.origins(requests)
        if not origins:
            return {}
        query = RecallQuery("", _visibility(loaded.session), sources=request.sources)
        items = await self._memory.still_holding(loaded.session.partition.namespace, origins, query)
        state_keys = await self._state_keys(caller, request, own_state, items.values())
        return {origin: item for origin, item in items.items() if not tail.has_state_key(item, state_keys)}

    async def _shared_state(self, caller: Caller) -> list[StateEntry]:
        if not access.may_read_shared_state(caller):
            return []
        return await self._state.for_model(caller.namespace)

    async def _state_keys(
        self, caller: Caller, request: AssemblyRequest, own: Sequence[StateEntry], memories: Iterable[Object]
    ) -> set[str]:
        """Keys of the state, with all that take the place of one of these memories."""
        rivals = [key for item in memories for key in tail.rival_keys(item)]
        shared = []
        if rivals and access.may_read_shared_state(caller):
            shared = await self._state.named(caller.namespace, None, rivals)
        return {entry.key for entry in (*own, *shared) if entry.source in request.sources}

    async def _tools(
        self, caller: Caller, request: AssemblyRequest, loaded: LoadedSession
    ) -> tuple[list[Object], tuple[str, ...] | None, Object | None]:
        """The schemas, the globs of what the model may call, and a warning if some tools are missing."""
        needs_one = loaded.head.has_calls and formats.dialect_of(request.format).NEEDS_TOOLS_WITH_CALLS
        if request.tools is None and not needs_one:
            return [], None, None
        globs = request.tools or ()
        listed = await self._registry.tools(caller) if globs else []
        chosen = [tool for tool in listed if tool.name != READ_RESULT and tool.is_named(globs)]
        chosen += [tool for tool in self._registry.own if tool.name == READ_RESULT]
        schemas, warning = await run_in_thread_if(
            len(chosen) > _MANY_TOOLS,
            shapes.describe_all,
            chosen,
            self._registry.own,
            request.format,
            globs,
        )
        if warning:
            return schemas, (*globs, *shapes.SEARCH_AND_CALL), warning
        for glob in globs:
            if not any(tool.is_named((glob,)) for tool in chosen):
                message = f"No tool matches '{glob:.200}'. Check the name, and that its server is up."
                return schemas, request.tools, UnknownTool(message).brief()
        return schemas, request.tools, None


def _visibility(session: Session) -> access.Visibility:
    return access.Visibility(session.owner, session=session.partition.name)


def _describe_state(entries: Sequence[StateEntry], scope: str, record: AssemblyRecord) -> list[Object]:
    """Those that the record has a line for."""
    elements = {line.element for line in record.lines if line.lifetime == scope}
    described = []
    for entry in entries:
        if tail.state_element(entry) not in elements:
            continue
        fields = structs.asdict(entry)
        del fields["ended"], fields["first_version"], fields["erased"]
        described.append({"scope": scope, **fields})
    return described


def _first_versions(own: Sequence[StateEntry], shared: Sequence[StateEntry]) -> dict[tuple[str, str], int]:
    versions = {}
    for scope, entries in (("session", own), ("namespace", shared)):
        for entry in entries:
            if not entry.hidden:
                versions[scope, tail.state_element(entry)] = entry.first_version
    return versions


def _surely_shown(loaded: LoadedSession, room: int) -> set[str]:
    """The texts of the view's messages if `room` holds them all, or else of its last, which is always kept.

    Recall passes over these. They would be the best matches for the usual query, and crowd out the rest.
    """
    shown = view.arrange(loaded.view.layout, loaded.messages)
    if view.tokens(shown) > room:
        shown = shown[-1:]
    return _verbatim_texts(shown)


def _verbatim_texts(shown: Sequence[ViewMessage]) -> set[str]:
    return {text_of(each.message) for each in shown if each.form == "verbatim"}


def _already_shown(recalled: Sequence[RecalledItem], shown: Sequence[ViewMessage]) -> set[str]:
    """The origins of the recalled messages that are in the view, and of forks' copies of those."""
    messages = {origin: item["text"] for origin, item in recalled if item["kind"] == "message"}
    if not messages:
        return set()
    texts = _verbatim_texts(shown)
    return {origin for origin, text in messages.items() if text in texts}


def _build(
    draft: AssemblyRecord,
    loaded: LoadedSession,
    recalled: Sequence[RecalledItem],
    budget: int,
    fit: _BudgetFit | None,
    earlier: replay.Earlier | None,
    memo: AssemblyMemo,
) -> _Built:
    """The record to store, the answer for the caller, and the session's records that change with them."""
    memo.note(loaded.messages)
    lines, history = _share_budget(draft, loaded, budget, fit, memo)
    record = _laid_out(draft, loaded, recalled, lines, history)
    replayer = None
    if earlier:
        replayer = replay.Replayer(earlier, record, loaded.messages, history.shown, memo)
        record = replayer.record()
        if record.tokens(history.shown)["total"] > budget:
            history = _with_room_for_tails(
                loaded, history, budget - record.fixed_tokens() - tail.total_tokens(lines)
            )
            record = _laid_out(draft, loaded, recalled, lines, history)
            replayer = replay.Replayer(earlier, record, loaded.messages, history.shown, memo)
            replayer.drop_earlier_tails()
            record = replayer.record()
    record = replace(record, lines=tail.abridge(record.lines))
    request = record.request(history.shown, memo.requests)
    answer = record.answer(history.shown, request)
    puts = {}
    if replayer:
        puts[sent.key(record.format)] = values.encode(replayer.sent(record, request))
    if history.new_fit:
        puts[_FIT_RECORD] = values.encode(history.new_fit)
    return _Built(replace(record, lines=tail.redact_memory(record.lines)), answer, puts)


def _with_room_for_tails(loaded: LoadedSession, history: _FittedHistory, room: int) -> _FittedHistory:
    """Earlier tails have filled the room. If the history alone would soon fill it again, it shrinks now too.

    The request changes anyway, and each further change would cost the cache and the thinking once more.
    """
    limit = int(room * (1 - OPTIONAL_SHARE))
    if view.tokens(history.shown) <= limit:
        return history
    try:
        smaller = _new_fit(loaded, history.layout, limit)
    except CannotFit:
        return history
    return smaller._replace(new_fit=_BudgetFit(loaded.version, room, smaller.layout, for_tails=True))


def _laid_out(
    draft: AssemblyRecord,
    loaded: LoadedSession,
    recalled: Sequence[RecalledItem],
    lines: list[TailLine],
    history: _FittedHistory,
) -> AssemblyRecord:
    lines = tail.leave_out(lines, _already_shown(recalled, history.shown), "the message is in the view")
    # Only a compaction needs the milestones' notes, and they are large.
    milestones = tuple(
        structs.replace(milestone, notes=view.NO_NOTES) for milestone in history.layout.milestones
    )
    layout = structs.replace(history.layout, milestones=milestones)
    return replace(draft, view=ViewRecord(layout, loaded.view.cuts), lines=lines)


def _share_budget(
    draft: AssemblyRecord, loaded: LoadedSession, budget: int, earlier: _BudgetFit | None, memo: AssemblyMemo
) -> tuple[list[TailLine], _FittedHistory]:
    """Divides what the fixed parts leave between the tail's optional lines and the history."""
    only_required = tail.choose(draft.lines, 0)
    required_tokens = tail.total_tokens(only_required)
    fixed = {
        "the system prompt": loaded.system_tokens,
        "the tools": draft.tool_tokens,
        "pinned state and transient text": required_tokens,
    }
    room = budget - sum(fixed.values())
    whole = memo.whole_view.arrange(loaded.view.layout, loaded.messages)
    lines = tail.choose(draft.lines, max(room - view.tokens(whole), int(room * OPTIONAL_SHARE)))
    optional_tokens = tail.total_tokens(lines) - required_tokens
    with suppress(CannotFit):
        return lines, _fit_history(loaded, whole, room - optional_tokens, earlier, memo)
    try:
        return only_required, _fit_history(loaded, whole, room, earlier, memo)
    except CannotFit as error:
        parts = "".join(f" {tokens:,} go to {what}." for what, tokens in fixed.items() if tokens)
        lead = f"The request cannot fit in {budget:,} tokens.{parts}"
        raise CannotFit(f"{lead} {error.message}", **error.data | {"budget": budget}) from error


def _fit_history(
    loaded: LoadedSession, whole: list[ViewMessage], room: int, earlier: _BudgetFit | None, memo: AssemblyMemo
) -> _FittedHistory:
    """The session's own view (`whole`) if it fits, else the earlier fit if that does, else a new fit."""
    # One made for much less room would waste this one's.
    if earlier and (earlier.base != loaded.version or earlier.room < room * 0.8):
        earlier = None
    if view.tokens(whole) <= room and not (earlier and earlier.for_tails):
        return _FittedHistory(loaded.view.layout, whole)
    if room <= 0:
        raise CannotFit("Nothing is left for the history. Raise the budget, or lower `reserve`.")
    if earlier is None:
        return _new_fit(loaded, loaded.view.layout, room)
    shown = memo.fitted_view.arrange(earlier.layout, loaded.messages)
    if view.tokens(shown) <= room:
        return _FittedHistory(earlier.layout, shown)
    return _new_fit(loaded, earlier.layout, room)


def _new_fit(loaded: LoadedSession, last: HistoryLayout, room: int) -> _FittedHistory:
    """Made from the session's own view, unless that is so large that the `last` fit must do."""
    layout = loaded.view.layout
    if view.size(layout, loaded.messages) > max(room * _REFIT_UP_TO, 50_000):
        layout = last
    layout = fitting.fit(layout, loaded.messages_for(layout), loaded.session.uid, room)
    shown = view.arrange(layout, loaded.messages)
    return _FittedHistory(layout, shown, _BudgetFit(loaded.version, room, layout))

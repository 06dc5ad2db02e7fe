"""Why a model did or did not know something."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from warmline.base import access
from warmline.base.caller import Caller
from warmline.base.errors import NotFound
from warmline.base.values import Object, as_text
from warmline.context.assembler import Assembler
from warmline.context.assemblies import Assemblies, AssemblyRecord
from warmline.context.view import ViewMessage
from warmline.memory import records as memories
from warmline.memory.facts import Facts
from warmline.sessions import formats, measure
from warmline.sessions.history import HistoryStore
from warmline.sessions.identity import Session
from warmline.sessions.message import Message
from warmline.sessions.state import StateEntry, StateStore

MOST_EVIDENCE = 10
_AROUND = 60
_FACTS_AT_ONCE = 2000


class SearchText:
    """A text to look for, whatever its case and spacing, and also as it reads inside a JSON string."""

    def __init__(self, text: str) -> None:
        quoted = as_text([text.strip()])[2:-2]
        self._forms = list(dict.fromkeys(map(_fold, (text, quoted, quoted.replace("<", "\\u003c")))))

    def excerpt(self, text: str) -> str | None:
        folded = _fold(text)
        form = next((form for form in self._forms if form in folded), None)
        if form is None:
            return None
        at = folded.index(form)
        shown = " ".join(text.split())
        if len(shown) != len(folded):
            shown = folded  # Case folding has moved the characters, so `at` is of no use in the original.
        return shown[max(at - _AROUND, 0) : at + len(form) + _AROUND]

    def evidence(self, text: str, tier: str, element: str, reason: str) -> list[Object]:
        """One piece of evidence if `text` has what is looked for, and otherwise none."""
        excerpt = self.excerpt(text)
        if excerpt is None:
            return []
        return [{"tier": tier, "element": element, "reason": reason, "excerpt": excerpt}]


class Explainer:
    def __init__(
        self,
        history: HistoryStore,
        state: StateStore,
        facts: Facts,
        assembler: Assembler,
        assemblies: Assemblies,
    ) -> None:
        self._history = history
        self._state = state
        self._facts = facts
        self._assembler = assembler
        self._assemblies = assemblies

    async def explain(self, caller: Caller, session: Session, text: str, assembly: str | None) -> Object:
        """The first verdict that has evidence, in the order that a person would want to hear them."""
        wanted = SearchText(text)
        assembly, record, view = await self._assembly(caller, session, assembly)
        verdict, evidence = await self._verdict(caller, wanted, session, record, view)
        answer = {"verdict": verdict, "evidence": evidence[:MOST_EVIDENCE]}
        if record and assembly:
            answer["assembly"] = assembly
        return answer

    async def _verdict(
        self,
        caller: Caller,
        wanted: SearchText,
        session: Session,
        record: AssemblyRecord | None,
        view: list[ViewMessage],
    ) -> tuple[str, list[Object]]:
        seen: list[Object] = []
        if record:
            seen = await asyncio.to_thread(list, _seen(wanted, record, view))
        current, former = await self._in_state(caller, wanted, session, record, only_listed=bool(seen))
        for line in record.lines if record else ():
            if line.superseded:
                reason = "the model saw it, followed by the value that replaces it"
                former += wanted.evidence(line.text, line.tier, line.element, reason)
        if seen:
            return "present", seen + former
        unrecalled, replaced = await self._in_memory(caller, wanted, session, record)
        if current or unrecalled:
            return "not_retrieved", current + unrecalled
        if former or replaced:
            return "stale", former + replaced
        if evidence := await self._in_history(wanted, session, record):
            return "not_retrieved", evidence
        if evidence := await self._in_results(caller, wanted, session):
            return "not_retrieved", evidence
        if evidence := await self._in_transients(wanted, session):
            return "transient_only", evidence
        return "never_written", []

    async def _assembly(
        self, caller: Caller, session: Session, assembly: str | None
    ) -> tuple[str | None, AssemblyRecord | None, list[ViewMessage]]:
        if assembly is not None:
            owner, record, view = await self._assembler.get(caller, assembly)
            if owner != session:
                raise NotFound(f"The assembly {assembly} is of the session '{owner.partition.name}'.")
            return assembly, record, view
        with suppress(NotFound):
            if last := await self._assemblies.last(session):
                return await self._assembly(caller, session, last)
        return None, None, []

    async def _in_state(
        self,
        caller: Caller,
        wanted: SearchText,
        session: Session,
        record: AssemblyRecord | None,
        *,
        only_listed: bool,
    ) -> tuple[list[Object], list[Object]]:
        """The evidence among the values that hold, and among those that no longer do.

        With `only_listed`, the namespace's keys are those that the assembly has a line for.
        """
        namespace = session.partition.namespace
        scopes = {"session": await self._state.with_former(namespace, session, None)}
        if access.may_use_namespace_state(caller):
            keys = _shared_keys(record) if record and only_listed else None
            scopes["namespace"] = await self._state.with_former(namespace, None, keys)
        return await asyncio.to_thread(_state_evidence, wanted, scopes, record)

    async def _in_memory(
        self, caller: Caller, wanted: SearchText, session: Session, record: AssemblyRecord | None
    ) -> tuple[list[Object], list[Object]]:
        """As `_in_state`. Reads the facts themselves, since the index finds whole words and not any text."""
        current: list[Object] = []
        former: list[Object] = []
        namespace = caller.namespace
        visible = access.visibility(caller)
        order = 0
        while not current:
            facts = await self._facts.since(namespace, order, _FACTS_AT_ONCE)
            if not facts:
                break
            for fact in await asyncio.to_thread(_matching, wanted, facts):
                if visible and not visible.has_fact(fact.owner):
                    continue
                element = f"memory {fact.id}"
                if reason := await self._why_stale(namespace, fact):
                    former += wanted.evidence(fact.keyed_text, "memory", element, reason)
                else:
                    reason = _why_unrecalled(fact, session, record)
                    current += wanted.evidence(fact.keyed_text, "memory", element, reason)
            order = facts[-1].order + 1
        return current, former

    async def _why_stale(self, namespace: str, fact: memories.Fact) -> str | None:
        if fact.expired(time.time()):
            return "the memory has expired"
        if (
            fact.key is not None
            and fact.has_begun(time.time())
            and await self._facts.current_ref(namespace, fact, memories.SOURCES) != fact.ref
        ):
            return "the memory was replaced by another value of its key"
        return None

    async def _in_history(
        self, wanted: SearchText, session: Session, record: AssemblyRecord | None
    ) -> list[Object]:
        def search(messages: list[Message]) -> list[Object]:
            found = []
            for message in reversed(messages):
                assert message.index is not None
                reason = _why_unseen(message.index, record)
                found += wanted.evidence(
                    measure.searchable_text(message), "prompt", f"message {message.index}", reason
                )
            return found

        evidence: list[Object] = []
        async for chunk in self._history.chunks(session, (await self._history.head(session)).length):
            evidence += await asyncio.to_thread(search, chunk)
            if len(evidence) >= MOST_EVIDENCE:
                break
        return evidence

    async def _in_results(self, caller: Caller, wanted: SearchText, session: Session) -> list[Object]:
        reason = "the result was shortened before it was appended; its handle leads to this"
        async for handle, value in self._history.held(caller, session):
            text = await asyncio.to_thread(as_text, value)
            if found := await asyncio.to_thread(wanted.evidence, text, "prompt", f"result {handle}", reason):
                return found
        return []

    async def _in_transients(self, wanted: SearchText, session: Session) -> list[Object]:
        found = await self._assemblies.with_transient(session, lambda text: wanted.excerpt(text) is not None)
        reason = "it was given for that call only; append it or set it as state to keep it"
        return [{"tier": "prompt", "element": f"assembly {assembly}", "reason": reason} for assembly in found]


def _seen(wanted: SearchText, record: AssemblyRecord, view: Sequence[ViewMessage]) -> Iterator[Object]:
    shown = "the model saw it"
    if record.system:
        system = formats.parse_system(record.system.format, record.system.raw)
        yield from wanted.evidence(system.text, "prompt", "system", shown)
    for each in view:
        element = "summary" if each.milestone else f"message {each.message.index}"
        yield from wanted.evidence(measure.searchable_text(each.message), "prompt", element, shown)
    for line in record.lines:
        if line.superseded:
            continue
        reason = shown
        if line.lifetime == "call":
            reason += ", in this call only"
        yield from wanted.evidence(line.text, line.tier, line.element, reason)
    if record.tools:
        yield from wanted.evidence(as_text(record.tools), "tools", "tools", shown)


def _shared_keys(record: AssemblyRecord) -> list[str]:
    lines = (line for line in record.lines if line.tier == "state" and line.lifetime == "namespace")
    return sorted({line.element.removeprefix("state ") for line in lines})


def _state_evidence(
    wanted: SearchText, scopes: Mapping[str, Sequence[StateEntry]], record: AssemblyRecord | None
) -> tuple[list[Object], list[Object]]:
    current: list[Object] = []
    former: list[Object] = []
    for scope, entries in scopes.items():
        for entry in entries:
            text = _state_text(entry)
            if wanted.excerpt(text) is None:
                continue
            if entry.why:
                reason = f"version {entry.version} in the {scope}'s state was {entry.why}"
                former += wanted.evidence(text, "state", f"state {entry.key}", reason)
            elif len(current) < MOST_EVIDENCE:
                reason = _why_absent(entry, scope, record)
                current += wanted.evidence(text, "state", f"state {entry.key}", reason)
    return current, former


def _why_absent(entry: StateEntry, scope: str, record: AssemblyRecord | None) -> str:
    if record is None:
        return "no assembly is on record"
    if entry.at > record.at:
        return "it was written after this assembly"
    for line in record.lines:
        if line.element == f"state {entry.key}" and line.lifetime == scope and line.reason:
            return line.reason
    if entry.hidden:
        return "it is hidden"
    return "there was no room"


def _matching(wanted: SearchText, facts: Sequence[memories.Fact]) -> list[memories.Fact]:
    return [fact for fact in facts if wanted.excerpt(fact.keyed_text) is not None]


def _why_unrecalled(fact: memories.Fact, session: Session, record: AssemblyRecord | None) -> str:
    if fact.owner not in (None, session.owner):
        return "its owner is not the session's"
    if not fact.has_begun(record.at if record else time.time()):
        return "it is dated in the future, and does not hold yet"
    if record is None:
        return "no assembly is on record"
    if fact.order / 1e6 > record.at:
        return "it was stored after this assembly"
    for line in record.lines:
        if line.origin == fact.ref:
            return line.reason or "the memory was shown in part, and this was cut"
    if fact.source == "unverified":
        return "it is unverified"
    return "no `recall` query found it"


def _why_unseen(index: int, record: AssemblyRecord | None) -> str:
    if record is None:
        return "no assembly is on record"
    layout = record.view.layout
    if index >= record.length:
        return "it was appended after this assembly"
    if index < layout.upto and index not in layout.kept:
        return "the message was summarised, and the summary leaves this out"
    return "the message was shown in part, and this was cut"


def _state_text(entry: StateEntry) -> str:
    if entry.erased:
        return entry.key
    return f"{entry.key}: {as_text(entry.value)}"


def _fold(text: str) -> str:
    return " ".join(text.split()).casefold()

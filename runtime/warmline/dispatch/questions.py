"""What a person must answer, kept in the store so that it outlives the daemon.

An acceptance is used up by one call, so a step that `resume` repeats is asked about again. A call that
provably was not sent keeps it. Cancelling a run withdraws its questions.
"""

from __future__ import annotations

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Literal, get_args

import structlog
from msgspec.structs import replace

from warmline.base import values
from warmline.base.errors import Conflict, NotFound, Unavailable, WarmlineError
from warmline.base.tasks import Tasks, run_in_thread_if
from warmline.base.values import Object
from warmline.config.settings import Retention
from warmline.dispatch import question_records
from warmline.dispatch.question_records import (
    DETAILS,
    KIND,
    OPEN,
    PAGE,
    QUESTION,
    RUN,
    SUBJECT,
    QuestionDetails,
    QuestionRecord,
    QuestionStatus,
    WaitingRun,
    index_keys,
    index_prefix,
    partition_of,
    read_details,
    read_waiting_run,
)
from warmline.store import listing
from warmline.store.base import CheckFailed, Commit, Partition, Store, retry_on_conflict

_log = structlog.get_logger()


class Questions:
    """Methods raise `Unavailable` if the store does, and `NotFound` for an id that is no question."""

    def __init__(self, store: Store, retention: Callable[[], Retention]) -> None:
        self._store = store
        self._retention = retention
        self._open: dict[str, dict[str, QuestionRecord]] = {}
        """For each namespace, its open questions. It may be a moment behind the store."""
        self._changed: dict[str, asyncio.Event] = {}
        """Set when the namespace's open questions have next been read, for those who wait on one."""
        self._watchers: dict[str, set[Callable[[Object], None]]] = defaultdict(set)
        self._stale: set[str] = set()
        self._refreshing: asyncio.Task[None] | None = None
        self._tasks = Tasks()
        self._stopping = False
        store.subscribe(self._on_notice)

    def count_open(self, namespace: str | None = None, owner: str | None = None) -> int:
        """In all namespaces, in that one, or of that owner in it."""
        if namespace is None:
            return sum(map(len, self._open.values()))
        return sum(owner in (None, question.owner) for question in self._open.get(namespace, {}).values())

    def count_by_namespace(self) -> dict[str, int]:
        return {namespace: len(questions) for namespace, questions in self._open.items()}

    def namespace_of(self, question_id: str) -> str | None:
        """Of a question that is open."""
        return next((name for name, ids in self._open.items() if question_id in ids), None)

    def draft(self, kind: Literal["approval", "input"], tool: str, subject: str) -> QuestionRecord:
        now = time.time()
        question_id = f"q_{int(now * 1000):011x}{os.urandom(4).hex()}"  # So they sort by age.
        return QuestionRecord(
            question_id, kind, "open", tool, subject, now, now + self._retention().questions
        )

    async def ask(self, namespace: str, draft: QuestionRecord, details: QuestionDetails) -> QuestionRecord:
        """The question that stands for the draft's subject, open or answered. If none does, this one."""
        return await retry_on_conflict(partial(self._find_or_open, namespace, draft, details))

    async def get(self, namespace: str, question_id: str) -> QuestionRecord:
        return (await question_records.load(self._store, namespace, question_id))[0]

    async def describe(self, namespace: str, question: QuestionRecord) -> Object:
        """As the protocol gives it."""
        [record] = await self._store.get(partition_of(namespace), [DETAILS + question.id])
        details = read_details(record.value) if record else QuestionDetails({})
        described = {
            "question": question.id,
            "kind": question.kind,
            "status": question.status,
            "tool": question.tool,
            "args": details.args,
            "caller": question.caller,
            "session": question.session,
            "owner": question.owner,
            "workspace": question.workspace,
            "run": question.run,
            "step": question.step,
            "message": details.message,
            "schema": details.schema,
            "asked": question.asked,
            "expires": question.expires,
            "answered": question.answered,
            "by": question.by,
            "note": question.note,
            "content": question.content,
        }
        return {name: value for name, value in described.items() if value is not None}

    async def with_status(
        self, namespace: str, status: QuestionStatus | None, after: str | None = None, page: int = PAGE
    ) -> AsyncIterator[QuestionRecord]:
        """Oldest first, from the one that follows the id `after`. It reads `page` of them at a time."""
        if status == "declined":
            await self._refresh(namespace)  # It records those that have just expired.
        prefix = QUESTION if status is None else index_prefix("status", status)
        async for question in question_records.under(self._store, namespace, prefix, after, min(page, PAGE)):
            if status in (None, question.status):
                yield question

    async def answer(
        self,
        namespace: str,
        question_id: str,
        accept: bool,
        *,
        by: str | None = None,
        note: str | None = None,
        content: Object | None = None,
    ) -> QuestionRecord:
        """Raises `Conflict` unless the question is still open."""

        async def attempt() -> QuestionRecord:
            question, version = await question_records.load(self._store, namespace, question_id)
            if question.status != "open":
                said = f" {question.note}" if question.note else ""
                raise Conflict(f"The question {question_id} is already {question.status}.{said}")
            status = "accepted" if accept else "declined"
            question = replace(
                question, status=status, answered=time.time(), by=by, note=note, content=content
            )
            await self._close(namespace, question, version)
            return question

        return await retry_on_conflict(attempt)

    async def withdraw(self, namespace: str, question_id: str, why: str) -> None:
        """Decline a question that no longer matters, if it is still open."""
        with suppress(Conflict, NotFound):
            await self.answer(namespace, question_id, accept=False, note=why)

    async def use(self, namespace: str, question: QuestionRecord) -> bool:
        """Take the answer for one call, so that the next asks again. False if another call has taken it."""
        key = SUBJECT + question.subject
        [pointer] = await self._store.get(partition_of(namespace), [key])
        if pointer is None or pointer.value.decode() != question.id:
            return False
        try:
            await self._store.commit(
                Commit(partition_of(namespace), deletes=[key], versions={key: pointer.version})
            )
        except CheckFailed:
            return False
        return True

    async def give_back(self, namespace: str, question: QuestionRecord) -> None:
        """The call that took the acceptance was not sent, so the same call may still go by it."""
        key = SUBJECT + question.subject
        with suppress(CheckFailed, Unavailable):
            await self._store.commit(
                Commit(partition_of(namespace), {key: question.id.encode()}, versions={key: 0})
            )

    async def wait(self, namespace: str, question_id: str) -> QuestionRecord:
        """The question, once it is no longer open. Raises `Unavailable` only when the daemon stops."""
        while True:
            changed = self._changed.setdefault(namespace, asyncio.Event())
            if self._stopping:
                raise Unavailable("The daemon is stopping. The question stays open.", draining=True)
            if question_id not in self._open.get(namespace, ()):
                with suppress(Unavailable):
                    question = await self.get(namespace, question_id)
                    if question.status != "open":
                        return question
            await changed.wait()

    def watch(self, namespace: str, send: Callable[[Object], None]) -> Callable[[], None]:
        """Send each question that opens or is answered, until the result is called."""
        self._watchers[namespace].add(send)

        def stop() -> None:
            self._watchers[namespace].discard(send)
            if not self._watchers[namespace]:
                del self._watchers[namespace]

        return stop

    async def waiting_run(self, namespace: str, subject: str) -> WaitingRun | None:
        [record] = await self._store.get(partition_of(namespace), [RUN + subject])
        if record is None:
            return None
        waiting = read_waiting_run(record.value)
        # The run's question is answered within one term, and its caller gets another to come back in.
        return waiting if time.time() < waiting.since + 2 * self._retention().questions else None

    async def note_waiting_run(self, namespace: str, subject: str, waiting: WaitingRun | None) -> None:
        commit = Commit(partition_of(namespace), deletes=[RUN + subject])
        if waiting:
            commit.puts = {RUN + subject: values.encode(waiting)}
        await self._store.commit(commit)

    async def erase_session(self, namespace: str, session: str) -> None:
        """Those that are open count as declined."""
        found = question_records.under(self._store, namespace, index_prefix("session", session))
        await self._erase(namespace, [question async for question in found])

    async def erase_owner(self, namespace: str, owner: str) -> None:
        found = question_records.under(self._store, namespace, index_prefix("owner", owner))
        await self._erase(namespace, [question async for question in found])

    async def recover(self) -> None:
        """Find the questions that an earlier daemon, or another one, has opened."""
        for namespace in await self._namespaces():
            await self._refresh(namespace)

    def tick(self) -> None:
        """Call every second. Notices are only hints, and questions expire."""
        for namespace in {*self._open, *self._changed, *self._watchers}:
            self._refresh_soon(namespace)

    async def sweep(self) -> int:
        """Erase the questions that were answered longer ago than the call log goes back."""
        retention = self._retention()
        before = time.time() - max(retention.calls, 2 * retention.questions)
        erased = 0
        for namespace in await self._namespaces():
            old = []
            async for question in self.with_status(namespace, None):
                if question.asked >= before:
                    break
                if question.answered and question.answered < before:
                    old.append(question)
            await self._erase(namespace, old)
            erased += len(old)
            runs = await self._store.scan(partition_of(namespace), RUN)
            if lapsed := [
                key for key, record in runs.items() if read_waiting_run(record.value).since < before
            ]:
                await self._store.commit(Commit(partition_of(namespace), deletes=lapsed))
        return erased

    def stop_waiting(self) -> None:
        """The daemon is stopping, and the next one takes over those who wait."""
        self._stopping = True
        for changed in self._changed.values():
            changed.set()

    async def close(self) -> None:
        self._tasks.cancel()
        await self._tasks.wait()

    async def _find_or_open(
        self, namespace: str, draft: QuestionRecord, details: QuestionDetails
    ) -> QuestionRecord:
        key = SUBJECT + draft.subject
        [pointer] = await self._store.get(partition_of(namespace), [key])
        if pointer:
            with suppress(NotFound):
                question = await self.get(namespace, pointer.value.decode())
                # An answer that no call came back for lapses as an unanswered question does.
                if not question.answered or time.time() < question.answered + self._retention().questions:
                    return question
        puts = {
            key: draft.id.encode(),
            QUESTION + draft.id: values.encode(draft),
            DETAILS + draft.id: await run_in_thread_if(values.is_large(details.args), values.encode, details),
            OPEN + draft.id: values.encode(draft.expires),
            **dict.fromkeys(index_keys(draft), b""),
        }
        versions = {key: pointer.version if pointer else 0}
        await self._store.commit(
            Commit(partition_of(namespace), puts, versions=versions, stamp=draft.asked, notify=True)
        )
        self._note_opened(namespace, draft)
        _log.warning(
            "question opened", question=draft.id, namespace=namespace, tool=draft.tool, run=draft.run
        )
        return draft

    async def _close(self, namespace: str, question: QuestionRecord, version: int) -> None:
        key = QUESTION + question.id
        commit = Commit(
            partition_of(namespace),
            {key: values.encode(question), index_prefix("status", question.status) + question.id: b""},
            deletes=[OPEN + question.id, index_prefix("status", "open") + question.id],
            versions={key: version},
            notify=True,
        )
        await self._store.commit(commit)
        self._note_closed(namespace, question.id)
        _log.info(f"question {question.status}", question=question.id, tool=question.tool, by=question.by)

    async def _erase(self, namespace: str, questions: Sequence[QuestionRecord]) -> None:
        if not questions:
            return
        keys = [prefix + question.id for question in questions for prefix in (QUESTION, DETAILS, OPEN)]
        for question in questions:
            # It may have been answered since it was read.
            for status in get_args(QuestionStatus):
                keys += index_keys(replace(question, status=status))
        await self._store.commit(Commit(partition_of(namespace), deletes=keys, notify=True))
        for question in questions:
            await self.use(namespace, question)

    async def _namespaces(self) -> list[str]:
        found: list[str] = []
        async for entries in listing.pages(self._store, KIND):
            found += [entry.partition.namespace for entry in entries]
        return found

    # Keeping up with the store, which other daemons change too.

    def _on_notice(self, partition: Partition) -> None:
        if partition.kind == KIND:
            self._refresh_soon(partition.namespace)

    def _refresh_soon(self, namespace: str) -> None:
        self._stale.add(namespace)
        if self._refreshing is None and not self._stopping:
            self._refreshing = self._tasks.spawn(self._refresh_stale())

    async def _refresh_stale(self) -> None:
        try:
            while self._stale:
                with suppress(Unavailable):
                    await self._refresh(self._stale.pop())
        finally:
            self._refreshing = None

    async def _refresh(self, namespace: str) -> None:
        known = set(self._open.get(namespace, ()))
        markers = await self._store.scan(partition_of(namespace), OPEN)
        stored = {key.removeprefix(OPEN): values.decode(record.value) for key, record in markers.items()}
        for question_id in known - stored.keys():
            self._note_closed(namespace, question_id)
        for question_id, expires in stored.items():
            if question_id not in known or expires <= time.time():
                await self._catch_up(namespace, question_id)
        self._wake(namespace)

    async def _catch_up(self, namespace: str, question_id: str) -> None:
        with suppress(NotFound, CheckFailed):
            question, version = await question_records.load(self._store, namespace, question_id)
            if question.status == "open":
                self._note_opened(namespace, question)
            elif question.answered == question.expires:
                await self._close(namespace, question, version)

    def _note_opened(self, namespace: str, question: QuestionRecord) -> None:
        opened = self._open.setdefault(namespace, {})
        if question.id not in opened:
            opened[question.id] = question
            self._announce(namespace, question.id)

    def _note_closed(self, namespace: str, question_id: str) -> None:
        if self._open.get(namespace, {}).pop(question_id, None) is None:
            return
        if not self._open[namespace]:
            del self._open[namespace]
        self._announce(namespace, question_id)
        self._wake(namespace)

    def _wake(self, namespace: str) -> None:
        if changed := self._changed.pop(namespace, None):
            changed.set()

    def _announce(self, namespace: str, question_id: str) -> None:
        async def send_event() -> None:
            with suppress(WarmlineError):
                event = await self.describe(namespace, await self.get(namespace, question_id))
                for send in list(self._watchers.get(namespace, ())):
                    send(event)

        if namespace in self._watchers:
            self._tasks.spawn(send_event())

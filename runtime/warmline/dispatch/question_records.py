"""How questions are laid out in the store, and read from it.

Each namespace has one partition, with these records:

    question/ID   a `QuestionRecord`
    details/ID    its `QuestionDetails`, which may be large
    open/ID       while it is open: when it expires
    subject/KEY   the id of the question that a call is to go by, until that call has used the answer
    run/KEY       the id of the run that a call of a plan or of code left waiting, for the same call to find
    question-by/DIGEST/ID   for its status, its session and its owner, so that each can be listed
    indexed       once every question has those
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Literal, TypeAlias

import msgspec
from msgspec.structs import replace

from warmline.base import values
from warmline.base.errors import NotFound
from warmline.base.values import Object
from warmline.store.base import Commit, Partition, Store, StoredRecord, retry_on_conflict

KIND = "questions"

QuestionStatus: TypeAlias = Literal["open", "accepted", "declined"]

QUESTION = "question/"
DETAILS = "details/"
OPEN = "open/"
SUBJECT = "subject/"
RUN = "run/"
_BY = "question-by/"
_INDEXED = "indexed"
PAGE = 500


class QuestionRecord(StoredRecord, tag="question"):
    id: str
    kind: Literal["approval", "input"]
    status: QuestionStatus
    tool: str
    """Its full name."""
    subject: str
    """Tells the call that it is about from any other."""
    asked: float
    expires: float
    session: str | None = None
    handoff: str | None = None
    caller: str | None = None
    run: str | None = None
    step: str | None = None
    answered: float | None = None
    by: str | None = None
    note: str | None = None
    content: Object | None = None
    owner: str | None = None
    workspace: str | None = None


class QuestionDetails(StoredRecord, tag="question-details"):
    args: Object
    message: str | None = None
    schema: Object | None = None


class WaitingRun(StoredRecord, tag="waiting-run"):
    run: str
    session: str | None
    since: float
    collected: bool = False
    """Its report has gone to a connection other than the one that started it."""


_read_question = msgspec.json.Decoder(QuestionRecord).decode
read_details = msgspec.json.Decoder(QuestionDetails).decode
read_waiting_run = msgspec.json.Decoder(WaitingRun).decode


def partition_of(namespace: str) -> Partition:
    return Partition(KIND, namespace, "all")


def index_prefix(field: str, value: str) -> str:
    return f"{_BY}{values.digest([field, value])}/"


def index_keys(question: QuestionRecord) -> list[str]:
    fields = {"status": question.status, "session": question.session, "owner": question.owner}
    return [index_prefix(field, value) + question.id for field, value in fields.items() if value is not None]


def _as_of_now(question: QuestionRecord) -> QuestionRecord:
    """One that has expired is declined, whether or not that is recorded yet."""
    if question.status != "open" or time.time() < question.expires:
        return question
    return replace(question, status="declined", answered=question.expires, note="Nobody answered in time.")


async def load(store: Store, namespace: str, question_id: str) -> tuple[QuestionRecord, int]:
    [record] = await store.get(partition_of(namespace), [QUESTION + question_id])
    if record is None:
        raise NotFound(
            f"There is no question '{question_id[:80]}' in namespace '{namespace}'. "
            "`warmline questions` lists them."
        )
    return _as_of_now(_read_question(record.value)), record.version


async def under(
    store: Store, namespace: str, prefix: str, after: str | None = None, page: int = PAGE
) -> AsyncIterator[QuestionRecord]:
    """The questions whose ids follow the prefix in some key."""
    partition = partition_of(namespace)
    await _index_earlier(store, partition)
    last = prefix + (after or "")
    while keys := list(await store.scan(partition, prefix, after=last, limit=page)):
        for record in await store.get(partition, [QUESTION + key.removeprefix(prefix) for key in keys]):
            if record:
                yield _as_of_now(_read_question(record.value))
        last = keys[-1]
        page = min(page * 8, PAGE)


async def _index_earlier(store: Store, partition: Partition) -> None:
    """Once: a store or a backup of an earlier format has questions without their index."""
    if await store.get(partition, [_INDEXED]) != [None]:
        return

    async def index_page(after: str | None) -> str | None:
        found = await store.scan(partition, QUESTION, after=after, limit=PAGE)
        if not found:
            return None
        puts = {key: b"" for record in found.values() for key in index_keys(_read_question(record.value))}
        versions = {key: record.version for key, record in found.items()}
        await store.commit(Commit(partition, puts, versions=versions, durable=False))
        return max(found)

    last = None
    while indexed := await retry_on_conflict(partial(index_page, last)):
        last = indexed
    if last:
        await store.commit(Commit(partition, {_INDEXED: b""}, durable=False))

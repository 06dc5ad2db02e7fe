"""Methods about a session's history."""

from __future__ import annotations

from typing import Annotated, Any

from msgspec import Meta

from warmline.api.erasure import Eraser
from warmline.api.input import ClientInput
from warmline.api.method import ClientConnection, Cursor, Limit, Name, Offset, Params
from warmline.base import access, values
from warmline.base.errors import Conflict, InvalidRequest
from warmline.base.formats import Format
from warmline.base.paths import Path
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.context.compactor import Compactor
from warmline.context.loading import SessionLoader
from warmline.context.tool_runner import ToolRequest, ToolRunner
from warmline.dispatch.questions import Questions
from warmline.handoff.records import OPENED
from warmline.sessions import formats
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.forks import Forks
from warmline.sessions.history import Addition, HistoryStore, parse
from warmline.sessions.records import StoredMessage


class NamedSession(Params, kw_only=True):
    session: Name
    owner: Name | None = None


class Append(NamedSession):
    messages: list[Any]
    format: Format = "openai"
    system: Any = None
    window: Limit | None = None
    key: Name | None = None
    if_length: Offset | None = None


class RunTools(NamedSession):
    max_tokens: Limit | None = None
    tools: tuple[str, ...] | None = None
    key: Name | None = None
    wait: bool = True
    input: bool = False


class ReadHistory(NamedSession):
    format: Format = "openai"
    offset: Offset = 0
    limit: Limit | None = None


class Prune(NamedSession):
    call_id: str
    select: str


class MakeCheckpoint(NamedSession):
    name: Name


class Fork(NamedSession):
    into: Name
    at: Name | Offset | None = None


class Truncate(NamedSession):
    length: Offset
    if_length: Offset | None = None


class ListSessions(Params):
    owner: Name | None = None
    offset: Cursor = 0
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 100


class SessionHandlers:
    def __init__(
        self,
        sessions: SessionCatalog,
        history: HistoryStore,
        forks: Forks,
        loader: SessionLoader,
        compactor: Compactor,
        tool_runner: ToolRunner,
        questions: Questions,
        eraser: Eraser,
    ) -> None:
        self._sessions = sessions
        self._history = history
        self._forks = forks
        self._loader = loader
        self._compactor = compactor
        self._tool_runner = tool_runner
        self._questions = questions
        self._eraser = eraser

    async def append(self, client: ClientConnection, params: Append) -> Object:
        """Append messages, all or none, and answer once they are durable. The same `key` appends once.

        `system` replaces the session's earlier one, and `window` its window. The session's
        [`owner`](owners.md) is fixed at first use, and to name another later is a `conflict`.
        """
        messages = await run_in_thread_if(
            values.is_large(params.messages), parse, params.format, params.messages
        )
        system = None
        if params.system is not None:
            system = await run_in_thread_if(
                values.is_large(params.system), _system, params.format, params.system
            )
        session = await self._sessions.open(client.caller, params.session, params.owner)
        addition = Addition(messages, system, params.window, params.key, params.if_length)
        return {"length": await self._history.append(session, addition)}

    def run_tools(self, client: ClientConnection, params: RunTools) -> Json:
        """Run the model's unanswered tool calls, and append each result or error once, even across a crash.

        `max_tokens` bounds each result. A call of a tool that was not offered gets an error result: `tools`
        are the globs offered, by default those of the session's last assembly.
        The same `key` as in the last request gives that request's results. With `wait: false`, a call that
        needs approval and the writes after it stay unanswered, and `questions` has what they wait for.
        `input` is as for `tools.call`.
        """
        return self._run_tools(client, params, ClientInput(client) if params.input else None)

    async def _run_tools(
        self, client: ClientConnection, params: RunTools, input: ClientInput | None
    ) -> Object:
        session = await self._sessions.open(client.caller, params.session, params.owner)
        waiting = client.cancelled_on_close if params.wait else None
        request = ToolRequest(
            client.caller, session, params.max_tokens, params.key, params.tools, input, waiting
        )
        results, open_questions = await self._tool_runner.run_tools(request)
        if params.wait:
            return {"results": results}
        namespace = client.caller.namespace
        found = [await self._questions.get(namespace, question) for question in open_questions]
        return {
            "results": results,
            "questions": [await self._questions.describe(namespace, each) for each in found],
        }

    async def read_history(self, client: ClientConnection, params: ReadHistory) -> Object:
        """The original messages, whatever is compacted. `left_out` lists blocks that `format` cannot hold."""
        session = await self._sessions.find(client.caller, params.session, params.owner)
        if session is None:
            return {"messages": []}
        return await self._history.page(session, params.format, params.offset, params.limit)

    async def prune(self, client: ClientConnection, params: Prune) -> Object:
        """From now on, show only that part of the call's latest result, and its handle."""
        select = Path.parse(params.select)
        session = await self._sessions.require(client.caller, params.session, params.owner)
        value, handle = await self._loader.prune(client.caller, session, params.call_id, select)
        return {"value": value, "handle": handle}

    async def compact(self, client: ClientConnection, params: NamedSession) -> Object:
        """Summarise the finished milestones now. Past the watermark this happens by itself."""
        session = await self._sessions.require(client.caller, params.session, params.owner)
        return await self._compactor.compact(session, force=True)

    async def checkpoint(self, client: ClientConnection, params: MakeCheckpoint) -> Object:
        """Name the history and the session's state as they are now, for `sessions.fork`."""
        session = await self._sessions.open(client.caller, params.session, params.owner)
        return {"length": await self._forks.checkpoint(session, params.name)}

    async def fork(self, client: ClientConnection, params: Fork) -> Object:
        """Copy a session into a new one: as it is, as it was at a checkpoint, or its first `at` messages."""
        session = await self._sessions.require(client.caller, params.session, params.owner)
        fork, head = await self._forks.fork(session, params.into, params.at)
        self._compactor.schedule_if_due(fork, head)
        return {"length": head.length}

    async def truncate(self, client: ClientConnection, params: Truncate) -> Object:
        """Erase all but the first `length` messages, and the summaries and assemblies. The state stays.

        It is a `conflict` if the history does not have `if_length` messages, or the session has hand-offs.
        """
        session = await self._sessions.require(client.caller, params.session, params.owner)
        async with self._sessions.lock(session, "tools"):
            head = await self._history.head(session)
            head.check_length(params.if_length)
            if params.length >= head.length:
                return {"length": head.length}
            if await self._sessions.store.scan(session.partition, OPENED, limit=1):
                raise Conflict("The session has hand-offs, which truncating would orphan. Fork it instead.")
            await self._tool_runner.forget(session, params.length)
            session, head = await self._forks.truncate(session, params.length, head.length)
        self._compactor.schedule_if_due(session, head)
        return {"length": head.length}

    async def list_sessions(self, client: ClientConnection, params: ListSessions) -> Object:
        """The namespace's sessions, or that owner's, the last appended to first."""
        owner = access.owner_for(client.caller, params.owner)
        return await self._sessions.summaries(client.caller.namespace, owner, params.offset, params.limit)

    async def delete(self, client: ClientConnection, params: NamedSession) -> Object:
        """Erase the session's messages and all derived from them, its hand-offs too. Its forks stay."""
        return {"deleted": await self._eraser.erase_session(client.caller, params.session, params.owner)}


def _system(format: Format, raw: Json) -> StoredMessage:
    try:
        return StoredMessage(format, raw, formats.parse_system(format, raw).tokens)
    except InvalidRequest as error:
        raise InvalidRequest(f"system: {error.message} Nothing was appended.") from error

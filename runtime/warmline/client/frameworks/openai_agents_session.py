"""One of Warmline's sessions as a `Session` of the OpenAI Agents SDK."""

from __future__ import annotations

from typing import Any

from agents import RunContextWrapper, SessionSettings, TResponseInputItem

from warmline.base.errors import Conflict, NotFound
from warmline.base.formats import NO_RESULT_YET
from warmline.client.asynchronous import AsyncClient
from warmline.client.blocking import Client
from warmline.client.frameworks.openai_agents_run import note_session
from warmline.client.frameworks.steps import Steps, await_steps
from warmline.client.methods.sessions import SessionMethods


class OpenAIAgentsSession:
    """It keeps nothing itself, so any number of processes may use the same name.

    The SDK passes a run's context as `wrapper` only if all four methods take it.
    """

    session_settings: SessionSettings | None = None

    def __init__(self, client: Client | AsyncClient, session: SessionMethods[Any], reserve: int) -> None:
        self.session_id = session.name
        self._client = client
        self._session: Any = session
        self._reserve = reserve

    async def get_items(
        self, limit: int | None = None, *, wrapper: RunContextWrapper[Any] | None = None
    ) -> list[TResponseInputItem]:
        """The assembled view. With a `limit`, the latest originals: the SDK checks its writes by those."""
        if wrapper is not None:
            note_session(wrapper, self.session_id)
        if limit is None:
            return await await_steps(self._client, self._view())
        return await await_steps(self._client, self._latest(limit))

    async def add_items(
        self, items: list[TResponseInputItem], *, wrapper: RunContextWrapper[Any] | None = None
    ) -> None:
        """All or none, and durable on return."""
        if wrapper is not None:
            note_session(wrapper, self.session_id)
        if items:
            await await_steps(self._client, self._append(items))

    async def pop_item(self, *, wrapper: RunContextWrapper[Any] | None = None) -> TResponseInputItem | None:
        """Erase the latest item and return it. Of two callers, each gets another."""
        return await await_steps(self._client, self._pop())

    async def clear_session(self, *, wrapper: RunContextWrapper[Any] | None = None) -> None:
        """Erase the session, its state too."""
        await await_steps(self._client, self._delete())

    def _view(self) -> Steps[list[Any]]:
        assembly = yield self._session.assemble(reserve=self._reserve)
        if not any(entry.included for entry in assembly.manifest):
            return []  # A request needs a message, so one was made up. The SDK adds its own.
        # The SDK may yet answer a call, as after an approval, and drops it if not.
        return [item for item in assembly.messages if item.get("output") != NO_RESULT_YET]

    def _latest(self, limit: int) -> Steps[list[Any]]:
        if limit <= 0:
            return []
        history = yield self._session.history()
        return list(history.messages[-limit:])

    def _append(self, items: list[TResponseInputItem]) -> Steps[None]:
        yield self._session.append(items)

    def _pop(self) -> Steps[TResponseInputItem | None]:
        while items := (yield self._session.history()).messages:
            try:
                yield self._session.truncate(len(items) - 1, if_length=len(items))
            except Conflict as error:
                if "length" not in error.data:
                    raise
            except NotFound:
                continue  # Another caller has just truncated or deleted it.
            else:
                latest: TResponseInputItem = items[-1]
                return latest
        return None

    def _delete(self) -> Steps[None]:
        yield self._session.delete()

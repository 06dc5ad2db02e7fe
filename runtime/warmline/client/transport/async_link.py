"""Sends an asyncio client's requests. All calls share one connection."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from warmline.base.errors import InvalidRequest, Unavailable, WarmlineError
from warmline.base.values import Json
from warmline.client.input import OnInput
from warmline.client.request import ClientRequest, Subscription, raw_request
from warmline.client.transport import resend
from warmline.client.transport.async_connection import AsyncConnection
from warmline.client.transport.resend import CLOSED, DROPPED, ConnectionDropped, LostRequest, RequestNotSent

T = TypeVar("T")


class AsyncLink:
    """Carries out requests over one connection, and replaces it when it dies."""

    def __init__(
        self, connect: Callable[[str | None], Awaitable[AsyncConnection]], on_input: OnInput | None = None
    ) -> None:
        self._on_input = on_input
        self._open_connection = connect
        self._ticket: str | None = None
        self._shared: AsyncConnection | None = None
        self._connecting: asyncio.Task[AsyncConnection] | None = None
        self._connections: set[AsyncConnection] = set()
        self._closed = False

    async def open(self) -> AsyncConnection:
        """The live connection. Callers share one attempt to connect, and cancelling one spares the rest."""
        if live := self._live():
            return live
        if self._connecting is None:
            self._connecting = asyncio.create_task(self._connect())
            self._connecting.add_done_callback(self._on_connected)
        connecting = self._connecting
        await asyncio.wait([connecting])
        if connecting.cancelled():
            raise Unavailable(CLOSED)
        connection = connecting.result()
        if connection.ticket != self._ticket:  # One was accepted meanwhile.
            return await self.open()
        return connection

    def _live(self) -> AsyncConnection | None:
        if self._closed:
            raise Unavailable(CLOSED)
        shared = self._shared
        if shared is None:
            return None
        if shared.loop is not asyncio.get_running_loop():
            raise InvalidRequest("This client belongs to another event loop. Call aconnect() in each loop.")
        if shared.is_open() and shared.ticket == self._ticket:
            return shared
        return None

    async def close(self) -> None:
        self._closed = True
        if self._connecting:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        await asyncio.gather(*(connection.close() for connection in self._connections))

    def use_ticket(self, ticket: str) -> None:
        """Carry out later requests on connections that this ticket confines."""
        self._ticket = ticket
        self._shared = None

    async def perform(self, request: ClientRequest[T]) -> T:
        if self._on_input:
            request.take_input(self._on_input)
        try:
            outcome = await self._step(request)
        except WarmlineError as error:
            resend.add_run_id(request, error)
            raise
        while isinstance(outcome, ClientRequest):
            with resend.adding_run_id(outcome):
                outcome = await self._step(outcome)
        return outcome

    async def follow(self, subscription: Subscription[T]) -> AsyncGenerator[T, None]:
        """Only closing a connection ends its subscription, so each has its own."""
        failures = 0
        while failures < resend.ATTEMPTS:
            failures += 1
            connection = await self._connect()
            try:
                with suppress(ConnectionDropped, RequestNotSent):
                    connection.keep_events()
                    result = await connection.ask(raw_request(subscription.method, subscription.params))
                    for item in subscription.on_result(result):
                        yield item
                    while not subscription.ended:
                        event = await connection.next_event()
                        if connection.ticket != self._ticket:
                            raise ConnectionDropped(DROPPED)  # It goes on only if the ticket allows.
                        for item in subscription.on_event(event):
                            failures = 0
                            yield item
                    return
            finally:
                await connection.close()
        raise Unavailable(DROPPED)

    async def _step(self, request: ClientRequest[T]) -> T | ClientRequest[T]:
        try:
            return request.parse(await self._exchange(request))
        except WarmlineError as error:
            if request.on_error and (instead := request.on_error(request, error)):
                return instead
            raise

    async def _exchange(self, request: ClientRequest[Any]) -> Json:
        lost: LostRequest | None = None
        ticket = self._ticket
        for _ in range(resend.ATTEMPTS):
            if lost is None:
                connection = self._live() or await self.open()
            else:
                connection = await self._reconnect(lost, ticket)
            try:
                return await connection.ask(request)
            except RequestNotSent:
                # It stays open, since a draining daemon still answers the calls in flight.
                if self._shared is connection:
                    self._shared = None
            except ConnectionDropped:
                lost = lost or LostRequest(request, connection.hello)
            except WarmlineError as error:
                if lost is not None and lost.stays_in_doubt(error):
                    raise lost.failure(error) from error
                raise
        if lost is None:
            raise Unavailable(DROPPED)
        raise lost.failure(Unavailable(DROPPED))

    async def _reconnect(self, lost: LostRequest, ticket: str | None) -> AsyncConnection:
        """A new connection on which it is safe to send the request again.

        There is none if the client has accepted a ticket since `ticket`, as each ticket has keys of its own.
        """
        try:
            if lost.is_worth_reconnecting():
                connection = await self.open()
                verdict = connection.ticket == ticket and lost.may_resend(connection.hello)
                while isinstance(verdict, ClientRequest):
                    verdict = verdict.parse(await connection.ask(verdict))
                if verdict:
                    return connection
        except WarmlineError as error:
            raise lost.failure(error) from error
        raise lost.not_resent()

    async def _connect(self) -> AsyncConnection:
        if self._closed:
            raise Unavailable(CLOSED)
        ticket = self._ticket
        connection = await self._open_connection(ticket)
        connection.ticket = ticket
        self._connections.add(connection)
        connection.closed.add_done_callback(lambda _: self._connections.discard(connection))
        return connection

    def _on_connected(self, connecting: asyncio.Task[AsyncConnection]) -> None:
        self._connecting = None
        if not connecting.cancelled() and connecting.exception() is None:
            self._shared = connecting.result()

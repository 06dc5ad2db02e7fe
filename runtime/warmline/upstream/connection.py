"""One MCP conversation with one server, shared by many calls."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from math import inf

from warmline.config.settings import Server
from warmline.errors import Timeout, TooLarge, Unavailable, WarmlineError
from warmline.mcp.client import McpClient
from warmline.rpc.peer import Lost, RemoteError
from warmline.upstream.carriers import Carrier, Surroundings
from warmline.values import Json, Object


class Connection:
    """A pool's slot opens it, lends it to calls, and closes it."""

    def __init__(
        self,
        name: str,
        server: Server,
        surroundings: Surroundings,
        on_event: Callable[[Connection, str, Object], None],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self.client = McpClient(lambda method, params: on_event(self, method, params), self._on_noise)
        self.closed = self.client.peer.closed
        self.in_flight = 0
        self.last_used = self._loop.time()
        self.suspect = False
        """It has not answered a health check, so gets no new calls for now."""
        self.doubts: set[asyncio.Future[None]] = set()
        """One for each write that was given up on and may still be running."""
        self._name = name
        self._server = server
        self._secrets = surroundings.secrets
        self._carrier = Carrier(name, server, surroundings, self.client.peer)
        self._process_gone = False

    @property
    def usable(self) -> bool:
        return not (self.suspect or self.closed.done())

    async def open(self, prepare: Callable[[Connection], Awaitable[None]]) -> None:
        """Connect, shake hands and `prepare`, or raise `Unavailable` with the cause and the fix."""
        fix = "Check"
        try:
            async with asyncio.timeout(self._server.start_timeout):
                await self._carrier.open()
                await self.client.open()
                await prepare(self)
            return
        except TimeoutError:
            words = self._carrier.transcript.last_words()
            cause = f"it did not answer within {self._server.start_timeout:g}s (start_timeout)."
            cause += f" Its last output:{words}\n" if words else " "
        except OSError as error:
            cause = f"{error.strerror or error}. "
        except WarmlineError as error:
            died = self._carrier.child and self.closed.done()
            cause = (
                await self._fate() if died or isinstance(error, Lost) else f"{error.message.rstrip('.')}. "
            )
            fix = error.data.get("fix", fix)
        verb = "be reached" if self._server.url else "start"
        message = f"Server '{self._name}' could not {verb}: {cause}{fix} {self._carrier.setting}."
        raise Unavailable(self._secrets.hide(message), server=self._name)

    async def close(self) -> None:
        """End the conversation and any process under it."""
        await self._carrier.close()
        if self._carrier.child:
            self._process_gone = True
            for doubt in list(self.doubts):
                _resolve(doubt)

    async def explain_loss(self) -> str:
        return self._secrets.hide(f"Server '{self._name}' went away: {await self._fate()}".rstrip())

    async def call(
        self,
        method: str,
        params: Object,
        deadline: float,
        *,
        progress: Callable[[Object], None] | None = None,
        on_doubt: Callable[[asyncio.Future[None]], None] | None = None,
    ) -> Json:
        """Send a request and wait until `deadline`, on the loop's clock.

        Raises what `Peer.request` and its future do, or `Timeout`. A request that writes gives `on_doubt`,
        which is called if it was sent and no reply came. The future that it gets resolves once the write
        is known to have ended; the receiver cancels it when it will wait no longer.
        """
        token = self.client.follow_progress(progress) if progress else 0
        try:
            if token:
                params = params | {"_meta": params.get("_meta", {}) | {"progressToken": token}}
            request_id, reply = self.client.request(method, params)
            timer = self._loop.call_at(deadline, _expire, reply) if deadline != inf else None
            try:
                result = await reply
                # Failures are cleaned where they enter, since they go on into runs, errors and the log.
                failed = type(result) is dict and result.get("isError")
                return self._secrets.hide_within(result) if failed else result
            except RemoteError as error:
                raise RemoteError(self._secrets.hide_within(error.error)) from None
            except (Timeout, asyncio.CancelledError) as error:
                self._give_up(request_id, on_doubt, cancelled=not isinstance(error, Timeout))
                raise
            except Lost as error:
                if on_doubt:
                    on_doubt(self._new_doubt())
                elif isinstance(reason := self.closed.done() and self.closed.result(), TooLarge):
                    raise TooLarge(reason.message) from error
                raise (Lost(await self.explain_loss()) if self.closed.done() else error) from None
            finally:
                if timer:
                    timer.cancel()
        finally:
            if token:
                self.client.unfollow_progress(token)

    def _give_up(
        self, request_id: int, on_doubt: Callable[[asyncio.Future[None]], None] | None, *, cancelled: bool
    ) -> None:
        peer = self.client.peer
        if on_doubt is None:
            peer.forget(request_id)
            self.client.cancel(request_id)
            return
        doubt, late = self._new_doubt(), peer.expect(request_id)

        def on_late_reply(reply: asyncio.Future[Json]) -> None:
            # After a cancellation, an error may only acknowledge it while the handler runs on.
            error = reply.exception()
            if error is None or not (cancelled or isinstance(error, Lost)):
                _resolve(doubt)

        if late:
            late.add_done_callback(on_late_reply)
            doubt.add_done_callback(lambda _: peer.forget(request_id))
        on_doubt(doubt)
        # A write that is merely late is left to finish: stopping it halfway helps nobody.
        if cancelled:
            self.client.cancel(request_id)

    def _new_doubt(self) -> asyncio.Future[None]:
        doubt: asyncio.Future[None] = self._loop.create_future()
        self.doubts.add(doubt)
        doubt.add_done_callback(self.doubts.discard)
        if self._process_gone:
            _resolve(doubt)
        return doubt

    async def _fate(self) -> str:
        child = self._carrier.child
        return await child.obituary() if child else "it closed the connection. "

    def _on_noise(self, error: WarmlineError, head: bytes) -> None:
        self._carrier.transcript.skip(head)


def _expire(reply: asyncio.Future[Json]) -> None:
    if not reply.done():
        reply.set_exception(Timeout("No reply came in time."))


def _resolve(doubt: asyncio.Future[None]) -> None:
    if not doubt.done():
        doubt.set_result(None)

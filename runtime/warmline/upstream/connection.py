"""One MCP conversation with one server, shared by many calls."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count

from warmline.config.settings import Server
from warmline.errors import InputRequired, Timeout, TooLarge, Unavailable, WarmlineError
from warmline.mcp.client import NO_INPUT, McpClient
from warmline.rpc.peer import Lost, RemoteError
from warmline.upstream.carriers import Carrier, Surroundings
from warmline.upstream.deadlines import Deadlines
from warmline.values import Json, Object

_MISSING_CAPABILITY = -32021

_serials = count()


class Connection:
    """A pool's slot opens it, lends it to calls, and closes it."""

    def __init__(
        self,
        name: str,
        server: Server,
        surroundings: Surroundings,
        on_event: Callable[[Connection, str, Object], None],
        schema_of: Callable[[str], Json],
    ) -> None:
        self.serial = next(_serials)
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
        self._carrier = Carrier(name, server, surroundings, self.client)
        self._schema_of = schema_of
        self._process_gone = False
        self._deadlines = Deadlines()

    @property
    def usable(self) -> bool:
        remote = self._carrier.remote
        return not (self.suspect or self.closed.done() or (remote and remote.channel.spent))

    @property
    def mirrors_headers(self) -> bool:
        """Whether arguments marked `x-mcp-header` travel as headers too."""
        return self._carrier.remote is not None and self.client.stateless

    async def open(self, prepare: Callable[[Connection], Awaitable[None]]) -> None:
        """Connect, shake hands and `prepare`, or raise `Unavailable` with the cause and the fix."""
        advice: Object = {}
        try:
            async with asyncio.timeout(self._server.start_timeout):
                await self._carrier.open(self._schema_of)
                await prepare(self)
            return
        except TimeoutError:
            words = self._carrier.transcript.last_words()
            cause = f"it did not answer within {self._server.start_timeout:g}s (start_timeout)."
            cause += f" Its last output:{words}\n" if words else " "
        except OSError as error:
            cause = f"{error.strerror or error}. "
        except WarmlineError as error:
            died = self.closed.done() and (self._carrier.child or isinstance(error, Lost))
            cause = await self._fate() if died else f"{error.message.rstrip('.')}. "
            advice = error.data
        verb = "be reached" if self._server.url else "start"
        raise self._advised(Unavailable, f"could not {verb}: {cause}", advice)

    async def close(self) -> None:
        """End the conversation and any process under it."""
        await self._carrier.close()
        self._deadlines.close()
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

        Raises what `Peer.request` and its future do, `Timeout` or `InputRequired`. A request that writes
        gives `on_doubt`, which is called if it was sent and no reply came. The future that it gets resolves
        once the write is known to have ended; the receiver cancels it when it will wait no longer.
        """
        token = self.client.follow_progress(progress) if progress else 0
        if token:
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": token}}
        asked, alone = self.client.input_requests, self.in_flight == 1
        try:
            result = await self._exchange(method, params, deadline, on_doubt)
        except RemoteError as error:
            if error.error.get("code") == _MISSING_CAPABILITY or self._lacked_input(
                asked, alone, error.error
            ):
                raise _needs_input(self._name) from None
            # Failures are cleaned where they enter, since they go on into runs, errors and the log.
            raise RemoteError(self._secrets.hide_within(error.error)) from None
        finally:
            if token:
                self.client.unfollow_progress(token)
        if type(result) is not dict:
            return result
        failed = result.get("isError")
        if result.get("resultType") == "input_required" or (
            failed and self._lacked_input(asked, alone, result)
        ):
            raise _needs_input(self._name)
        return self._secrets.hide_within(result) if failed else result

    async def list_all(self, method: str, field: str, key: str) -> list[Object]:
        """As `McpClient.list_all`, with failures worded and cleaned as those of `call` are."""
        try:
            return await self.client.list_all(method, field, key)
        except RemoteError as error:
            raise RemoteError(self._secrets.hide_within(error.error)) from None
        except Unavailable as error:
            raise await self._worded(error) from None

    async def _exchange(
        self,
        method: str,
        params: Object,
        deadline: float,
        on_doubt: Callable[[asyncio.Future[None]], None] | None,
    ) -> Json:
        request_id, reply = self.client.request(method, params)
        self._deadlines.add(reply, deadline)
        try:
            return await reply
        except (Timeout, asyncio.CancelledError) as error:
            self._give_up(request_id, on_doubt, cancelled=not isinstance(error, Timeout))
            raise
        except (Unavailable, TooLarge) as error:
            if isinstance(error, Lost):
                if on_doubt:
                    on_doubt(self._new_doubt())
                elif isinstance(reason := self.closed.done() and self.closed.result(), TooLarge):
                    raise TooLarge(reason.message) from error
            raise await self._worded(error) from None
        finally:
            self._deadlines.remove(reply)

    def _lacked_input(self, asked: int, alone: bool, failure: Object) -> bool:
        """Whether a call failed because we refused a request for input, which does not name its call."""
        if self.client.input_requests == asked:
            return False
        return (alone and self.in_flight == 1) or NO_INPUT in str(failure)

    async def _worded(self, error: WarmlineError) -> WarmlineError:
        if isinstance(error, Lost) and self.closed.done():
            return Lost(await self.explain_loss())
        if self._carrier.remote:
            return self._advised(type(error), f"failed: {error.message}. ", error.data)
        return error

    def _advised(self, kind: type[WarmlineError], cause: str, advice: Object) -> WarmlineError:
        message = f"Server '{self._name}' {cause}{advice.get('fix', 'Check')} {self._carrier.setting}."
        pause = {"retry_after": advice["retry_after"]} if "retry_after" in advice else {}
        return kind(self._secrets.hide(message), server=self._name, **pause)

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
            doubt.add_done_callback(lambda _: self._forget(request_id))
        on_doubt(doubt)
        # A write that is merely late is left to finish: stopping it halfway helps nobody.
        if cancelled:
            self.client.cancel(request_id)

    def _forget(self, request_id: int) -> None:
        self.client.peer.forget(request_id)
        if self._carrier.remote:
            self._carrier.remote.channel.abandon(request_id)

    def _new_doubt(self) -> asyncio.Future[None]:
        doubt: asyncio.Future[None] = self._loop.create_future()
        self.doubts.add(doubt)
        doubt.add_done_callback(self.doubts.discard)
        if self._process_gone:
            _resolve(doubt)
        return doubt

    async def _fate(self) -> str:
        child, remote = self._carrier.child, self._carrier.remote
        if remote and remote.channel.spent:
            return f"{remote.channel.spent.message}. "
        return await child.obituary() if child else "it closed the connection. "

    def _on_noise(self, error: WarmlineError, head: bytes) -> None:
        self._carrier.transcript.skip(head)


def _needs_input(server: str) -> InputRequired:
    return InputRequired(
        f"Server '{server}' asks for input, which Warmline cannot give. "
        "Pass what it needs as arguments, or call this server directly."
    )


def _resolve(doubt: asyncio.Future[None]) -> None:
    if not doubt.done():
        doubt.set_result(None)

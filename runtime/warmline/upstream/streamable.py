"""MCP's Streamable HTTP transport, in both eras.

A reply's stream that breaks off is resumed if its events have ids. When the stream of changes ends it is
reopened, and the lists are read again. Closing deletes the session.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress

from aiohttp import ClientResponse

from warmline.base.backoff import backoff
from warmline.base.errors import WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Limits
from warmline.mcp import headers, protocol
from warmline.mcp.client import OFFER, McpClient
from warmline.mcp.sse import EventStream
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Id, Lost
from warmline.upstream.posting import PROBE_TIMEOUT, Expired, PostingChannel, is_event_stream
from warmline.upstream.web import Web, failure_of, read_body

RESUMPTIONS = 3
"""Failed attempts in a row to resume a call's stream, after which its reply counts as lost."""
_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0
_HEAD_START = 0.25
"""Seconds that the first listing waits for the stream of changes. Some servers open it only with an event."""
_DELETE_TIMEOUT = 2.0
_POST = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}


class StreamableChannel(PostingChannel):
    def __init__(
        self,
        client: McpClient,
        web: Web,
        limits: Limits,
        schema_of: Callable[[str], Json],
    ) -> None:
        super().__init__(client.peer, web, limits)
        self._client = client
        self._schema_of = schema_of
        self._session_id: str | None = None
        self._listening = asyncio.Event()

    def send(self, message: Object) -> None:
        if self._client.stateless and message.get("method") == "notifications/cancelled":
            self.abandon(message["params"]["requestId"])  # In this era, hanging up is how to cancel.
        else:
            super().send(message)

    async def end(self) -> None:
        await super().end()
        if self._session_id:
            await self._delete(self._ids())

    async def _delete(self, ids: dict[str, str]) -> None:
        with suppress(WarmlineError, TimeoutError):
            async with asyncio.timeout(_DELETE_TIMEOUT), self._web.request("DELETE", self._web.url, ids):
                pass

    def _harmless_request(self) -> Object:
        return self._client.harmless_request()

    async def _takes_new_session(self) -> bool:
        hello = JSON.encode({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": OFFER})
        try:
            async with (
                asyncio.timeout(PROBE_TIMEOUT),
                self._web.request("POST", self._web.url, _POST, hello) as response,
            ):
                taken = response.status == 200 and await self._refusal_in(response) is None
                trial = response.headers.get(headers.SESSION)
        except (WarmlineError, TimeoutError):
            return False
        if trial and trial != self._session_id:
            await self._delete(self._ids() | {headers.SESSION: trial})
        return taken

    def _begin_post(self, message: Object, body: bytes) -> AbstractAsyncContextManager[ClientResponse]:
        return self._web.request("POST", self._web.url, self._headers(message), body)

    async def _post(self, message: Object, body: bytes) -> None:
        method = message.get("method")
        request_id = message.get("id") if method else None
        stream = EventStream(self._limits.message)
        try:
            async with self._begin_post(message, body) as response:
                if response.status >= 300:
                    raise await self._refusal(response, message, in_session=self._session_id is not None)
                if method == "initialize":
                    self._session_id = response.headers.get(headers.SESSION) or None
                if is_event_stream(response) and request_id is not None:
                    await self._read_events(response, stream, request_id)
                elif request_id is not None:
                    await self._deliver(await read_body(response, self._limits.message), request_id)
        except Lost:
            if not stream.last_id:
                raise
        if request_id in self._unanswered:
            if stream.last_id and not self._client.stateless:
                await self._resume(request_id, stream)
            raise Lost("its response ended without an MCP reply")

    def _headers(self, message: Object) -> dict[str, str]:
        params = message.get("params", {})
        if protocol.VERSION not in params.get("_meta", {}):
            return _POST | self._ids()
        schema = None
        if message["method"] == "tools/call":
            schema = self._schema_of(params["name"])
        return _POST | headers.mirror(message["method"], params, schema)

    def _ids(self) -> dict[str, str]:
        ids = {headers.VERSION: self._client.version, headers.SESSION: self._session_id}
        return {name: value for name, value in ids.items() if value}

    def _stream_headers(self, stream: EventStream) -> dict[str, str]:
        position = {"Last-Event-ID": stream.last_id} if stream.last_id else {}
        return {"Accept": "text/event-stream"} | self._ids() | position

    async def _resume(self, request_id: Id, stream: EventStream) -> None:
        """Ask for the rest of a call's stream. No failure here is passed on: the call itself did arrive."""
        failures = 0
        while failures < RESUMPTIONS:
            await asyncio.sleep(_delay(stream, failures))
            if request_id not in self._unanswered:
                return
            before = stream.last_id
            failures = failures + 1
            with suppress(WarmlineError):
                async with self._web.request("GET", self._web.url, self._stream_headers(stream)) as response:
                    if is_event_stream(response):
                        await self._read_events(response, stream, request_id)
                        # A server that sets an interval wants to be polled, whether or not there is news.
                        if stream.retry:
                            failures = 0
            if stream.last_id != before:
                failures = 0

    async def _send_initialized(self, message: Object, body: bytes) -> None:
        await super()._send_initialized(message, body)
        listener = self._tasks.spawn(self._listen())
        listener.add_done_callback(lambda _: self._listening.set())
        with suppress(TimeoutError):
            async with asyncio.timeout(_HEAD_START):
                await self._listening.wait()

    async def _listen(self) -> None:
        """Keep open the stream on which the server speaks unasked, if it offers one."""
        stream = EventStream(self._limits.message)
        failures = 0
        offered = False
        while not self.retired:
            began = self._loop.time()
            pause = 0
            try:
                async with self._web.request("GET", self._web.url, self._stream_headers(stream)) as response:
                    if is_event_stream(response):
                        if (offered or failures) and not stream.last_id:
                            self._client.assume_changes()
                        offered = True
                        self._listening.set()
                        await self._read_events(response, stream)
                    elif response.status in (409, 429) or response.status >= 500:
                        raise failure_of(response)
                    elif stream.last_id:
                        stream.last_id = ""  # It may have forgotten only the position.
                    elif offered and self._session_id and response.status in (400, 404):
                        raise Expired(f"it no longer knows our session (HTTP {response.status})")
                    else:
                        return
            except WarmlineError as error:
                self._retire_if_gone(error)
                pause = error.data.get("retry_after", 0)
            self._listening.set()
            failures = failures + 1 if self._loop.time() - began < _LONGEST_DELAY else 0
            await asyncio.sleep(
                max(pause, _delay(stream, failures), backoff(failures - 1, _FIRST_DELAY, _LONGEST_DELAY))
            )


def _delay(stream: EventStream, failures: int) -> float:
    if stream.retry is None:
        return backoff(failures, _FIRST_DELAY, _LONGEST_DELAY)
    return stream.retry

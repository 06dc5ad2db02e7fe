"""One MCP conversation with one server, shared by many calls."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import count

from msgspec import Struct
from msgspec.structs import replace

from warmline.base.errors import Cancelled, Timeout, TooLarge, Unavailable, WarmlineError
from warmline.base.values import Json, Object
from warmline.config.settings import Server
from warmline.mcp import protocol
from warmline.mcp.client import McpClient
from warmline.rpc.peer import Id, Lost, RemoteError, UnreadableReply
from warmline.upstream import replies
from warmline.upstream.carriers import Carrier, SharedSettings
from warmline.upstream.deadlines import Deadlines
from warmline.upstream.input import InputRouter
from warmline.upstream.retry import Down, Undelivered
from warmline.upstream.sending import Answered, BackendRequest, LateReply, NeedsInput, NotSent, Sent, Unknown

_SUBSCRIBE = "resources/subscribe"

_serials = count()


class Attempt(Struct, frozen=True):
    """A request that has been sent."""

    connection: Connection
    request: BackendRequest
    id: int
    reply: asyncio.Future[Json]
    token: int
    """Its `progressToken`, or zero."""


class Connection:
    """A pool opens it, lends it to calls, and closes it."""

    def __init__(
        self,
        name: str,
        server: Server,
        shared: SharedSettings,
        on_event: Callable[[Connection, str, Object], None],
        schema_of: Callable[[str], Json],
        on_release: Callable[[Connection], None],
    ) -> None:
        self.serial = next(_serials)
        self._loop = asyncio.get_running_loop()
        self.client = McpClient(self._on_notification, self._on_stray_output)
        self.closed = self.client.peer.closed
        self.in_flight = 0
        self.last_used = self._loop.time()
        self.unresponsive = False
        """It has not answered a health check, so gets no new calls for now."""
        self.unanswered_writes: set[LateReply] = set()
        """One for each write that was given up on and may still be running."""
        self._name = name
        self._server = server
        self._secrets = shared.secrets
        self._carrier = Carrier(name, server, shared, self.client)
        self._schema_of = schema_of
        self._on_event = on_event
        self._on_release = on_release
        self._process_gone = False
        self._deadlines = Deadlines()
        self._inputs = InputRouter(self.client.peer, self._deadlines)
        self.client.serve_input = self._serve_input
        self.client.note_late_reply = self._inputs.on_late_reply

    @property
    def usable(self) -> bool:
        remote = self._carrier.remote
        return not (self.unresponsive or self.closed.done() or (remote and remote.channel.retired))

    @property
    def notes(self) -> list[str]:
        """What was left out of an OpenAPI document, and why."""
        service = self._carrier.service
        return service.notes if service else []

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
            words = self._carrier.output.last_lines()
            cause = f"it did not answer within {self._server.start_timeout:g}s (start_timeout)."
            cause += f" Its last output:{words}\n" if words else " "
        except OSError as error:
            cause = f"{error.strerror or error}. "
        except WarmlineError as error:
            died = self.closed.done() and (self._carrier.child or isinstance(error, Lost))
            cause = await self._cause_of_loss() if died else f"{error.message.rstrip('.')}. "
            advice = error.data
        verb = "be reached" if self._server.url else "start"
        raise self._with_fix(Unavailable, f"could not {verb}: {cause}", advice)

    async def close(self) -> None:
        """End the conversation and any process under it."""
        await self._carrier.close()
        self._deadlines.close()
        if self._carrier.child:
            self._process_gone = True
            for write in list(self.unanswered_writes):
                _resolve(write, None)

    async def explain_loss(self) -> str:
        return self._secrets.hide(f"Server '{self._name}' went away: {await self._cause_of_loss()}".rstrip())

    def release(self) -> None:
        self._on_release(self)

    def start(self, request: BackendRequest) -> Attempt:
        """Send a request that is one message, for `send` or `end_if_plain`. If this raises, none was."""
        client = self.client
        params = request.params
        if request.log and (request.log.level or client.stateless):
            params = client.with_logs(params, request.log.level)
        token = 0
        if request.progress:
            token = client.follow_progress(request.progress)
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": token}}
        try:
            request_id, reply = client.request(request.method, params, request.input)
        except WarmlineError:
            client.unfollow_progress(token)
            raise
        except Exception as error:  # Only an error that was foreseen proves that nothing has left.
            request_id, reply = 0, self._loop.create_future()
            reply.set_exception(error)
        self._deadlines.add(reply, request.deadline)
        self._inputs.begin(request_id, request, reply)
        return Attempt(self, request, request_id, reply, token)

    def end_if_plain(self, attempt: Attempt) -> Answered | None:
        """For one whose reply has come. None leaves it to `send`."""
        reply = attempt.reply
        if reply.cancelled() or reply.exception():
            return None
        result = reply.result()
        if not (replies.is_plain_success(result) and self._inputs.end_if_unasked(attempt.id)):
            return None
        self._deadlines.remove(reply)
        if attempt.token:
            self.client.unfollow_progress(attempt.token)
        return Answered(result)

    async def send(
        self, request: BackendRequest, attempt: Attempt | None = None, is_part: bool = False
    ) -> Sent:
        """Send the request, unless `attempt` has, and wait until its deadline. A cancellation is a result."""
        if attempt is None:
            if "task" in request.params and not is_part:
                return await self._send_as_task(request)
            if request.method in protocol.LISTS or (request.method == _SUBSCRIBE and self.client.stateless):
                return await self._send_through_client(request)
            try:
                attempt = self.start(request)
            except WarmlineError as error:
                return NotSent(await self._explained(error), transient=isinstance(error, Unavailable))
        sent = None
        try:
            sent = self._read_result(request, await attempt.reply)
        except Timeout as error:
            sent = self._give_up(request, attempt.id, error)
        except asyncio.CancelledError:
            sent = self._read_cancelled(request, attempt.id, attempt.reply)
        except WarmlineError as error:
            if isinstance(error, Lost):
                self._inputs.abandon(attempt.id, cancelled=True)
            sent = self._read_error(request, error) or await self._read_loss(request, error)
        finally:
            self._deadlines.remove(attempt.reply)
            lacked_input = self._inputs.end(attempt.id, request, sent)
            if attempt.token:
                self.client.unfollow_progress(attempt.token)
        return lacked_input or sent

    async def _send_as_task(self, request: BackendRequest) -> Sent:
        """Start the task and wait for its result, so that to the caller it is a call like any other."""
        params = request.params
        token = 0
        if request.progress:  # The token lasts as long as the task.
            token = self.client.follow_progress(request.progress)
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": token}}
        request = replace(request, params=params, progress=None)
        try:
            sent = await self.send(request, is_part=True)
            if isinstance(sent, Unknown) and sent.late:
                sent.late.cancel()  # A late reply would only say that the task has begun.
                sent.late = self._track_unanswered()
            if not isinstance(sent, Answered) or sent.error:
                return sent
            match sent.result:
                case {"task": {"taskId": str(task)}}:
                    return await self._await_task(request, task)
            return sent
        finally:
            if token:
                self.client.unfollow_progress(token)

    async def _await_task(self, request: BackendRequest, task: str) -> Sent:
        asking = replace(request, method=protocol.TASK_RESULT, params={"taskId": task})
        sent = await self.send(asking)
        if isinstance(sent, NotSent):  # Only the request for the result was not: the task has begun.
            late = self._track_unanswered() if request.writes else None
            return Unknown(sent.error, transient=sent.transient, late=late)
        # As with any call, a write that is merely late is left to finish.
        is_late_write = request.writes and isinstance(sent, Unknown) and not isinstance(sent.error, Cancelled)
        if not (isinstance(sent, Answered) or is_late_write):
            with suppress(WarmlineError):
                _, reply = self.client.request("tasks/cancel", {"taskId": task})
                reply.add_done_callback(lambda done: done.cancelled() or done.exception())
        return sent

    def _serve_input(self, method: str, params: Object, request_id: Id) -> Json:
        remote = self._carrier.remote
        return self._inputs.serve(method, params, request_id, remote.channel.stream_of if remote else None)

    def _on_notification(self, method: str, params: Object) -> None:
        if method != protocol.LOG_MESSAGE:
            self._on_event(self, method, params)
            return
        remote = self._carrier.remote
        stream_of = remote.channel.stream_of if remote else None
        requests = self._inputs.requests_behind(stream_of)
        if not requests and stream_of is None:
            self._on_event(self, method, params)
        # On a shared stream it may be about another's call, so only an administrator gets it.
        is_theirs = stream_of is not None or self._server.isolate == "session"
        by_client = {request.scope or id(request): request for request in requests if request.log}
        for request in by_client.values():
            if request.log and (is_theirs or request.caller.admin):
                request.log.hear(params)

    async def _send_through_client(self, request: BackendRequest) -> Sent:
        """What is not one message and its reply: all pages of a list, or a stateless subscription."""
        try:
            async with asyncio.timeout_at(request.deadline):
                if request.method == _SUBSCRIBE:
                    await self.client.watch(request.params["uri"])
                    return Answered({})
                field, _ = protocol.LISTS[request.method]
                return Answered({field: await self.client.list_all(request.method)})
        except TimeoutError:
            return Unknown(Timeout("No reply came in time."))
        except WarmlineError as error:
            return self._read_error(request, error) or await self._read_loss(request, error)

    def _read_result(self, request: BackendRequest, result: Json) -> Sent:
        # Failures are cleaned where they enter, since they go on into runs, errors and the log.
        if type(result) is dict and result.get("isError"):
            result = self._secrets.hide_within(result)
        sent = replies.from_result(request, result)
        if type(sent) is NeedsInput:
            sent.channel = self
            sent.roots = self.client.roots
        return sent

    def _read_error(self, request: BackendRequest, error: BaseException) -> Sent | None:
        """None if the error is not the server's reply."""
        if isinstance(error, UnreadableReply):
            return replies.from_unreadable(request, error)
        if not isinstance(error, RemoteError):
            return None
        if error.error.get("code") == protocol.MISSING_CAPABILITY:
            return replies.from_missing_capability(request, error)
        return replies.from_error(request, type(error)(self._secrets.hide_within(error.error)))

    def _read_reply(self, request: BackendRequest, reply: asyncio.Future[Json]) -> Sent | None:
        if error := reply.exception():
            return self._read_error(request, error)
        return self._read_result(request, reply.result())

    def _read_cancelled(self, request: BackendRequest, request_id: int, reply: asyncio.Future[Json]) -> Sent:
        """The reply counts if it came before the cancellation did."""
        sent = None
        if reply.done() and not reply.cancelled():
            sent = self._read_reply(request, reply)
        return sent or self._give_up(request, request_id, Cancelled("The call was cancelled."))

    async def _read_loss(self, request: BackendRequest, error: WarmlineError) -> Sent:
        if isinstance(error, Undelivered):
            return NotSent(await self._explained(error), transient=not isinstance(error, Down))
        if self.closed.done() and isinstance(reason := self.closed.result(), TooLarge) and not request.writes:
            return Unknown(TooLarge(reason.message))
        late = self._track_unanswered() if request.writes else None
        return Unknown(await self._explained(error), transient=isinstance(error, Lost), late=late)

    async def _explained(self, error: WarmlineError) -> WarmlineError:
        if isinstance(error, Lost) and self.closed.done():
            return Lost(await self.explain_loss())
        if self._carrier.remote:
            return self._with_fix(type(error), f"failed: {error.message.rstrip('.')}. ", error.data)
        return error

    def _with_fix(self, kind: type[WarmlineError], cause: str, advice: Object) -> WarmlineError:
        message = f"Server '{self._name}' {cause}{advice.get('fix', 'Check')} {self._carrier.setting}."
        pause = {"retry_after": advice["retry_after"]} if "retry_after" in advice else {}
        return kind(self._secrets.hide(message), server=self._name, **pause)

    def _give_up(self, request: BackendRequest, request_id: int, cause: WarmlineError) -> Unknown:
        """Stop waiting. A read is cancelled, while a write's reply is still listened for."""
        cancelled = isinstance(cause, Cancelled)
        self._inputs.abandon(request_id, cancelled=cancelled or not request.writes)
        if not request.writes:
            self.client.peer.forget(request_id)
            self.client.cancel(request_id)
            return Unknown(cause)
        write = self._track_unanswered()

        def on_late_reply(reply: asyncio.Future[Json]) -> None:
            self._inputs.on_late_reply(request_id)
            sent = self._read_reply(request, reply)
            if not isinstance(sent, Answered):
                return
            if not (cancelled and sent.error):
                _resolve(write, sent)
            elif sent.result:
                # It has ended, but perhaps halfway. A bare error may even come while the handler runs on.
                _resolve(write, None)

        if late := self.client.peer.expect(request_id):
            late.add_done_callback(on_late_reply)
            write.add_done_callback(lambda _: self._forget(request_id))
        # A write that is merely late is left to finish: stopping it halfway helps nobody.
        if cancelled:
            self.client.cancel(request_id)
        return Unknown(cause, late=write)

    def _forget(self, request_id: int) -> None:
        self.client.peer.forget(request_id)
        if self._carrier.remote:
            self._carrier.remote.channel.abandon(request_id)
        if self._carrier.service:
            self._carrier.service.abandon(request_id)

    def _track_unanswered(self) -> LateReply:
        write: LateReply = self._loop.create_future()
        self.unanswered_writes.add(write)
        write.add_done_callback(self.unanswered_writes.discard)
        if self._process_gone:
            _resolve(write, None)
        return write

    async def _cause_of_loss(self) -> str:
        child = self._carrier.child
        remote = self._carrier.remote
        if remote and remote.channel.retired:
            return f"{remote.channel.retired.message}. "
        if child:
            return await child.describe_exit()
        return "it closed the connection. "

    def _on_stray_output(self, error: WarmlineError, head: bytes) -> None:
        self._carrier.output.skip(head)


def _resolve(write: LateReply, answer: Answered | None) -> None:
    if not write.done():
        write.set_result(answer)

"""One pass over a run's code, in one worker: first a replay of its history, then whatever comes next.

The calls that code makes are handed to the scheduler only when it next waits, and none before the replay
has matched the whole history. What the code is told goes into the history first, so the journal has it on
disk before any write that follows from it.
"""

from __future__ import annotations

import asyncio
import datetime
import time
from collections.abc import Callable
from typing import Any

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncFutureSnapshot,
    AsyncMontySession,
    AsyncNameLookupSnapshot,
    AsyncSnapshot,
    ExternalSettledResult,
    MontyComplete,
    MontyRuntimeError,
    MontySyntaxError,
)

from warmline.base import values
from warmline.base.caller import STARTS_RUN
from warmline.base.errors import CodeError, Conflict, TooLarge, WarmlineError
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.runs.code.conversion import NotJsonValue, to_json
from warmline.runs.code.hints import with_hint
from warmline.runs.code.inbox import Inbox
from warmline.runs.code.reprs import GivenText
from warmline.runs.code.source import CALL, Source, is_tool_name
from warmline.runs.code.workers import OUT_OF_TIME, Workers
from warmline.runs.events import CodeCall, CodeEnded, CodeWaits, Event
from warmline.runs.run import Node, RunState
from warmline.runs.script import CallSite, Observation, ScriptState

MAX_PRINTED = 1_000_000
MAX_SLEEP = 3600
"""Seconds, over the whole run."""
_LONGEST_MESSAGE = 2000
_LONGEST_TOOL_NAME = 1000
_IDLE = 0.25
"""Seconds after which code that waits gives its worker to code that has none."""
_MANY_CALLS = 100
_LINGER_PER_CALL = 20e-6
_CLOCKS = ("time.time", "datetime.now", "date.today")
_LIMITS = {
    "feed time limit exceeded": OUT_OF_TIME,
    "memory limit": "The code used more memory than limits.code.memory.",
    "suspension limit": "The code called out of the sandbox more often than limits.steps allows.",
}


class Diverged(Exception):
    """The replay has not done what the history says."""


class WorkerReleased(Exception):
    """The code has nothing to do for now. A later pass brings it back to this point."""


class Execution:
    def __init__(
        self,
        run: RunState,
        state: ScriptState,
        source: Source,
        inbox: Inbox,
        workers: Workers,
        feed: Callable[[Event], None],
    ) -> None:
        self._run = run
        self._state = state
        self._source = source
        self._inbox = inbox
        self._workers = workers
        self._feed = feed
        self._limits = workers.limits()
        self._position = 0
        """How much of the history the code has been told."""
        self._calls = 0
        self._unsent: list[CodeCall] = []
        """The calls that the scheduler has yet to get."""
        self._offsets: dict[str, int] = {}
        """Where the new ones among them stand in the source."""
        self._argument_bytes = 0
        self._futures: dict[str | int, int] = {}
        """The sandbox's id for each step and sleep that the code has not seen the end of."""
        self._failures: dict[str, Node] = {}
        """By the message that the code was given."""
        self._given = GivenText(source.text)
        self._given.add(run.inputs)
        self._readings = 0
        self._sleeps = 0
        self._slept = 0.0
        self._asleep_until = 0.0
        self._printed: list[str] = []
        self._printed_length = 0
        self._cutoff = asyncio.timeout(None)
        inbox.sleeps.clear()

    async def run(self, session: AsyncMontySession) -> CodeEnded:
        """Raises `WorkerReleased`, or `MontyCrashedError`."""
        ended = await self._outcome(session)
        ended.calls = [call for call in self._unsent if call[0] not in self._offsets]
        return ended

    async def _outcome(self, session: AsyncMontySession) -> CodeEnded:
        try:
            async with self._cutoff:
                output = await self._to_end(session)
        except (MontyRuntimeError, MontySyntaxError) as error:
            return self._raised(error)
        except Diverged as error:
            return self._diverged(str(error))
        except TimeoutError:
            return _failed(_printed_too_much())
        except WarmlineError as error:
            return _failed(error)
        finally:
            printed = "".join(self._printed)
            if not self._state.printed.startswith(printed):  # A replay may be cut short.
                self._state.printed = printed
        return CodeEnded(time.time(), "succeeded", output)

    async def _to_end(self, session: AsyncMontySession) -> Json:
        if self._source.prelude:
            await session.feed_start(self._source.prelude)
        given = self._run.inputs
        inputs = {"inputs": await run_in_thread_if(values.is_large(given), _unshared, given)}
        snapshot = await session.feed_start(self._source.text, inputs=inputs, print_callback=self._on_print)
        while not isinstance(snapshot, MontyComplete):
            if isinstance(snapshot, AsyncFutureSnapshot):
                snapshot = await self._on_wait(snapshot)
            elif isinstance(snapshot, AsyncNameLookupSnapshot):
                snapshot = await _on_name(snapshot)
            elif snapshot.is_os_function:
                snapshot = await self._on_system_call(snapshot)
            else:
                snapshot = await self._on_call(snapshot)
        if self._printed_length > MAX_PRINTED:
            raise _printed_too_much()
        if self._is_replaying():
            raise Diverged("it ended earlier")
        self._refuse_dropped_calls()
        try:
            output, _ = await to_json(snapshot.output, self._limits, self._given)
        except NotJsonValue as error:
            raise CodeError(f"The code ran to its end, but its output {error}.") from None
        return output

    def _is_replaying(self) -> bool:
        return self._position < len(self._state.history) or self._calls < len(self._run.nodes)

    # Calls of tools.

    async def _on_call(self, snapshot: AsyncFunctionSnapshot) -> AsyncSnapshot:
        function = snapshot.function_name
        if function != CALL and not is_tool_name(function):
            return await snapshot.resume({"exception": NameError(f"name '{function}' is not defined")})
        try:
            tool, given = _tool_and_arguments(function, snapshot.args, snapshot.kwargs)
            args, size = await to_json(given, self._limits, self._given)
        except TypeError as error:
            return await snapshot.resume({"exception": error})
        except NotJsonValue as error:
            return await snapshot.resume({"exception": TypeError(f"An argument {error}.")})
        digest = await run_in_thread_if(size > values.LARGE, values.digest, args)
        offset = snapshot.position.start
        site = CallSite(tool, digest, self._source.line_at(offset), self._position)
        self._calls += 1
        self._argument_bytes += size
        name = str(self._calls)
        node = self._run.nodes.get(name)
        if node is None:
            self._check_room(site)
            self._offsets[name] = offset
        elif node.site != site:
            raise Diverged(f"its call {name}, of {tool} on line {site.line}, is not the one on record")
        if node is None or node.status == "pending":
            self._unsent.append((name, site, args))
        self._futures[name] = snapshot.call_id
        return await snapshot.resume({"future": ...})

    def _check_room(self, site: CallSite) -> None:
        if self._calls > self._limits.steps:
            raise TooLarge(
                f"Line {site.line}: The code made more calls than limits.steps ({self._limits.steps:,})."
            )
        if self._argument_bytes > self._limits.code.memory:
            raise TooLarge(f"Line {site.line}: The arguments of the code's calls passed limits.code.memory.")

    def _refuse_dropped_calls(self) -> None:
        """A run must not succeed without a call that its author meant to make."""
        for name, site, _ in self._unsent:
            if name in self._offsets and not self._source.is_awaited(self._offsets[name]):
                raise CodeError(
                    f"Line {site.line}: The call of {site.tool} was never awaited, so it was not sent."
                )

    # Waiting.

    async def _on_wait(self, snapshot: AsyncFutureSnapshot) -> AsyncSnapshot:
        history = self._state.history
        if self._position == len(history):
            if self._is_replaying():
                raise Diverged("it made fewer calls")
            await self._wait_for_news()
            history.append(self._inbox.take())
        elif self._offsets:
            raise Diverged("it made more calls")
        news = history[self._position]
        self._position += 1
        if news.clock is not None or not all(each in self._futures for each in (*news.steps, *news.sleeps)):
            raise Diverged("it waited for something else")
        results = self._outcomes(news.steps)
        for number in news.sleeps:
            del self._inbox.sleeps[number]
            results[self._futures.pop(number)] = {"return_value": None}
        return await snapshot.resume(results)

    async def _wait_for_news(self) -> None:
        inbox = self._inbox
        calls = self._unsent
        self._unsent = []
        self._offsets.clear()
        self._feed(CodeWaits(time.time(), calls, idle=not (inbox.steps or inbox.sleeps)))
        since = time.monotonic()
        while not inbox.has_news():
            if self._run.head.waiting_for:
                raise WorkerReleased
            if time.monotonic() - since >= _IDLE and self._workers.are_wanted(self._run.caller.namespace):
                raise WorkerReleased
            await inbox.wait(_IDLE)
        # Each wait costs the sandbox in proportion to the open calls, so many are answered in few batches.
        open_calls = len(self._futures) - len(inbox.sleeps)
        if open_calls > _MANY_CALLS:
            await inbox.wait(open_calls * _LINGER_PER_CALL, steps=open_calls)

    def _outcomes(self, steps: tuple[str, ...]) -> dict[int, ExternalSettledResult]:
        results: dict[int, ExternalSettledResult] = {}
        given = set()
        for name in steps:
            node = self._run.nodes[name]
            future = self._futures.pop(name)
            if node.status != "succeeded":
                message = _failure_message(node)
                self._failures[message] = node
                results[future] = {"exception": RuntimeError(message)}
                continue
            value = node.value
            self._given.add(value)
            is_repeated = isinstance(value, (dict, list)) and id(value) in given
            if is_repeated or node.step.tool in STARTS_RUN:
                value = _unshared(value)
            given.add(id(node.value))
            results[future] = {"return_value": value}
        return results

    # The clock, and printing.

    async def _on_system_call(self, snapshot: AsyncFunctionSnapshot) -> AsyncSnapshot:
        function = snapshot.function_name
        if function in _CLOCKS:
            return await snapshot.resume({"return_value": _clock_as(snapshot, self._read_clock())})
        if function == "time.sleep":
            wake = self._wake_time(snapshot.args[0])
            if not self._is_replaying():
                await self._sleep_until(wake)
            return await snapshot.resume({"return_value": None})
        if function == "asyncio.sleep":
            self._sleeps += 1
            self._inbox.sleeps[self._sleeps] = self._wake_time(snapshot.args[0])
            self._futures[self._sleeps] = snapshot.call_id
            return await snapshot.resume({"future": ...})
        return await snapshot.resume_not_handled()

    async def _sleep_until(self, wake: float) -> None:
        while (left := wake - time.time()) > 0:
            await asyncio.sleep(min(left, _IDLE))
            if left > _IDLE and self._workers.are_wanted(self._run.caller.namespace):
                self._inbox.sleeps[0] = wake
                raise WorkerReleased

    def _read_clock(self) -> float:
        history = self._state.history
        self._readings += 1
        if self._readings > self._limits.steps:
            raise TooLarge("The code read the clock or slept more often than limits.steps allows.")
        if self._position == len(history):
            if self._is_replaying():
                raise Diverged("it made fewer calls")
            history.append(Observation(clock=time.time()))
        now = history[self._position].clock
        if now is None:
            raise Diverged("it read the clock at another point")
        self._position += 1
        return now

    def _wake_time(self, seconds: float) -> float:
        now = self._read_clock()
        wake = now + seconds
        if wake > self._asleep_until:
            self._slept += wake - max(now, self._asleep_until)
            self._asleep_until = wake
        if self._slept > MAX_SLEEP:
            raise TooLarge(f"The code may sleep for {MAX_SLEEP:,} seconds in all.")
        return wake

    def _on_print(self, stream: str, text: str) -> None:
        room = MAX_PRINTED - self._printed_length
        if room < 0:
            return
        self._printed.append(text[:room])
        self._printed_length += len(text)
        if self._printed_length > MAX_PRINTED:
            # An exception from here would reach the code only once it stopped by itself.
            self._cutoff.reschedule(asyncio.get_running_loop().time())

    # How it ended.

    def _raised(self, error: MontyRuntimeError | MontySyntaxError) -> CodeEnded:
        said = error.display("msg")
        if isinstance(error.exception(), (TimeoutError, MemoryError, RuntimeError)):
            for sign, explanation in _LIMITS.items():
                if sign in said and said not in self._failures:
                    return _failed(TooLarge(self._at_line(self._line_of(error), explanation)))
        if self._is_replaying():
            return self._diverged(f"it raised {error.display('type-msg')[:200]}")
        node = self._failures.get(said)
        if node and node.site and node.error:
            message = self._at_line(node.site.line, f"Step '{node.id}': {node.error['message']}")
            return CodeEnded(time.time(), "failed", error=node.error | {"message": message})
        message = with_hint(error.display("type-msg")[:_LONGEST_MESSAGE])
        return _failed(CodeError(self._at_line(self._line_of(error), message)))

    def _line_of(self, error: MontyRuntimeError | MontySyntaxError) -> int | None:
        """The innermost line of the code itself, which the sandbox names by its place after the prelude."""
        own_name = f"<python-input-{1 if self._source.prelude else 0}>"
        lines = [frame.line for frame in error.traceback() if frame.filename == own_name]
        return lines[-1] if lines else None

    def _at_line(self, line: int | None, message: str) -> str:
        if line is None:
            return message
        return f"Line {line}: {message}\n    {self._source.line(line)}"

    def _diverged(self, how: str) -> CodeEnded:
        error = Conflict(
            f"The code was replayed and took another path: {how}. Nothing more was sent. "
            "Roll the run back, or finish its work by hand."
        )
        return CodeEnded(time.time(), "diverged", error=error.brief())


async def _on_name(snapshot: AsyncNameLookupSnapshot) -> AsyncSnapshot:
    """A tool may be used as a value, as in `fetch = shop__orders`."""
    name = snapshot.variable_name
    if name != CALL and not is_tool_name(name):
        return await snapshot.resume()

    def function() -> None:
        """Only its name enters the sandbox."""

    function.__name__ = name
    return await snapshot.resume(value=function)


def _tool_and_arguments(function: str, args: tuple[Any, ...], kwargs: Object) -> tuple[str, Object]:
    tool = function
    if function == CALL:
        if not args or not isinstance(args[0], str) or len(args[0]) > _LONGEST_TOOL_NAME:
            raise TypeError('call() takes the name of a tool first, as in call("shop__get", {"id": 1}).')
        tool = args[0]
        args = args[1:]
    if not args:
        return tool, kwargs
    if len(args) == 1 and isinstance(args[0], dict):
        return tool, args[0] | kwargs
    raise TypeError(f"{tool} takes its arguments by name, or as one dict.")


def _clock_as(snapshot: AsyncFunctionSnapshot, now: float) -> object:
    if snapshot.function_name == "time.time":
        return now
    moment = datetime.datetime.fromtimestamp(now, datetime.UTC)
    if snapshot.function_name == "date.today":
        return moment.date()
    zone = snapshot.args[0]
    if zone is None:
        return moment.replace(tzinfo=None)
    return moment.astimezone(zone)


def _unshared(value: Json) -> Json:
    """The memo and a plan's references give one object many times, and the sandbox would keep it as one.

    Code that changed it in one place would then change it in all, but not in a replay.
    """
    return values.decode(values.encode(value))


def _failure_message(node: Node) -> str:
    error = node.error or {"kind": "cancelled", "message": "It was cancelled."}
    return f"{error['kind']}: {error['message']}"


def _failed(error: WarmlineError) -> CodeEnded:
    return CodeEnded(time.time(), "failed", error=error.brief())


def _printed_too_much() -> TooLarge:
    return TooLarge(f"The code printed more than {MAX_PRINTED:,} characters.")

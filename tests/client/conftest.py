import asyncio
import inspect
import json
import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest

import warmline
from tests.client.standin import StandIn
from tests.harness import until
from warmline.base.locate import locate
from warmline.client import process
from warmline.client.methods.sessions import SessionMethods

TOOLS = Path(__file__).parent / "toolbox.py"


class Awaited:
    """Drives an async client from plain code, so that one test holds both clients to a promise."""

    def __init__(self, target, runner):
        self._target, self._runner = target, runner

    def __getattr__(self, name):
        found = getattr(self._target, name)
        if not callable(found):
            return Awaited(found, self._runner)
        return lambda *args, **options: self._finish(found(*args, **options))

    def _finish(self, work):
        if inspect.isasyncgen(work):
            return self._iterate(work)
        result = self._runner.run(work) if inspect.iscoroutine(work) else work
        return Awaited(result, self._runner) if isinstance(result, SessionMethods) else result

    def _iterate(self, events):
        async def step():
            return await anext(events, None)

        async def close():
            await events.aclose()

        try:
            while event := self._runner.run(step()):
                yield event
        except GeneratorExit:
            self._runner.run(close())


@pytest.fixture(params=["blocking", "async"])
def connect(request):
    """`connect(**options)` gives each of the two clients in turn."""
    with ExitStack() as stack:
        runner = stack.enter_context(asyncio.Runner())

        async def aconnect(options):
            return await warmline.aconnect(**options)

        def make(**options):
            blocking = request.param == "blocking"
            client = (
                warmline.connect(**options) if blocking else Awaited(runner.run(aconnect(options)), runner)
            )
            stack.callback(client.close)
            return client

        yield make


@pytest.fixture
def standin(tmp_path):
    daemon = StandIn(tmp_path / "s")
    yield daemon
    daemon.close()


@pytest.fixture
def places(tmp_path):
    """`places(config)` writes a config and gives its place. A daemon started there ends with the test."""
    made = []

    def make(config=None, folder=tmp_path, name="warmline.yaml"):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(json.dumps({"memory": {"embeddings": "off"}} | (config or {})))
        made.append(locate(folder / name))
        return made[-1]

    yield make
    for place in made:
        if pid := process.holder(place):
            os.kill(pid, signal.SIGCONT)
            process.stop(place)


@pytest.fixture
def place(places):
    """A place whose daemon will serve toolbox.py as `t`."""
    return places({"servers": {"t": {"python": str(TOOLS)}}})


@pytest.fixture
def kill():
    """`kill(place)` ends its daemon as a crash would."""

    def crash(place):
        os.kill(pid := process.holder(place), signal.SIGKILL)
        until(lambda: process.holder(place) != pid, "the daemon to die")

    return crash

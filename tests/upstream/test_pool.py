import asyncio
import gc
import os
import signal
import weakref
from contextlib import suppress
from math import inf

import pytest

from tests.harness import alive, until
from tests.servers.launch import status
from warmline.base.caller import Caller
from warmline.base.errors import Timeout
from warmline.base.redaction import Secrets
from warmline.config.load import parse_server
from warmline.config.settings import Limits
from warmline.upstream import pool as pool_module
from warmline.upstream.carriers import SharedSettings
from warmline.upstream.children import Children
from warmline.upstream.pool import Incidents, Pool
from warmline.upstream.sending import BackendRequest


def test_pool_is_warm_before_any_call(serve, quirky):
    wl = serve(q=quirky.server() | {"pool": {"min": 3}})
    until(lambda: status(wl, "q")["connections"] == 3, "three connections")
    assert wl.value("q__pid") in quirky.pids()
    assert len(quirky.pids()) == 3


def test_pool_grows_only_when_busy_and_only_to_its_max(serve, quirky):
    wl = serve(q=quirky.server() | {"pool": {"min": 1, "max": 2}})
    assert len({wl.value("q__pid") for _ in range(20)}) == len(quirky.pids()) == 1
    held = [wl.send("tools.call", tool="q__write_pid", args={"gate": "go"}) for _ in range(4)]
    until(lambda: status(wl, "q")["connections"] == 2, "a second connection")
    held += [wl.send("tools.call", tool="q__write_pid", args={"gate": "go"}) for _ in range(8)]
    quirky.received("write_pid", 12)
    quirky.open("go")
    assert {wl.result(request)["value"] for request in held} == set(quirky.pids())
    assert len(quirky.pids()) == 2


def test_calls_of_one_session_stay_on_one_connection_even_when_it_is_the_busier(serve, quirky):
    wl = serve(q=quirky.server() | {"pool": {"min": 2}})
    until(lambda: status(wl, "q")["connections"] == 2, "two connections")
    held = [wl.send("tools.call", tool="q__write_pid", args={"gate": "go"}, session="a") for _ in range(5)]
    quirky.received("write_pid", 5)
    other = wl.call("q__pid", session="b")["value"]
    quirky.open("go")
    assert {wl.result(request)["value"] for request in held} == set(quirky.pids()) - {other}
    assert wl.call("q__pid", session="b")["value"] == other


# Health checks are seconds apart, so these run a pool in the test's own process, with a quicker clock.


class Unobserved:
    async def on_first_connection(self, connection):
        pass

    def on_event(self, connection, method, params):
        pass

    def schema_of(self, tool):
        return None

    def on_connection_lost(self):
        pass


@pytest.fixture
async def open_pool(tmp_path, quirky, monkeypatch):
    monkeypatch.setattr(pool_module, "CHECK_EVERY", 0.2)
    pools = []

    async def make(entry):
        server, _ = parse_server("q", entry, tmp_path)
        surroundings = SharedSettings(Children(tmp_path), Secrets(), Limits(), lambda *keys: ".".join(keys))
        pools.append(pool := Pool("q", server, surroundings, Unobserved(), Incidents()))
        pool.start()
        await eventually(lambda: pool.status()["connections"] == max(server.pool.min, 1))
        # A server that is blocked before its first probe is never judged by probes.
        await eventually(lambda: {call["pid"] for call in quirky.calls("(ping)")} == set(quirky.pids()))
        return pool

    yield make
    for pool in pools:
        await pool.close()


async def eventually(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


async def pid(pool, session=None, timeout=20, **args):
    deadline = asyncio.get_running_loop().time() + timeout
    connection = await pool.acquire(session, deadline)
    request = BackendRequest(
        "tools/call", {"name": "pid", "arguments": args}, "pid", Caller(), None, timeout, deadline
    )
    try:
        sent = await connection.send(request)
    finally:
        connection.release()
    if sent.error:
        raise sent.error
    return sent.value


async def connection_of(pool, session):
    pool.release(connection := await pool.acquire(session, inf))
    return connection


@pytest.mark.parametrize("carrier", ["stdio", "mcp"])
async def test_handler_that_blocks_past_the_health_check_still_answers(open_pool, quirky, carrier):
    pool = await open_pool(quirky.server(carrier))
    connection = await connection_of(pool, None)
    blocked = asyncio.create_task(pid(pool, block=True, gate="go"))
    await eventually(lambda: connection.unresponsive)
    queued = asyncio.create_task(pid(pool))
    done, _ = await asyncio.wait([blocked, queued], timeout=3 * pool_module.CHECK_EVERY)
    assert not done
    quirky.open("go")
    assert [await blocked] == [await queued] == quirky.pids()
    assert await connection_of(pool, None) is connection


async def test_session_that_waits_for_its_blocked_connection_holds_up_nobody_else(open_pool, quirky):
    pool = await open_pool(quirky.server() | {"pool": {"min": 2}})
    connection = await connection_of(pool, "a")
    blocked = asyncio.create_task(pid(pool, "a", block=True, gate="go"))
    await eventually(lambda: connection.unresponsive)
    queued = asyncio.create_task(pid(pool, "a"))
    await asyncio.sleep(0)
    try:
        other = await pid(pool)
    finally:
        quirky.open("go")
    assert await blocked == await queued != other


async def test_session_that_never_comes_back_does_not_keep_its_dead_connection(open_pool, quirky):
    pool = await open_pool(quirky.server())
    connection = weakref.ref(await connection_of(pool, "gone"))
    first = await pid(pool)
    os.kill(first, signal.SIGKILL)
    await eventually(lambda: len(quirky.pids()) == 2)
    assert await pid(pool) != first
    gc.collect()
    assert connection() is None


@pytest.mark.slow
async def test_hung_server_is_replaced_once_its_calls_have_timed_out(open_pool, quirky):
    pool = await open_pool(quirky.server())
    first = await pid(pool)
    os.kill(first, signal.SIGSTOP)
    try:
        with pytest.raises(Timeout):
            await pid(pool, timeout=0.5)
        assert await pid(pool) != first
        assert not alive(first)
    finally:
        with suppress(ProcessLookupError):
            os.kill(first, signal.SIGCONT)


async def test_pool_with_min_0_closes_when_idle_and_opens_on_demand(open_pool, quirky, monkeypatch):
    pool = await open_pool(quirky.server() | {"pool": {"min": 0}})
    first = await pid(pool)
    monkeypatch.setattr(pool_module, "IDLE", 0)
    await eventually(lambda: not alive(first))
    assert pool.status()["state"] == "idle"
    leaver, stayer = asyncio.create_task(pid(pool)), asyncio.create_task(pid(pool))
    await asyncio.sleep(0)
    leaver.cancel()
    assert [first, await stayer] == quirky.pids()

"""A result lasts while any session names it, and goes with the last of them, wherever a crash falls."""

import asyncio
import uuid
from contextlib import suppress
from functools import partial
from itertools import count

import pytest

from tests.chat import asks, user
from tests.harness import until
from tests.redis_servers import RedisServer
from warmline.base.caller import Caller
from warmline.base.errors import Conflict, NotFound, Unavailable
from warmline.context.call_records import CallRecords
from warmline.dispatch.keys import Keys
from warmline.results.handles import ResultStore
from warmline.sessions.catalog import SessionCatalog
from warmline.sessions.forks import Forks
from warmline.sessions.history import Addition, HistoryStore, parse
from warmline.sessions.state import StateStore
from warmline.store.redis import RedisStore
from warmline.store.sqlite import SqliteStore


def shortened(wl, session, names):
    """The handles of results that only this session has."""
    calls = [(f"c{name}", "shop__echo", {"value": f"result-{name} " * 40}) for name in names]
    wl.ask("sessions.append", session=session, messages=[user("Look."), asks(*calls)])
    return [
        each["handle"] for each in wl.ask("sessions.run_tools", session=session, max_tokens=20)["results"]
    ]


def kept(wl, handles):
    requests = [wl.send("results.get", handle=handle, limit=1) for handle in handles]
    while not set(requests) <= set(wl.replies):
        wl.read()
    return sum("result" in wl.replies.pop(request) for request in requests)


@pytest.mark.slow
def test_each_of_1200_results_outlives_the_parent_and_goes_with_the_fork(wl):
    turns = [shortened(wl, "parent", range(start, start + 400)) for start in (0, 400, 800)]
    wl.ask("sessions.fork", session="parent", into="fork")
    wl.ask("sessions.delete", session="parent")
    assert sum(kept(wl, handles) for handles in turns) == 1200
    wl.ask("sessions.delete", session="fork")
    assert sum(kept(wl, handles) for handles in turns) == 0


def test_handle_counts_wherever_a_session_has_it(wl):
    handles = shortened(wl, "source", range(6))
    line, glued, system, state, checkpoint, task = handles
    messages = [user(f"The results:\n{line}"), user(f"結果は{glued}です")]
    wl.ask("sessions.append", session="s", messages=messages, system=f"See {system}.")
    wl.ask("state.set", session="s", key="now", value={"handle": state})
    wl.ask("state.set", session="s", key="earlier", value=checkpoint)
    wl.ask("sessions.checkpoint", session="s", name="then")
    wl.ask("state.delete", session="s", key="earlier")
    wl.ask("handoff.open", session="s", task=f"Read this:\n{task}", budget=500)
    wl.ask("sessions.delete", session="source")
    assert kept(wl, handles) == 6

    wl.ask("sessions.fork", session="s", into="fork", at="then")
    wl.ask("sessions.delete", session="s")
    assert (kept(wl, handles[:5]), kept(wl, [task])) == (5, 0)
    wl.ask("sessions.delete", session="fork")
    assert kept(wl, handles) == 0


def test_ticket_reads_a_handle_that_starts_a_line_of_its_task(wl):
    [handle] = shortened(wl, "source", [0])
    opened = wl.ask("handoff.open", session="s", task=f"Read this:\n{handle}", budget=500)
    wl.ask("handoff.accept", ticket=opened["ticket"])
    assert kept(wl, [handle]) == 1


def test_retention_spares_only_what_a_session_names(serve, shop):
    wl = serve({"retention": {"results": "100ms"}}, shop=shop.server())
    [held] = shortened(wl, "parent", [0])
    wl.ask("sessions.fork", session="parent", into="fork")
    wl.ask("sessions.delete", session="parent")
    loose = wl.call("shop__big", {"size": 1000}, max_tokens=9)["handle"]
    until(lambda: not kept(wl, [loose]), "a sweep")
    assert kept(wl, [held]) == 1


class Interrupted:
    """A real store. `before_commit` may raise, or let other work come between two commits."""

    def __init__(self, store):
        self.real = store
        self.before_commit = None

    def __getattr__(self, name):
        return getattr(self.real, name)

    async def commit(self, commit):
        if self.before_commit:
            await self.before_commit()
        return await self.real.commit(commit)


class Parts:
    """The daemon's parts for sessions, on a store of their own."""

    def __init__(self, opener):
        self._opener = opener
        self.handles = []

    async def start(self):
        self.store = Interrupted(await self._opener())
        self.results = ResultStore(self.store)
        self.sessions = SessionCatalog(self.store, self.results)
        self.history = HistoryStore(self.sessions)
        calls = CallRecords(self.sessions, Keys(self.store, self.sessions.results))
        self.forks = Forks(self.sessions, StateStore(self.store, self.sessions.holds), calls.copying)

    async def fill(self, name="parent"):
        """Store two results and name them, as `run_tools` does."""
        session = await self.sessions.open(Caller(), name)
        self.handles = [await self.results.put("default", n, session.partition) for n in range(2)]
        await self.history.append(session, Addition(parse("openai", [user(" ".join(self.handles))])))

    async def fork(self):
        await self.forks.fork(await self.sessions.require(Caller(), "parent"), "fork", None)

    async def delete(self, name="parent"):
        if session := await self.sessions.find(Caller(), name):
            await self.sessions.delete(session)

    async def check_and_empty(self):
        """Each session has all that it names, and when they are deleted the store is empty."""
        for name in ("parent", "fork"):
            session = await self.sessions.find(Caller(), name)
            if session and (await self.history.head(session)).length:
                assert [await self.results.get("default", handle) for handle in self.handles] == [0, 1]
            await self.delete(name)
        for kind in ("result", "session", "session-cleanup"):
            assert await self.store.partitions(kind, limit=9) == []


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
async def parts(request, tmp_path):
    if request.param == "sqlite":
        made = Parts(lambda: SqliteStore.open(tmp_path / "store.db"))
    else:
        url = f"{request.getfixturevalue('redis').url}?prefix={uuid.uuid4().hex}"
        made = Parts(lambda: RedisStore.open(url, lease=60))
    await made.start()
    yield made
    await made.store.close()


def failing_after(allowed):
    commits = count()

    async def fail():
        if next(commits) >= allowed:
            raise Unavailable("The store is gone.")

    return fail


@pytest.mark.parametrize("restart", [True, False], ids=["the daemon dies", "the store comes back"])
@pytest.mark.parametrize("work", ["fill", "fork", "delete"])
async def test_work_that_stops_at_any_commit_loses_and_leaves_nothing(parts, work, restart):
    for allowed in count():
        if work != "fill":
            await parts.fill()
        parts.store.before_commit = failing_after(allowed)
        finished = False
        with suppress(Unavailable):
            await getattr(parts, work)()
            finished = True
        parts.store.before_commit = None
        if restart:
            await parts.store.close()
            await parts.start()
        await parts.sessions.recover()
        await parts.check_and_empty()
        if finished:
            break
    assert allowed >= 5


@pytest.mark.parametrize(
    ("work", "meanwhile"),
    [("fork", "delete"), ("delete", "fork"), ("fill", "delete"), ("delete", "fill"), ("fork", "fork")],
)
async def test_other_work_between_any_two_commits_loses_and_leaves_nothing(parts, work, meanwhile):
    async def attempt(name):
        with suppress(NotFound, Conflict):
            await getattr(parts, name)()

    async def interrupt(commits, position):
        if next(commits) == position:
            parts.store.before_commit = None
            await attempt(meanwhile)

    for position in count():
        if work != "fill":
            await parts.fill()
        parts.store.before_commit = partial(interrupt, count(), position)
        await attempt(work)
        interrupted = parts.store.before_commit is None
        parts.store.before_commit = None
        await parts.check_and_empty()
        if not interrupted:
            break
    assert position >= 5


async def test_sessions_that_are_deleted_together_leave_nothing(parts):
    await parts.fill()
    await parts.fork()
    await asyncio.gather(parts.delete("parent"), parts.delete("fork"))
    assert await parts.store.partitions("result", limit=9) == []

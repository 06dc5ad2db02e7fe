"""State, through a real daemon; and on a real store, for what no method shows."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from tests.harness import Failure, until
from warmline.api.method import ClientConnection
from warmline.api.state import StateHandlers, StateSelection
from warmline.base.caller import Caller
from warmline.base.errors import Conflict
from warmline.results.handles import ResultStore
from warmline.sessions.holds import Holds
from warmline.sessions.identity import KIND, UID_RECORD, Session
from warmline.sessions.state import FORMER_VALUES, StateStore, Write, records
from warmline.sessions.state_watch import StateWatches
from warmline.store.base import Commit, Partition
from warmline.store.sqlite import SqliteStore

in_both_scopes = pytest.mark.parametrize("scope", [{}, {"session": "s"}], ids=["namespace", "session"])


@pytest.fixture
def running(daemon):
    return daemon({})


@pytest.fixture
def wl(running):
    return running.start()


def held(wl, **scope):
    return {entry["key"]: entry["value"] for entry in wl.ask("state.list", **scope)["entries"]}


def events(wl, count):
    while len(wl.events) < count:
        wl.read()
    return wl.events


@in_both_scopes
def test_versions_count_up_and_never_restart(wl, scope):
    assert [wl.ask("state.set", key="k", value=n, **scope)["version"] for n in (7, None)] == [1, 2]
    assert wl.ask("state.get", key="k", **scope).items() >= {"value": None, "version": 2}.items()
    assert [wl.ask("state.delete", key="k", **scope)["deleted"] for _ in range(2)] == [1, 0]
    assert wl.refused("state.get", key="k", **scope).kind == "not_found"
    assert wl.ask("state.set", key="k", value=1, if_version=0, ttl="20ms", **scope) == {"version": 3}
    until(lambda: not held(wl, **scope))
    assert wl.refused("state.set", key="k", value=1, if_version=3, **scope).data["version"] == 0
    assert wl.ask("state.set", key="k", value=1, if_version=0, **scope) == {"version": 4}


def test_scopes_and_namespaces_share_nothing_and_reading_makes_no_session(running, wl):
    wl.ask("state.set", key="k", value="all")
    wl.ask("state.set", key="k", value="one", session="s")
    assert (held(wl), held(wl, session="s"), held(wl, session="t")) == ({"k": "all"}, {"k": "one"}, {})
    assert wl.ask("state.delete", key="k", session="t") == {"deleted": 0}
    assert [each["session"] for each in wl.ask("sessions.list")["sessions"]] == ["s"]
    other = running.connect(namespace="other")
    assert held(other) == held(other, session="s") == {}
    wl.ask("sessions.delete", session="s")
    assert (held(wl), held(wl, session="s")) == ({"k": "all"}, {})


def test_correction_keeps_pin_and_hidden_but_not_ttl_or_source(wl):
    def flags(**options):
        wl.ask("state.set", key="k", value=0, **options)
        entry = wl.ask("state.get", key="k")
        return entry["pin"], entry["hidden"], entry["source"], "expires" in entry

    assert flags(pin=True, ttl="1h", source="inferred") == (True, False, "inferred", True)
    assert flags() == (True, False, "explicit", False)
    assert flags(pin=False, hidden=True) == flags() == (False, True, "explicit", False)
    wl.ask("state.delete", key="k")
    assert flags() == (False, False, "explicit", False)


def test_commit_is_all_or_nothing_and_survives_a_kill(running, wl):
    wl.ask("state.commit", writes=[{"key": "a", "value": 1}, {"key": "b", "value": 1}])
    writes = [{"key": "a", "delete": True}, {"key": "c", "value": 2}, {"key": "b", "value": 2}]
    stale = wl.refused("state.commit", writes=[*writes[:2], writes[2] | {"if_version": 5}])
    assert (stale.kind, stale.data["key"], stale.data["version"]) == ("conflict", "b", 1)
    assert held(wl) == {"a": 1, "b": 1}
    assert wl.ask("state.commit", writes=writes) == {"versions": {"c": 1, "b": 2}}
    running.kill()
    assert held(running.start()) == {"b": 2, "c": 2}


def test_concurrent_writers_lose_nothing(running, wl):
    def transfer(line, times=10):
        while times:
            a, b = line.ask("state.list")["entries"]
            assert a["value"] + b["value"] == 0
            writes = [
                {"key": "a", "value": a["value"] - 1, "if_version": a["version"]},
                {"key": "b", "value": b["value"] + 1, "if_version": b["version"]},
            ]
            with suppress(Failure):
                line.ask("state.commit", writes=writes[:: 1 if times % 2 else -1])
                times -= 1

    wl.ask("state.commit", writes=[{"key": "a", "value": 0}, {"key": "b", "value": 0}])
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(transfer, [running.connect() for _ in range(6)]))
    assert held(wl) == {"a": -60, "b": 60}
    sent = [wl.send("state.set", session="new", key="k", value=n) for n in range(200)]
    assert sorted(wl.result(each)["version"] for each in sent) == list(range(1, 201))


def test_list_pages_and_a_prefix_selects(wl):
    wl.ask("state.commit", writes=[{"key": key, "value": 0} for key in ("b", "a/3", "a/1", "a/2")])
    first = wl.ask("state.list", prefix="a/", limit=2)
    rest = wl.ask("state.list", prefix="a/", offset=first["next"])
    assert [entry["key"] for entry in first["entries"] + rest["entries"]] == ["a/1", "a/2", "a/3"]
    assert "next" not in rest
    assert wl.ask("state.delete", prefix="a/") == {"deleted": 3}
    assert held(wl) == held(wl, key="b") == {"b": 0}


def test_bad_requests_are_refused_and_change_nothing(wl):
    good = {"key": "a", "value": 1}
    for method, params, cause in [
        ("state.set", {"key": "a"}, "value"),
        ("state.set", good | {"ttl": 0}, "above zero"),
        ("state.set", good | {"source": "rumour"}, "source"),
        ("state.commit", {"writes": [good, {"key": "b"}]}, "writes[1]"),
        ("state.commit", {"writes": [good | {"delete": True}]}, "writes[0]"),
        ("state.commit", {"writes": [good, good]}, "2 times"),
        ("state.delete", {}, "what to delete"),
        ("state.delete", {"prefix": "", "if_version": 1}, "one key"),
        ("state.watch", {"key": "a", "prefix": "a"}, "not both"),
    ]:
        refusal = wl.refused(method, **params)
        assert refusal.kind == "invalid_request" and cause in refusal.message
    assert held(wl) == {}


@in_both_scopes
def test_watch_gives_the_entries_and_then_each_change(running, wl, scope):
    for key in ("job/gone", "job/a"):
        wl.ask("state.set", key=key, value=1, **scope)
    wl.ask("state.delete", key="job/gone", **scope)
    watcher = running.connect()
    assert [e["key"] for e in watcher.ask("state.watch", prefix="job/", **scope)["entries"]] == ["job/a"]
    wl.ask("state.set", key="other", value=0, **scope)
    wl.ask("state.set", key="job/a", value=2, **scope)
    wl.ask("state.delete", key="job/a", **scope)
    wl.ask("state.set", key="job/a", value=3, ttl="50ms", **scope)
    assert events(watcher, 4) == [
        scope | {"key": "job/a", "version": version} | change
        for version in (2, 3)
        for change in ({"value": version}, {"deleted": True})
    ]


def test_deleting_a_session_tells_its_watchers(wl):
    wl.ask("state.set", session="s", key="k", value=1)
    wl.ask("state.watch", session="s", key="k")
    wl.ask("sessions.delete", session="s")
    assert events(wl, 1) == [{"session": "s", "key": "k", "version": 1, "deleted": True}]


def test_entries_too_large_for_the_result_of_a_watch_follow_as_events(wl):
    for key in "abc":
        wl.ask("state.set", key=key, value=key * 3_000_000)
    assert [entry["key"] for entry in wl.ask("state.watch")["entries"]] == ["a", "b"]
    assert wl.events == []
    assert events(wl, 1) == [{"key": "c", "version": 1, "value": "c" * 3_000_000}]


@in_both_scopes
def test_deleting_leaves_no_value_in_the_stores_files(running, wl, scope):
    wl.ask("state.set", key="kept", value="giraffe", **scope)
    for n in range(6):
        for key in ("one", "job/a", "committed"):
            wl.ask("state.set", key=key, value=f"zebra-{n}", hidden=key == "job/a", **scope)
        wl.ask("sessions.append", session="s", messages=[{"role": "user", "content": "go"}])
        assembly = wl.ask("context.assemble", session="s", format="anthropic")["assembly"]
        wl.ask("sessions.append", session="s", messages=[{"role": "assistant", "content": "ok"}])
    if not scope:
        wl.ask("sessions.checkpoint", session="s", name="c")
        wl.ask("sessions.fork", session="s", into="fork")
    wl.ask("state.set", key="job/expired", value="zebra", ttl="1ms", **scope)
    wl.ask("state.delete", key="one", **scope)
    wl.ask("state.commit", writes=[{"key": "committed", "delete": True}], **scope)
    wl.ask("state.delete", key="job/a", **scope)
    wl.ask("state.delete", prefix="job/", **scope)
    assert not any(b"zebra" in path.read_bytes() for path in running.state_dir.glob("store.db*"))
    assert wl.ask("context.explain", session="s", text="giraffe", assembly=assembly)["verdict"] == "present"
    assert wl.ask("context.explain", session="s", text="job/a")["verdict"] == "stale"
    assert "giraffe" in str(wl.ask("context.assemble", session="s", format="anthropic")["messages"])
    assert wl.ask("state.set", key="one", value=1, if_version=0, **scope) == {"version": 7}


def test_value_that_was_shown_is_erased_from_a_fork_though_its_key_has_long_been_hidden(running, wl):
    wl.ask("state.set", key="k", value="zebra")
    wl.ask("sessions.append", session="s", messages=[{"role": "user", "content": "go"}])
    wl.ask("context.assemble", session="s", format="anthropic")
    wl.ask("sessions.fork", session="s", into="fork")
    for n in range(FORMER_VALUES + 1):
        wl.ask("state.set", key="k", value=n, hidden=True)
    wl.ask("state.delete", key="k")
    assert not any(b"zebra" in path.read_bytes() for path in running.state_dir.glob("store.db*"))


@pytest.fixture
async def store(tmp_path):
    yield (opened := await SqliteStore.open(tmp_path / "store.db"))
    await opened.close()


def state_on(store):
    return StateStore(store, Holds(store, ResultStore(store)))


async def born(store, name, puts=None):
    partition = Partition(KIND, "n", name)
    return Session(
        partition, name, await store.commit(Commit(partition, puts={UID_RECORD: b""} | (puts or {})))
    )


async def test_writers_that_share_only_the_store_never_share_a_version(store):
    made = await asyncio.gather(*(state_on(store).commit("n", None, [Write("k", n)]) for n in range(20)))
    assert sorted(each["k"] for each in made) == list(range(1, 21))


async def test_model_gets_a_key_that_another_writer_adds_among_many_hidden_ones(store):
    reader, writer = state_on(store), state_on(store)
    await writer.commit("n", None, [Write(f"job/{n}", n, hidden=True) for n in range(500)])
    await reader.for_model("n")
    assert len(await reader.for_model("n")) == 200
    await writer.commit("n", None, [Write("new", 1)])
    assert "new" in [entry.key for entry in await reader.for_model("n")]


async def test_write_cannot_bring_a_deleted_session_back(store):
    session = await born(store, "s")
    await store.commit(Commit(session.partition, drop=True))
    with pytest.raises(Conflict, match="deleted"):
        await state_on(store).commit("n", session, [Write("k", 1)])
    assert await store.partitions(KIND, limit=1) == []


async def test_a_few_former_values_are_kept_with_why_they_ended(store):
    state = state_on(store)
    for write in [*(Write("k", n) for n in range(10)), Write("k", delete=True), Write("t", 0, ttl=1e-9)]:
        await state.commit("n", None, [write])
    replaced = [(n, "replaced") for n in range(10 - FORMER_VALUES, 9)]
    former = await state.with_former("n", None, None)
    assert [(fact.value, fact.why) for fact in former] == [*replaced, (9, "deleted"), (0, "expired")]
    assert all(fact.ended >= fact.at for fact in former)


async def test_sweeping_expired_keys_keeps_their_past_and_their_versions(store):
    state = state_on(store)
    await state.commit("n", None, [Write(f"k{n}", n, ttl=1e-9) for n in range(50)])
    before = await state.with_former("n", None, None)
    assert await state.entries("n", None) == []
    assert await store.scan(Partition("state", "n", ""), "state/now/") == {}
    assert await state.with_former("n", None, None) == before
    assert await state.commit("n", None, [Write("k0", 1)]) == {"k0": 2}


async def test_fork_carries_on_from_the_facts_it_was_given(store):
    state, parent = state_on(store), await born(store, "parent")
    for value in "ab":
        await state.commit("n", parent, [Write("k", value, pin=True, ttl=3600)])
    facts = await state.entries("n", parent)
    fork = await born(store, "fork", records(facts))
    assert await state.entries("n", fork) == facts
    assert await state.commit("n", fork, [Write("k", "c")]) == {"k": 3}
    assert await state.entries("n", parent) == facts


async def test_watch_sees_a_change_whose_notice_was_lost(store, monkeypatch):
    monkeypatch.setattr("warmline.sessions.state_watch.RECHECK_SECONDS", 0.01)
    monkeypatch.setattr(type(store), "follow", lambda *_: lambda: None)
    monkeypatch.setattr(store, "shared", True)
    state, heard = state_on(store), asyncio.Queue()
    watches = StateWatches(store)
    watches.follow(await watches.watch("n", None, "k", ""), heard.put_nowait)
    for version in (1, 2):
        await state.commit("n", None, [Write("k", "v")])
        assert await heard.get() == {"key": "k", "version": version, "value": "v"}
    await watches.close()


@pytest.mark.parametrize("early", [True, False], ids=["while it starts", "later"])
async def test_watch_ends_with_its_connection(store, early):
    others = asyncio.all_tasks()
    client = ClientConnection(Caller(), lambda *_: None)
    starting = StateHandlers(state_on(store), StateWatches(store), sessions=None).watch_state(
        client, StateSelection()
    )
    (hang_up,) = client.cleanups
    if early:
        hang_up()
    await starting
    (following,) = asyncio.all_tasks() - others
    if not early:
        hang_up()
    await asyncio.wait([following], timeout=30)
    assert following.cancelled() and not client.cleanups

"""A request costs what it asks for, however much the store holds. Redis counts the bytes that are read."""

import sqlite3
from contextlib import closing
from functools import partial

import pytest
import redis

from tests.harness import Daemon, until
from tests.redis_servers import RedisServer
from tests.shop import Shop

pytestmark = pytest.mark.slow

SIZES = {"small": 20, "large": 200}
HELLO = [{"role": "user", "content": "Hello."}]
ASK = {"steps": {"a": {"tool": "shop__big", "args": {"size": 1}}}}
LISTINGS = {
    "runs.list": ("runs", "run", {}),
    "sessions.list": ("sessions", "session", {}),
    "state.list": ("entries", "key", {"prefix": "job/"}),
    "questions.list": ("questions", "question", {"status": "all"}),
}


def ask_all(line, method, requests):
    return [line.result(sent) for sent in [line.send(method, **params) for params in requests]]


def fill(line, size):
    for step in range(6):
        line.ask(
            "state.commit", writes=[{"key": f"old/{n}", "value": step, "hidden": True} for n in range(5)]
        )
    ask_all(line, "sessions.append", [{"session": f"s{n}", "messages": HELLO} for n in range(size)])
    line.ask("state.commit", writes=[{"key": f"job/{n}", "value": "x" * 100} for n in range(size)])
    ask_all(line, "runs.start", [{"plan": ASK, "wait": False}] * size)
    until(lambda: line.ask("status")["questions"]["open"] == size)
    questions = line.ask("questions.list")["questions"]
    ask_all(line, "questions.answer", [{"question": q["question"], "action": "accept"} for q in questions])
    until(
        lambda: (
            not line.ask("runs.list", status="running")["runs"]
            + line.ask("runs.list", status="waiting")["runs"]
        )
    )


@pytest.fixture(scope="module")
def counted(tmp_path_factory):
    """A daemon, and a function that counts what Redis sends for some work."""
    folder = tmp_path_factory.mktemp("cost")
    with RedisServer(folder) as server, redis.Redis.from_url(server.url) as client:
        shop = Shop(folder).server(tools={"big": {"effect": "read", "ask": True}})
        with closing(Daemon(folder, {"store": server.url, "servers": {"shop": shop}}, fork=True)) as daemon:
            daemon.start()

            def sent_once(work):
                before = client.info("stats")["total_net_output_bytes"]
                work()
                return client.info("stats")["total_net_output_bytes"] - before

            # The least of several, since the daemon's upkeep reads too.
            yield daemon, lambda work: min(sent_once(work) for _ in range(5))


@pytest.fixture(scope="module")
def filled(counted):
    """As `counted`, with a connection to each of two namespaces."""
    daemon, bytes_read = counted
    lines = {name: daemon.connect(namespace=name) for name in SIZES}
    for name, line in lines.items():
        fill(line, SIZES[name])
    return lines, bytes_read


def late_page(method):
    def prepare(line, size):
        params = LISTINGS[method][2]
        cursor = line.ask(method, limit=size - 10, **params)["next"]
        return lambda: line.ask(method, limit=5, offset=cursor, **params)

    return prepare


def request(method, **params):
    return lambda line, size: lambda: line.ask(method, **params)


def event_of_a_watch(line, size):
    line.ask("state.watch", prefix="job/")

    def change():
        line.events.clear()
        line.ask("state.set", key="job/1", value=1)
        while not line.events:
            line.read()

    return change


def deleting_a_key_older_than_the_sessions(line, size):
    keys = (f"old/{n}" for n in range(5))
    return lambda: line.ask("state.delete", key=next(keys))


REQUESTS = {method: late_page(method) for method in LISTINGS} | {
    "runs by status": request("runs.list", status="failed"),
    "sessions by owner": request("sessions.list", owner="ann"),
    "questions by status": request("questions.list", status="declined"),
    "deleting a session": request("sessions.delete", session="none"),
    "forgetting an owner": request("memory.forget", owner="ann"),
    "deleting a hidden key": deleting_a_key_older_than_the_sessions,
    "a watch's event": event_of_a_watch,
}


@pytest.mark.parametrize("name", REQUESTS)
def test_request_reads_no_more_of_a_store_ten_times_the_size(filled, name):
    lines, bytes_read = filled
    small, large = (bytes_read(REQUESTS[name](lines[each], size)) for each, size in SIZES.items())
    assert large < 1.5 * small


FOR_A_MODEL = {
    "context.assemble": {},
    "context.explain": {"text": "Hello"},
    "handoff.open": {"task": "Count.", "budget": 1000},
}


@pytest.fixture(scope="module")
def with_hidden_keys(counted):
    """Connections to two namespaces, of which the second has five times the hidden keys."""
    lines = []
    for count in (500, 2500):
        line = counted[0].connect(namespace=f"hidden-{count}")
        for start in range(0, count, 500):
            writes = [{"key": f"job/{n}", "value": n, "hidden": True} for n in range(start, start + 500)]
            line.ask("state.commit", writes=writes)
        line.ask("sessions.append", session="s", messages=HELLO)
        line.ask("context.assemble", session="s")
        lines.append(line)
    return lines


@pytest.mark.parametrize("method", FOR_A_MODEL)
def test_request_for_a_model_reads_no_more_among_more_hidden_keys(counted, with_hidden_keys, method):
    def after_a_write(line):
        line.ask("state.set", key="job/1", value=1)
        line.ask(method, session="s", **FOR_A_MODEL[method])

    small, large = (counted[1](partial(after_a_write, line)) for line in with_hidden_keys)
    assert large < 1.5 * small


@pytest.mark.parametrize("method", LISTINGS)
def test_listing_pages_to_its_end_by_cursor_or_by_count(filled, method):
    line = filled[0]["small"]
    field, name, params = LISTINGS[method]
    whole = [each[name] for each in line.ask(method, **params)[field]]
    pages = [line.ask(method, limit=7, **params)]
    while "next" in pages[-1]:
        pages.append(line.ask(method, limit=7, offset=pages[-1]["next"], **params))

    assert len(whole) == SIZES["small"]
    assert [each[name] for page in pages for each in page[field]] == whole
    assert [each[name] for each in line.ask(method, offset=3, limit=2, **params)[field]] == whole[3:5]
    if method != "state.list":  # There any key is a place.
        assert line.refused(method, offset="nonsense").kind == "invalid_request"


def test_assembly_stores_only_the_state_that_it_lists_and_that_has_changed(daemon):
    running = daemon({})
    line = running.start()
    line.ask("state.set", key="large", value="x" * 100_000, hidden=True)
    line.ask(
        "state.commit", writes=[{"key": f"job/{n}", "value": "x" * 500, "hidden": True} for n in range(150)]
    )

    def stored():
        with closing(sqlite3.connect(running.state_dir / "store.db")) as db:
            return db.execute("SELECT sum(value_length) FROM records").fetchone()[0]

    def assemble(step):
        line.ask("state.set", session="chat", key="step", value=step)
        return line.ask("context.assemble", session="chat")["assembly"]

    first = assemble(1)
    before = stored()
    assemble(2)
    assert stored() - before < 60_000
    state = {entry["key"]: entry["value"] for entry in line.ask("context.get", assembly=first)["state"]}
    assert (len(state), state["step"], len(state["large"])) == (152, 1, 100_000)

    line.ask("state.commit", writes=[{"key": f"more/{n}", "value": n, "hidden": True} for n in range(1000)])
    assert len(line.ask("context.get", assembly=assemble(3))["state"]) == 1 + 200

"""Work that could hold up a daemon, for `neighbour.py`.

Each function takes a client and the daemon's folder, and prepares a job: a function that does the work, and
says whether its outcome is right. The servers are those of `rows/neighbours.py`.
"""

import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import count

import warmline
from warmline.base.locate import locate

MB = 2**20
serial = count()


def kind_of(work, *args, **options):
    """The kind of error that the work raises, or None."""
    try:
        work(*args, **options)
    except warmline.WarmlineError as error:
        return error.kind
    return None


def at_once(times, work):
    with ThreadPoolExecutor(times) as threads:
        return list(threads.map(work, range(times)))


def fill_state(client, keys, value, **options):
    for start in range(0, keys, 1000):
        client.state.commit([{"key": f"k{n}", "value": value, **options} for n in range(start, start + 1000)])


def run_with(client, first, args, **step):
    steps = {"a": first, "b": {"tool": "large__accept", "args": args, **step}}
    return client.run({"steps": steps, "output": 1})


def text_of(size):
    return {"tool": "large__text", "args": {"size": size}}


def doubling_path(client, folder):
    path = "|".join(["[@,@]"] * 40)
    return lambda: run_with(client, text_of(1), {"x": {"$from": "a", "path": path}}).status == "failed"


def repeated_text(client, folder):
    args = {"x": {"$text": [{"$from": "a"}] * 1000}}
    return lambda: run_with(client, text_of(MB), args).status == "failed"


def slow_pattern(client, folder):
    args = {"password": "abc def " * 5000}
    return lambda: kind_of(client.call, "large__accept", args) in ("invalid_args", "too_large")


def slow_selects(client, folder):
    handle = client.call("large__rows", {"count": 30_000}, max_tokens=50).handle

    def select(n):
        path = f"sort_by(rows[?state=='open' && contains(tags,'a')], &rank)[:{n + 1}]"
        return len(client.results.get(handle, path).value) == n + 1

    return lambda: all(at_once(18, select))


def pages(client, folder):
    handle = client.call("large__rows", {"count": 300_000}, select="rows[0]").handle

    def page(offset):
        return client.results.get(handle, "rows", offset=offset, limit=100).value[0]["id"] == offset

    return lambda: all(map(page, range(0, 10_000, 100)))


def full_memo(client, folder):
    def fetch():
        return len(client.call("large__memoized_rows", {"count": 2000, "n": next(serial)}).value["rows"])

    return lambda: all(fetch() == 2000 for _ in range(330))


def shared_arguments(client, folder):
    args = {"n": {"$from": "item"}, "body": {"$from": "a"}}

    def work():
        run = run_with(client, text_of(100 * 1024), args, for_each=list(range(300)))
        return client.runs.get(run.run).status == "succeeded"

    return work


def hidden_state(client, folder):
    fill_state(client, 5000, {"note": "x" * 80}, hidden=True)
    session = client.session("chat")

    def turn():
        session.state.set("step", next(serial))
        session.append({"role": "user", "content": "Go on."})
        return session.assemble(budget=2000).tokens.total > 0

    return lambda: all(turn() for _ in range(20))


def outgrown_windows(client, folder):
    socket = locate(folder / "warmline.yaml").socket

    def agent(n):
        with warmline.connect(socket=socket, namespace=f"agent-{n}") as own:
            session = own.session(f"chat-{next(serial)}")
            for _ in range(4):
                notes = [f"Order ORD-{next(serial):05} left depot {k} on day {n}." for k in range(40)]
                session.append({"role": "user", "content": "Where are my orders?"})
                session.append({"role": "assistant", "content": " ".join(notes)})
            session.append({"role": "user", "content": "Go on."})
            return 0 < session.assemble(budget=1500).tokens.total <= 1500

    return lambda: all(at_once(32, agent))


def erasure(client, folder):
    fill_state(client, 40_000, "x" * 900)

    def work():
        client.session("one").append({"role": "user", "content": "Hello."})
        client.session("one").delete()
        client.memory.forget(["none"])
        return not client.sessions.list()

    return work


def many_runs(client, folder):
    plan = {"steps": {"a": text_of(1)}}
    at_once(40, lambda _: [client.run(plan) for _ in range(1000)])
    return lambda: not any(client.runs.list("failed") for _ in range(20))


def many_connections(client, folder):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 4096), most))
    socket = locate(folder / "warmline.yaml").socket

    def work():
        with ExitStack() as clients:
            return all(clients.enter_context(warmline.connect(socket=socket)) for _ in range(1100))

    return work


def abandoned_greps(client, folder):
    (folder / "files/a.txt").write_text("word " * 40 + "!\n")

    def grep(_):
        args = {"pattern": rf"^(\w+\s?)+$(?#{next(serial)})", "glob": "a.txt"}
        return kind_of(client.call, "files__grep", args, timeout=1) == "timeout"

    return lambda: all(at_once(8, grep))


def endless_query(client, folder):
    sql = "with recursive c(x) as (select 1 union all select x + 1 from c) select count(*) from c"
    return lambda: kind_of(client.call, "sql__query", {"sql": sql}, timeout=2) == "timeout"


def big_watch(client, folder):
    for n in range(40_000):
        (folder / f"project/node_modules/p{n // 100}/d{n % 100}").mkdir(parents=True)
    config = folder / "warmline.yaml"
    settings = json.loads(config.read_text())

    def watch(paths):
        settings["servers"]["large"]["watch"] = paths
        config.write_text(json.dumps(settings))
        return client.reload().changed == ["large"]

    def work():
        started = watch(["project"])
        time.sleep(2)
        return started and watch([])

    return work

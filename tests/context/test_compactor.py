"""Where a compaction runs: a large one in a worker, whose limits never make it fail."""

import psutil

from tests.chat import turns
from tests.harness import until
from warmline.base.workers import PER_NAMESPACE

DOUBLING = "|".join(["[@,@]"] * 40)
ENDLESS = f"({DOUBLING}) == ({DOUBLING})"
SMALL = turns(0, 8)
LARGE = turns(0, 200)


def workers(running):
    children = psutil.Process(running.process.pid).children()
    return [child for child in children if "warmline.base.worker" in " ".join(child.cmdline())]


def start_compacting(line, messages):
    line.ask("sessions.append", session="s", messages=messages)
    return line.send("sessions.compact", session="s")


def has_shrunk(report):
    return report["after"] < report["before"]


def test_small_compaction_starts_no_worker(daemon):
    running = daemon({})
    line = running.start()
    assert has_shrunk(line.result(start_compacting(line, SMALL)))
    assert workers(running) == []


def test_large_compaction_runs_in_a_worker_beyond_the_time_for_a_path(daemon):
    running = daemon({"limits": {"work": 0.1}})
    line = running.start()
    assert has_shrunk(line.result(start_compacting(line, LARGE)))
    assert len(workers(running)) == 1


def test_compaction_outlives_its_worker(daemon):
    running = daemon({})
    line = running.start()
    request = start_compacting(line, LARGE)
    [worker] = until(lambda: workers(running), "a worker")
    worker.kill()
    assert has_shrunk(line.result(request))


def test_compaction_does_not_wait_for_its_namespaces_slow_paths(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}, "limits": {"work": "1h"}})
    line = running.start()
    handle = line.call("shop__echo", {"value": [1]}, select="[0]")["handle"]
    paths = [line.send("results.get", handle=handle, path=ENDLESS) for _ in range(PER_NAMESPACE)]
    until(lambda: len(workers(running)) == PER_NAMESPACE, "the namespace's turns to be taken")
    assert has_shrunk(line.result(start_compacting(line, LARGE)))
    for path in paths:
        line.cancel(path)
    assert {line.failure(path).kind for path in paths} == {"cancelled"}

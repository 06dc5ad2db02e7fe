"""Code that would never stop, or would take all there is, ends at a limit. Its workers are the daemon's."""

from contextlib import closing

import psutil
import pytest

from tests.harness import Daemon, alive, until
from tests.shop import Shop

LIMITS = {"steps": 300, "message": "1MB", "code": {"cpu": "300ms", "memory": "32MB"}}
SPIN = "while True:\n    pass"


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    config = {"limits": LIMITS, "drain": 0, "servers": {"shop": Shop(folder).server()}}
    with closing(Daemon(folder, config, fork=True)) as daemon:
        daemon.start()
        yield daemon
    assert [entry for entry in daemon.log() if "exception" in entry] == []


def workers(daemon):
    children = psutil.Process(daemon.process.pid).children()
    return [child for child in children if alive(child.pid) and child.name() == "monty"]


@pytest.mark.parametrize(
    ("code", "limit"),
    [
        ("try:\n    while True: pass\nfinally:\n    await shop__charge()", "limits.code.cpu"),
        ("try:\n    'x' * 10**12\nexcept BaseException:\n    await shop__charge()", "limits.code.memory"),
        ("list(range(10**6))", "limits.code.memory"),
        ("def f():\n    f()\nf()", "maximum recursion depth"),
        (
            "while True:\n    try:\n        print('x' * 999)\n    except BaseException:\n        pass",
            "printed",
        ),
        ("await asyncio.gather(*[shop__charge() for _ in range(10**6)])", "limits.steps"),
        ("while True:\n    await shop__square(n=1)", "limits.steps"),
        ("while True:\n    await asyncio.sleep(0)", "limits.steps"),
        ("while True:\n    try:\n        nope()\n    except NameError:\n        pass", "limits.steps"),
        ("import time\ntime.sleep(10**9)", "3,600 seconds"),
        ("x = 'x' * 900_000\nawait asyncio.gather(*[shop__charge(value=x) for _ in range(99)])", "memory"),
        ("x = [0]\nfor _ in range(60):\n    x = [x, x]\nx", "limits.message"),
        ("x = []\nfor _ in range(5000):\n    x = [x]\nawait shop__charge(value=x)", "limits.depth"),
    ],
)
def test_code_ends_at_a_stated_limit(limited, code, limit):
    line = limited.connect()
    report = line.run_code(code)
    assert report["status"] == "failed" and limit in report["error"]["message"], report["error"]
    assert Shop(limited.folder).calls("charge") == []
    assert line.run_code("1 + 1")["output"] == 2


def test_dead_worker_is_replaced_and_its_code_goes_on_without_repeating_a_write(limited):
    line = limited.connect()
    shop = Shop(limited.folder)
    run = line.run_code("await shop__count() + await shop__echo(value=10, gate='go')", wait=False)["run"]
    shop.received("echo")
    for worker in workers(limited):
        assert worker.environ() == {}
        worker.kill()
    shop.open("go")
    assert line.ask("runs.get", run=run, wait=True)["output"] == 11
    assert (len(shop.calls("count")), len(shop.calls("echo"))) == (1, 1)


def test_more_runs_than_workers_all_go_on(limited):
    line = limited.connect()
    shop = Shop(limited.folder)
    code = "await shop__upsert(value=inputs['n'], gate='many')"
    runs = [line.run_code(code, inputs={"n": n}, wait=False)["run"] for n in range(20)]
    shop.received("upsert", 20)
    assert len(workers(limited)) <= 16
    shop.open("many")
    assert [line.ask("runs.get", run=run, wait=True)["output"] for run in runs] == list(range(20))


def test_endless_loop_holds_up_nobody_and_does_not_outlive_a_killed_daemon(daemon):
    running = daemon({"limits": {"code": {"cpu": "1h"}}})
    line = running.start()
    assert workers(running) == []
    run = line.run_code(SPIN, wait=False)["run"]
    children = psutil.Process(running.process.pid).children
    until(lambda: any("-c" in child.cmdline() for child in children()), "the loop to be noticed")
    assert line.run_code("1 + 1")["output"] == 2
    assert line.ask("runs.get", run=run)["status"] == "running"

    started = children()
    running.kill()
    until(lambda: not any(alive(child.pid) for child in started), "the workers to end")

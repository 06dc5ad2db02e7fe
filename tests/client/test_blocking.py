import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import warmline
from tests.harness import until


def arrivals(folder):
    path = folder / "arrived"
    return path.read_text().splitlines() if path.exists() else []


def test_threads_call_in_parallel_and_each_gets_its_own_reply(place, tmp_path):
    names = [str(n) for n in range(12)]
    with warmline.connect(config=place.config) as wl, ThreadPoolExecutor(12) as pool:
        calls = [pool.submit(wl.call, "t__held_read", {"folder": str(tmp_path), "name": n}) for n in names]
        until(lambda: len(arrivals(tmp_path)) == 12, "all calls to be in flight")
        (tmp_path / "go").touch()
        assert [call.result().value for call in calls] == names
        assert list(pool.map(lambda n: wl.call("t__echo", {"value": n}).value, range(500))) == [*range(500)]


FORKS = """
import os, sys, warmline
wl = warmline.connect(config=sys.argv[1])
child = os.fork()
for n in range(300):
    assert wl.call("t__echo", {"value": [child, n]}).value == [child, n]
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) if child else 0)
"""


def test_parent_and_forked_child_share_a_client_without_warnings(place):
    command = [sys.executable, "-W", "error", "-c", FORKS, place.config]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_interrupt_cancels_the_call_upstream_and_spoils_no_other(place, tmp_path):
    def interrupt():
        until(lambda: arrivals(tmp_path), "the call")
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    # SIGINT itself is ignored when the tests run in the background.
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with warmline.connect(config=place.config) as wl, ThreadPoolExecutor() as pool:
        pool.submit(interrupt)
        with pytest.raises(KeyboardInterrupt):
            wl.call("t__held_read", {"folder": str(tmp_path)})
        signal.signal(signal.SIGUSR1, before)
        until((tmp_path / "cancelled").exists, "the tool to be cancelled")
        assert wl.call("t__echo", {"value": "next"}).value == "next"


def test_crash_mid_call_repeats_the_read_and_not_the_write(place, tmp_path, kill):
    with warmline.connect(config=place.config) as wl, ThreadPoolExecutor() as pool:
        read, write = (
            pool.submit(wl.call, f"t__held_{name}", {"folder": str(tmp_path), "name": name})
            for name in ("read", "write")
        )
        until(lambda: len(arrivals(tmp_path)) == 2, "both calls")
        kill(place)
        (tmp_path / "go").touch()
        assert read.result().value == "read"
        assert isinstance(write.exception(), warmline.OutcomeUnknown)
    assert sorted(arrivals(tmp_path)) == ["read", "read", "write"]

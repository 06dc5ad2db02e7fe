import subprocess
import sys

import psutil
import pytest

from tests.harness import SERVERS, alive, until

AGENT = """
import sys, warmline
with warmline.connect(config=sys.argv[1]) as wl:
    print(wl.call("shop__count").value, wl.call("shop__pid").value)
"""


@pytest.fixture
def stubborn(tmp_path, quirky):
    """A wrapper script's entry in a config, and a function that waits for the pids under it."""
    pids, seen = tmp_path / "pids", []

    def wrap(*, answers):
        script = tmp_path / "wrapper.sh"
        script.write_text(f'#!/bin/sh\necho $$ >> pids\n"{sys.executable}" -S "$@"\n')
        script.chmod(0o755)
        inner = quirky.server()["args"][1:] if answers else []
        return {"command": "./wrapper.sh", "args": [str(SERVERS / "stubborn.py"), *inner]}

    def family():
        until(lambda: pids.exists() and pids.read_text().count("\n") == 3, "three processes")
        seen.extend(psutil.Process(int(pid)) for pid in pids.read_text().split())
        return [process.pid for process in seen]

    yield wrap, family
    for process in filter(psutil.Process.is_running, seen):
        process.kill()


def test_two_agent_processes_share_one_server_process(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    pid = running.start().value("shop__pid")
    said = [subprocess.check_output([sys.executable, "-c", AGENT, running.config], text=True) for _ in "ab"]
    assert said == [f"1 {pid}\n", f"2 {pid}\n"]


@pytest.mark.parametrize("answers", [True, False], ids=["connected", "mid-handshake"])
def test_stop_leaves_no_process_behind(daemon, stubborn, answers):
    wrap, family = stubborn
    running = daemon({"servers": {"q": wrap(answers=answers)}})
    wl, pids = running.start(), family()
    if answers:
        assert wl.value("q__pid") in pids
    assert running.stop() == 0
    until(lambda: not any(map(alive, pids)), "every process to end", timeout=5)


@pytest.mark.parametrize("answers", [True, False], ids=["connected", "mid-handshake"])
def test_next_daemon_ends_what_a_killed_one_left(daemon, stubborn, answers):
    wrap, family = stubborn
    running = daemon({"servers": {"q": wrap(answers=answers)}})
    wl, pids = running.start(), family()
    if answers:
        assert wl.value("q__pid") in pids
    running.kill()
    assert all(map(alive, pids))
    running.configure({})
    running.start()
    until(lambda: not any(map(alive, pids)), "every process to end", timeout=5)


def test_removing_a_server_ends_its_descendants_and_no_others(serve, stubborn, quirky):
    wrap, family = stubborn
    wl = serve(q=wrap(answers=True), other=quirky.server())
    pids, other = family(), wl.value("other__pid")
    wl.ask("servers.remove", name="q")
    until(lambda: not any(map(alive, pids)), "every process to end", timeout=5)
    assert wl.value("other__pid") == other


def test_child_gets_its_own_environment_and_no_secret_of_the_daemons(daemon, quirky, tmp_path):
    (tmp_path / "inner").mkdir()
    server = quirky.server() | {"env": {"GIVEN": "${SHARED}"}, "cwd": "inner"}
    wl = daemon({"servers": {"q": server}}, env={"SHARED": "yes", "API_KEY": "no", "TZ": "UTC"}).start()
    found = wl.value("q__surroundings")
    assert (found["env"]["GIVEN"], found["env"]["TZ"], found["cwd"]) == (
        "yes",
        "UTC",
        str(tmp_path / "inner"),
    )
    assert "PATH" in found["env"]
    assert not {"API_KEY", "SHARED"} & found["env"].keys()


def test_banners_and_floods_are_logged_and_skipped(daemon, quirky):
    running = daemon({"servers": {"q": quirky.server(banner="Welcome to Quirky 1.0")}})
    wl = running.start()
    assert wl.value("q__flood", lines=100_000) == "done"
    assert wl.value("q__echo", value=1) == 1
    running.stop()
    lines = [entry["line"] for entry in running.log() if "line" in entry]
    assert "Welcome to Quirky 1.0" in lines
    assert 1 < len(lines) < 5000
    assert len(quirky.pids()) == 1

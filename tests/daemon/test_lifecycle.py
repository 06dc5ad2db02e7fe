import shutil
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from tests.harness import alive, until


@pytest.fixture
def made(daemon, shop):
    return daemon({"servers": {"shop": shop.server()}})


def launch(made):
    command = [sys.executable, "-m", "warmline.daemon", str(made.config)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def begin_stopping(made):
    made.process.terminate()
    until(lambda: not made.socket.exists(), "the socket to go")


def test_state_is_private_and_a_second_daemon_leaves_the_first_alone(made):
    pid = made.start().value("shop__pid")
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (made.state_dir, made.socket)]
    assert modes == [0o700, 0o600]
    second = launch(made)
    assert second.returncode == 3 and str(made.process.pid) in second.stderr
    assert made.connect().value("shop__pid") == pid


def test_daemon_of_another_config_does_not_take_a_live_socket(made, daemon, tmp_path):
    made.start()
    (tmp_path / "other").mkdir()
    second = launch(daemon({"socket": str(made.socket)}, tmp_path / "other"))
    assert second.returncode == 1 and "Another program listens" in second.stderr
    assert made.connect().ask("status")["pid"] == made.process.pid


def test_socket_left_by_a_killed_daemon_is_replaced(made):
    made.start().value("shop__count")
    made.kill()
    assert made.socket.is_socket()
    assert made.start().value("shop__count") == 1


def test_file_at_the_sockets_path_is_kept(made):
    made.state_dir.mkdir()
    made.socket.write_text("mine")
    result = launch(made)
    assert result.returncode == 1 and "not a socket" in result.stderr and "Traceback" not in result.stderr
    assert made.socket.read_text() == "mine"


def test_sigterm_drains_calls_and_runs_refuses_new_work_and_ends_every_child(made, shop):
    wl = made.start()
    call = wl.send("tools.call", tool="shop__charge", args={"value": 1, "gate": "call"})
    first = {"tool": "shop__charge", "args": {"value": 2, "gate": "run"}}
    second = {"tool": "shop__refund", "args": {"value": {"$from": "first"}}}
    wl.run({"steps": {"first": first, "second": second}}, wait=False)
    shop.received("charge", 2)
    children = psutil.Process(made.process.pid).children(recursive=True)
    begin_stopping(made)
    assert wl.refused("tools.call", tool="shop__count").kind == "unavailable"
    shop.open("call")
    assert wl.result(call)["value"] == 1
    shop.open("run")
    assert made.process.wait(20) == 0
    assert shop.values("refund") == [2] and shop.calls("count") == []
    assert children and not any(alive(child.pid) for child in children)


def test_replies_that_wait_for_a_slow_reader_are_delivered_before_the_exit(made):
    wl = made.start()
    wl.value("shop__big", size=1_000_000)
    ask = {"tool": "shop__big", "args": {"size": 1_000_000, "gate": "go"}}
    requests = [wl.send("tools.call", **ask) for _ in range(10)]
    wl.ask("hello")
    begin_stopping(made)
    (made.folder / "go").touch()
    until(lambda: not psutil.Process(made.process.pid).children(), "the servers to end")
    assert [len(wl.result(request)["value"]) for request in requests] == [1_000_000] * 10
    assert made.process.wait(20) == 0


@pytest.mark.parametrize("drain", ["1h", "100ms"])
def test_second_signal_or_the_end_of_the_drain_answers_what_is_left(daemon, shop, drain):
    made = daemon({"servers": {"shop": shop.server()}, "drain": drain})
    wl = made.start()
    pid = wl.value("shop__pid")
    write = wl.send("tools.call", tool="shop__charge", args={"gate": "never"})
    read = wl.send("tools.call", tool="shop__echo", args={"gate": "never"})
    run = wl.send("runs.start", plan={"steps": {"a": {"tool": "shop__charge", "args": {"gate": "never"}}}})
    shop.received("charge", 2)
    begin_stopping(made)
    if drain == "1h":
        made.process.send_signal(signal.SIGINT)
    assert wl.failure(write).kind == "outcome_unknown"
    assert wl.failure(read).kind == "cancelled"
    assert wl.result(run)["status"] == "running"
    assert made.process.wait(20) == 0 and not alive(pid)


def test_daemon_ends_when_its_state_folder_is_removed_and_spares_its_successor(daemon):
    first, second = daemon({}), daemon({})
    first.start()
    shutil.rmtree(first.state_dir)
    second.start()
    assert first.process.wait(30) == 0
    assert second.connect().ask("status")["pid"] == second.process.pid


def test_reload_picks_up_an_edited_tool_and_logs_rules_that_do_nothing(daemon, tmp_path):
    source = "from warmline_tools import Server\ns = Server('m')\n"
    source += "@s.tool\ndef f(n: int | None):\n    return n + {}\n"
    (tmp_path / "m.py").write_text(source.format(1))
    running = daemon(
        {"servers": {"m": {"python": "m.py", "tools": {"m__f": {"timeout": 5}, "f": {"ttl": 5}}}}}
    )
    wl = running.start()
    assert wl.value("m__f", n=1.0) == 2
    assert 'n: "x" is not of type "integer"' in wl.refused("tools.call", tool="m__f", args={"n": "x"}).message
    (tmp_path / "m.py").write_text(source.format(100))
    assert (wl.ask("reload")["changed"], wl.value("m__f", n=1)) == (["m"], 101)
    unmatched, useless = warnings = wl.ask("status")["servers"]["m"]["warnings"]
    assert "'m__f' of server 'm' matches no tool" in unmatched
    assert "'f' of server 'm' has a `ttl`, which does nothing on a write" in useless
    until(lambda: {line.get("error") for line in running.log()} >= set(warnings))

import json

import warmline
from tests.harness import alive, until
from tests.where import where
from warmline.base.locate import locate
from warmline.client import process


def test_status_and_stop_launch_nothing(cli):
    assert cli.json("status", status=1)["running"] is False
    assert cli.json("stop") == {"stopped": False}
    assert not (cli.folder / ".warmline").exists()


def test_daemon_starts_once_reloads_and_stops(cli):
    first = cli.json("start")
    assert first["started"] and cli.json("start") == first | {"started": False}
    (config := cli.folder / "warmline.yaml").write_text("servers: {gone: {command: no-such-program}}")
    reloaded = cli("reload", status=1)
    assert reloaded.stdout == "Reloaded: added gone.\n" and "no-such-program" in reloaded.stderr
    assert "no-such-program" in cli("tools").stderr
    config.write_text("sevrers: {}")
    assert "warmline.yaml:1:" in cli("reload", status=2).stderr
    shown = cli("status").stdout
    assert f"pid {first['pid']}" in shown and "gone" in shown
    assert cli.json("stop") == {"stopped": True}
    cli("start", status=2)


def test_reload_and_status_tell_of_idle_rules_and_of_edited_or_broken_code(cli):
    code, config = cli.folder / "mine.py", cli.folder / "warmline.yaml"
    code.write_text(
        "from warmline_tools import Server\ns = Server('m')\n@s.tool\ndef look() -> int: return 1\n"
    )
    assert "has no servers" in cli("call", "mine__look", status=1).stderr
    config.write_text("mine: {python: mine.py}")
    assert "indent it under `servers`" in cli("reload", status=2).stderr
    config.write_text("servers: {mine: {python: mine.py}}")
    assert cli("reload").stderr == ""

    config.write_text("servers: {mine: {python: mine.py, tools: {mine__look: {ttl: 5s}}}}")
    assert "matches no tool. Rules take the server's own names. Did you mean 'look'?" in cli("reload").stderr
    assert "mine__look" in cli("logs").stdout
    config.write_text("servers: {mine: {python: mine.py, tools: {look: {ttl: 5s}}}}")
    assert "does nothing on a write" in cli("reload").stderr

    code.write_text("def (")
    assert "`warmline reload` takes it up" in cli("status").stdout
    assert "SyntaxError" in cli("reload", status=1).stderr


def test_serve_stays_in_the_foreground_and_refuses_a_second(cli):
    with cli.spawn("serve") as child:
        try:
            until((cli.folder / ".warmline/socket").exists)
            assert str(child.pid) in cli("serve", status=1).stderr
        finally:
            child.terminate()
        child.communicate()
    assert child.returncode == 0


def test_serve_replaces_a_daemon_that_a_client_started_and_reload_brings_the_shells_variables(cli):
    config = cli.folder / "warmline.yaml"
    good = json.dumps({"servers": {"s": where("${TOKEN:-unset}")}})
    config.write_text(good)
    first = cli.json("start")["pid"]
    config.write_text("bad: 1")
    cli("serve", "--replace", status=2)
    assert alive(first)
    config.write_text(good)
    with cli.spawn("serve", "--replace") as service:
        try:
            until(lambda: process.holder(locate(config)) == service.pid, "the new daemon")
            cli("reload", env={"TOKEN": "new", "NOT_TEXT": "\udcff"})
            with warmline.connect(config=config) as wl:
                assert (wl.status().pid, wl.call("s__where").value["args"]) == (service.pid, ["new"])
        finally:
            service.terminate()
            service.communicate()


def test_client_of_another_version_says_so_once(shared_daemon, monkeypatch, caplog):
    monkeypatch.setattr("warmline.client.transport.blocking_socket.__version__", "99.0")
    for _ in range(2):
        warmline.connect(config=shared_daemon.config).close()
    [message] = caplog.messages
    assert f"99.0 is installed here, but the running daemon is {warmline.__version__}" in message
    assert f"warmline stop -c {shared_daemon.config}" in message

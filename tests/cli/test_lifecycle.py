from tests.harness import until


def test_status_and_stop_launch_nothing(cli):
    assert cli.json("status", status=1)["running"] is False
    assert cli.json("stop") == {"stopped": False}
    assert not (cli.folder / ".warmline").exists()


def test_daemon_starts_once_reloads_and_stops(cli):
    first = cli.json("start")
    assert first["started"] and cli.json("start") == first | {"started": False}
    (config := cli.folder / "warmline.yaml").write_text("servers: {gone: {command: no-such-program}}")
    assert cli("reload").stdout == "Reloaded: added gone.\n"
    assert "no-such-program" in cli("tools").stderr
    config.write_text("sevrers: {}")
    assert "warmline.yaml:1:" in cli("reload", status=2).stderr
    shown = cli("status").stdout
    assert f"pid {first['pid']}" in shown and "gone" in shown
    assert cli.json("stop") == {"stopped": True}
    cli("start", status=2)


def test_serve_stays_in_the_foreground_and_refuses_a_second(cli):
    with cli.spawn("serve") as child:
        try:
            until((cli.folder / ".warmline/socket").exists)
            assert str(child.pid) in cli("serve", status=1).stderr
        finally:
            child.terminate()
        child.communicate()
    assert child.returncode == 0

import signal
import subprocess
import sys
import time

import pytest

from tests.harness import until
from tests.redis_servers import RedisServer
from tests.servers.launch import status


def charge_together(lines, count):
    """No charge returns until all have arrived, so calls that took turns would never end."""
    calls = []
    for n in range(count):
        line = lines[n % len(lines)]
        calls.append((line, line.send("tools.call", tool="s__charge", args={"n": n, "together": count})))
    return calls


def assert_each_charged_once(service, calls):
    assert [line.result(call)["value"]["result"] for line, call in calls] == list(range(len(calls)))
    assert sorted(service["charges"]) == list(range(len(calls)))


@pytest.mark.parametrize("noticed_by", ["its clock", "a refusal"])
def test_50_concurrent_calls_across_an_expiry_cause_one_refresh(service, serve, noticed_by):
    wl = serve(s=service.config)
    if noticed_by == "its clock":
        service.control(lifetime=1)
    service.log_in(wl)
    wl.value("s__look")  # On a slow machine, this waits out a refresh that the handshake began.
    expired = time.time() + 1
    service.control(expire=True, lifetime=3600, refreshes=0, requests=[])
    old = f"Bearer {service['issued'][-2]}"
    if noticed_by == "its clock":
        until(lambda: time.time() > expired)
    assert_each_charged_once(service, charge_together([wl], 50))
    assert (service["refreshes"], service["reused"]) == (1, 0)
    if noticed_by == "its clock":
        assert service["requests"].count(["/mcp", old]) < 5  # The pool's own checks may have used it.


def check_two_daemons_share_one_refresh(service, daemon, tmp_path, settings):
    daemons = []
    for name in "ab":
        (tmp_path / name).mkdir()
        daemons.append(daemon(settings | {"servers": {"s": service.config}}, tmp_path / name))
        daemons[-1].fork = True
    a, b = lines = [each.start() for each in daemons]
    service.log_in(a)
    b.value("s__look")

    service.control(expire=True, hold_refresh=True, requests=[])
    old = f"Bearer {service['issued'][-2]}"
    calls = charge_together(lines, 10)
    until(lambda: service["requests"].count(["/mcp", old]) >= 20, "each call and its probe to be refused")
    service.control(hold_refresh=False)
    assert_each_charged_once(service, calls)
    assert (service["refreshes"], service["reused"]) == (1, 0)
    return daemons, a, b


def test_daemons_of_one_user_share_a_login_and_one_refresh(service, daemon, tmp_path):
    check_two_daemons_share_one_refresh(service, daemon, tmp_path, {})


def test_fleet_shares_a_login_and_one_refresh_and_its_backup_has_no_token(service, daemon, tmp_path):
    with RedisServer(tmp_path / "redis") as redis:
        daemons, a, b = check_two_daemons_share_one_refresh(service, daemon, tmp_path, {"store": redis.url})
        assert not (tmp_path / "state").exists()
        export = ["export", tmp_path / "backup", "-c", daemons[0].config]
        done = subprocess.run([sys.executable, "-m", "warmline", *export], capture_output=True, check=True)
        assert b"login" not in done.stdout.rpartition(b"):")[2]
        assert service["issued"][-1].encode() not in (tmp_path / "backup").read_bytes()

        a.ask("servers.logout", name="s")
        assert "warmline login s" in b.refused("tools.call", tool="s__charge", args={"n": 0}).message
        for each in daemons:
            each.stop()


def test_write_that_was_acted_on_is_not_repeated_for_a_401(service, serve):
    wl = serve(s=service.config)
    service.log_in(wl)
    for n, trick in enumerate(["acts_then_401", "acts_expires_then_401"]):
        service.control(trick=trick)
        assert wl.refused("tools.call", tool="s__charge", args={"n": n}).kind == "outcome_unknown"
    assert service["charges"] == [0, 1]


def test_refresh_outlives_its_caller_and_a_stop(service, daemon):
    running = daemon({"drain": 0, "servers": {"s": service.config}})
    wl = running.start()
    service.log_in(wl)
    service.control(expire=True, hold_refresh=True)
    call = wl.send("tools.call", tool="s__look")
    until(lambda: service["refreshes"])
    wl.cancel(call)
    assert wl.failure(call).kind == "cancelled"
    running.process.send_signal(signal.SIGTERM)
    until(lambda: any(line["event"] == "stopping" for line in running.log()))
    service.control(hold_refresh=False)
    running.process.wait(60)

    running.fork = False
    running.start().value("s__charge", n=1)
    assert (service["refreshes"], service["reused"]) == (1, 0)


def test_login_outlasts_outages_and_ends_only_when_the_service_ends_it(service, serve, tmp_path):
    wl = serve(s=service.config)
    service.log_in(wl)

    service.control(expire=True, token_status=503)
    failure = wl.refused("tools.call", tool="s__charge", args={"n": 0})
    assert (failure.kind, "HTTP 503" in failure.message) == ("unavailable", True)
    assert status(wl, "s")["state"] == "ready"

    [stored] = tmp_path.glob("state/*/*.json")
    stored.with_suffix(".new").mkdir()  # Nothing can be stored now.
    service.control(token_status=None)
    until(lambda: "result" in reply_to(wl, "s__charge", n=1))
    stored.with_suffix(".new").rmdir()
    until(lambda: service["issued"][-1] in stored.read_text())

    service.control(revoke=True)
    assert "warmline login s" in wl.refused("tools.call", tool="s__charge", args={"n": 2}).message
    assert status(wl, "s")["state"] == "needs_login"
    assert service["charges"] == [1]


def reply_to(wl, tool, **args):
    request = wl.send("tools.call", tool=tool, args=args)
    while request not in wl.replies:
        wl.read()
    return wl.replies.pop(request)

"""A run that may be what ends the daemon is given up, and one that gets on is not."""

import pytest

from warmline.runs.recoveries import Recoveries


@pytest.fixture
def fragile(daemon, shop):
    return daemon({"servers": {"shop": shop.server()}, "limits": {"recoveries": 1}, "drain": 0})


def test_run_that_never_gets_further_is_given_up_and_can_be_resumed(fragile, shop):
    plan = {"steps": {"a": {"tool": "shop__upsert", "args": {"value": 1, "gate": "open"}}}}
    fragile.start().run(plan, run="r", wait=False)
    for tries in (1, 2):
        shop.received("upsert", tries)
        fragile.kill()
        line = fragile.start()
    report = line.ask("runs.get", run="r", wait=True)
    assert (report["status"], report["steps"]["a"]["status"]) == ("needs_attention", "unknown")
    assert "limits.recoveries" in report["error"]["message"]
    assert len(shop.calls("upsert")) == 2
    shop.open("open")
    assert line.ask("runs.resume", run="r")["status"] == "succeeded"


def test_run_that_gets_further_between_crashes_goes_on(fragile, shop):
    steps = {
        "a": {"tool": "shop__upsert", "args": {"value": 1, "gate": "first"}},
        "b": {"tool": "shop__upsert", "args": {"value": {"$from": "a"}, "gate": "second"}},
    }
    fragile.start().run({"steps": steps}, run="r", wait=False)
    shop.received("upsert", 1)
    fragile.kill()
    shop.open("first")
    fragile.start()
    shop.received("upsert", 3)
    fragile.kill()
    shop.open("second")
    assert fragile.start().ask("runs.get", run="r", wait=True)["status"] == "succeeded"


def test_tries_slow_down_so_that_a_burst_of_crashes_counts_for_few():
    assert [Recoveries(count).delay for count in (0, 2, 3, 4, 8, 1000)] == [0, 0, 1, 2, 32, 60]

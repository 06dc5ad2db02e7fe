"""A model's call is one write, however its session is forked or cut."""

from tests.chat import answer, asks, user
from tests.harness import until

CHARGE = asks(("1", "shop__charge", {"value": {"zebra": 5}}))


def run(wl, session):
    results = wl.ask("sessions.run_tools", session=session)["results"]
    return [result.get("value") or result["error"]["kind"] for result in results]


def test_every_branch_gets_the_one_outcome_and_the_last_to_go_erases_it(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    wl = running.start()
    wl.ask("sessions.append", session="s", messages=[user("go"), CHARGE])
    wl.ask("sessions.checkpoint", session="s", name="asked")
    for name in ("first", "late", "idle"):
        wl.ask("sessions.fork", session="s", into=name)
    assert wl.refused("sessions.fork", session="s", into="late").kind == "conflict"
    assert run(wl, "first") == [{"zebra": 5}]
    wl.ask("sessions.delete", session="first")
    assert run(wl, "s") == [{"zebra": 5}]
    wl.ask("sessions.fork", session="s", into="named", at="asked")
    wl.ask("sessions.fork", session="s", into="whole")
    wl.ask("sessions.fork", session="whole", into="cut", at=2)
    wl.ask("sessions.truncate", session="s", length=2)
    wl.ask("sessions.append", session="late", messages=[user("well?")])
    wl.ask("sessions.truncate", session="late", length=2)
    for name in ("s", "named", "cut", "late"):
        assert run(wl, name) == [{"zebra": 5}], name
    assert len(shop.calls("charge")) == 1

    wl.ask("sessions.truncate", session="s", length=1)
    wl.ask("sessions.append", session="s", messages=[CHARGE])
    assert (run(wl, "s"), len(shop.calls("charge"))) == ([{"zebra": 5}], 2)

    for name in ("s", "named", "whole", "cut", "late", "idle"):
        wl.ask("sessions.delete", session=name)
    assert not any(b"zebra" in path.read_bytes() for path in running.state_dir.glob("store.db*"))


def test_cutting_off_the_callers_own_results_repeats_only_the_read(wl, shop):
    calls = asks(("1", "shop__charge", {}), ("2", "shop__get", {}))
    wl.ask("sessions.append", session="s", messages=[calls, answer("1", "done"), answer("2", "x")])
    wl.ask("sessions.truncate", session="s", length=1)
    assert (run(wl, "s"), shop.calls("charge")) == (["outcome_unknown", "old"], [])


def test_branch_that_waits_past_the_retention_of_keys_repeats_nothing(daemon, shop):
    wl = daemon({"servers": {"shop": shop.server()}, "retention": {"runs": "1s"}}).start()
    wl.ask("sessions.append", session="s", messages=[user("go"), CHARGE])
    wl.ask("sessions.fork", session="s", into="fork")
    assert run(wl, "s") == [{"zebra": 5}]
    wl.ask("sessions.delete", session="s")
    until(lambda: wl.ask("tools.call", tool="shop__count", key="expires")["value"] > 1)
    assert (run(wl, "fork"), len(shop.calls("charge"))) == ([{"zebra": 5}], 1)

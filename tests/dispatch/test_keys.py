import pytest


@pytest.fixture
def running(daemon, shop):
    return daemon({"servers": {"shop": shop.server()}})


def test_same_key_joins_the_call_and_then_returns_its_outcome_across_restarts(running, shop):
    wl = running.start()
    first, second = (
        wl.send("tools.call", tool="shop__count", args={"gate": "go"}, key="k") for _ in range(2)
    )
    shop.received("count")
    assert wl.refused("tools.call", tool="shop__count", key="k").kind == "conflict"
    wl.cancel(first)
    assert wl.failure(first).kind == "outcome_unknown"
    shop.open("go")
    assert wl.result(second) == {"value": 1, "cached": False}
    running.kill()
    wl = running.start()
    assert wl.call("shop__count", {"gate": "go"}, key="k")["value"] == 1
    assert wl.refused("tools.call", tool="shop__charge", args={"gate": "go"}, key="k").kind == "conflict"
    assert len(shop.calls()) == 1
    running.connect(namespace="other").call("shop__count", {"gate": "go"}, key="k")
    assert len({call["key"] for call in shop.calls()}) == 2


def test_crash_leaves_a_write_unknown_and_repeats_an_idempotent_call_with_its_key(running, shop):
    wl, args = running.start(), {"gate": "go", "value": 1}
    for tool in ("charge", "upsert"):
        wl.send("tools.call", tool=f"shop__{tool}", args=args, key=tool)
        shop.received(tool)
    running.kill()
    shop.open("go")
    wl = running.start()
    for _ in range(2):
        assert (
            wl.refused("tools.call", tool="shop__charge", args=args, key="charge").kind == "outcome_unknown"
        )
        assert wl.call("shop__upsert", args, key="upsert")["value"] == 1
    first, second = shop.calls("upsert")
    assert (first, len(shop.calls("charge"))) == (second, 1)


def test_failed_write_keeps_its_error_but_a_call_that_was_never_sent_frees_its_key(wl, shop):
    shop.open("broken")
    first = wl.refused("tools.call", tool="shop__charge", args={"fail_while": "broken"}, key="a")
    shop.shut("broken")
    again = wl.refused("tools.call", tool="shop__charge", args={"fail_while": "broken"}, key="a")
    assert (again.kind, again.message, len(shop.calls())) == ("tool_error", first.message, 1)
    assert wl.refused("tools.call", tool="shop__square", args={"n": "x"}, key="b").kind == "invalid_args"
    assert wl.call("shop__square", {"n": 2}, key="b")["value"] == 4


def test_cancelled_write_stays_unknown(wl, shop):
    call = wl.send("tools.call", tool="shop__charge", args={"gate": "never"}, key="k")
    shop.received("charge")
    wl.cancel(call)
    assert wl.failure(call).kind == "outcome_unknown"
    assert (
        wl.refused("tools.call", tool="shop__charge", args={"gate": "never"}, key="k").kind
        == "outcome_unknown"
    )
    assert len(shop.calls("charge")) == 1


def test_large_outcome_comes_back_whole(wl, shop):
    value = "x" * 400_000
    assert [wl.call("shop__charge", {"value": value}, key="k")["value"] for _ in range(2)] == [value] * 2
    assert len(shop.calls()) == 1

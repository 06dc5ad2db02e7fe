import os
import signal

from tests.harness import until


def test_bad_arguments_never_reach_the_tool(wl, shop):
    error = wl.refused("tools.call", tool="shop__square", args={"n": "three"})
    assert error.kind == "invalid_args"
    assert 'n: "three" is not of type "integer"' in error.message
    assert shop.calls() == []


def test_unknown_tool_offers_the_nearest(wl):
    for name in ("shop__sqare", "square"):
        error = wl.refused("tools.call", tool=name)
        assert (error.kind, "Did you mean 'shop__square'?" in error.message) == ("unknown_tool", True)


def test_arguments_are_never_interpreted(wl):
    args = {"a": {"$from": "inputs"}, "b": "${HOME}"}
    assert wl.call("shop__same", args)["value"] == args


def test_idempotent_call_is_sent_again_with_the_same_key(wl, shop):
    assert wl.value("shop__die_once") == "survived"
    first, second = (entry["key"] for entry in shop.calls("die_once"))
    assert first and first == second


def test_write_is_never_sent_again_after_a_lost_reply(serve, shop):
    wl = serve(shop=shop.server(tools={"die_once": {"effect": "write"}}))
    assert wl.refused("tools.call", tool="shop__die_once").kind == "outcome_unknown"
    assert wl.value("shop__count") == 1
    assert len(shop.calls("die_once")) == 1


def test_read_is_sent_again_after_a_lost_reply(wl, shop):
    pid = wl.value("shop__pid")
    read = wl.send("tools.call", tool="shop__echo", args={"value": 7, "gate": "go"})
    shop.received("echo")
    os.kill(pid, signal.SIGKILL)
    shop.received("echo", 2)
    shop.open("go")
    assert wl.result(read)["value"] == 7


def test_each_write_has_its_own_key_and_reads_have_none(wl, shop):
    wl.call("shop__count"), wl.call("shop__count"), wl.call("shop__echo")
    first, second, read = (entry["key"] for entry in shop.calls())
    assert first and second and first != second and read is None


def test_tool_errors_are_retried_only_when_asked(serve, shop):
    wl = serve(shop=shop.server(tools={"f*": {"retry": {"attempts": 4, "tool_errors": True}}}))
    assert wl.value("shop__flaky") == "worked"
    assert "out of stock" in wl.refused("tools.call", tool="shop__fail").message
    assert len(shop.calls("fail")) == 4


def test_read_that_times_out_or_is_cancelled_is_cancelled_upstream(wl, shop):
    assert wl.refused("tools.call", tool="shop__echo", args={"gate": "never"}, timeout=0.05).kind == "timeout"
    read = wl.send("tools.call", tool="shop__get", args={"gate": "never"})
    shop.received("get")
    wl.cancel(read)
    assert wl.failure(read).kind == "cancelled"
    shop.received("(cancelled)", 2)


def test_cancelled_write_is_unknown_if_sent_and_cancelled_if_not(serve, shop):
    wl = serve(shop=shop.server(concurrency=1))
    sent = wl.send("tools.call", tool="shop__charge", args={"gate": "never"})
    shop.received("charge")
    queued = wl.send("tools.call", tool="shop__charge")
    wl.cancel(queued)
    assert wl.failure(queued).kind == "cancelled"
    assert wl.refused("tools.call", tool="shop__charge", timeout="50ms").kind == "timeout"
    wl.cancel(sent)
    assert wl.failure(sent).kind == "outcome_unknown"
    assert len(shop.calls("charge")) == 1


def test_calls_past_concurrency_wait_their_turn_in_order(serve, shop):
    wl = serve(shop=shop.server(concurrency=2))
    wl.ask("tools.list")
    calls = [wl.send("tools.call", tool="shop__echo", args={"value": n, "gate": "go"}) for n in range(6)]
    shop.received("echo", 2)
    assert wl.ask("status")["servers"]["shop"]["in_flight"] == len(shop.calls()) == 2
    shop.open("go")
    assert [wl.result(call)["value"] for call in calls] == shop.values("echo") == list(range(6))


def test_write_goes_on_when_its_client_leaves(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    leaver, wl = running.start(), running.connect()
    leaver.send("tools.call", tool="shop__put", args={"value": "new", "gate": "go"})
    shop.received("put")
    leaver.close()
    shop.open("go")
    until(lambda: wl.call("shop__get") == {"value": "new", "cached": True})
    assert shop.calls("(cancelled)") == []

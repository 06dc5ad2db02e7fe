import pytest

import warmline
from tests.client.standin import DROP

RUN = {"run": "r", "status": "succeeded"}


def listed(effect):
    first = {"tools": [{"name": "other", "effect": "pure"}], "next": 1}
    return [first, {"tools": [{"name": "t", "effect": effect}]}]


def test_connection_found_dead_is_replaced_even_for_a_write(connect, standin):
    standin.answers["tools.call"] = [{"value": 1}]
    wl = connect(socket=standin.path, namespace="acme", token="k")
    standin.hang_up()
    assert wl.call("t").value == 1
    assert len(standin.sent("tools.call")) == 1
    assert standin.sent("hello") == [{"namespace": "acme", "token": "k"}] * 2


def test_write_turned_away_by_a_draining_daemon_goes_to_the_next(connect, standin):
    def drain(send, request):
        send(id=request, error={"code": 1, "message": "", "data": {"kind": "unavailable", "draining": True}})

    standin.answers["tools.call"] = [drain, {"value": 1}]
    assert connect(socket=standin.path).call("t").value == 1
    assert len(standin.sent("hello")) == 2


@pytest.mark.parametrize("effect", ["pure", "read"])
def test_call_that_only_reads_is_sent_again(connect, standin, effect):
    standin.answers |= {"tools.call": [DROP, {"value": 1}], "tools.list": listed(effect)}
    assert connect(socket=standin.path).call("t").value == 1


@pytest.mark.parametrize(
    "tools", [listed("write"), listed("idempotent"), listed("new"), [{"tools": []}], [DROP]]
)
def test_call_not_known_to_read_is_never_sent_again(connect, standin, tools):
    standin.answers |= {"tools.call": [DROP, {"value": 1}], "tools.list": list(tools)}
    wl = connect(socket=standin.path)
    with pytest.raises(warmline.OutcomeUnknown, match="tool 't'"):
        wl.call("t")
    assert len(standin.sent("tools.call")) == 1
    assert wl.call("t").value == 1


@pytest.mark.parametrize("method", ["servers.add", "runs.start", "from.the.future"])
def test_method_not_known_to_be_safe_is_never_sent_again(connect, standin, method):
    standin.answers[method] = [DROP, {}]
    with pytest.raises(warmline.OutcomeUnknown):
        connect(socket=standin.path).request(method)
    assert len(standin.sent(method)) == 1


def test_write_is_in_doubt_when_the_daemon_does_not_come_back(connect, standin):
    standin.answers["tools.call"] = [DROP]
    wl = connect(socket=standin.path)
    standin.path.unlink()
    with pytest.raises(warmline.OutcomeUnknown):
        wl.call("t")
    with pytest.raises(warmline.Unavailable, match="warmline start"):
        wl.call("t")


def test_read_that_always_drops_the_connection_is_given_up(connect, standin):
    standin.answers["status"] = [DROP]
    with pytest.raises(warmline.Unavailable):
        connect(socket=standin.path).status()
    assert len(standin.sent("status")) == 3


@pytest.mark.parametrize(("instance", "durable"), [("a", False), ("b", True)])
def test_run_is_sent_again_under_its_id_to_a_daemon_that_would_know_it(connect, standin, instance, durable):
    standin.answers["hello"] = [{"instance": name, "durable": durable} for name in ("a", instance)]
    standin.answers["runs.start"] = [DROP, RUN]
    assert connect(socket=standin.path).run({"steps": {}}).status == "succeeded"
    first, second = standin.sent("runs.start")
    assert first["run"] and first == second


@pytest.mark.parametrize(("before", "after"), [(False, False), (False, True), (True, False)])
def test_run_is_in_doubt_when_the_new_daemon_may_not_know_it(connect, standin, before, after):
    standin.answers["hello"] = [{"instance": "a", "durable": before}, {"instance": "b", "durable": after}]
    standin.answers["runs.start"] = [DROP, RUN]
    with pytest.raises(warmline.OutcomeUnknown) as caught:
        connect(socket=standin.path).run({"steps": {}})
    assert [params["run"] for params in standin.sent("runs.start")] == [caught.value.data["run"]]


def test_watch_makes_up_for_what_it_missed_and_repeats_nothing(connect, standin):
    def cut_off(send, request):
        steps = {"a": {"status": "running"}, "b": {"status": "pending"}}
        send(id=request, result={"run": "r", "status": "running", "steps": steps})
        send(method="event", params={"run": "r", "step": "a", "status": "succeeded", "at": 1})
        return DROP

    done = {"status": "succeeded"}
    standin.answers["runs.watch"] = [cut_off, RUN | {"steps": {"a": done, "b": done | {"items": [done]}}}]
    events = [(event.step, event.status) for event in connect(socket=standin.path).runs.watch("r")]
    assert events == [("a", "running"), *[(step, "succeeded") for step in ("a", "b[0]", "b", None)]]

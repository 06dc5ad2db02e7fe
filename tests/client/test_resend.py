import os

import pytest

import warmline
from tests.client.standin import DROP, HELLO

RUN = {"run": "r", "status": "succeeded"}


def failing(kind):
    return lambda send, request: send(id=request, error={"code": 1, "message": "", "data": {"kind": kind}})


def listed(effect):
    first = {"tools": [{"name": "other", "effect": "pure"}], "next": 1}
    return [first, {"tools": [{"name": "t", "effect": effect}]}]


def test_connection_found_dead_is_replaced_even_for_a_write(connect, standin):
    standin.answers["tools.call"] = [{"value": 1}]
    wl = connect(socket=standin.path, namespace="acme", token="k")
    standin.hang_up()
    assert wl.call("t").value == 1
    assert len(standin.sent("tools.call")) == 1
    assert standin.sent("hello") == [{"namespace": "acme", "token": "k", "workspace": os.getcwd()}] * 2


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


def with_rule(rule):
    return HELLO | {"resend": {"from.the.future": rule}}


@pytest.mark.parametrize(
    ("rule", "params"),
    [
        ({"effect": "read"}, {}),
        ({"effect": "idempotent"}, {}),
        ({"key": "order"}, {"order": "1"}),
        ({"ids": "rows"}, {"rows": [{"id": "1"}]}),
    ],
)
def test_method_new_to_the_client_is_sent_again_by_the_daemons_rule(connect, standin, rule, params):
    standin.answers |= {"hello": [with_rule(rule)], "from.the.future": [DROP, {"done": True}]}
    assert connect(socket=standin.path).request("from.the.future", params) == {"done": True}


@pytest.mark.parametrize(
    "hellos",
    [
        [with_rule({"key": "absent"})],
        [with_rule({"ids": "rows"})],
        [with_rule({"effect": "new"})],
        [with_rule({"key": ["order"]})],
        [with_rule({"key": "order"}), with_rule({"key": "order"}) | {"store": "other"}],
        [with_rule({"key": "order"}), HELLO],
        [{"version": "0", "instance": "a", "store": "s"}],
    ],
    ids=["no key", "no id", "new effect", "new shape", "other store", "other rule", "no rules"],
)
def test_request_that_does_not_meet_a_rule_of_both_daemons_is_not_sent_again(connect, standin, hellos):
    standin.answers |= {"hello": list(hellos), "from.the.future": [DROP, {}]}
    with pytest.raises(warmline.OutcomeUnknown):
        connect(socket=standin.path).request("from.the.future", {"order": "1", "rows": [{"id": "1"}, {}]})
    assert len(standin.sent("from.the.future")) == 1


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


def test_run_is_in_doubt_when_no_daemon_names_its_store(connect, standin):
    standin.answers["hello"] = [{name: value for name, value in HELLO.items() if name != "store"}]
    standin.answers["runs.start"] = [DROP, RUN]
    with pytest.raises(warmline.OutcomeUnknown) as caught:
        connect(socket=standin.path).run({"steps": {}})
    assert [params["run"] for params in standin.sent("runs.start")] == [caught.value.data["run"]]


@pytest.mark.parametrize("kind", ["unavailable", "overloaded", "denied"])
def test_refusal_of_a_repeat_does_not_say_that_the_first_did_nothing(connect, standin, kind):
    standin.answers["tools.call"] = [DROP, failing(kind)]
    with pytest.raises(warmline.OutcomeUnknown, match="key 'k'"):
        connect(socket=standin.path).call("t", key="k")


@pytest.mark.parametrize("kind", ["outcome_unknown", "unavailable", "internal", "from_the_future"])
def test_failure_that_may_leave_a_run_behind_names_it(connect, standin, kind):
    standin.answers["runs.start"] = [failing(kind)]
    with pytest.raises(warmline.WarmlineError) as caught:
        connect(socket=standin.path).run({"steps": {}})
    assert caught.value.kind == kind
    assert caught.value.data["run"] == standin.sent("runs.start")[0]["run"]


def test_run_that_the_next_daemon_does_not_know_is_in_doubt(connect, standin):
    standin.answers |= {"runs.start": [{"run": "r", "status": "running"}], "runs.get": [failing("not_found")]}
    with pytest.raises(warmline.OutcomeUnknown) as caught:
        connect(socket=standin.path).run({"steps": {}})
    assert caught.value.data["run"] == standin.sent("runs.start")[0]["run"]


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

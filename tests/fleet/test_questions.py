"""Questions are in Redis, so any daemon lists and answers them."""

from contextlib import closing

import pytest

from tests.fleet.fleet import Fleet
from tests.harness import until
from tests.shop import Shop

pytestmark = pytest.mark.slow

PAY = {"tool": "shop__charge", "args": {"value": 500}}


@pytest.fixture(scope="module")
def fleet(folder, redis):
    servers = {"shop": Shop(folder).server(tools={"charge": {"ask": True}})}
    with closing(Fleet(folder, [redis.url] * 2, servers)) as made:
        yield made
    assert made.faults() == []


def open_question(line):
    [question] = until(lambda: line.ask("questions.list")["questions"], "a question")
    return question["question"]


def test_call_that_waits_on_one_daemon_is_approved_on_another(a, b, shop):
    waiting = a.send("tools.call", **PAY)
    b.ask("questions.answer", question=open_question(b), action="accept")

    assert a.result(waiting)["value"] == 500
    assert len(shop.calls("charge")) == 1


def test_one_acceptance_covers_one_of_two_daemons_calls(a, b, shop):
    question = a.refused("tools.call", **PAY, wait=False).data["question"]
    assert b.refused("tools.call", **PAY, wait=False).data["question"] == question
    a.ask("questions.answer", question=question, action="accept")
    assert b.refused("questions.answer", question=question, action="decline").kind == "conflict"

    assert b.ask("tools.call", **PAY, wait=False)["value"] == 500
    assert a.refused("tools.call", **PAY, wait=False).data["question"] != question
    assert len(shop.calls("charge")) == 1


def test_waiting_run_is_taken_over_with_its_question(fleet, a, b, shop):
    a.run({"steps": {"pay": PAY}}, run="r", wait=False)
    until(lambda: b.ask("runs.get", run="r")["status"] == "waiting", "the run to wait")
    question = open_question(b)
    fleet.daemons[0].kill()

    b.ask("questions.answer", question=question, action="accept")
    assert b.ask("runs.get", run="r", wait=True)["status"] == "succeeded"
    assert len(shop.calls("charge")) == 1


def test_waiting_code_is_replayed_by_the_daemon_that_takes_it_over(a, b, fleet, shop):
    code = "import random\nawait shop__count()\nawait shop__charge(value=random.random())"
    a.run_code(code, run="r", wait=False)
    until(lambda: b.ask("runs.get", run="r")["status"] == "waiting", "the run to wait")
    [question] = b.ask("questions.list")["questions"]
    fleet.daemons[0].kill()

    b.ask("questions.answer", question=question["question"], action="accept")
    assert b.ask("runs.get", run="r", wait=True)["output"] == question["args"]["value"]
    assert [call["tool"] for call in shop.calls()] == ["count", "charge"]

"""`tools.usage` and `/metrics` agree with what the server was sent, and with what callers were given."""

from collections import Counter
from contextlib import closing

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.control.conftest import answer
from tests.harness import Daemon
from tests.shop import Shop
from tests.web import fetch
from warmline.dispatch import usage
from warmline.dispatch.usage import ToolName, UsageTable

RULES = {
    "put": {"deny": "value == 'secret'"},
    "count": {"deny": True},
    "refund": {"ask": True},
    "flaky": {"retry": {"attempts": 3, "tool_errors": True}},
    "pid": {"cache_version": "1", "effect": "pure"},
}


def config(folder, **settings):
    servers = {"shop": Shop(folder).server(tools=RULES, **settings), "dead": {"command": "false"}}
    return {"servers": servers, "http": {"listen": "127.0.0.1:0", "tokens": [{"token": "t", "admin": True}]}}


class Counts:
    def __init__(self, daemon):
        self.daemon = daemon
        self.line = daemon.connect()
        self.shop = Shop(daemon.folder)
        self.url = self.line.ask("status")["url"]
        self.before = self.read()

    def read(self):
        counts = Counter()
        for tool in self.line.ask("tools.usage")["tools"]:
            numbers = {key: tool[key] for key in ("calls", "retries", "hits")} | tool["error_kinds"]
            assert tool["errors"] == sum(tool["error_kinds"].values())
            counts.update({(tool["name"], key): number for key, number in numbers.items()})
        assert +counts == +self.metrics()
        return counts

    def metrics(self):
        keys = {"seconds_count": "calls", "retries_total": "retries", "hits_total": "hits"}
        text = fetch(self.url, "/metrics", headers={"Authorization": "Bearer t"})[2].decode()
        counts = Counter()
        for family in text_string_to_metric_families(text):
            for name, labels, value, *_ in family.samples:
                key = keys.get(name.removeprefix("warmline_call_")) or labels.get("kind")
                if key and "tool" in labels:
                    counts[labels["tool"], key] = value
        return counts

    def added(self):
        """By tool, what was counted since the test began."""
        now = self.read()
        assert not self.before - now
        found = {}
        for (tool, key), number in (now - self.before).items():
            found.setdefault(tool, {})[key] = number
        return found


@pytest.fixture(scope="module")
def counting(tmp_path_factory):
    folder = tmp_path_factory.mktemp("counts")
    with closing(Daemon(folder, config(folder), fork=True)) as running:
        running.start().call("shop__echo")
        yield running


@pytest.fixture
def counts(counting):
    return Counts(counting)


def five_equal_calls(counts, tool, args):
    """They are all in flight together on return, since a connection's requests start in order."""
    line = counts.line
    requests = [line.send("tools.call", tool=tool, args=args) for _ in range(5)]
    line.call("shop__echo")
    return requests


def test_each_caller_of_a_shared_failure_is_an_error_and_none_a_hit(counts):
    memo_hits = counts.line.ask("status")["memo"]["hits"]
    requests = five_equal_calls(counts, "shop__same", {"gate": "failing", "fail_after_gate": True})
    counts.shop.open("failing")
    assert [counts.line.failure(request).kind for request in requests] == ["tool_error"] * 5
    assert counts.added()["shop__same"] == {"calls": 1, "tool_error": 5}
    assert counts.line.ask("status")["memo"]["hits"] == memo_hits


def test_those_who_join_a_success_are_hits(counts):
    requests = five_equal_calls(counts, "shop__square", {"n": 3, "gate": "joined"})
    counts.shop.open("joined")
    assert [counts.line.result(request)["value"] for request in requests] == [9] * 5
    assert counts.added()["shop__square"] == {"calls": 1, "hits": 4}


def test_timeout_of_a_memoized_tool_is_an_error(counts):
    counts.line.refused("tools.call", tool="shop__get", args={"gate": "never"}, timeout=0.05)
    counts.line.call("shop__echo")
    assert counts.added()["shop__get"]["timeout"] == 1


def test_each_attempt_is_counted_and_a_retry_that_worked_is_no_error(counts):
    assert counts.line.value("shop__flaky") == "worked"
    counts.line.refused("tools.call", tool="shop__flaky", args={"fail_while": "warmline.yaml"})
    assert len(counts.shop.calls("flaky")) == 5
    assert counts.added() == {"shop__flaky": {"calls": 5, "retries": 3, "tool_error": 1}}


@pytest.mark.parametrize(
    ("tool", "args", "counted_as", "kind"),
    [
        ("shop__square", {"n": "many"}, "shop__square", "invalid_args"),
        ("shop__put", {"value": "secret"}, "shop__put", "denied"),
        ("shop__count", {}, "shop__count", "denied"),
        ("warmline__call", {"tool": "shop__count"}, "shop__count", "denied"),
        ("shop__made_up", {}, "shop__(unlisted)", "unknown_tool"),
        ("made-up", {}, "(unlisted)", "unknown_tool"),
        ("dead__query", {}, "dead__(unlisted)", "unavailable"),
    ],
)
def test_refused_call_is_an_error_and_is_not_counted_as_sent(counts, tool, args, counted_as, kind):
    assert counts.line.refused("tools.call", tool=tool, args=args).kind == kind
    assert counts.added() == {counted_as: {kind: 1}}


def test_call_that_waits_for_a_person_is_counted_when_it_ends(counts):
    request = counts.line.send("tools.call", tool="shop__refund")
    answer(counts.line, "decline")
    counts.line.failure(request)
    assert counts.added() == {"shop__refund": {"denied": 1}}


def test_repeat_under_a_key_is_a_hit(counts):
    for _ in range(3):
        counts.line.call("shop__charge", key="order-17")
    assert counts.added() == {"shop__charge": {"calls": 1, "hits": 2}}


def test_own_tools_are_counted_and_a_plan_that_failed_is_an_error(counts):
    counts.line.call("warmline__run_plan", {"plan": {"steps": {"a": {"tool": "shop__fail"}}}})
    counts.line.refused("tools.call", tool="warmline__read_result", args={})
    assert counts.added() == {
        "warmline__run_plan": {"calls": 1, "tool_error": 1},
        "warmline__read_result": {"invalid_args": 1},
        "shop__fail": {"calls": 1, "tool_error": 1},
    }


def test_counts_outlast_a_reload_and_a_stored_result_is_a_hit(counts):
    counts.line.call("shop__pid")
    counts.line.refused("tools.call", tool="warmline__read_result", args={})
    changed = config(counts.daemon.folder, env={"CHANGED": "1"})
    counts.daemon.configure(changed | {"tools": {"warmline__run_plan": {"ask": True}}})
    assert counts.line.ask("reload")["changed"] == ["shop"]
    counts.line.call("shop__echo")
    assert counts.line.call("shop__pid")["cached"]
    assert counts.added() == {
        "shop__pid": {"calls": 1, "hits": 1},
        "shop__echo": {"calls": 1},
        "warmline__read_result": {"invalid_args": 1},
    }


def test_call_that_never_reached_its_server_is_not_counted_as_sent(daemon, shop):
    line = daemon({"servers": {"shop": shop.server(concurrency=1)}}).start()
    line.send("tools.call", tool="shop__charge", args={"gate": "full"})
    shop.received("charge")
    assert line.refused("tools.call", tool="shop__echo", timeout=0.05).kind == "timeout"
    [echo] = line.ask("tools.usage")["tools"]
    shop.open("full")
    assert (echo["name"], echo["calls"], echo["errors"]) == ("shop__echo", 0, 1)


def test_only_so_many_tools_that_are_gone_keep_their_counts(monkeypatch):
    monkeypatch.setattr(usage, "MAX_GONE", 1)
    table = UsageTable()
    names = [ToolName("s", name, name) for name in ("listed", "older", "newer")]
    for name in names:
        table.of(name).hits += 1
    table.retire(names[1:])
    assert [name.name for name, _ in table.used()] == ["listed", "newer"]

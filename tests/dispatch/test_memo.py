import os
import signal
import time
import tracemalloc

import pytest

from tests.deadlines import late_call, short_timeouts
from tests.harness import until
from warmline.base import values


def test_undeclared_call_is_sent_each_time(wl):
    assert [wl.call("shop__count") for _ in range(2)] == [
        {"value": 1, "cached": False},
        {"value": 2, "cached": False},
    ]


def test_pure_result_is_memoized_and_writes_leave_it_alone(serve, shop):
    wl = serve(shop=shop.server())
    assert wl.call("shop__square", {"n": 3}) == {"value": 9, "cached": False}
    wl.call("shop__put", {"value": "new"})
    assert wl.call("shop__square", {"n": 3}) == {"value": 9, "cached": True}
    assert len(shop.calls("square")) == 1
    assert wl.ask("status")["memo"].items() >= {"hits": 1, "misses": 1}.items()


def test_read_is_memoized_only_with_a_ttl_and_only_that_long(daemon, shop):
    running = daemon({})
    wl = running.start()
    for ttl in short_timeouts():
        running.configure({"servers": {"shop": shop.server(tools={"get": {"ttl": ttl}})}})
        wl.ask("reload")
        assert [wl.call("shop__echo")["cached"] for _ in range(2)] == [False, False]
        args = {"round": ttl}
        asked = time.monotonic()
        cached = [wl.call("shop__get", args)["cached"] for _ in range(2)]
        if time.monotonic() - asked < ttl:
            break
    assert cached == [False, True]
    time.sleep(ttl)  # The entry's time must pass.
    assert not wl.call("shop__get", args)["cached"]
    assert [call["args"] for call in shop.calls("get")].count(args) == 2


def test_fresh_passes_the_memo_by_and_renews_it(wl, shop):
    wl.call("shop__get")
    assert not wl.call("shop__get", fresh=True)["cached"]
    assert wl.call("shop__get")["cached"]
    assert len(shop.calls("get")) == 2


def test_read_after_a_write_is_fresh_in_every_namespace(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    writer, reader = running.start(), running.connect(namespace="other")
    assert reader.value("shop__get") == "old"
    writer.value("shop__put", value="new")
    assert reader.call("shop__get") == {"value": "new", "cached": False}


def test_read_that_overlaps_a_write_is_neither_memoized_nor_joined(wl, shop):
    first = wl.send("tools.call", tool="shop__get", args={"gate": "go"})
    shop.received("get")
    wl.value("shop__echo")  # By now the first read has taken its answer.
    wl.value("shop__put", value="new")
    second = wl.send("tools.call", tool="shop__get", args={"gate": "go"})
    shop.received("get", 2)
    shop.open("go")
    wl.result(first)
    assert wl.result(second)["value"] == "new"
    assert wl.value("shop__get", gate="go") == "new"


def test_write_that_timed_out_keeps_reads_fresh_until_its_reply_comes(wl, shop):
    late = late_call(wl, "shop__put", {"value": "new", "gate": "go"})
    assert late.kind == "outcome_unknown"
    assert [wl.call("shop__get") for _ in range(2)] == [{"value": "old", "cached": False}] * 2
    shop.open("go")
    cached = until(lambda: (answer := wl.call("shop__get"))["cached"] and answer, "memoizing to resume")
    assert cached["value"] == "new"
    assert len(shop.calls("put")) == 1


def test_quarantine_ends_by_itself(serve, shop):
    wl = serve({"memo": {"quarantine": "100ms"}}, shop=shop.server())
    wl.ask("tools.list")
    assert late_call(wl, "shop__put", {"value": 1, "gate": "never"}).kind == "outcome_unknown"
    assert until(lambda: wl.call("shop__get")["cached"], "the quarantine to pass")


def test_quarantine_ends_when_the_writers_process_is_dead(wl):
    assert late_call(wl, "shop__put", {"value": 1, "gate": "never"}).kind == "outcome_unknown"
    os.kill(wl.value("shop__pid"), signal.SIGKILL)
    assert until(lambda: wl.call("shop__get")["cached"], "memoizing to resume")


def test_write_drops_the_reads_of_servers_on_its_machine_or_at_its_origin(serve, shop, quirky):
    here, there = quirky.server("mcp")["url"], quirky.server("mcp")["url"]
    memoized = {"tools": {"pid": {"ttl": 600}}}
    wl = serve(
        a=shop.server(tools={"charge": {"invalidates": ["far__p*"], "keeps": ["a__get"]}}),
        b=shop.server(),
        near={"url": f"{here}/one"} | memoized,
        twin={"url": f"{here}/two".replace("127.0.0.1", "localhost")} | memoized,
        far={"url": there} | memoized,
    )
    reads = ["a__get", "b__get", "near__pid", "twin__pid", "far__pid"]

    def dropped_by(write):
        for read in reads:
            wl.call(read)
        wl.call(write)
        return [read for read in reads if not wl.call(read)["cached"]]

    assert dropped_by("a__count") == ["a__get", "b__get"]
    assert dropped_by("a__charge") == ["b__get", "far__pid"]
    assert dropped_by("near__write_echo") == ["near__pid", "twin__pid"]


def test_ttl_counts_the_time_that_the_machine_slept(daemon, shop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, time\n"
        "wall = time.time\n"
        f"time.time = lambda: wall() + 3600 * os.path.exists({str(tmp_path / 'slept')!r})\n"
    )
    wl = daemon({"servers": {"shop": shop.server()}}, env={"PYTHONPATH": str(tmp_path)}).start()
    assert [wl.call("shop__get")["cached"] for _ in range(2)] == [False, True]
    shop.open("slept")
    assert [wl.call("shop__get")["cached"] for _ in range(2)] == [False, True]


def test_error_is_not_memoized(wl):
    assert wl.refused("tools.call", tool="shop__flaky").kind == "tool_error"
    assert wl.call("shop__flaky") == {"value": "worked", "cached": False}


def test_namespaces_and_types_never_share_an_entry_but_key_order_does(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    wl = running.start()
    for value in (1, 1.0, True, "1"):
        answer = wl.call("shop__same", {"a": value, "b": {"x": 1, "y": 2}})
        assert not answer["cached"]
        assert type(answer["value"]["a"]) is type(value)
    assert wl.call("shop__same", {"b": {"y": 2, "x": 1}, "a": 1})["cached"]
    assert not running.connect(namespace="other").call("shop__same", {"a": 1, "b": {"x": 1, "y": 2}})[
        "cached"
    ]


def test_equal_calls_merge_and_survive_the_first_being_cancelled(wl, shop):
    first, *others = (
        wl.send("tools.call", tool="shop__square", args={"n": 4, "gate": "go"}) for _ in range(3)
    )
    shop.received("square")
    wl.cancel(first)
    assert wl.failure(first).kind == "cancelled"
    shop.open("go")
    assert [wl.result(other)["value"] for other in others] == [16, 16]
    assert [entry["tool"] for entry in shop.calls()] == ["square"]


def test_merged_calls_keep_their_own_deadlines(wl, shop):
    hasty = wl.send("tools.call", tool="shop__square", args={"n": 4, "gate": "go"}, timeout="200ms")
    patient = wl.send("tools.call", tool="shop__square", args={"n": 4, "gate": "go"})
    assert wl.failure(hasty).kind == "timeout"
    shop.open("go")
    assert wl.result(patient)["value"] == 16


def test_least_recently_used_entry_goes_when_the_memo_is_full(serve, shop):
    wl = serve({"memo": {"max_size": "25KB"}}, shop=shop.server())
    for size in (10_000, 10_001, 10_000, 10_002, 30_000):
        wl.call("shop__big", {"size": size})
    assert wl.ask("status")["memo"]["size"] <= 25 * 1024
    assert [wl.call("shop__big", {"size": n})["cached"] for n in (10_000, 10_002, 10_001)] == [
        True,
        True,
        False,
    ]


def test_memo_clear_drops_what_the_globs_match(wl):
    wl.call("shop__get"), wl.call("shop__square", {"n": 2})
    assert wl.ask("memo.clear", tools=["*__sq*"]) == {"dropped": 1}
    assert wl.call("shop__get")["cached"]
    assert wl.ask("memo.clear") == {"dropped": 1}


def test_pure_entries_go_when_the_server_restarts(wl):
    wl.call("shop__square", {"n": 2})
    os.kill(pid := wl.value("shop__pid"), signal.SIGKILL)
    until(lambda: wl.value("shop__pid") != pid)
    assert not wl.call("shop__square", {"n": 2})["cached"]


@pytest.mark.parametrize("watched", ["data", "data/note.txt"])
def test_change_under_a_watched_path_drops_reads(serve, shop, tmp_path, watched):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/note.txt").write_text("0")
    wl = serve(shop=shop.server(watch=[watched]))
    for round_ in "123":
        until(lambda: wl.call("shop__get")["cached"])
        (tmp_path / "draft").write_text(round_)
        (tmp_path / "draft").replace(tmp_path / "data/note.txt")
        assert until(lambda: not wl.call("shop__get")["cached"], "the change to be noticed")


@pytest.mark.parametrize(
    "value",
    [
        [{"id": n, "state": "open", "tags": ["a", "b"]} for n in range(5000)],
        {f"key {n}": n / 7 for n in range(5000)},
        [[] for _ in range(5000)],
        ["x" * 100_000 + "\N{GRINNING FACE}"],
    ],
)
def test_entry_counts_for_the_memory_that_it_takes(value):
    data = values.encode(value)
    tracemalloc.start()
    try:
        decoded = values.decode(data)
        taken, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 0.9 * taken < values.memory_size(decoded) < 1.5 * taken


def test_expired_entries_go_without_being_asked_for(serve, shop):
    wl = serve(shop=shop.server(tools={"big": {"effect": "read", "ttl": "200ms"}}))
    wl.call("shop__big", {"size": 10})
    until(lambda: wl.ask("status")["memo"] == {"hits": 0, "misses": 1, "size": 0, "entries": 0})

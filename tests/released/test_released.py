"""What a release stored opens whole in today's daemon. `make.py` wrote the fixtures, as `usage.py` says.

The tests share one daemon for each way of opening, and each changes things that no other looks at.
"""

import json
from collections import Counter
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests import chat
from tests.harness import until
from tests.redis_servers import RedisServer
from tests.released import redis_dump
from tests.released.project import Project
from tests.released.usage import HELD, ROWS, interrupted_plan

pytestmark = pytest.mark.slow

RELEASE = Path(__file__).parent / "f79abef"
WAYS = {
    "state-folder": ("sqlite", "sqlite"),
    "redis": ("redis", "redis"),
    "backup-into-sqlite": ("backup", "sqlite"),
    "backup-into-redis": ("backup", "redis"),
}
"""What the release wrote, and the store that today's daemon uses."""


class Upgraded:
    """Today's daemon in the release's project folder. The server `archive` is down, if its list is stored."""

    def __init__(self, project, record):
        self.project = project
        self.names = record["names"]
        self.questions = record["questions"]
        self.wl = project.daemon.start()
        self.answers = project.answers(self.questions)

    def sent(self, name):
        """What the release and today's daemon together have sent of the values `name/...`, by tool."""
        calls = [(call["tool"], str(call["args"].get("value"))) for call in self.project.shop.calls()]
        prefix = f"{name}/"
        return Counter(
            f"{tool} {text.removeprefix(prefix)}" for tool, text in calls if text.startswith(prefix)
        )

    def keys(self, tool, value):
        return [call["key"] for call in self.project.shop.calls(tool) if call["args"].get("value") == value]

    def files_holding(self, text):
        files = [path for path in self.project.daemon.state_dir.rglob("*") if path.is_file()]
        return [path.name for path in files if text.lower().encode() in path.read_bytes().lower()]


@contextmanager
def upgrade(folder, source, store, restore_options=("--carry-on",)):
    fixture = "redis" if source == "redis" else "sqlite"
    with ExitStack() as stack:
        stack.enter_context(ZipFile(RELEASE / f"{fixture}.zip")).extractall(folder)
        url = None
        if store == "redis":
            url = stack.enter_context(RedisServer(folder / "redis")).url
        project = Project(folder, url)
        project.undo_folder.with_name("site").rename(project.undo_folder)
        (folder / "site/page.txt").chmod(0o644)  # An undo checks the mode, which a zip does not keep.
        project.install("shop")
        project.shop.open(HELD)
        if source == "redis":
            redis_dump.load(url, (folder / "redis.json").read_text())
        if source == "backup":
            for path in project.daemon.state_dir.glob("store.db*"):
                path.unlink()
            project.command("restore", "backup", *restore_options)
            project.install("archive")  # A backup holds no tool lists.
        stack.enter_context(closing(project.daemon))
        yield Upgraded(project, json.loads((RELEASE / f"{fixture}.json").read_text()))
    assert [line for line in project.daemon.log() if "exception" in line] == []


@pytest.fixture(scope="module", params=WAYS)
def today(request, tmp_path_factory):
    with upgrade(tmp_path_factory.mktemp("released"), *WAYS[request.param]) as upgraded:
        yield upgraded


def differences(then, now, where):
    """Where `now` does not say what `then` did. It may have fields that are new."""
    if isinstance(then, dict) and isinstance(now, dict):
        for key, value in then.items():
            if key in now:
                yield from differences(value, now[key], f"{where}.{key}")
            else:
                yield f"{where} has lost {key!r}: {now!r:.300}"
    elif isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        for index, pair in enumerate(zip(then, now, strict=True)):
            yield from differences(*pair, f"{where}[{index}]")
    elif repr(then) != repr(now):
        yield f"{where} was {then!r:.300}, and is {now!r:.300}"


def statuses(report):
    return {name: step["status"] for name, step in report["steps"].items()}


def test_everything_reads_back_as_the_release_gave_it(today):
    found = []
    for question, answer in zip(today.questions, today.answers, strict=True):
        found += differences(question["answer"], answer, f"{question['method']} {question['params']!r:.80} ")
    assert found == []


def test_thinking_whose_request_is_not_known_is_left_out_in_forks_too(today):
    today.wl.ask("sessions.fork", session="anthropic", into="anthropic-again")
    request = today.wl.ask("context.assemble", session="anthropic-again", format="anthropic")
    assert [block["type"] for block in request["messages"][1]["content"]] == ["tool_use"]
    assert "Pay first." in str(
        today.wl.ask("sessions.history", session="anthropic-again", format="anthropic")
    )


def test_old_keys_and_run_ids_send_nothing_again(today):
    """The questions have asked for each of them again."""
    for name in ("succeeded", "nested", "openai", "anthropic", "bedrock"):
        assert today.sent(name) == {"charge pay": 1}
    for name in ("value", "error", "unknown"):
        assert today.sent("key")[f"charge {name}"] == 1
    assert today.sent("acme") == {"charge key": 1, "charge pay": 1}
    assert today.sent("child") == {"charge key": 1, "charge run": 1}
    assert today.sent("rolled_back") == {"charge pay": 1, "refund pay": 1}
    assert len(today.project.shop.calls("big")) == 2
    assert len(today.project.shop.calls("square")) == 1


def test_keyed_write_in_flight_at_the_kill_is_unknown(today):
    call = {"tool": "shop__charge", "args": {"value": "key/charge-in-flight", "gate": HELD}}
    assert today.wl.refused("tools.call", **call, key="charge-in-flight").kind == "outcome_unknown"
    assert today.sent("key")["charge charge-in-flight"] == 1


def test_keyed_idempotent_call_in_flight_at_the_kill_is_sent_again_with_its_key(today):
    value = "key/upsert-in-flight"
    assert (
        today.wl.call("shop__upsert", {"value": value, "gate": HELD}, key="upsert-in-flight")["value"]
        == value
    )
    first, second = today.keys("upsert", value)
    assert first == second


def carried_on(today, name):
    """Check that the interrupted run has done all that it safely can, and give what it has sent."""
    report = today.wl.run(interrupted_plan(name), run=name)
    assert report["status"] == "needs_attention"
    assert statuses(report) == {
        "first": "succeeded",
        "pay": "unknown",
        "sync": "succeeded",
        "look": "succeeded",
        "notify": "succeeded",
        "ship": "skipped",
    }
    assert [report["steps"]["pay"]["sent"]["key"]] == today.keys("charge", f"{name}/pay")
    first, second = today.keys("upsert", f"{name}/sync")
    assert first == second
    sent = {"charge first": 1, "charge pay": 1, "upsert sync": 2, "echo look": 2, "charge sync/notify": 1}
    assert today.sent(name) == sent
    return sent


def test_interrupted_run_carries_on_and_is_settled_and_resumed(today):
    sent = carried_on(today, "to-resume")
    settle = {"pay": {"status": "succeeded", "value": "to-resume/paid"}}
    assert today.wl.ask("runs.resume", run="to-resume", settle=settle)["status"] == "succeeded"
    assert today.sent("to-resume") == sent | {"charge paid/ship": 1}


def test_interrupted_run_carries_on_and_is_rolled_back(today):
    sent = carried_on(today, "to-roll-back")
    settle = {"pay": {"status": "succeeded"}}
    assert today.wl.ask("runs.rollback", run="to-roll-back", settle=settle)["status"] == "rolled_back"
    refunds = {"refund first": 1, "refund pay": 1, "refund sync": 1, "refund sync/notify": 1}
    assert today.sent("to-roll-back") == sent | refunds


def test_interrupted_rollback_does_not_repeat_its_undo(today):
    report = today.wl.ask("runs.get", run="undoing", wait=True)
    assert statuses(report) == {"a": "succeeded", "b": "unknown"}
    report = today.wl.ask("runs.resume", run="undoing", settle={"b": {"status": "succeeded"}})
    assert report["status"] == "rolled_back"
    assert today.sent("undoing") == {"charge a": 1, "charge b": 1, "refund b": 1, "refund a": 1}


def test_interrupted_nested_plan_stops_its_outer_run(today):
    report = today.wl.ask("runs.get", run="nesting", wait=True)
    assert report["status"] == "needs_attention"
    assert statuses(report) == {"inner": "unknown", "next": "skipped"}
    assert today.sent("nesting") == {"charge pay": 1}


def test_runs_that_did_not_succeed_are_resumed_where_they_stopped(today):
    for name in ("failed", "for_each", "cancelled"):
        assert today.wl.ask("runs.resume", run=name)["status"] == "succeeded"
    assert today.sent("failed") == {"charge pay": 1, "charge pack": 2, "charge ship": 1}
    assert today.sent("each") == {"charge 0": 1, "charge 1": 2}
    assert today.sent("cancelled") == {"charge pay": 1, "echo look": 2, "charge ship": 1}


def test_unknown_write_and_unknown_undo_are_settled(today):
    settle = {"pay": {"status": "succeeded", "value": "unknown/paid"}}
    assert today.wl.ask("runs.resume", run="unknown_write", settle=settle)["status"] == "succeeded"
    assert today.sent("unknown") == {"charge pay": 1, "charge paid/ship": 1}

    settle = {"b": {"status": "succeeded"}}
    assert today.wl.ask("runs.rollback", run="unknown_undo", settle=settle)["status"] == "rolled_back"
    assert today.sent("unknown_undo") == {"charge a": 1, "charge b": 1, "put b": 1, "refund a": 1}


def test_rollback_undoes_both_effects_of_a_repeated_write(today):
    assert today.wl.ask("runs.rollback", run="repeated")["status"] == "rolled_back"
    assert today.sent("repeated") == {"charge pay": 2, "refund pay": 2}


def test_rollback_restores_a_file_from_the_copy_that_the_release_kept(today):
    assert today.wl.ask("runs.rollback", run="edit")["status"] == "rolled_back"
    assert (today.project.folder / "site/page.txt").read_text() == "before"


def test_write_that_was_recorded_but_not_appended_is_answered_from_its_record(today):
    done, read = today.wl.ask("sessions.run_tools", session="reading")["results"]
    assert [done["value"], read["value"]] == ["reading/done", "reading/held"]
    assert today.sent("reading") == {"charge done": 1, "echo held": 2}

    done, lost = today.wl.ask("sessions.run_tools", session="writing")["results"]
    assert [done["value"], lost["error"]["kind"]] == ["writing/done", "outcome_unknown"]
    assert today.sent("writing") == {"charge done": 1, "charge held": 1}


def test_compacted_session_goes_on_and_its_result_goes_with_its_last_fork(today):
    wl = today.wl
    assert wl.ask("sessions.append", session="long", messages=[chat.user("And now?")]) == {"length": 55}
    shown = "\n".join(str(each["content"]) for each in wl.ask("context.assemble", session="long")["messages"])
    assert today.names["summary"] in shown
    assert "250 euros" in shown
    assert wl.ask("sessions.fork", session="long", into="again", at="early") == {"length": 4}
    assert wl.ask("state.get", session="again", key="limit")["value"] == "100 euros"

    handle = today.names["held_result"]
    wl.ask("sessions.delete", session="long")
    assert wl.ask("results.get", handle=handle)["value"] == ROWS
    wl.ask("sessions.delete", session="fork")
    assert wl.refused("results.get", handle=handle).kind == "not_found"
    assert today.files_holding("ORD-00007") == []


def test_versions_of_state_go_on_counting(today):
    assert today.wl.ask("state.set", key="odd", value=2, if_version=1) == {"version": 2}
    assert today.wl.ask("state.set", key="deleted", value=2, if_version=0) == {"version": 2}


def test_old_memory_is_corrected_and_erased(today):
    wl = today.wl
    wl.ask("memory.store", items=[{"entity": "ann", "key": "employer", "text": "Umbrella"}])
    assert wl.ask("memory.entity", entity="ann")["attributes"] == {"employer": "Umbrella"}
    assert today.files_holding("Globex") != []
    wl.ask("memory.forget", entity="ann")
    assert wl.ask("memory.entity", entity="bob")["relations"] == []
    assert [item["id"] for item in wl.ask("memory.list")["items"]] == ["loose"]
    assert today.files_holding("Globex") == []


def test_old_session_takes_the_first_owner_that_it_is_given(today):
    acme = today.project.daemon.connect(namespace="acme")

    def recalled():
        return str(acme.ask("context.assemble", session="new", owner="ann", recall="Acme")["messages"])

    assert "This is Acme." not in recalled()
    acme.ask("sessions.append", session="openai", owner="ann", messages=[])
    assert "This is Acme." in recalled()
    assert acme.refused("sessions.append", session="openai", owner="bob", messages=[]).kind == "conflict"


def test_open_handoff_is_accepted_and_finished(today):
    opened = today.names["handoff"]
    child = today.project.daemon.connect()
    assert child.ask("handoff.accept", ticket=opened["ticket"])["brief"] == opened["brief"]
    assert child.ask("results.get", handle=opened["brief"]["handles"][0]["handle"])["value"] == ROWS[1:]
    assert child.refused("tools.call", tool="shop__refund", args={}).kind == "denied"
    assert child.refused("handoff.finish", result="nine").kind == "invalid_args"
    child.ask("handoff.finish", result=9)
    assert today.wl.ask("handoff.wait", handoff=opened["handoff"]) == {"status": "finished", "result": 9}


def test_reads_are_memoized_and_dropped_whatever_was_in_flight_at_the_kill(today):
    until(lambda: today.wl.call("shop__get")["cached"], "a read from the memo")
    today.wl.call("shop__put", {"value": "new"}, timeout=30)
    assert today.wl.value("shop__get") == "new"


def test_backup_restored_with_its_runs_halted_sends_nothing_new(tmp_path):
    with upgrade(tmp_path, "backup", "sqlite", restore_options=()) as today:
        report = today.wl.ask("runs.get", run="to-resume", wait=True)
        assert report["status"] == "needs_attention"
        assert report["steps"]["notify"]["status"] != "succeeded"
        charged = {name for name in today.sent("to-resume") if name.startswith("charge")}
        assert charged == {"charge first", "charge pay"}


def test_runs_that_the_release_stored_are_found_by_status(today):
    every = today.wl.ask("runs.list")["runs"]
    succeeded = [run for run in every if run["status"] == "succeeded"]
    listed = today.wl.ask("runs.list", status="succeeded")["runs"]
    assert succeeded and [run for run in succeeded if run not in listed] == []

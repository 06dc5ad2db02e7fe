"""Most of a namespace's hidden keys are not read for a model, and still have their effects."""

import pytest

from tests.remembering import employer, say, store


def shown(line, **options):
    return str(line.ask("context.assemble", session="s", **options)["messages"])


@pytest.fixture
def line(shared_line):
    """`old` and `employer` are hidden behind so many later keys that an assembly does not list them."""
    shared_line.ask("state.set", key="old", value="walrus", hidden=True)
    shared_line.ask("state.set", key="employer", value="Globex", hidden=True)
    shared_line.ask("state.set", key="rule", value="-", hidden=True, pin=True)
    jobs = [{"key": f"job/{n}", "value": n, "hidden": True} for n in range(500)]
    shared_line.ask("state.commit", writes=jobs)
    say(shared_line, "s", "hello")
    shown(shared_line)
    return shared_line


def test_key_is_shown_as_soon_as_it_is_written_or_unhidden(line):
    line.ask("state.set", key="new", value="heron")
    assert "heron" in shown(line)
    line.ask("state.set", key="new", value="egret")
    assert "egret" in shown(line)
    line.ask("state.set", key="old", value="walrus", hidden=False)
    assert "walrus" in shown(line)
    line.ask("state.set", key="old", value="walrus", hidden=True)
    line.ask("state.delete", key="new")
    assert "<state>" not in shown(line)


@pytest.mark.parametrize("key", ["rule", "old"], ids=["earlier", "later"])
def test_hidden_pin_holds_for_the_sessions_key(line, key):
    line.ask("state.set", key="old", value="-", pin=True)
    line.ask("state.set", session="s", key=key, value="word " * 1000)
    assert line.refused("context.assemble", session="s", budget=500).kind == "cannot_fit"


def test_unlisted_key_beats_a_memory(line):
    store(line, employer("Acme"))
    assert "Acme" not in shown(line, recall="employer")
    line.ask("state.delete", key="employer")
    assert "Acme" in shown(line, recall="employer")


def test_unlisted_key_is_known_to_be_hidden(line):
    shown(line)
    [evidence] = line.ask("context.explain", session="s", text="walrus")["evidence"]
    assert evidence["reason"] == "it is hidden"
    assert line.refused("handoff.open", session="s", task="t", budget=500, include=["old"]).kind == "denied"


def test_manifest_lists_other_hidden_keys_once_those_it_had_are_gone(line):
    line.ask("state.delete", prefix="job/")
    manifest = line.ask("context.assemble", session="s")["manifest"]
    assert "state old" in [entry["element"] for entry in manifest]

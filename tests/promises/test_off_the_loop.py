"""Long text in a request is gone through off the event loop, where it holds up no other client."""

import json
from contextlib import closing

import pytest

from tests.harness import Daemon
from tests.shop import Shop
from warmline.base import values
from warmline.sessions.formats.openai import read_arguments

# Python imports this as it starts. It notes the length of each text that the loop counts or compiles.
PROBE = """
import os, threading
import jmespath
from warmline.text import tokens

def noting(work):
    def noted(text):
        if threading.current_thread() is threading.main_thread():
            with open(os.environ["LENGTHS"], "a") as file:
                print(len(text), file=file)
        return work(text)
    return noted

tokens.estimate = noting(tokens.estimate)
jmespath.compile = noting(jmespath.compile)
"""
LONG = "word " * 60_000
ROOMY = {"budget": 10**6}


def plan_with_paths(count, length):
    paths = [{"$from": "a", "path": f"k{n}_".ljust(length, "x")} for n in range(count)]
    steps = {"a": {"tool": "shop__echo"}, "b": {"tool": "shop__echo", "args": {"value": paths}}}
    return [("runs.start", {"plan": {"steps": steps}})]


REQUESTS = {
    "message": [
        ("sessions.append", {"messages": [{"role": "user", "content": LONG}]}),
        ("context.assemble", ROOMY),
    ],
    "system prompt": [("sessions.append", {"messages": [], "system": LONG}), ("context.assemble", ROOMY)],
    "transient text": [("context.assemble", ROOMY | {"transient": [LONG]})],
    "state": [("state.set", {"key": "k", "value": LONG}), ("context.assemble", ROOMY)],
    "long paths": plan_with_paths(5, 3000),
    "many paths": plan_with_paths(300, 30),
}


@pytest.fixture(scope="module")
def probed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loop")
    (folder / "sitecustomize.py").write_text(PROBE)
    env = {"PYTHONPATH": str(folder), "LENGTHS": str(folder / "lengths")}
    with closing(Daemon(folder, {"servers": {"shop": Shop(folder).server()}, "drain": 0}, env)) as running:
        running.start().call("shop__echo", {"value": [1]}, select="[0]")
        assert "3" in (folder / "lengths").read_text().split()
        yield running


@pytest.mark.parametrize("name", REQUESTS)
def test_loop_goes_through_little_of_a_long_text(probed, name):
    lengths = probed.folder / "lengths"
    lengths.write_text("")
    line = probed.connect()
    for method, params in REQUESTS[name]:
        line.ask(method, session=name, **params)
    assert sum(map(int, lengths.read_text().split())) < 2000


def test_long_arguments_of_a_call_are_decoded_in_pieces(monkeypatch):
    """The decoder keeps the interpreter, even in a thread."""
    lengths = []
    decode_whole = values.decode

    def decode(data):
        lengths.append(len(data))
        return decode_whole(data)

    monkeypatch.setattr(values, "decode", decode)
    args = {"rows": ["x" * 100] * 20_000}
    assert read_arguments(json.dumps(args)) == args
    assert max(lengths) <= 2 * values.LARGE

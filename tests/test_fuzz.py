"""Whatever a parser or a method is given, it answers or refuses clearly. `FUZZ_SCALE=50` looks harder.

Frames, the YAML syntax and message formats are fuzzed beside their own tests.
"""

import copy
import hashlib
import io
import itertools
import json
import os
import random
from collections import defaultdict
from contextlib import closing, suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chat import answer, asks, user
from tests.harness import Daemon, Failure, Line
from tests.soak import depot
from warmline.api.table import METHODS
from warmline.base import paths, values
from warmline.base.documents import from_json
from warmline.base.errors import BadFile, BadReference
from warmline.config.load import load
from warmline.handoff import records
from warmline.mcp import headers, protocol
from warmline.mcp.sse import EventStream
from warmline.rpc.framing import Oversized
from warmline.rpc.peer import RemoteError
from warmline.store import backup

pytestmark = pytest.mark.slow

SCALE = int(os.environ.get("FUZZ_SCALE", "1"))
ODD = [
    *(None, True, False, 0, 1, -1, 0.5, 1e-320, 1e308, -1e308, 2**31, 2**63 - 1, 2**63, 10**400, -(10**400)),
    *("", " ", "\0", "a\0b", "\n", "*", "[", '"', "é😀", "²", "a/b", "x" * 300, "@", "~nobody-at-all", "${"),
    *("0s", "9" * 400 + "d", "9999999999d", "nan", "0001-01-01", "9999-12-31T23:59:59-23:59", "a[0]", "item"),
    *([], [None], [[]], [{}], [""], ["\0"], {}, {"": None}, {"type": []}, {"$ref": "#"}, {"$from": "item"}),
]
JUNK = st.sampled_from(ODD) | st.recursive(
    st.sampled_from(ODD) | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab$", max_size=2), inner, max_size=3)
    ),
    max_leaves=4,
)


def examples(count):
    return settings(max_examples=count * SCALE)


def spliced(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=14).map(pieces[0][:0].join)


def places(value, at=()):
    if isinstance(value, (dict, list)):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*at, key)
            yield from places(value[key], (*at, key))


def changed(value, at, new):
    """A copy with `new` at that place, or with nothing there if `new` is `...`."""
    owner = value = copy.deepcopy(value)
    for key in at[:-1]:
        owner = owner[key]
    if new is ...:
        del owner[at[-1]]
    else:
        owner[at[-1]] = copy.deepcopy(new)
    return value


@st.composite
def mutated(draw, value):
    for _ in range(draw(st.integers(1, 2))):
        if spots := list(places(value)):
            value = changed(value, draw(st.sampled_from(spots)), draw(JUNK | st.just(...)))
    return value


@examples(50)
@given(
    spliced(b"data:", b"id:", b"retry:", b"event:", b"\n", b"\r", b"\xef\xbb\xbf", b"\xff", b"9" * 400, b"x")
)
def test_any_event_stream_is_read_the_same_way_however_it_arrives(stream):
    def read(chunks):
        events = EventStream(1000)
        found = [event for chunk in chunks for event in events.feed(chunk)]
        return [(e.kind, isinstance(e.data, Oversized) or e.data) for e in found], events.last_id

    assert read([stream]) == read(stream[n : n + 3] for n in range(0, len(stream), 3))


TERMS = st.recursive(
    st.sampled_from(
        ["@", "a", "b", "*", "[]", "[0]", "[::0]", "[::-1]", "`1e999`", "`[]`", "'x'", "&a", "&@"]
    ),
    lambda term: (
        st.builds(str.format, st.sampled_from(["{}.{}", "{}|{}", "{}[?{}]", "{}<{}", "[{},{}]"]), term, term)
        | st.builds(
            "{}({})".format,
            st.sampled_from(sorted(paths._FUNCTIONS)),
            st.lists(term, max_size=2).map(",".join),
        )
    ),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore:deprecated string literal syntax")
@examples(50)
@given(TERMS | spliced(*"a.[]{}()|&*?`'\"\\:,@!-1²", "abs"), JUNK)
def test_any_path_gives_json_or_a_bad_reference(text, junk):
    for value in (junk, {"a": [{"a": junk}, {"a": 1}, {}], "b": junk}, [junk, junk]):
        with suppress(BadReference):
            values.check(paths.Path.parse(text).apply(value), 200)


@examples(50)
@given(spliced(*'{}[],:"\\\n1', "//", "/*", "*/", '"a"', "NaN", "1e999", '"\\ud800"', "\ufeff", "\0"))
def test_any_json_with_comments_gives_json_or_a_bad_file(tmp_path, text):
    with suppress(BadFile):
        document = from_json.parse_with_comments(tmp_path / "mcp.json", text)
        values.check(document.value, 200)
        assert document.line(["a"]) >= 1


RULE = {"effect": "write", "timeout": "1s", "retry": {"attempts": 2}, "undo": {"tool": "a__b", "args": {}}}
CONFIG = {
    "state_dir": "state",
    "socket": "s",
    "store": "redis://127.0.0.1:1/0",
    "lease": "10s",
    "memo": {"max_size": "1MB", "quarantine": 5},
    "limits": {"message": "1MB", "depth": 20},
    "http": {"listen": "127.0.0.1:1", "hosts": ["h"], "tokens": [{"token": "t" * 32, "tools": ["*"]}]},
    "context": {"window": 9000, "watermark": 0.5, "summarizer": {"provider": "extractive"}},
    "memory": {"embeddings": "off"},
    "servers": {
        "a": {"command": "./a", "args": ["b"], "env": {"C": "d"}, "cwd": ".", "watch": ["."]},
        "b": {"url": "http://127.0.0.1:1", "headers": {"A": "b"}, "pool": {"min": 1}, "tools": {"*": RULE}},
        "c": {"python": "c.py"},
    },
}


def test_any_config_loads_or_is_a_bad_file(tmp_path):
    def read(config):
        (tmp_path / "w.yaml").write_text(json.dumps(config))
        return load(tmp_path / "w.yaml")

    @examples(60)
    @given(mutated(CONFIG))
    def check(config):
        with suppress(BadFile):
            read(config)

    read(CONFIG)
    check()


@examples(50)
@given(
    mutated({"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}) | st.just(None),
    JUNK,
    spliced("=?base64?", "?=", "QQ==", "/w==", "é", "1", "e", ".", "-", "9" * 5000, "nan", " "),
)
def test_any_mcp_headers_agree_or_are_a_mismatch(schema, argument, text):
    schema = schema or {"properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}
    meta = {protocol.VERSION: protocol.STATELESS_VERSION}
    params = {"name": "tool", "arguments": {"n": argument}, "_meta": meta}
    if headers.flaw(schema) is None:
        mirrored = headers.mirror("tools/call", params, schema)
        for name in [*mirrored, "Mcp-Param-N"]:
            changed = mirrored | {name: text}
            lines = defaultdict(list, {key.lower(): [line] for key, line in changed.items()})
            with suppress(RemoteError):
                headers.check(lines.__getitem__, "tools/call", params, headers.mirrored_args(schema))


@examples(50)
@given(spliced("YQ", "=", "_w", "-", ".", "é", "\n", "A"), st.text(min_size=1))
def test_any_ticket_is_read_or_is_no_ticket(encoded, namespace):
    handoff = records.new_id("abcdefghi")

    assert records.read_ticket(records.new_ticket(namespace, handoff)) == (namespace, handoff)
    claim = records.read_ticket(f"wlt.{encoded}.{handoff}.secret")
    assert claim is None or claim[1] == handoff


@examples(60)
@given(st.integers(0, 120), st.integers(0, 4), st.binary(max_size=4) | st.just(b"\x91" * 5000))
def test_any_backup_with_a_right_checksum_is_read_or_is_a_bad_file(at, lost, noise):
    writer = backup.BackupWriter(file := io.BytesIO())
    writer.add(backup.Begin((b"n", b"run", b"r"), 1.0, False))
    writer.add(backup.Records({b"k": b"v"}))
    writer.add(backup.Entries(b"log", [b"e"]))
    body = file.getvalue()[:at] + noise + file.getvalue()[at + lost :]
    with suppress(BadFile):
        list(backup.BackupReader(io.BytesIO(body + hashlib.sha256(body).digest()), Path("backup")).frames())


ROWS = {"tool": "depot__rows", "args": {"seed": 1}}
PLAN = {
    "inputs": {"seeds": [1, 2]},
    "on_error": "rollback",
    "steps": {
        "a": ROWS | {"timeout": "9s", "retry": {"attempts": 1}, "fresh": True},
        "b": {
            "tool": "depot__put",
            "for_each": {"$from": "inputs", "path": "seeds", "default": []},
            "when": {"$from": "a", "path": "[0].note"},
            "args": {"cell": 0, "line": {"$text": [{"$from": "item"}, {"$literal": {"$from": 1}}]}},
            "undo": {"tool": "depot__put", "args": {"cell": 0, "line": {"$from": "result"}}},
            "after": ["a"],
        },
    },
    "output": {"b": {"$from": "b"}},
}
CHAT = [user("Find the rows."), asks(("c1", "depot__rows", {"seed": 1})), answer("c1", depot.table(1))]
PAGE, FACT = (
    {"offset": 0, "limit": 5},
    {"key": "k", "value": 1, "pin": True, "ttl": "1h", "source": "explicit"},
)
ITEM = {"text": "Acme", "id": "i", "entity": "ann", "key": "job", "session": "s", "at": 5, "ttl": "1h"}
# A sound value for each parameter, by its name or, where methods differ, by the method's too.
SOUND = {
    **ROWS,
    **PAGE,
    **FACT,
    "session": "s",
    "owner": "ann",
    "env": {"FUZZED": "1"},
    "workspace": "/fuzzed",
    "follow_roots": False,
    "run": "r",
    "query": "rows",
    "text": "rows",
    "task": "Count the rows.",
    "name": "n",
    "scopes": ["read"],
    "redirect": "http://127.0.0.1/callback?code=c",
    "format": "openai",
    "tools": ["depot__*"],
    "timeout": "9s",
    "max_tokens": 200,
    "max_tools": 5,
    "max_chars": 50,
    "id": "i",
    "standing": True,
    "length": 1,
    "budget": 2000,
    "select": "[0]",
    "path": "[*].id",
    "call_id": "c1",
    "window": 9000,
    "messages": CHAT,
    "wait": True,
    "plan": {"steps": {"a": ROWS}},
    "inputs": {"a": 1},
    "steps": {"c": ROWS},
    "redo": ["a"],
    "to": "a",
    "writes": [FACT],
    "items": [ITEM],
    "entity": "ann",
    "as_of": "2030-01-01",
    "sources": ["explicit"],
    "subject": "ann",
    "relation": "knows",
    "object": "bo",
    "transient": ["t"],
    "recall": "rows",
    "returns": {"type": "number"},
    "include": ["k"],
    "result": 1,
    "summary": "Done.",
    "into": "fork",
    "question": "q_0",
    "call": "c_0",
    "since": "1h",
    ("calls.list", "offset"): None,
    "action": "decline",
    ("runs.start", "run"): None,
    ("runs.preview", "action"): "resume",
    ("runs.preview", "to"): None,
    ("sessions.delete", "session"): "fork",
    ("tools.call", "key"): None,
    ("sessions.append", "key"): None,
    ("sessions.append", "session"): "t",
    ("mcp.attach", "server"): None,
    ("handoff.open", "call_id"): None,
    ("memory.forget", "entity"): None,
    ("memory.forget", "ids"): ["i"],
    # With no `command`, `python` or `url`, nothing can be launched or reached.
    ("servers.add", "server"): {"pool": {"min": 0}, "tools": {"*": RULE}},
}
# These change what their connection is.
ALONE = ("hello", "mcp.attach", "handoff.accept", "handoff.finish")


class Target:
    """A daemon that holds one of everything, so that a method gets past its first look-up."""

    def __init__(self, daemon):
        self.daemon, self.line = daemon, daemon.start()
        self.line.ask("sessions.append", session="s", owner="ann", messages=CHAT)
        self.line.ask("state.set", session="s", **FACT)
        self.line.run({"steps": {"a": ROWS}}, run="r")
        finished = self.hand_off()
        self.send("handoff.finish", {"result": 1}, finished["ticket"])
        self.sound = SOUND | {
            "handle": self.line.call(**ROWS, max_tokens=50)["handle"],
            "assembly": self.line.ask("context.assemble", session="s")["assembly"],
            "handoff": finished["handoff"],
            "ticket": self.hand_off()["ticket"],
        }

    def hand_off(self):
        return self.line.ask("handoff.open", session="s", task="Count.", budget=500)

    def params(self, method):
        names = [field.encode_name for field in msgspec.structs.fields(METHODS[method].params)]
        return {name: self.sound.get((method, name), self.sound.get(name)) for name in names}

    def send(self, method, params, ticket=None):
        if method not in ALONE:
            return self.line.ask(method, **params)
        with closing(Line(self.daemon.socket)) as line:
            if method == "handoff.finish":
                line.ask("handoff.accept", ticket=ticket or self.hand_off()["ticket"])
            return line.ask(method, **params)

    def survives(self, method, params):
        try:
            result = self.send(method, params)
        except Failure as failure:
            assert failure.kind != "internal" and failure.message, (method, params)
        else:
            assert '"kind": "internal"' not in json.dumps(result), (method, params)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    daemon = Daemon(
        tmp_path_factory.mktemp("fuzz"), {"servers": {"depot": {"python": depot.__file__}}}, fork=True
    )
    with closing(daemon):
        yield Target(daemon)
    assert [line for line in daemon.log() if "exception" in line] == []


def test_any_plan_runs_or_is_refused(target):
    @examples(40)
    @given(mutated(PLAN))
    def check(plan):
        target.survives("runs.start", {"plan": plan})

    assert target.line.run(PLAN)["status"] == "succeeded"
    check()


@pytest.mark.parametrize("method", METHODS)
def test_any_parameters_are_served_or_refused(target, method):
    whole = target.params(method)
    sound = {name: value for name, value in whole.items() if value is not None}
    trials = [changed(sound, at, new) for at, new in itertools.product(places(sound), [*ODD, ...])]
    trials += [sound | {name: new} for name in whole if name not in sound for new in ODD]

    @examples(3)
    @given(mutated(sound) | st.fixed_dictionaries({}, optional=dict.fromkeys(whole, JUNK)))
    def check(params):
        target.survives(method, params)

    for params in [sound, *random.Random(method).sample(trials, min(len(trials), 20 * SCALE))]:
        target.survives(method, params)
    check()


def test_count_too_large_for_a_float_is_refused_before_it_is_stored(target, tmp_path):
    huge = 10**400
    (tmp_path / "w.yaml").write_text(json.dumps({"context": {"window": huge}}))

    assert target.line.refused("context.assemble", session="s", budget=huge).kind == "invalid_request"
    assert target.line.refused("context.assemble", session="s", reserve=huge).kind == "invalid_request"
    assert (
        target.line.refused("sessions.append", session="s", messages=CHAT, window=huge).kind
        == "invalid_request"
    )
    with pytest.raises(BadFile, match="at most"):
        load(tmp_path / "w.yaml")

import sqlite3
from contextlib import closing

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from warmline.base import values
from warmline.runs.arguments import ArgumentPart, PartLink, PartWriter, join

LEAVES = st.sampled_from([None, 1, "short", "a" * 600, "b" * 2000, list(range(400))])
VALUES = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("x0y"), inner)
)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=4))
def test_values_come_back_exactly_and_the_originals_are_not_touched(originals):
    before = values.encode(originals)
    writer = PartWriter(set())
    stored = values.encode([[writer.split(each) for each in originals * 2], writer.new])
    shape = tuple[list[tuple[object, list[PartLink]]], dict[str, ArgumentPart]]
    split, parts = msgspec.json.decode(stored, type=shape)

    assert values.encode(originals) == before
    assert values.encode([join(*each, parts) for each in split]) == values.encode(originals * 2)


def test_argument_that_items_share_is_stored_once_and_still_reaches_their_undos(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    text = "x" * 50_000
    value = {"id": {"$from": "item"}, "text": {"$from": "text"}}
    undo = {"tool": "shop__refund", "args": {"value": {"$from": "args", "path": "note"}}}
    steps = {
        "text": {"tool": "shop__big", "args": {"size": len(text)}},
        "pay": {
            "tool": "shop__charge",
            "for_each": list(range(20)),
            "args": {"value": 1, "note": value},
            "undo": undo,
        },
    }
    assert running.start().run({"steps": steps, "output": 1}, run="r")["status"] == "succeeded"
    running.stop()
    with closing(sqlite3.connect(running.state_dir / "store.db")) as db:
        [stored] = db.execute("SELECT sum(value_length) FROM entries").fetchone()
    assert stored < 2 * len(text)

    assert running.start().ask("runs.rollback", run="r")["status"] == "rolled_back"
    refunded = sorted(shop.values("refund"), key=lambda each: each["id"])
    assert refunded == [{"id": n, "text": text} for n in range(20)]

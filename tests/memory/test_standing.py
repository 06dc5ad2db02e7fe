"""Which of a key's values holds, in `memory.list` and `memory.history`."""

import pytest

from tests.web import Bearer

VALUES = [
    {"id": "old", "text": "Acme", "at": "2020-01-01"},
    {"id": "now", "text": "Globex", "at": "2022-01-01"},
    {"id": "guess", "text": "Initech", "at": "2023-01-01", "source": "inferred"},
    {"id": "next", "text": "Hooli", "at": "2999-01-01"},
]


def standings(answer):
    return [(item["id"], item["standing"]) for item in answer["items"]]


@pytest.mark.parametrize("about", [{"entity": "ann", "key": "job"}, {"key": "job"}])
def test_each_value_says_whether_it_holds(shared_line, about):
    others = [{"id": "note", "text": "Tea"}, {"id": "bos", "text": "Umbrella", "owner": "bo", **about}]
    shared_line.ask("memory.store", items=[value | about for value in VALUES] + others)
    expected = [("old", "replaced"), ("now", "current"), ("guess", "outranked"), ("next", "planned")]
    listed = shared_line.ask("memory.list", standing=True)
    assert standings(listed) == [*expected, ("note", "current"), ("bos", "current")]
    first = shared_line.ask("memory.history", id="old", limit=3)
    rest = shared_line.ask("memory.history", id="old", offset=first["next"])
    assert standings(first) + standings(rest) == expected[::-1]
    assert "next" not in rest
    assert standings(shared_line.ask("memory.history", id="note")) == [("note", "current")]
    shared_line.ask("memory.forget", ids=["now"])
    assert shared_line.refused("memory.history", id="old").kind == "not_found"


def test_owner_cannot_read_the_history_of_anothers_fact(daemon):
    line = daemon(
        {"http": {"listen": "127.0.0.1:0", "tokens": [{"token": "bo-token", "owner": "bo"}]}}
    ).start()
    line.ask(
        "memory.store", items=[{"id": name, "text": "x", "key": "k", "owner": name} for name in ("ann", "bo")]
    )
    bo = Bearer(line.ask("status")["url"], "bo-token")
    assert bo.kind("memory.history", id="ann") == "not_found"
    assert standings(bo.ask("memory.history", id="bo")) == [("bo", "current")]

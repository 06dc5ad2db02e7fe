import pytest

import warmline
from tests.client.standin import DROP
from warmline import StateEvent


def test_each_scope_has_its_own_versioned_keys(connect, places):
    wl = connect(config=places().config)
    own = wl.session("s").state
    version = wl.state.set("a/1", None, if_version=0)
    assert (wl.state.get("a/1").value, wl.state.get("a/1").version) == (None, version)
    with pytest.raises(warmline.NotFound):
        own.get("a/1")
    with pytest.raises(warmline.Conflict):
        wl.state.commit([{"key": "b", "value": 1}, {"key": "a/1", "value": 2, "if_version": 0}])
    versions = own.commit([{"key": "a/2", "value": 2, "pin": True}, {"key": "b", "value": 3}])
    assert [(e.key, e.pin, e.version) for e in own.list(prefix="a/")] == [("a/2", True, versions["a/2"])]
    assert (own.delete(prefix=""), own.delete("b"), len(wl.state.list())) == (2, 0, 1)


def test_watch_gives_what_stands_then_each_change_across_a_crash(connect, places, kill):
    place = places()
    state = connect(config=place.config).state
    state.commit([{"key": key, "value": 1} for key in ("a", "b", "c")])
    events = state.watch()
    assert [next(events).key for _ in "abc"] == ["a", "b", "c"]
    version = state.set("a", 2)
    assert next(events) == StateEvent(key="a", value=2, version=version)
    kill(place)
    versions = state.commit([{"key": "b", "delete": True}, {"key": "c", "value": 3}])
    assert next(events) == StateEvent(key="b", deleted=True)
    assert next(events) == StateEvent(key="c", value=3, version=versions["c"])
    state.delete("a")
    assert next(events).deleted
    events.close()


def test_write_whose_reply_is_lost_is_not_repeated(connect, standin):
    standin.answers["state.set"] = [DROP]
    with pytest.raises(warmline.OutcomeUnknown):
        connect(socket=standin.path).state.set("k", 1)
    assert len(standin.sent("state.set")) == 1

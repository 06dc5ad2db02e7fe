import asyncio

import pytest

from warmline.rpc import vigil


class Watched:
    """A vigil on a clock that the test moves. Each poll reads the clock once."""

    def __init__(self, monkeypatch):
        self.now, self.readings = 1.0, 0
        monkeypatch.setattr(vigil, "perf_counter", self.read)
        monkeypatch.setattr(vigil, "enabled", True)
        self.vigil = vigil.Vigil()

    def read(self):
        self.readings += 1
        return self.now

    def exchange(self, moments):
        self.vigil.sent()
        self.now += moments * vigil.MOMENT
        self.vigil.heard()

    async def polls(self):
        await asyncio.sleep(0)
        before = self.readings
        await asyncio.sleep(0)
        return self.readings > before


@pytest.fixture
async def watched(monkeypatch):
    return Watched(monkeypatch)


@pytest.mark.parametrize(("history", "polls"), [([], False), ([0.5], True), ([2], False), ([0.5, 2], False)])
async def test_only_a_peer_that_was_prompt_last_time_is_polled_for(watched, history, polls):
    for moments in history:
        watched.exchange(moments)
        assert not await watched.polls()
    watched.vigil.sent()

    assert await watched.polls() == polls
    watched.now += 2 * vigil.MOMENT
    assert not await watched.polls()


async def test_nothing_is_polled_for_unless_it_is_enabled(watched, monkeypatch):
    monkeypatch.setattr(vigil, "enabled", False)
    watched.exchange(0.5)
    watched.vigil.sent()

    assert not await watched.polls()

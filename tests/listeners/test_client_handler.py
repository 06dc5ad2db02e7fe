"""The collector runs seldom in the daemon, so a connection must be freed without it."""

import asyncio
import gc
import weakref
from types import SimpleNamespace

import pytest

from warmline.api.state import StateHandlers, StateSelection
from warmline.base.caller import Caller
from warmline.base.errors import Unavailable
from warmline.listeners.client_handler import ClientHandler
from warmline.sessions.state import StateStore
from warmline.sessions.state_watch import StateWatches
from warmline.store.sqlite import SqliteStore


@pytest.fixture
async def store(tmp_path):
    yield (opened := await SqliteStore.open(tmp_path / "store.db"))
    await opened.close()


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("watching", [False, True], ids=["idle", "watching state"])
async def test_closed_connection_is_freed_without_the_collector(store, no_collector, watching):
    watches = StateWatches(store)
    handlers = StateHandlers(StateStore(store, holds=None), watches, sessions=None)
    requests = SimpleNamespace(invoke=lambda client, *_: handlers.watch_state(client, StateSelection()))
    handler = ClientHandler(requests, Caller(), gateway=object())
    if watching:
        assert await handler.on_request("state.watch", {}, 1) == {"entries": []}
    peer = weakref.ref(handler.peer)

    handler.peer.lose(Unavailable("The connection closed."))
    del handler

    async with asyncio.timeout(30):
        while peer() is not None:
            await asyncio.sleep(0.01)
    await watches.close()

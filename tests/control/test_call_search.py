"""A search of the call log leaves the loop to others."""

import asyncio
from types import SimpleNamespace

from msgspec import Raw

from warmline.base import pacing, values
from warmline.config.settings import Limits, Retention
from warmline.dispatch.call_log.entries import CallBatch, CallEntry
from warmline.dispatch.call_log.segments import EncodedBatch, Segments
from warmline.store.sqlite import SqliteStore


async def test_others_are_served_in_the_middle_of_one_large_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", 0)
    store = await SqliteStore.open(tmp_path / "store.db")
    segments = Segments(store, lambda: SimpleNamespace(limits=Limits(), retention=Retention()))
    entry = CallEntry(1, "shop__get", Raw(b"{}"), "socket", "owner", again=list(range(2, 1001)))
    await segments.append(EncodedBatch("n", False, values.encode(CallBatch("0000", [entry])), 1, 1000, set()))
    found = []
    served_at = []

    def serve():
        served_at.append(len(found))

    async for portion in segments.newest_first("n"):
        found += [call.entry.at for call in portion]
        asyncio.get_running_loop().call_soon(serve)
    await store.close()
    assert found == list(range(1000, 0, -1))
    assert len(set(served_at)) > 20

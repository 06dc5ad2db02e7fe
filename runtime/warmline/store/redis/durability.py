"""Whether Redis, as it is set up, could lose a commit that it has acknowledged.

What only `CONFIG` can tell, such as the fsync setting, is null where that command is denied.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from contextlib import suppress

import structlog
from redis.exceptions import ResponseError

from warmline.base.errors import Unavailable
from warmline.base.values import Object
from warmline.store.redis import faults, replicas
from warmline.store.redis.link import Link, parse_info
from warmline.store.redis.nodes import Nodes, together

_REFRESH_EVERY = 5.0
_RETRY_AFTER = 0.5

_log = structlog.get_logger()


class Durability:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._processes: dict[str, Object] = {}
        """The primaries, by their `run_id`."""
        self._noted_replicas: Object = {}
        self._warnings: list[str] = []
        self._error: str | None = None

    def report(self) -> Object:
        """During an outage, `error` stands beside what was last known."""
        report: Object = {
            "store": "redis",
            "url": str(self._nodes.url),
            "cluster": self._nodes.clustered,
            "primaries": list(self._processes.values()),
            "warnings": self._warnings,
        }
        if self._error:
            report["error"] = self._error
        return report

    async def lossy(self, run_ids: set[str]) -> set[str]:
        """Those of these Redis processes that may not hand every durable commit on to their successor."""
        if not run_ids <= self._processes.keys():
            await self.refresh()
        if not self._nodes.url.wait_for_replica:
            return run_ids
        return run_ids - {run_id for run_id, primary in self._processes.items() if _syncs(primary)}

    async def watch(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_RETRY_AFTER if self._error else _REFRESH_EVERY)
            await self.refresh()

    async def refresh(self) -> Unavailable | None:
        """Look again, and log what is new. Gives the reason if Redis cannot be asked."""
        try:
            await self._nodes.layout()
            links = self._nodes.primaries()
            primaries = await together(map(_inspect, links))
        except Unavailable as error:
            if not self._error:
                _log.warning("the store is unavailable", error=error.message)
            self._error = error.message
            return error
        if self._error:
            _log.info("the store is back")
        self._processes = {link.run_id: primary for link, primary in zip(links, primaries, strict=True)}
        waits = self._nodes.url.wait_for_replica
        warnings = list(dict.fromkeys(risk for primary in primaries for risk in _risks(primary, waits)))
        for warning in warnings:
            if warning not in self._warnings:
                _log.warning("the store could lose commits", warning=warning)
        self._warnings = warnings
        self._error = None
        if waits:
            await self._note_replicas()
        return None

    async def _note_replicas(self) -> None:
        counts = {run_id: primary["replicas"] for run_id, primary in self._processes.items()}
        if counts != self._noted_replicas:
            with suppress(Unavailable):  # The next look tries again.
                await replicas.note(self._nodes)
                self._noted_replicas = counts


async def _inspect(link: Link) -> Object:
    wanted = ("appendfsync", "no-appendfsync-on-rewrite", "min-replicas-to-write")
    reply = await link.ask(["INFO"])
    pairs = await link.ask(["CONFIG", "GET", *wanted])
    if isinstance(reply, ResponseError):
        raise faults.explain(link.url, reply)
    info = parse_info(reply)
    if info.get("role") == "slave":
        demoted = faults.fault(link.url, faults.REPLICA)
        link.fail(demoted)
        raise demoted
    # Managed services disable CONFIG.
    words = [] if isinstance(pairs, ResponseError) else [word.decode() for word in pairs]
    config = dict(zip(words[::2], words[1::2], strict=True))
    return {
        "address": f"{link.url.host}:{link.url.port}",
        "version": info.get("valkey_version") or info.get("redis_version"),
        "aof": info.get("aof_enabled") == "1",
        "fsync": config.get("appendfsync"),
        "fsync_during_rewrite": config.get("no-appendfsync-on-rewrite") == "no" if config else None,
        "replicas": sum("state=online" in value for value in info.values()),
        "min_replicas": int(config.get("min-replicas-to-write", 0)) if config else None,
        "maxmemory": int(info.get("maxmemory", 0)),
        "eviction": info.get("maxmemory_policy"),
    }


def _syncs(primary: Object) -> bool:
    return bool(primary["aof"] and primary["fsync"] == "always" and primary["fsync_during_rewrite"])


def _risks(primary: Object, waits_for_replica: bool) -> Iterator[str]:
    if not primary["aof"]:
        yield "Redis has no append-only file, so a restart loses commits. Set `appendonly yes`."
    elif primary["fsync"] is None:
        yield "Redis does not tell its appendfsync. Unless it is `always`, a power cut loses commits."
    elif primary["fsync"] != "always":
        yield "Redis acknowledges before it syncs, so a power cut loses commits. Set `appendfsync always`."
    elif not primary["fsync_during_rewrite"]:
        yield "Redis does not sync while it rewrites its files. Set `no-appendfsync-on-rewrite no`."
    if primary["replicas"] and not waits_for_replica:
        yield (
            "Commits do not wait for Redis's replica, so a failover can lose them and repeat a write. "
            "Remove wait_for_replica=false from `store`."
        )
    if primary["maxmemory"] and primary["eviction"] != "noeviction":
        yield f"Redis evicts keys when full ({primary['eviction']}). Set `maxmemory-policy noeviction`."

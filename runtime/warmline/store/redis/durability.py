"""Whether Redis, as it is set up, could lose a commit that it has acknowledged."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

import structlog
from redis.exceptions import ResponseError

from warmline.errors import Unavailable
from warmline.store.redis import faults
from warmline.store.redis.link import Link, parse_info
from warmline.store.redis.nodes import Nodes, together
from warmline.values import Object

_REFRESH_EVERY = 5.0
_RETRY_AFTER = 0.5

_log = structlog.get_logger()


class Durability:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._primaries: list[Object] = []
        self._warnings: list[str] = []
        self._error: str | None = None

    def report(self) -> Object:
        """During an outage, `error` stands beside what was last known."""
        return {
            "store": "redis",
            "url": str(self._nodes.url),
            "cluster": self._nodes.clustered,
            "primaries": self._primaries,
            "warnings": self._warnings,
            **({"error": self._error} if self._error else {}),
        }

    async def watch(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_RETRY_AFTER if self._error else _REFRESH_EVERY)
            await self.refresh()

    async def refresh(self) -> Unavailable | None:
        """Look again, and log what is new. Gives the reason if Redis cannot be asked."""
        try:
            await self._nodes.layout()
            self._primaries = await together(map(_inspect, self._nodes.primaries()))
        except Unavailable as error:
            if not self._error:
                _log.warning("the store is unavailable", error=error.message)
            self._error = error.message
            return error
        if self._error:
            _log.info("the store is back")
        warnings = list(dict.fromkeys(risk for primary in self._primaries for risk in _risks(primary)))
        for warning in warnings:
            if warning not in self._warnings:
                _log.warning("the store could lose commits", warning=warning)
        self._warnings, self._error = warnings, None
        return None


async def _inspect(link: Link) -> Object:
    wanted = ("appendfsync", "no-appendfsync-on-rewrite", "min-replicas-to-write")
    reply, pairs = await link.ask(["INFO"]), await link.ask(["CONFIG", "GET", *wanted])
    if isinstance(reply, ResponseError):
        raise faults.explain(link.url, reply)
    info = parse_info(reply)
    if info.get("role") == "slave":
        link.fail(demoted := faults.fault(link.url, faults.REPLICA))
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
        "replicas": int(info.get("connected_slaves", 0)),
        "min_replicas": int(config.get("min-replicas-to-write", 0)) if config else None,
        "maxmemory": int(info.get("maxmemory", 0)),
        "eviction": info.get("maxmemory_policy"),
    }


def _risks(primary: Object) -> Iterator[str]:
    if not primary["aof"]:
        yield "Redis has no append-only file, so a restart loses commits. Set `appendonly yes`."
    elif primary["fsync"] is None:
        yield "Redis does not tell its appendfsync. Unless it is `always`, a power cut loses commits."
    elif primary["fsync"] != "always":
        yield "Redis acknowledges before it syncs, so a power cut loses commits. Set `appendfsync always`."
    elif not primary["fsync_during_rewrite"]:
        yield "Redis does not sync while it rewrites its files. Set `no-appendfsync-on-rewrite no`."
    if primary["replicas"]:
        yield (
            "Redis replicates asynchronously, so a failover loses the commits that the replica lacks. "
            "Where a write must never repeat, restart the primary instead of promoting a replica."
        )
    if primary["maxmemory"] and primary["eviction"] != "noeviction":
        yield f"Redis evicts keys when full ({primary['eviction']}). Set `maxmemory-policy noeviction`."

"""The store on Redis, Valkey or Redis Cluster, which any number of daemons share."""

from warmline.store.redis.store import RedisStore

__all__ = ["RedisStore"]

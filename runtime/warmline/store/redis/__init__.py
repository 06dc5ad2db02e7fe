"""The store on Redis, Valkey or Redis Cluster, which any number of daemons share.

The daemons never talk to each other. Each keeps one pipelined connection to each primary, one more to each
that has a replica, and one for notices. A commit, a read and a renewal of all leases take one round trip,
a listing two, and a commit that waits for a replica three.

No large fleet has been measured. By design, these would limit one of 100 daemons:

- Scripts run one at a time on a primary, and with `appendfsync always` each turn of its loop waits for the
  disk. A busy partition stays on one primary, with one batch of up to 256 commits in flight from each daemon.
- Redis serves nobody else while it copies a large value, and a node that is silent for 0.9 s counts as down.
- Notices go to every daemon through every node, so more primaries do not help.
- On a cluster, a listing and each daemon's look for orphans ask all 64 shards.
"""

from warmline.store.redis.store import RedisStore

__all__ = ["RedisStore"]

"""What the store on Redis promises beyond the contract: to share, and to fail well."""

import asyncio
import inspect
import json
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import structlog
import trustme

from tests.redis_servers import RedisCluster, RedisServer, free_ports
from warmline.base import clock
from warmline.base.errors import Unavailable
from warmline.store import listing
from warmline.store.base import CheckFailed, Commit, Leased, Partition

pytestmark = pytest.mark.slow

A, B, C = (Partition("run", "team", name) for name in "abc")
MANY = [Partition("run", "team", str(n)) for n in range(200)]
shared = pytest.mark.parametrize("store_url", ["redis", "cluster"], indirect=True)


def append(partition=A, **options):
    return Commit(partition, appends={"log": [b"x"]}, **options)


async def eventually(condition):
    async with asyncio.timeout(30):
        while True:
            with suppress(Unavailable):
                found = condition()
                if found := await found if inspect.isawaitable(found) else found:
                    return found
            await asyncio.sleep(0.02)


def documented_rules():
    manual = (Path(__file__).parents[2] / "docs" / "fleet.md").read_text()
    return next(line for line in manual.splitlines() if line.startswith("~warmline")).split()


class Relay:
    """A network between a store and Redis, which can lose a commit's reply or delay the commit."""

    def __init__(self, port):
        self.port, self.down, self.trap, self.delayed = port, False, None, None
        self.writers, self.tasks = [], []

    @asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._join, "127.0.0.1", 0) as server:
            self.url = f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            yield self
            self.cut()
            await asyncio.gather(*self.tasks)

    def cut(self, *, down=True):
        self.down = down
        for writer in self.writers:
            writer.transport.abort()

    def lose_reply(self, *, down):
        self.trap = (b"applied", lambda _: self.cut(down=down))

    def delay_commit(self):
        def keep(data):
            self.delayed = data
            self.cut()

        self.trap = (b"EVALSHA", keep)

    async def _join(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writers += [writer, far_writer]
        await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))

    async def _carry(self, reader, writer):
        with suppress(OSError):
            while not self.down and (data := await reader.read(1 << 16)):
                if self.trap and self.trap[0] in data:
                    (_, spring), self.trap = self.trap, None
                    spring(data)
                    break
                writer.write(data)
        writer.transport.abort()


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path, aof=True) as running:
        yield running


@pytest.fixture
async def relay(server):
    async with Relay(server.port).serving() as serving:
        yield serving


@shared
async def test_two_stores_lose_no_update(open_store):
    stores = [await open_store(), await open_store()]
    await stores[0].commit(Commit(A, puts={"n": b"0"}))

    async def count(store):
        while True:
            ((value, version),) = await store.get(A, ["n"])
            with suppress(CheckFailed):
                return await store.commit(Commit(A, {"n": b"%d" % (int(value) + 1)}, versions={"n": version}))

    await asyncio.gather(*map(count, stores * 15))
    assert (await stores[1].scan(A))["n"].value == b"30"


@shared
async def test_every_store_hears_each_notice_once(open_store):
    stores, heard = [await open_store(), await open_store()], [[], []]
    for store, notices in zip(stores, heard, strict=True):
        store.subscribe(notices.append)
    for n, partition in enumerate(MANY[:20]):
        await stores[n % 2].commit(Commit(partition, notify=True))
    await eventually(lambda: min(map(len, heard)) >= 20)
    assert sorted(heard[0]) == sorted(heard[1]) == sorted(MANY[:20])


@shared
async def test_pages_of_a_listing_join_up(store):
    await asyncio.gather(*(store.commit(Commit(each, stamp=-n // 3)) for n, each in enumerate(MANY)))
    entries = [entry async for page in listing.pages(store, "run", first=3) for entry in page]
    assert sorted(entry.partition for entry in entries) == sorted(MANY)
    assert [entry.stamp for entry in entries] == [-n // 3 for n in range(200)]


@shared
async def test_commit_may_have_more_parts_than_lua_can_unpack(store):
    keys = [f"{n:05}" for n in range(20_000)]
    entries = [key.encode() for key in keys]
    await store.commit(Commit(A, dict.fromkeys(keys, b""), {"log": entries}, versions=dict.fromkeys(keys, 0)))
    assert list(await store.scan(A)) == keys
    assert await store.read(A, "log") == entries
    await store.commit(Commit(A, deletes=keys))
    assert await store.get(A, keys) == [None] * len(keys)


async def test_drop_leaves_no_key_of_the_partition(server, connect):
    store = await connect(server.url)
    await store.commit(append(puts={"x": b""}, claim=True))
    await store.commit(Commit(A, drop=True))
    lasting = {key for key in server.ask("KEYS", "*") if server.ask("TTL", key) < 0}
    assert lasting == {b"warmline:format", b"warmline:{0}:counter"}


@shared
async def test_lease_is_renewed_until_its_holder_goes(store_url, connect):
    holder, other = await connect(store_url, lease=1), await connect(store_url)
    fence = await holder.commit(Commit(A, claim=True))
    holder.commit(Commit(B, claim=True)).cancel()  # Nobody learns this fence, so it marks a whole term.
    assert await eventually(lambda: other.orphans("run")) == [B]
    assert holder.holds(A, fence)
    with pytest.raises(Leased):
        await other.commit(Commit(A, claim=True))
    await holder.close()
    assert sorted(await other.orphans("run")) == [A, B]


async def test_stalled_holder_records_nothing_once_another_has_claimed(server, relay, connect):
    stalled, other = await connect(relay.url, lease=0.5), await connect(server.url)
    taken, kept = [await stalled.commit(Commit(each, claim=True)) for each in (A, B)]
    relay.cut()
    await eventually(lambda: has_length(other.orphans("run"), 2))
    assert not stalled.holds(A, taken)
    assert await other.commit(Commit(A, claim=True)) > taken
    relay.down = False
    assert await eventually(lambda: stalled.commit(append(B, fence=kept)))
    with pytest.raises(Leased):
        await stalled.commit(append(A, fence=taken))
    assert not stalled.holds(A, taken)
    await stalled.close()
    assert await other.orphans("run") == [B]
    assert await other.length(A, "log") == 0


async def test_lease_that_ran_out_during_a_sleep_is_held_again_after_a_commit(server, connect, monkeypatch):
    store = await connect(server.url, lease=60)
    fence = await store.commit(Commit(A, claim=True))
    awake = clock.now
    monkeypatch.setattr(clock, "now", lambda: awake() + 60)
    assert not store.holds(A, fence)
    await store.commit(append())
    assert not store.holds(A, fence)
    await store.commit(append(fence=fence))
    assert store.holds(A, fence)


async def test_term_counts_from_when_the_claim_was_sent(relay, connect, monkeypatch):
    store = await connect(relay.url, lease=60)
    await store.commit(append(B))
    awake = clock.now

    def sleep_through_the_reply(_):
        monkeypatch.setattr(clock, "now", lambda: awake() + 60)
        relay.cut(down=False)

    relay.trap = (b"applied", sleep_through_the_reply)
    assert not store.holds(A, await store.commit(Commit(A, claim=True)))


async def has_length(found, length):
    return len(await found) == length


async def test_lease_that_ran_out_is_no_orphan_to_its_own_holder(server, connect):
    store = await connect(server.url)
    await store.commit(Commit(A, claim=True))
    server.ask("ZADD", "warmline:{0}:leases:run", 1, "run:team:a")
    assert await store.orphans("run") == []
    with pytest.raises(Leased):
        await store.commit(Commit(A, claim=True))


@pytest.mark.parametrize("options", [{}, {"lengths": {"log": 0}, "claim": True}])
async def test_lost_reply_is_settled_and_the_commit_applies_once(relay, connect, options):
    store = await connect(relay.url)
    await store.commit(append(B))
    relay.lose_reply(down=False)
    number = await store.commit(append(puts={"x": b""}, **options))
    assert relay.trap is None
    assert await store.length(A, "log") == 1
    assert (await store.scan(A))["x"].version == number


async def test_commit_that_cannot_be_settled_is_uncertain_and_its_claim_runs_out(relay, connect):
    store = await connect(relay.url, lease=0.5)
    await store.commit(append(B))
    relay.lose_reply(down=True)
    with pytest.raises(Unavailable) as error:
        await store.commit(append(claim=True))
    assert error.value.data == {"uncertain": True}
    with pytest.raises(Unavailable) as error:
        await store.commit(append())
    assert error.value.data == {}
    relay.down = False
    assert await eventually(lambda: store.orphans("run")) == [A]
    assert await store.length(A, "log") == 1


async def test_uncertain_commit_cannot_land_after_a_later_one(server, relay, connect):
    store = await connect(relay.url)
    await store.commit(append(B))
    relay.delay_commit()
    with pytest.raises(Unavailable):
        await store.commit(Commit(A, puts={"x": b"old"}))
    relay.down = False
    await eventually(lambda: store.commit(Commit(A, puts={"x": b"new"})))
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    writer.write(relay.delayed)
    assert (await reader.readline()).startswith(b"-STALE")
    writer.close()
    assert (await store.scan(A))["x"].value == b"new"


@pytest.mark.parametrize(("begin", "end"), [("kill", "start"), ("freeze", "thaw")])
async def test_outage_fails_everything_and_mends_by_itself(server, connect, begin, end):
    store, other, heard = await connect(server.url), await connect(server.url), []
    store.subscribe(heard.append)
    fence = await store.commit(append(claim=True))
    getattr(server, begin)()
    uses = [store.commit(append(B)), store.get(B, ["x"]), store.scan(A), store.orphans("session")]
    assert {type(error) for error in await asyncio.gather(*uses, return_exceptions=True)} == {Unavailable}
    getattr(server, end)()
    await eventually(lambda: store.commit(append(fence=fence)))
    assert await other.length(A, "log") == 2
    assert await other.length(B, "log") <= 1

    async def notified():
        await other.commit(Commit(C, notify=True))
        return heard

    assert set(await eventually(notified)) == {C}


async def test_numbers_rise_even_if_redis_loses_its_data(tmp_path, connect):
    with RedisServer(tmp_path) as server:
        store = await connect(server.url)
        fence = await store.commit(Commit(A, claim=True))
        server.restart()
        assert await (await connect(server.url)).commit(Commit(A, claim=True)) > fence
        with pytest.raises(Leased):
            await store.commit(Commit(A, fence=fence))


async def test_full_redis_is_explained_and_can_be_read_and_emptied(server, connect):
    store = await connect(server.url)
    await store.commit(append(puts={"x": b""}))
    server.ask("CONFIG", "SET", "maxmemory", 1)
    with pytest.raises(Unavailable, match="out of memory") as error:
        await store.commit(append(deletes=["x"]))
    assert error.value.data == {}
    assert (list(await store.scan(A)), await store.read(A, "log")) == (["x"], [b"x"])
    await store.commit(Commit(A, drop=True, claim=True))


async def test_replica_is_explained_and_used_once_promoted(server, connect, tmp_path):
    store = await connect(server.url)
    with RedisServer(tmp_path / "primary") as primary:
        server.ask("REPLICAOF", "127.0.0.1", primary.port)
        with pytest.raises(Unavailable, match="read-only replica"):
            await store.commit(append())
        with pytest.raises(Unavailable, match="read-only replica"):
            await store.get(A, ["x"])
        server.ask("REPLICAOF", "NO", "ONE")
    await eventually(lambda: store.commit(append()))


@pytest.mark.parametrize(("stored", "advice"), [("99 1 more", "newer release"), ("hello", "not Warmline's")])
async def test_newer_or_foreign_format_is_refused_untouched(server, connect, stored, advice):
    server.kill()
    early = await connect(server.url)
    server.start().ask("SET", "warmline:format", stored)
    for use in (connect(server.url), early.commit(append())):
        with pytest.raises(Unavailable, match=advice):
            await use
    assert server.ask("KEYS", "*") == [b"warmline:format"]
    assert server.ask("GET", "warmline:format") == stored.encode()


async def test_password_is_used_and_never_shown(tmp_path, connect):
    with RedisServer(tmp_path, password="p@ss/1") as server:
        store = await connect(f"redis://default:p%40ss%2F1@127.0.0.1:{server.port}/3")
        await store.commit(append())
        assert "ss" not in store.durability()["url"]
        for credentials in (":wrong-one@", ""):
            with pytest.raises(Unavailable, match="refused the credentials") as error:
                await connect(f"redis://{credentials}127.0.0.1:{server.port}")
            assert "wrong-one" not in error.value.message


async def test_tls_verifies_the_server_and_presents_a_certificate(tmp_path, connect):
    authority, (port,) = trustme.CA(), free_ports(1)
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "a.pem")
    with RedisServer(tmp_path, tls_port=port, tls_cert_file=pem, tls_key_file=pem, tls_ca_cert_file=ca):
        store = await connect(f"rediss://127.0.0.1:{port}?ca_file={ca}&cert_file={pem}")
        await store.commit(Commit(A, puts={"x": bytes(3_000_000)}))
        assert (await store.scan(A))["x"].value == bytes(3_000_000)
        for url, advice in [
            (f"127.0.0.1:{port}?cert_file={pem}", "not trusted"),
            (f"localhost:{port}?ca_file={ca}&cert_file={pem}", "not trusted"),
            (f"127.0.0.1:{port}?ca_file={ca}.absent", "cannot be loaded"),
        ]:
            with pytest.raises(Unavailable, match=advice):
                await connect(f"rediss://{url}")


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({}, None),
        ({"appendonly": "no"}, "appendonly yes"),
        ({"appendfsync": "everysec"}, "appendfsync always"),
        ({"no_appendfsync_on_rewrite": "yes"}, "rewrites"),
        ({"maxmemory": "1gb", "maxmemory_policy": "allkeys-lru"}, "noeviction"),
    ],
)
async def test_settings_that_could_lose_a_commit_are_reported_and_logged(tmp_path, connect, options, warning):
    with RedisServer(tmp_path, aof=True, **options) as server, structlog.testing.capture_logs() as logs:
        report = json.loads(json.dumps((await connect(server.url)).durability()))
    assert [warning in each for each in report["warnings"]] == ([True] if warning else [])
    assert [line["warning"] for line in logs] == report["warnings"]
    assert report["primaries"][0]["aof"] == ("appendonly" not in options)


async def test_documented_acl_is_enough_even_without_config(server, connect):
    rules = documented_rules()
    rules.remove("+config|get")
    server.ask("ACL", "SETUSER", "fleet", "on", ">secret", *rules)
    url, heard = server.url.replace("//", "//fleet:secret@"), []
    store, other = await connect(url), await connect(url)
    other.subscribe(heard.append)
    await store.commit(append(puts={"x": b""}, claim=True, notify=True))
    assert await store.orphans("run") == []
    await store.commit(Commit(A, drop=True))
    assert await eventually(lambda: heard) == [A]
    assert store.durability()["primaries"][0]["fsync"] is None
    assert "does not tell" in store.durability()["warnings"][0]


@pytest.mark.parametrize(
    ("options", "kept"),
    [({"aof": True}, True), ({"aof": True, "appendfsync": "everysec"}, False), ({"aof": False}, False)],
)
async def test_identity_outlasts_a_restart_only_if_every_commit_does(tmp_path, connect, options, kept):
    with RedisServer(tmp_path, **options) as server:
        store = await connect(server.url)
        before = await store.identity()
        server.ask("SAVE")  # The snapshot has the store's marks, and lacks the commit after it.
        await store.commit(append())
        server.restart()
        assert (await eventually(store.identity) == before) == kept


async def test_identity_is_one_for_racing_daemons_and_another_after_a_flush(server, connect):
    stores = [await connect(server.url) for _ in range(3)]
    [before] = set(await asyncio.gather(*(store.identity() for store in stores)))
    server.ask("FLUSHALL")
    [after] = set(await asyncio.gather(*(store.identity() for store in stores)))
    assert after != before


async def test_cluster_is_followed_through_a_migration_and_a_restart(tmp_path, connect):
    with RedisCluster(tmp_path, aof=True) as cluster:
        store = await connect(cluster.url)
        await asyncio.gather(*(store.commit(append(each)) for each in MANY))
        assert len(store.durability()["primaries"]) == 3
        assert all(node.ask("DBSIZE") > 50 for node in cluster.nodes)

        source, target = cluster.nodes[:2]
        slot = source.ask("CLUSTER", "KEYSLOT", source.ask("KEYS", "*:data:*")[0])
        old, new = (node.ask("CLUSTER", "MYID") for node in (source, target))
        target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", old)
        source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", new)
        keys = source.ask("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        source.ask("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "KEYS", *keys)
        assert {await store.length(each, "log") for each in MANY} == {1}
        for node in (target, source, cluster.nodes[2]):
            node.ask("CLUSTER", "SETSLOT", slot, "NODE", new)
        await asyncio.gather(*(store.commit(append(each)) for each in MANY))

        cluster.restart()
        assert {await store.length(each, "log") for each in MANY} == {2}

"""What `Store` promises. Nothing here may depend on the kind of store."""

import asyncio
import json
import random
import threading
import time
from dataclasses import dataclass, field

import pytest

from warmline.base.errors import InvalidRequest, Unavailable
from warmline.store.base import CheckFailed, Commit, Leased, Partition, PartitionEntry, Record
from warmline.store.tags import Tag

A, B, C = (Partition("run", "team", name) for name in "abc")
TEXTS = ["", "\0", "a", "a\0", "a\0b", "A", "%", "_", "a%", "*", "{a}", "a:b", "é", "\uffff", "😀", "\ud800"]


def utf8(text):
    return text.encode(errors="surrogatepass")


async def values(store, partition):
    return {key: record.value for key, record in (await store.scan(partition)).items()}


async def listed(store, *args, limit=100, **options):
    return [entry.partition for entry in await store.partitions("run", *args, limit=limit, **options)]


async def test_what_was_never_written_reads_as_empty(store):
    assert await store.get(A, ["k"]) == [None]
    assert await store.get(A, []) == await store.read(A, "log") == await listed(store) == []
    assert await store.scan(A) == {}
    assert await store.length(A, "log") == 0


async def test_version_is_the_number_of_the_commit_that_wrote_the_record(store):
    first = await store.commit(Commit(A, puts={"x": b"1", "y": b""}))
    second = await store.commit(Commit(A, puts={"x": b"2"}))
    x, y = Record(b"2", second), Record(b"", first)
    assert await store.get(A, ["y", "absent", "x", "y"]) == [y, None, x, y]


async def test_numbers_are_positive_and_rise_across_a_drop_and_a_reopening(store, open_store):
    numbers = [await store.commit(Commit(A, drop=drop)) for drop in (False, True, False, True)]
    await store.close()
    numbers.append(await (await open_store()).commit(Commit(A)))
    assert 0 < numbers[0] < numbers[1] < numbers[2] < numbers[3] < numbers[4]


async def test_deletes_go_before_puts(store):
    await store.commit(Commit(A, puts={"x": b"1", "y": b"1"}))
    await store.commit(Commit(A, puts={"x": b"2"}, deletes=["x", "y", "absent"]))
    assert await values(store, A) == {"x": b"2"}


async def test_clear_removes_records_and_logs_before_the_other_changes(store):
    fence = await store.commit(
        Commit(A, puts={"x": b"1"}, appends={"log": [b"1", b"2"]}, stamp=1, claim=True)
    )
    with pytest.raises(CheckFailed):
        await store.commit(Commit(A, clear=True, versions={"x": 0}))
    changes = {"puts": {"y": b"2"}, "appends": {"log": [b"3"]}}
    await store.commit(Commit(A, clear=True, versions={"x": fence}, **changes))
    assert await values(store, A) == {"y": b"2"}
    assert await store.read(A, "log") == [b"3"]
    assert await store.partitions("run", limit=9) == [PartitionEntry(A, 1, None)]
    await store.commit(Commit(A, fence=fence, lengths={"log": 1}))


async def test_drop_removes_records_logs_and_lease_and_ignores_other_changes(store):
    fence = await store.commit(Commit(A, puts={"x": b"1"}, appends={"log": [b"1"]}, claim=True))
    await store.commit(Commit(A, drop=True, puts={"y": b"2"}, appends={"log": [b"2"]}))
    assert await listed(store) == []
    with pytest.raises(Leased):
        await store.commit(Commit(A, fence=fence))
    await store.commit(Commit(A, claim=True, versions={"x": 0, "y": 0}, lengths={"log": 0}))


@pytest.mark.parametrize("drop", [False, True])
@pytest.mark.parametrize(
    "check", [{"versions": {"x": 0}}, {"versions": {"y": 1}}, {"lengths": {"log": 0}}, {"lengths": {"n": 1}}]
)
async def test_failed_check_changes_nothing(store, check, drop):
    await store.commit(Commit(A, puts={"x": b"1"}, appends={"log": [b"1"]}, stamp=1))
    changes = {"puts": {"y": b""}, "deletes": ["x"], "appends": {"log": [b"2"]}, "stamp": 2, "claim": True}
    with pytest.raises(CheckFailed):
        await store.commit(Commit(A, drop=drop, **changes, **check))
    assert await values(store, A) == {"x": b"1"}
    assert await store.read(A, "log") == [b"1"]
    assert await store.partitions("run", limit=9) == [PartitionEntry(A, 1, None)]
    await store.commit(Commit(A, claim=True))


async def test_one_of_many_racing_commits_wins(store):
    racing = [store.commit(Commit(A, puts={"x": b"%d" % n}, versions={"x": 0})) for n in range(50)]
    won, *lost = await asyncio.gather(*racing, return_exceptions=True)
    assert await store.get(A, ["x"]) == [Record(b"0", won)]
    assert {type(error) for error in lost} == {CheckFailed}


async def test_lease_has_one_holder_until_it_is_released(store):
    fence = await store.commit(Commit(A, claim=True))
    await store.commit(Commit(A, fence=fence))
    await store.commit(Commit(A, release=True))
    with pytest.raises(Leased):
        await store.commit(Commit(A, claim=True))
    await store.commit(Commit(A, fence=fence, release=True))
    with pytest.raises(Leased):
        await store.commit(Commit(A, fence=fence))
    assert await store.commit(Commit(A, claim=True)) > fence


@pytest.mark.parametrize("ending", [{"release": True}, {"drop": True}])
async def test_lease_is_held_from_its_claim_until_its_end_is_submitted(store, ending):
    fence = await store.commit(Commit(A, claim=True))
    assert store.holds(A, fence)
    assert not store.holds(A, fence + 1)
    assert not store.holds(B, fence)
    with pytest.raises(CheckFailed):
        await store.commit(Commit(A, fence=fence, versions={"x": 1}, **ending))
    writing = store.commit(Commit(A, fence=fence))
    assert store.holds(A, fence)
    ended = store.commit(Commit(A, fence=fence, **ending))
    assert not store.holds(A, fence)
    await asyncio.gather(writing, ended)
    assert not store.holds(A, fence)


async def test_lease_is_not_held_once_the_store_is_closed_or_by_its_next_opening(store, open_store):
    fence = await store.commit(Commit(A, claim=True))
    await store.close()
    assert not store.holds(A, fence)
    assert not (await open_store()).holds(A, fence)


@pytest.mark.parametrize("lease", [{"claim": True}, {"fence": 10**9}])
async def test_lease_is_judged_before_other_checks(store, lease):
    await store.commit(Commit(A, claim=True))
    with pytest.raises(Leased):
        await store.commit(Commit(A, versions={"x": 7}, **lease))


async def test_lease_held_at_close_is_an_orphan_that_can_be_claimed(store, open_store):
    fence = await store.commit(Commit(A, claim=True))
    await store.commit(Commit(B, fence=await store.commit(Commit(B, claim=True)), release=True))
    await store.commit(Commit(A._replace(kind="session"), claim=True))
    assert await store.orphans("run") == []
    await store.close()
    store = await open_store()
    await store.commit(Commit(A, puts={"x": b""}))
    assert await store.orphans("run") == [A]
    with pytest.raises(Leased):
        await store.commit(Commit(A, fence=fence))
    await store.commit(Commit(A, claim=True))
    assert await store.orphans("run") == []


async def test_commit_is_seen_by_later_reads_even_if_its_wait_is_cancelled(store):
    for n in range(1, 20):
        asyncio.ensure_future(store.commit(Commit(A, appends={"log": [b"x"]}, durable=n % 2 == 0))).cancel()
        assert await store.length(A, "log") == n
    asyncio.ensure_future(store.commit(Commit(B))).cancel()
    assert B in await listed(store)


async def test_caller_may_reuse_its_lists_once_commit_returns(store):
    entries = [b"x"]
    waiting = store.commit(Commit(A, appends={"log": entries}))
    entries.clear()
    await waiting
    assert await store.read(A, "log") == [b"x"]


async def test_get_sees_one_moment(store):
    keys = [str(n) for n in range(200)]

    async def write():
        for _ in range(50):
            await store.commit(Commit(A, puts=dict.fromkeys(keys, b""), durable=False))

    async with asyncio.TaskGroup() as group:
        writing = group.create_task(write())
        while not writing.done():
            assert len(set(await store.get(A, keys))) == 1


async def test_read_that_overlaps_a_commit_leaves_nothing_stale(store):
    for n in range(40):
        key = f"k{n}"
        reads = asyncio.gather(store.get(A, [key]), store.scan(A, key))
        for _ in range(n % 4):
            await asyncio.sleep(0)
        written = Record(b"new", await store.commit(Commit(A, puts={key: b"new"}, durable=False)))
        await reads
        assert await store.get(A, [key]) == [written]
        assert await store.scan(A, key) == {key: written}
        await store.commit(Commit(A, **[{"deletes": [key]}, {"clear": True}, {"drop": True}][n % 3]))
        assert await store.get(A, [key]) == [None]
        assert await store.scan(A, key) == {}


async def test_scan_orders_any_text_by_its_bytes(store):
    await store.commit(Commit(A, puts={text: utf8(text) for text in TEXTS}))
    ordered = sorted(TEXTS, key=utf8)
    for text in TEXTS:
        assert list(await store.scan(A, text)) == [key for key in ordered if key.startswith(text)]
        assert list(await store.scan(A, after=text, limit=2)) == ordered[ordered.index(text) + 1 :][:2]
    assert await store.scan(A, limit=0) == {}


async def test_partitions_with_any_names_stay_apart(store):
    everyone = [Partition("run", namespace, name) for namespace in TEXTS for name in TEXTS]
    await asyncio.gather(*(store.commit(Commit(each, puts={"x": ascii(each).encode()})) for each in everyone))
    for text in TEXTS:
        assert set(await listed(store, text)) == {each for each in everyone if each.namespace == text}
    for each in everyone:
        assert await values(store, each) == {"x": ascii(each).encode()}


async def test_listing_is_latest_first_with_heads(store):
    other = Partition("run", "other", "a")
    version = await store.commit(Commit(A, stamp=3.5, puts={"head": b"h"}))
    for partition, stamp in [(B, 9), (C, 2), (other, 4), (B, 1), (A, None), (A._replace(kind="x"), 5)]:
        await store.commit(Commit(partition, stamp=stamp))
    assert await listed(store) == [other, A, C, B]
    assert await listed(store, before=3.5) == [C, B]
    [first] = await store.partitions("run", limit=1)
    assert await listed(store, after=first.cursor, limit=2) == [A, C]
    expected = [PartitionEntry(A, 3.5, Record(b"h", version)), PartitionEntry(C, 2, None)]
    assert await store.partitions("run", "team", limit=2) == expected


@pytest.mark.parametrize("tag", [None, Tag("status", "failed")])
async def test_cursor_holds_among_equal_stamps_while_entries_are_dropped(store, tag):
    everyone = [A._replace(name=f"run {n}") for n in range(30)]
    head = {"head": b'{"status": "failed"}'}
    await asyncio.gather(*(store.commit(Commit(each, head, stamp=n // 7)) for n, each in enumerate(everyone)))
    seen, cursor = [], None
    while page := await store.partitions("run", "team", tag=tag, before=4, after=cursor, limit=3):
        seen += page
        cursor = page[-1].cursor
        await store.commit(Commit(page[-1].partition, drop=True))
    assert sorted(entry.partition for entry in seen) == sorted(everyone[:28])
    assert [entry.stamp for entry in seen] == [n // 7 for n in reversed(range(28))]
    with pytest.raises(InvalidRequest):
        await listed(store, "team", tag=tag, after="nan:1")


async def test_listing_by_tag_follows_heads_and_stamps(store):
    def head(**fields):
        return {"head": json.dumps(fields).encode()}

    async def tagged(*tag):
        return await listed(store, "team", tag=Tag(*tag))

    await store.commit(Commit(A, head(status="running", owner="a b:c"), stamp=1))
    await store.commit(Commit(B, head(status="running", owner="a"), stamp=2))
    await store.commit(Commit(A._replace(namespace="other"), head(status="running")))
    assert await tagged("status", "running") == [B, A]
    await store.commit(Commit(A, stamp=3))
    assert await tagged("status", "running") == [A, B]
    await store.commit(Commit(A, head(status="failed", owner="a b:c")))
    assert await tagged("status", "running") == await tagged("owner", "a") == [B]
    assert await tagged("status", "failed") == await tagged("owner", "a b:c") == [A]
    await store.commit(Commit(A, clear=True))
    await store.commit(Commit(B, drop=True))
    await store.commit(Commit(B))
    assert await tagged("status", "failed") == await tagged("status", "running") == []


async def test_new_partition_is_stamped_now(store):
    start = time.time()
    await store.commit(Commit(A))
    (entry,) = await store.partitions("run", limit=1)
    assert start <= entry.stamp <= time.time()


async def test_large_values_come_back_exactly(store):
    value = random.Random(0).randbytes(5_000_000)
    await store.commit(Commit(A, puts={"x": value}, appends={"log": [b"a", value, b"z"]}))
    assert await values(store, A) == {"x": value}
    assert await store.read(A, "log", 1) == [value, b"z"]


async def test_subscribers_hear_on_the_loop_of_applied_commits_that_notify(store):
    heard, witness = [], asyncio.Queue()
    unsubscribe = store.subscribe(lambda partition: heard.append((partition, threading.get_ident())))
    store.subscribe(witness.put_nowait)
    await store.commit(Commit(B))
    with pytest.raises(CheckFailed):
        await store.commit(Commit(B, notify=True, versions={"x": 1}))
    await store.commit(Commit(A, notify=True))
    assert await witness.get() == A
    unsubscribe()
    await store.commit(Commit(C, notify=True))
    assert await witness.get() == C
    assert heard == [(A, threading.get_ident())]


async def test_close_finishes_the_commits_under_way_and_refuses_more(store, open_store):
    waiting = [store.commit(Commit(A, appends={"log": [b"%d" % n]}, durable=False)) for n in range(1000)]
    await store.close()
    await asyncio.gather(*waiting)
    for use in (store.commit(Commit(A)), store.get(A, ["x"])):
        with pytest.raises(Unavailable):
            await use
    assert await (await open_store()).read(A, "log") == [b"%d" % n for n in range(1000)]


async def test_identity_is_kept_and_is_no_data(store, open_store):
    identity = await store.identity()
    assert await store.kinds() == []
    await store.commit(Commit(A, puts={"x": b""}))
    await store.close()
    assert await (await open_store()).identity() == identity


async def test_durability_is_json_that_names_the_store(store):
    assert json.loads(json.dumps(store.durability()))["store"]


@dataclass
class Model:
    """One partition, as plainly as the contract can be put."""

    records: dict = field(default_factory=dict)
    log: list = field(default_factory=list)
    fence: int | None = None

    def refusal(self, commit):
        if (commit.claim and self.fence) or commit.fence not in (None, self.fence):
            return Leased
        stale = any(self.version(key) != version for key, version in commit.versions.items())
        return CheckFailed if stale or commit.lengths.get("log", len(self.log)) != len(self.log) else None

    def version(self, key):
        return self.records[key].version if key in self.records else 0

    def after(self, commit, number):
        if commit.drop:
            return Model()
        records = {key: record for key, record in self.records.items() if key not in commit.deletes}
        records |= {key: Record(value, number) for key, value in commit.puts.items()}
        fence = number if commit.claim else None if commit.release and commit.fence else self.fence
        return Model(records, self.log + commit.appends["log"], fence)


def random_commit(rng, partition, model):
    return Commit(
        partition,
        puts={key: rng.randbytes(rng.choice([0, 9, 5000])) for key in rng.sample(TEXTS, rng.randrange(4))},
        appends={"log": [rng.randbytes(3) for _ in range(rng.randrange(3))]},
        deletes=rng.sample(TEXTS, rng.randrange(3)),
        drop=rng.random() < 0.04,
        versions={key: model.version(key) for key in rng.sample(TEXTS, rng.randrange(3))},
        lengths={"log": len(model.log)} if rng.random() < 0.3 else {},
        claim=rng.random() < 0.15,
        fence=model.fence if rng.random() < 0.5 else None,
        release=rng.random() < 0.3,
        durable=rng.random() < 0.1,
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
async def test_store_agrees_with_a_model(store, seed):
    rng = random.Random(seed)
    models = {partition: Model() for partition in (A, B, C)}
    for _ in range(100):
        commits = [random_commit(rng, each, models[each]) for each in rng.choices([A, B, C], k=6)]
        outcomes = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)
        for commit, outcome in zip(commits, outcomes, strict=True):
            model = models[commit.partition]
            assert type(outcome) is (model.refusal(commit) or int)
            if isinstance(outcome, int):
                models[commit.partition] = model.after(commit, outcome)
        if rng.random() < 0.05:
            await store.purge()
        for partition, model in models.items():
            start, stop = rng.randrange(9), rng.choice([None, rng.randrange(20)])
            assert model.fence is None or store.holds(partition, model.fence)
            assert await store.scan(partition) == model.records
            keys = rng.sample(TEXTS, 3)
            assert await store.get(partition, keys) == list(map(model.records.get, keys))
            assert await store.read(partition, "log", start, stop) == model.log[start:stop]
            assert await store.length(partition, "log") == len(model.log)


async def test_kinds_are_those_that_have_a_partition(store):
    assert await store.kinds() == []
    for kind in ("gone", "run", "a:b"):
        await store.commit(Commit(Partition(kind, "team", "a")))
    await store.commit(Commit(Partition("gone", "team", "a"), drop=True))
    assert sorted(await store.kinds()) == ["a:b", "run"]


@pytest.mark.slow
async def test_walk_misses_no_partition_whatever_changes_meanwhile(store):
    every = {
        Partition("run", namespace, f"{name}{n or ''}")
        for namespace in TEXTS[:3]
        for name in TEXTS
        for n in range(15)
    }
    await asyncio.gather(*(store.commit(Commit(each, stamp=1, durable=False)) for each in every))
    await store.commit(Commit(Partition("other", "", "")))
    met = set()
    async for partition in store.walk("run"):
        if not met:
            await asyncio.gather(*(store.commit(Commit(each, stamp=2, durable=False)) for each in every))
        met.add(partition)
        await store.commit(Commit(partition, drop=True, durable=False))
    assert met == every


async def test_summary_gives_the_stamp_the_lease_and_every_log(store, open_store):
    assert await store.summary(A) is None
    await store.commit(Commit(A, {"k": b""}, {"empty": []}, stamp=1.25))
    assert await store.summary(A) == (1.25, False, {})
    await store.commit(Commit(A, appends={log: [b"1", b"2"] for log in TEXTS}, claim=True))
    await store.close()
    assert await (await open_store()).summary(A) == (1.25, True, dict.fromkeys(TEXTS, 2))

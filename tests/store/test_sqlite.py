import asyncio
import random
import re
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from contextlib import closing
from pathlib import Path

import pytest

from warmline.base.errors import TooLarge, Unavailable
from warmline.results.handles import ResultStore
from warmline.store.base import Commit, Partition, PartitionEntry, Record
from warmline.store.sqlite import SqliteStore, check_format, database, schema, slots
from warmline.store.tags import Tag

A, B = Partition("run", "team", "a"), Partition("run", "team", "b")
CHILD = """
import asyncio, os, resource, sys
from pathlib import Path
from warmline.base.errors import Unavailable
from warmline.store.base import Commit, Partition
from warmline.store.sqlite import SqliteStore
A, path = Partition("run", "team", "a"), Path(sys.argv[1])
async def main():
    store = await SqliteStore.open(path)
{}
    os._exit(0)
asyncio.run(main())
"""


@pytest.fixture
def store_url():
    return None


@pytest.fixture
async def store(path):
    store = await SqliteStore.open(path)
    yield store
    await store.close()


def child(path, body):
    """A command that runs `body` with the store open, and exits without closing it."""
    return [sys.executable, "-c", CHILD.format(textwrap.indent(textwrap.dedent(body), "    ")), str(path)]


def sql(path, script, *, crash=False):
    program = "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]); db.executescript(sys.argv[2]); "
    subprocess.run(
        [sys.executable, "-c", program + ("os._exit(0)" if crash else "db.close()"), path, script], check=True
    )


def contents(path):
    """All that holds data. An empty WAL is as good as none, and the -shm file is only an index of it."""
    files = {file.name: file.read_bytes() for file in path.parent.iterdir() if file.suffix != ".db-shm"}
    return {"store.db-wal": b""} | files


def size(path):
    return sum(file.stat().st_size for file in path.parent.iterdir())


def assert_sound(path):
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


async def assert_refused(path, message):
    before = contents(path)
    with pytest.raises(Unavailable, match=message) as refusal:
        await SqliteStore.open(path)
    assert str(path) in refusal.value.message
    assert contents(path) == before


async def test_files_are_private(store, path):
    await store.commit(Commit(A))
    modes = {file.name: file.stat().st_mode & 0o777 for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["store.db", "store.db-wal", "store.db-shm", "store.db-stamp"], 0o600)
    assert store.durability() == {"store": "sqlite", "path": str(path), "synchronous": "full"}


@pytest.mark.parametrize("later", [[], ["CREATE TABLE added (x)"]])
async def test_format_1_opens_and_is_migrated(path, monkeypatch, later):
    sql(path, Path(__file__).with_name("format_1.sql").read_text())
    for script in later:
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, schema.Migration(script)])
    store = await SqliteStore.open(path)
    assert await store.partitions("run", limit=9) == [PartitionEntry(A, 1.5, Record(b"hello", 1))]
    assert await store.read(A, "log") == [b"one", b"two"]
    assert await store.orphans("run") == [A]
    assert await store.commit(Commit(A, claim=True)) == 2
    await store.close()
    with closing(sqlite3.connect(path)) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (len(schema.MIGRATIONS),)


@pytest.mark.parametrize("crash", [False, True])
async def test_newer_format_is_refused_untouched(store, path, crash):
    await store.close()
    check_format(path)
    sql(path, "PRAGMA user_version = 999", crash=crash)
    before = contents(path)
    with pytest.raises(Unavailable, match=r"newer release.*Upgrade"):
        check_format(path)
    await assert_refused(path, "newer release")
    assert contents(path) == before


def test_check_format_creates_nothing(path):
    check_format(path)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("crash", [False, True])
async def test_database_of_another_program_is_refused_untouched(path, crash):
    sql(path, "PRAGMA journal_mode = WAL; CREATE TABLE theirs (x); PRAGMA user_version = 7", crash=crash)
    await assert_refused(path, "another program")


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"garbage" * 999, lambda data: b"", lambda data: data[:100] + b"\xff" * (len(data) - 100)],
    ids=["garbage", "emptied", "schema"],
)
async def test_corrupt_file_is_refused_untouched(store, path, spoil, crash):
    await store.close()
    sql(path, "UPDATE counter SET last_commit = 5", crash=crash)
    path.write_bytes(spoil(path.read_bytes()))
    await assert_refused(path, "damaged.*backup")


async def test_truncated_file_is_refused_untouched(store, path):
    await store.close()
    path.write_bytes(path.read_bytes()[:-1])
    await assert_refused(path, "damaged")


async def test_wal_without_its_database_is_refused_untouched(path):
    subprocess.run(child(path, "await store.commit(Commit(A))"), check=True)
    path.unlink()
    await assert_refused(path, "missing")


async def identity_at(path):
    store = await SqliteStore.open(path)
    try:
        return await store.identity()
    finally:
        await store.close()


async def test_new_file_in_the_same_place_has_another_identity(path):
    before = await identity_at(path)
    path.unlink()
    assert await identity_at(path) != before


async def test_earlier_copy_written_over_the_file_has_another_identity(path):
    before = await identity_at(path)
    copy = path.read_bytes()
    assert await identity_at(path) == before
    path.write_bytes(copy)
    assert await identity_at(path) != before


async def test_copy_of_a_running_store_has_another_identity(tmp_path):
    folder = tmp_path / "state"
    folder.mkdir()
    store = await SqliteStore.open(folder / "store.db")
    before = await store.identity()
    subprocess.run(["cp", "-Rp", folder, tmp_path / "copy"], check=True)
    await store.close()
    subprocess.run(["cp", "-Rp", f"{tmp_path}/copy/.", folder], check=True)
    assert await identity_at(folder / "store.db") != before


async def test_damage_met_later_stops_all_writing(store, path):
    await store.commit(Commit(A, puts={"x": b"precious"}))
    await store.close()
    sql(path, "UPDATE counter SET last_commit = 5", crash=True)
    data = bytearray(path.read_bytes())
    data[data.index(b"precious") // 4096 * 4096] = 0xFF
    path.write_bytes(data)
    store = await SqliteStore.open(path)
    before = contents(path)
    for use in (lambda: store.get(A, ["x"]), lambda: store.commit(Commit(B)), store.purge):
        with pytest.raises(Unavailable, match="damaged"):
            await use()
    await store.close()
    assert contents(path) == before


async def test_folder_that_cannot_be_written_is_reported(path):
    with pytest.raises(Unavailable, match="may write to the file and its folder"):
        await SqliteStore.open(path / "absent" / "store.db")


def test_full_disk_fails_only_what_does_not_fit_and_heals(path):
    body = """
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        def append(value):
            return store.commit(Commit(A, appends={"log": [value]}))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, most))
        outcomes = await asyncio.gather(*map(append, [b"a", bytes(3 << 20), b"b"]), return_exceptions=True)
        assert [type(outcome) for outcome in outcomes] == [int, Unavailable, int]
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, most))
        (error,) = await asyncio.gather(append(b"lost"), return_exceptions=True)
        assert "disk is not full" in error.message and str(path) in error.message
        assert await store.read(A, "log") == [b"a", b"b"]
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        await append(bytes(3 << 20))
        assert await store.read(A, "log") == [b"a", b"b", bytes(3 << 20)]
    """
    done = subprocess.run(child(path, body), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert_sound(path)


async def test_bad_value_spoils_only_its_own_commit(store, monkeypatch):
    monkeypatch.setattr("warmline.store.sqlite.store.MAX_VALUE_BYTES", 3)
    commits = [Commit(A, appends={"log": [b"-", value]}) for value in (b"a", b"long", [1], b"b")]
    outcomes = await asyncio.gather(*map(store.commit, commits), return_exceptions=True)
    assert [type(outcome) for outcome in outcomes] == [int, TooLarge, TypeError, int]
    assert await store.read(A, "log") == [b"-", b"a", b"-", b"b"]


@pytest.mark.parametrize("seed", range(3))
async def test_acknowledged_commits_survive_kill_9(path, seed):
    body = """
        for n in range(10**9):
            value = b"%d" % n
            await store.commit(Commit(A, puts={"x": value}, appends={"log": [value]}, durable=n % 5 == 0))
            print(n, flush=True)
    """
    with subprocess.Popen(child(path, body), stdout=subprocess.PIPE) as process:
        lines = [process.stdout.readline() for _ in range(random.Random(seed).randrange(1, 600))]
        process.kill()
        lines += process.stdout.readlines()
    store = await SqliteStore.open(path)
    log, (record,) = await store.read(A, "log"), await store.get(A, ["x"])
    await store.close()
    assert log[: len(lines)] == [line.strip() for line in lines]
    assert record.value == log[-1]
    assert_sound(path)


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_only_durable_commits_sync_even_when_they_change_nothing(path):
    body = """
        await store.commit(Commit(A))
        for durable in (False, True, True, False, False, True):
            os.write(1, b"mark")
            await store.commit(Commit(A, puts={} if durable else {"x": b""}, durable=durable))
    """
    command = ["strace", "-f", "-e", "trace=write,fsync,fdatasync", *child(path, body)]
    trace = subprocess.run(command, capture_output=True, text=True).stderr
    if "PTRACE" in trace:
        pytest.skip("tracing is not allowed")
    assert [part.count("sync(") for part in trace.split('"mark"')[1:]] == [0, 1, 1, 0, 0, 1]


async def test_read_does_not_wait_for_a_commit_to_another_partition(store, path):
    await store.commit(Commit(A, appends={"log": [b"x"]}))
    with closing(sqlite3.connect(path)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        stuck = store.commit(Commit(B))
        assert await store.read(A, "log") == [b"x"]
        assert not stuck.done()
    await stuck


async def test_wal_shrinks_after_a_large_value(store, path):
    await store.commit(Commit(A, puts={"x": bytes(2 * database.WAL_BYTES)}))
    await store.commit(Commit(A))
    assert Path(f"{path}-wal").stat().st_size < database.WAL_BYTES


async def test_purge_gives_the_space_back_while_commits_go_on(store, path):
    await store.commit(Commit(A, puts={"x": b"secret" * 2_000_000}, appends={"log": [b"secret"] * 999}))
    await store.commit(Commit(A, drop=True))
    purging, count = asyncio.create_task(store.purge()), 0
    while not purging.done():
        await store.commit(Commit(B, appends={"log": [b"kept"]}))
        count += 1
    await purging
    assert count > 2
    assert await store.read(B, "log") == [b"kept"] * count
    assert size(path) < 300_000
    await store.close()
    assert b"secret" not in path.read_bytes()


def marks_on_disk(path):
    """Another process reads, because closing a file here would drop SQLite's locks on it."""
    data = subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout
    return marks_in(data)


def marks_in(data):
    return set(re.findall(rb"mark\d{6}", data))


def bytes_moved():
    counts = dict(line.split(": ") for line in Path("/proc/self/io").read_text().splitlines())
    return int(counts["rchar"]) + int(counts["wchar"])


class Churn:
    """Random commits in which every name, key and value has a mark of its own."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.marks = (f"mark{n:06}" for n in self.rng.sample(range(10**6), 10**5))
        self.records = {}
        self.logs = {}

    def value(self):
        lengths = [20, 600, 6000, 3 * slots.MAX_SLOT_BYTES]
        [longest] = self.rng.choices(lengths, weights=[30, 65, 4, 1])
        mark = next(self.marks).encode()
        return mark + b"." * self.rng.randrange(longest) + mark

    def commit(self):
        if len(self.records) < 40:
            partition = Partition("session", next(self.marks), next(self.marks))
            self.records[partition] = {}
            self.logs[partition] = []
        else:
            partition = self.rng.choice(list(self.records))
        if self.rng.random() < 0.1:
            del self.records[partition], self.logs[partition]
            return Commit(partition, drop=True, durable=False)
        records = self.records[partition]
        deletes = self.rng.sample(list(records), len(records) // 4)
        for key in deletes:
            del records[key]
        keys = self.rng.sample(list(records), len(records) // 4)
        keys += [self.rng.choice(["", "state/"]) + next(self.marks) for _ in range(15)]
        puts = {key: self.value() for key in keys}
        entries = [self.value() for _ in range(3)]
        records.update(puts)
        self.logs[partition] += entries
        return Commit(partition, puts, {"log": entries}, deletes, durable=False)

    async def assert_only_the_living_are_in(self, store, path):
        assert marks_on_disk(path) == marks_in(repr([self.records, self.logs]).encode())
        for partition, records in self.records.items():
            assert {key: record.value for key, record in (await store.scan(partition)).items()} == records
            assert await store.read(partition, "log") == self.logs[partition]


@pytest.mark.parametrize("seed", [1])
@pytest.mark.slow
async def test_purge_leaves_no_trace_of_names_keys_or_values_after_churn(store, path, seed):
    churn = Churn(seed)
    for _ in range(4):
        await asyncio.gather(*(store.commit(churn.commit()) for _ in range(150)))
        await store.purge()
        await churn.assert_only_the_living_are_in(store, path)
    full = size(path)
    for partition in list(churn.records)[3:]:
        del churn.records[partition], churn.logs[partition]
        await store.commit(Commit(partition, drop=True, durable=False))
    await store.purge()
    assert size(path) < full / 3
    await asyncio.gather(*(store.commit(churn.commit()) for _ in range(150)))
    await store.purge()
    await churn.assert_only_the_living_are_in(store, path)
    await store.close()
    assert_sound(path)


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's counts")
@pytest.mark.parametrize("partition", [A, Partition("memory", "team", "")])
@pytest.mark.slow
async def test_erasing_one_record_costs_little_however_much_its_partition_holds(store, path, partition):
    await store.commit(Commit(partition, {f"k{n}": b"x" * 900 for n in range(10_000)}))
    await store.purge()
    before = bytes_moved()
    await store.commit(Commit(partition, deletes=["k5000"]))
    await store.purge()
    assert bytes_moved() - before < size(path) / 20


async def test_space_of_replaced_values_is_used_again_without_a_purge(store, path):
    rng = random.Random(1)
    commits = [Commit(A, {"x": bytes(rng.randrange(9000))}, durable=False) for _ in range(2000)]
    await asyncio.gather(*map(store.commit, commits))
    await store.close()
    assert size(path) < 500_000


def fill_old_format(path, version):
    """Churns the old tables, and gives the records that are left."""
    sql(path, Path(__file__).with_name("format_1.sql").read_text())
    if version == 2:
        sql(path, f"{schema.MIGRATIONS[1].script}; PRAGMA user_version = 2")
    churn = Churn(1)
    records = {}
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA secure_delete = ON")
        for _ in range(3):
            added = {next(churn.marks): churn.value() for _ in range(3000)}
            rows = [(key.encode(), value) for key, value in added.items()]
            db.executemany("INSERT INTO records VALUES (1, ?, 1, ?)", rows)
            records |= added
            for key in churn.rng.sample(list(records), len(records) // 2):
                db.execute("DELETE FROM records WHERE owner = 1 AND key = ?", [key.encode()])
                del records[key]
        db.commit()
    return records | {"head": b"hello"}


async def assert_migrates_whole(path, records):
    store = await SqliteStore.open(path)
    assert await store.scan(A) == {key: Record(value, 1) for key, value in records.items()}
    assert await store.read(A, "log") == [b"one", b"two"]
    assert await store.orphans("run") == [A]
    await store.purge()
    assert marks_on_disk(path) == marks_in(repr(records).encode())
    await store.close()
    assert_sound(path)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.slow
async def test_migration_keeps_every_record_and_drops_the_traces_that_secure_delete_left(path, version):
    records = fill_old_format(path, version)
    assert marks_on_disk(path) > marks_in(repr(records).encode())
    await assert_migrates_whole(path, records)


@pytest.mark.parametrize(
    "statement", ["INSERT INTO entries", "DROP TABLE old_partitions", "PRAGMA wal_check"]
)
@pytest.mark.slow
async def test_migration_that_is_killed_loses_nothing(path, statement):
    records = fill_old_format(path, 1)
    program = """
        import os, sqlite3, sys
        from pathlib import Path
        from warmline.store.sqlite.database import Database
        connect = sqlite3.connect
        def connect_and_die(*args, **options):
            db = connect(*args, **options)
            db.set_trace_callback(lambda sql: sql.startswith(sys.argv[2]) and os._exit(9))
            return db
        sqlite3.connect = connect_and_die
        Database.open(Path(sys.argv[1]))
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program), path, statement]).returncode == 9
    await assert_migrates_whole(path, records)


async def test_result_that_format_1_held_stays_until_its_holder_goes(store):
    results = ResultStore(store)
    result = Partition("result", "team", await results.put("team", "value"))
    await store.commit(Commit(A, {"head": b"{}"}))
    await store.commit(Commit(result, {"hold/a": b'["run","team","a"]'}))
    [entry] = await store.partitions("result", limit=1)
    assert not await results.expire(entry)
    await store.commit(Commit(A, drop=True))
    assert await results.expire(entry)


@pytest.mark.parametrize("tag", [None, Tag("status", "failed"), Tag("status", "cancelled")])
async def test_page_of_a_listing_takes_as_many_steps_however_many_partitions_there_are(store, tag):
    async def steps_for_last_page(namespace, size):
        head = {"head": b'{"status": "failed"}'}
        commits = [Commit(Partition("run", namespace, str(n)), head, stamp=n) for n in range(size)]
        await asyncio.gather(*map(store.commit, commits))
        cursor = (await store.partitions("run", namespace, limit=size - 10))[-1].cursor
        steps = []
        store._database.reading.set_progress_handler(lambda: steps.append(1), 1)
        await store.partitions("run", namespace, tag=tag, before=size, after=cursor, limit=5)
        store._database.reading.set_progress_handler(None, 1)
        return len(steps)

    assert await steps_for_last_page("small", 20) * 1.2 > await steps_for_last_page("large", 200)

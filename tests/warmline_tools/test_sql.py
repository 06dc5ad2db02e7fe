import sqlite3
from contextlib import closing

import pytest

from tests.harness import until

FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "
TABLE = "CREATE TABLE t(id INTEGER PRIMARY KEY, v UNIQUE)"


@pytest.fixture
def sql(launch, tmp_path):
    client = launch("warmline_tools.sql", tmp_path / "a?b#.db", "--timeout", "1s", cwd=tmp_path)
    client.value("execute", sql=f"{TABLE}; INSERT INTO t VALUES (1, 'a;b'); -- Done;")
    return client


def rows(sql, statement, **options):
    return sql.value("query", sql=statement, **options)["rows"]


def test_parameters_are_bound_and_blobs_and_repeated_names_survive(sql):
    assert sql.value("schema") == [{"name": "t", "type": "table", "sql": TABLE}]
    blob = {"base64": "AP8="}
    changes = sql.value("execute", sql="INSERT INTO t(v) VALUES (?) RETURNING v", params=[blob])
    assert changes == {"changed": 1, "last_id": 2, "rows": [{"v": blob}]}
    found = rows(sql, "SELECT id, 7 id, 8 id_2 FROM t WHERE v = :v", params={"v": blob})
    assert found == [{"id": 2, "id_3": 7, "id_2": 8}]
    assert "64 bits" in sql.failure("query", sql="SELECT ?", params=[2**63])


def test_query_cannot_write_and_nothing_leaves_the_file(sql, tmp_path):
    for statement in ("DELETE FROM t", "WITH x AS (SELECT 1) UPDATE t SET v = 2", "PRAGMA user_version = 2"):
        assert "not allowed" in sql.failure("query", sql=statement)
    for statement in (
        "ATTACH 'x.db' AS x",
        "VACUUM INTO 'x.db'",
        "PRAGMA writable_schema = 1",
        "DROP TABLE t; END",
    ):
        sql.failure("query", sql=statement)
        sql.failure("execute", sql=statement)
    assert rows(sql, "SELECT v FROM t") == [{"v": "a;b"}] and not (tmp_path / "x.db").exists()


def test_query_reads_virtual_tables(sql):
    sql.value("execute", sql="CREATE VIRTUAL TABLE f USING fts5(x); INSERT INTO f VALUES ('warm line')")
    assert rows(sql, "SELECT x FROM f WHERE f MATCH 'warm'") == [{"x": "warm line"}]
    assert rows(sql, "SELECT value FROM json_each('[5]')") == [{"value": 5}]
    assert rows(sql, "SELECT name FROM pragma_table_info('t')") == [{"name": "id"}, {"name": "v"}]


def test_script_takes_effect_whole_or_not_at_all(sql):
    assert "UNIQUE" in sql.failure("execute", sql="INSERT INTO t VALUES (2, 2); INSERT INTO t VALUES (3, 2)")
    trigger = "CREATE TRIGGER g AFTER DELETE ON t BEGIN SELECT 1; SELECT 2; END"
    assert sql.value("execute", sql=f"{trigger}; DELETE FROM t") == {
        "changed": 1,
        "last_id": None,
        "rows": [],
    }


def test_endless_statement_is_cut_off_or_interrupted(sql):
    result = sql.value("query", sql=FOREVER + "SELECT i FROM n", limit=2)
    assert result == {"columns": ["i"], "rows": [{"i": 1}, {"i": 2}], "truncated": True}
    assert "Stopped after 1s" in sql.failure("execute", sql=f"DELETE FROM t; {FOREVER} SELECT max(i) FROM n")
    assert rows(sql, "SELECT id FROM t") == [{"id": 1}]


def test_daemon_always_sees_what_another_program_wrote(serve, tmp_path):
    line = serve(sql={"python": "warmline_tools.sql", "args": ["shared.db"]})
    with closing(sqlite3.connect(tmp_path / "shared.db")) as other:
        for n in range(30):
            other.execute(f"create table t{n} (id)")
            assert len(line.value("sql__schema")) == n + 1
            assert len(line.value("sql__query", sql="select name from sqlite_master")["rows"]) == n + 1


def test_endless_query_holds_up_neither_a_write_nor_another_query(launch, tmp_path):
    path = tmp_path / "made-elsewhere.db"
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as other:
        other.executescript(f"{TABLE}; INSERT INTO t VALUES (1, 1)")
        sql = launch("warmline_tools.sql", path, "--timeout", "10m")
        endless = sql.start("query", sql=f"{FOREVER} SELECT max(i) FROM n, t")

        def is_being_read():
            try:
                other.executescript("BEGIN EXCLUSIVE; ROLLBACK")
            except sqlite3.OperationalError:
                return True

        until(is_being_read)
    for n in (2, 3):
        assert sql.value("execute", sql="INSERT INTO t VALUES (?, ?)", params=[n, n])["changed"] == 1
    assert len(rows(sql, "SELECT * FROM t")) == 3
    assert endless not in sql.replies


def test_file_keeps_its_journal_mode_while_it_is_only_read_or_if_asked(launch, tmp_path):
    sql = launch("warmline_tools.sql", tmp_path / "a.db")
    assert rows(sql, "PRAGMA journal_mode") == [{"journal_mode": "delete"}]
    sql = launch("warmline_tools.sql", tmp_path / "a.db", "--no-wal")
    sql.value("execute", sql=TABLE)
    assert rows(sql, "PRAGMA journal_mode") == [{"journal_mode": "delete"}]

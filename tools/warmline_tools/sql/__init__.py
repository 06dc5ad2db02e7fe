"""The bundled server for one SQLite file: `{python: warmline_tools.sql, args: [FILE]}`."""

from __future__ import annotations

import argparse
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Annotated, Any, TypedDict

from msgspec import Meta

from warmline.base.errors import BadFile
from warmline_tools import Context, Server, ToolError
from warmline_tools.policy import time_limit
from warmline_tools.sql import access, rows
from warmline_tools.sql.rows import Params

__all__ = ["create_server"]

_MAX_ROWS = 100_000
_STEPS_BETWEEN_CHECKS = 10_000
_DENIED = (
    "That statement is not allowed. 'query' only reads; 'execute' writes, in a transaction of its own. "
    "Neither runs ATTACH, VACUUM, BEGIN, COMMIT or a PRAGMA that changes a setting."
)
_CANCELLED = "The call was cancelled, and nothing was changed."
_OBJECTS = r"""
    SELECT name, type, sql FROM sqlite_master
    WHERE sql IS NOT NULL AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name
"""


class _Definition(TypedDict):
    name: str
    type: str
    sql: str


class _Rows(TypedDict):
    columns: list[str]
    rows: list[dict[str, Any]]
    truncated: bool


class _Changes(TypedDict):
    changed: int
    last_id: int | None
    rows: list[dict[str, Any]]


class _GaveWay(Exception):
    """A query was interrupted so that the file could change to WAL mode."""


class _Database:
    def __init__(self, path: Path, timeout: float, *, wal: bool) -> None:
        self._uri = f"{path.as_uri()}?mode=rw"
        self._timeout = timeout
        self._needs_wal = wal
        self._changing_mode = Lock()

    def schema(self, context: Context) -> list[_Definition]:
        """List the tables, views, indexes and triggers, each with the SQL that defines it."""
        with self._connect(context) as connection:
            return [
                {"name": name, "type": kind, "sql": sql} for name, kind, sql in connection.execute(_OBJECTS)
            ]

    def query(
        self,
        context: Context,
        sql: str,
        params: Params = None,
        limit: Annotated[int, Meta(ge=1, le=_MAX_ROWS)] = 1000,
    ) -> _Rows:
        """Run one read-only SQLite statement. Rows are objects, and a BLOB is `{"base64": ...}`.

        Args:
            sql: The statement, with `?` or `:name` in place of values.
            params: A list for `?`, or an object for `:name`.
            limit: The most rows to return. `truncated` says whether there were more.
        """
        script = rows.statements(sql)
        if len(script) > 1:
            raise ToolError("'query' runs one statement. Make a call for each.")
        while True:
            with suppress(_GaveWay), self._connect(context, gives_way=True) as connection:
                connection.execute("PRAGMA query_only = ON")
                connection.set_authorizer(access.reading)
                with closing(connection.execute(script[0], rows.bindings(params))) as cursor:
                    found, truncated = rows.fetch(cursor, limit)
                    return {"columns": rows.columns_of(cursor), "rows": found, "truncated": truncated}
            with self._changing_mode:
                continue

    def execute(self, context: Context, sql: str, params: Params = None) -> _Changes:
        """Change the database with one or more SQLite statements: all take effect, or none does.

        Returns the number of rows changed, the last inserted rowid, and the last statement's RETURNING rows.

        Args:
            sql: The statements, with `?` or `:name` in place of values. Leave out BEGIN and COMMIT.
            params: A list for `?`, or an object for `:name`. Several statements need an object.
        """
        script = rows.statements(sql)
        bindings = rows.bindings(params)
        if len(script) > 1 and params and isinstance(params, list):
            raise ToolError("Several statements cannot share a list of 'params'. Use :name and an object.")
        with self._connect(context) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            self._change_to_wal(connection)
            connection.execute("BEGIN IMMEDIATE")
            if context.cancelled:  # While it waited for another writer.
                raise ToolError(_CANCELLED)
            connection.set_authorizer(access.writing)
            changes = _apply(connection, script, bindings)
            connection.set_authorizer(None)
            # An interrupt from here on could report a committed change as failed.
            connection.set_progress_handler(None, 0)
            connection.commit()
        return changes

    def _change_to_wal(self, connection: sqlite3.Connection) -> None:
        """In any other mode a write waits for every query, and later queries wait for the write.

        It is left to the first write, so that a file which is only read is never changed.
        """
        if not self._needs_wal:
            return
        # If another program is writing, this fails at once. The write then waits, and the next one tries.
        with self._changing_mode, suppress(sqlite3.OperationalError):
            connection.execute("PRAGMA journal_mode = WAL")
            self._needs_wal = False

    @contextmanager
    def _connect(self, context: Context, *, gives_way: bool = False) -> Iterator[sqlite3.Connection]:
        """A connection for one call, so that nothing leaks into the next. Closing it rolls back."""
        deadline = monotonic() + self._timeout

        def is_over() -> bool:
            return context.cancelled or monotonic() > deadline

        def must_stop() -> bool:
            return is_over() or (gives_way and self._changing_mode.locked())

        try:
            connection = sqlite3.connect(self._uri, timeout=self._timeout, isolation_level=None, uri=True)
            with closing(connection):
                connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, rows.MAX_BYTES)
                connection.set_progress_handler(must_stop, _STEPS_BETWEEN_CHECKS)
                yield connection
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT and not is_over():
                raise _GaveWay from error
            raise ToolError(self._explain(error, context)) from error

    def _explain(self, error: sqlite3.Error, context: Context) -> str:
        code = getattr(error, "sqlite_errorcode", None)
        if code == sqlite3.SQLITE_AUTH:
            return _DENIED
        if code != sqlite3.SQLITE_INTERRUPT:
            return f"SQLite: {error}"
        if context.cancelled:
            return _CANCELLED
        return f"Stopped after {self._timeout:g}s, and nothing was changed. Narrow the SQL, or add an index."


def _apply(
    connection: sqlite3.Connection, script: list[str], bindings: list[Any] | dict[str, Any]
) -> _Changes:
    changed = 0
    for statement in script:
        before = connection.total_changes
        with closing(connection.execute(statement, bindings)) as cursor:
            returned, truncated = rows.fetch(cursor, _MAX_ROWS)
        if truncated:
            raise ToolError("The statement returns too many rows, so nothing was changed. Return less.")
        # `rowcount` misses a change that begins with WITH, and `changes()` is stale after anything else.
        if connection.total_changes != before:
            changed += connection.execute("SELECT changes()").fetchone()[0]
    [last_id] = connection.execute("SELECT last_insert_rowid()").fetchone()
    return {"changed": changed, "last_id": last_id or None, "rows": returned}


def create_server(args: list[str]) -> Server:
    """The server for `FILE [--timeout DURATION] [--no-wal]`. A missing file is created.

    In rows, a repeated column name becomes `id_2`, `id_3` and so on. Of the pragmas, `execute` may set
    `user_version`, `application_id` and `defer_foreign_keys`. In WAL mode queries and a write do not wait for
    each other, but writes still take turns. With a `ttl`, each session has its own memoized results.
    """
    parser = argparse.ArgumentParser(prog="warmline_tools.sql")
    parser.add_argument("file", type=Path)
    parser.add_argument("--timeout", type=time_limit, default=30.0, help="for one call (default: 30s)")
    parser.add_argument("--no-wal", action="store_true", help="leave the file's journal mode as it is")
    options = parser.parse_args(args)
    path = options.file.absolute()
    try:
        with closing(sqlite3.connect(path, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise BadFile(
                f"Cannot use {path}: {error}. Give a SQLite file in a folder that exists."
            ) from error
    database = _Database(path, options.timeout, wal=not options.no_wal)
    server = Server("sql")
    server.tool(database.schema, effect="read")
    # No ttl: another program can change the file, and SQL can read the clock.
    server.tool(database.query, effect="read")
    server.tool(database.execute, effect="write")
    return server

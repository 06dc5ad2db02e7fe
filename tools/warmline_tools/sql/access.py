"""What a caller's SQL may do. SQLite asks while it compiles, so no spelling of a statement gets round it."""

from __future__ import annotations

import sqlite3

_READS = frozenset(
    {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
)
_ESCAPES = frozenset({sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_DETACH, sqlite3.SQLITE_TRANSACTION})
# Pragmas whose argument says what to report on.
_REPORTS = frozenset(
    {"table_info", "table_xinfo", "table_list", "index_list", "index_info", "index_xinfo"}
    | {"foreign_key_list", "foreign_key_check", "integrity_check", "quick_check"}
)
# Pragmas that only report when they have no argument.
_FIGURES = frozenset(
    {"user_version", "application_id", "schema_version", "data_version", "page_size", "page_count"}
    | {"freelist_count", "encoding", "journal_mode", "foreign_keys", "compile_options"}
)
_SETTABLE = frozenset({"user_version", "application_id", "defer_foreign_keys"})


def reading(action: int, subject: str | None, detail: str | None, *_: str | None) -> int:
    """The authorizer of `query`."""
    if action == sqlite3.SQLITE_PRAGMA:
        return _verdict(_reports(subject, detail))
    # SQLite asks this of itself to open a virtual table such as json_each. It refuses a caller's attempt.
    return _verdict(action in _READS or (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master"))


def writing(action: int, subject: str | None, detail: str | None, *_: str | None) -> int:
    """The authorizer of `execute`: anything that stays inside this file and this transaction."""
    if action == sqlite3.SQLITE_PRAGMA:
        return _verdict(_reports(subject, detail) or str(subject).lower() in _SETTABLE)
    return _verdict(action not in _ESCAPES)


def _reports(pragma: str | None, argument: str | None) -> bool:
    name = str(pragma).lower()
    return name in _REPORTS or (argument is None and name in _FIGURES)


def _verdict(allowed: bool) -> int:
    return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

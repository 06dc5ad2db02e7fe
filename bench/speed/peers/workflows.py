"""DBOS on SQLite. The steps call no tool: they count."""

import asyncio
import sqlite3
from contextlib import closing, contextmanager

from dbos import DBOS

from bench.speed.measure import check


@DBOS.step()
def step(done):
    return done + 1


@DBOS.step()
async def async_step():
    return 1


@DBOS.workflow()
def chain(length):
    done = 0
    for _ in range(length):
        done = step(done)
    return done


@DBOS.workflow()
async def fan_out(width):
    # Concurrent steps of one workflow cost less than a queue, which makes a workflow of each.
    return sum(await asyncio.gather(*(async_step() for _ in range(width))))


@contextmanager
def works(folder, length, width):
    """The work of each shape, by `(name, set-up)`."""
    path = folder / "dbos.db"
    # DBOS leaves the journal mode as it finds it, and WAL makes its commits cheaper.
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA journal_mode=WAL")
    settings = {"name": "bench", "system_database_url": f"sqlite:///{path}", "log_level": "ERROR"}
    DBOS(config=settings | {"enable_otlp": False, "auto_upgrade": False})
    DBOS.launch()

    async def run_chain():
        check(await asyncio.to_thread(chain, length), length)

    async def run_fan_out():
        check(await fan_out(width), width)

    try:
        yield {("DBOS chain", ""): run_chain, ("DBOS fan-out", ""): run_fan_out}
    finally:
        DBOS.destroy()

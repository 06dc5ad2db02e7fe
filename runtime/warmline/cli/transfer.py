"""`warmline export` and `warmline restore`: all stored data, to a file and back."""

from __future__ import annotations

import asyncio
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import click
import structlog

from warmline.base import values
from warmline.base.errors import Conflict
from warmline.base.locate import Place, prepare
from warmline.cli import options, output
from warmline.config.load import load
from warmline.config.settings import Config, Settings
from warmline.store import backup, transfer
from warmline.store.base import Commit, Store
from warmline.store.opening import check_store, open_store

_file = click.argument("file", type=click.Path(dir_okay=False, path_type=Path))


@click.command()
@_file
@options.config
@options.json
def export(file: Path, config: Path | None, as_json: bool) -> None:
    """Write all stored data to a backup file.

    The file appears whole or not at all, with mode 0600, and replaces only an earlier backup. An export that
    is killed leaves a hidden .partial file beside it, which you can delete.
    """
    from warmline.results import handles
    from warmline.sessions import identity

    loaded = load(config)
    with ExitStack() as stack:
        if not loaded.settings.store:  # Only Redis can be read while a daemon uses it.
            stack.enter_context(_without_daemon(loaded, config))
        writer = stack.enter_context(backup.writing(file))
        copy = partial(
            transfer.export, writer=writer, without=_derived_kinds(), last=(identity.ALIAS, handles.KIND)
        )
        counts = asyncio.run(_with_store(loaded.settings, copy))
    if as_json:
        output.data({"file": str(file), "bytes": file.stat().st_size, "kinds": counts})
    else:
        output.say(f"Wrote {file} ({output.size(file.stat().st_size)}): {_describe(counts)}.")


@click.command()
@_file
@click.option(
    "--carry-on",
    is_flag=True,
    help="Let unfinished runs go on. Safe only if no daemon has used the old store since the export.",
)
@options.config
@options.json
def restore(file: Path, carry_on: bool, config: Path | None, as_json: bool) -> None:
    """Fill an empty store from a backup file.

    Runs that were unfinished end as cancelled, since the backup does not know of writes made after it.
    """
    loaded = load(config)
    unfinished = _UnfinishedRuns(carry_on)
    with backup.reading(file) as reader, _without_daemon(loaded, config):

        async def fill(store: Store) -> Counter[str]:
            return await transfer.restore(
                store, reader, disposable=_derived_kinds(), revise=unfinished.revise
            )

        counts = asyncio.run(_with_store(loaded.settings, fill))
        with suppress(FileNotFoundError):
            shutil.rmtree(loaded.settings.state_dir / "index")
    if as_json:
        output.data({"file": str(file), "kinds": counts, "unfinished": unfinished.runs})
    else:
        output.say(f"Restored {_describe(counts)}.")
    output.note(
        "Writes made after the export are forgotten: a run id or key from since then would be sent again."
    )
    if unfinished.runs:
        output.note(unfinished.advice())


class _UnfinishedRuns:
    """Finds the runs that were running at the export, and halts them unless they are to carry on."""

    def __init__(self, carry_on: bool) -> None:
        self.runs: list[dict[str, str]] = []
        self._carry_on = carry_on

    def revise(self, commit: Commit) -> None:
        from warmline.runs import records, run

        if commit.partition.kind != run.KIND or "head" not in commit.puts:
            return
        head = records.read_head(commit.puts["head"])
        if head.status == "running":
            self.runs.append({"namespace": commit.partition.namespace, "run": commit.partition.name})
            if not self._carry_on:
                head.halted = "cancel"
                commit.puts = {**commit.puts, "head": values.encode(head)}

    def advice(self) -> str:
        if self._carry_on:
            fate = "The next daemon carries them on, and repeats any write that they made after the export."
        else:
            fate = (
                "They will start no further step, since they may have made more writes after the export. "
                "Check that, then carry each on with `warmline runs resume`."
            )
        names = "".join(f"\n  {each['run']} (namespace {each['namespace']})" for each in self.runs)
        return f"Unfinished runs: {len(self.runs):,}. {fate}{names}"


@contextmanager
def _without_daemon(config: Config, option: Path | None) -> Iterator[None]:
    """Keep this config's daemon from running meanwhile."""
    from warmline.daemon import lock

    place = Place(config.path, config.settings.state_dir, config.settings.socket)
    check_store(config.settings)
    prepare(place)
    try:
        with lock.held(place.lock):
            yield
    except lock.AlreadyRunning:
        stop = options.CommandScope(option, None, as_json=False).command("stop")
        raise Conflict(f"The daemon is running, and this needs its store. Run `{stop}` first.") from None


async def _with_store(settings: Settings, work: Callable[[Store], Awaitable[Counter[str]]]) -> Counter[str]:
    structlog.configure(processors=[_print_warning])
    store = await open_store(settings)
    try:
        return await work(store)
    finally:
        await store.close()


def _print_warning(_logger: object, _level: str, event: Mapping[str, Any]) -> NoReturn:
    """The store's advice on how Redis is set up goes to standard error. Its failures are raised anyway."""
    if "warning" in event:
        output.note(f"Warning: {event['warning']}")
    raise structlog.DropEvent


def _derived_kinds() -> tuple[str, ...]:
    """Logins, and what a daemon makes for itself. No backup holds them, and a restore overlooks them."""
    from warmline.context import compactor
    from warmline.dispatch import archive, epochs
    from warmline.oauth import vault

    return archive.SCHEMAS, epochs.KIND, compactor.KIND, vault.KIND


def _describe(counts: Counter[str]) -> str:
    return ", ".join(f"{kind} {number:,}" for kind, number in sorted(counts.items())) or "nothing"

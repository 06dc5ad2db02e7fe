"""`warmline demo`: a real plan over the files at hand, cold and then warm, leaving no trace."""

from __future__ import annotations

import json
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

import warmline
from warmline.base.locate import locate
from warmline.base.values import Object
from warmline.cli import options, output, sample, timeline
from warmline.cli.report import problems
from warmline.client import process

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

# The two parameters are JSON lists in the same order: the files' texts, and their paths.
_FILES = """
with file as (
  select json_extract(?2, '$[' || key || ']') as path, value as text,
         length(value) - length(replace(value, char(10), '')) + (substr(value, -1) != char(10)) as lines
  from json_each(?1))
"""
_QUERIES = {
    "total": "select count(*) as files, sum(lines) as lines from file",
    "longest": "select path, lines from file order by lines desc, path limit 3",
    "todos": """select path, (length(text) - length(replace(text, 'TODO', ''))) / 4 as todos
                from file where todos > 0 order by todos desc, path""",
}
_PARAMS = [{"$text": [{"$from": "read"}]}, {"$text": [{"$from": "inputs", "path": "paths"}]}]
PLAN = {
    "steps": {
        "read": {
            "tool": "files__read",
            "for_each": {"$from": "inputs", "path": "paths"},
            "args": {"path": {"$from": "item"}},
        },
        **{
            name: {"tool": "sql__query", "args": {"sql": _FILES + query, "params": _PARAMS}}
            for name, query in _QUERIES.items()
        },
    },
    "output": {name: {"$from": name, "path": "rows"} for name in _QUERIES},
}


@click.command()
@click.option("-c", "--config", metavar="FILE", expose_value=False, help="Not read: the demo has its own.")
@options.json
def demo(as_json: bool) -> None:
    """Run a plan over this folder's files, cold and then warm.

    It only reads. Its daemon and config are temporary, and gone when it ends.

    It takes at most 200 text files, of 128KB each and 2MB in all, and passes by links, hidden names and
    folders such as node_modules.
    """
    say = output.note if as_json else output.say
    files = sample.take(Path.cwd())
    if not files.paths:
        say("There is no text to read here, so the demo reads Warmline's own source.")
        files = sample.take(Path(warmline.__file__).parent)
    what = output.count(len(files.paths), "file")
    if not files.complete:
        what = f"a sample of {what}"
    say(f"The plan: read {what} in parallel, then query them in SQL.")
    say(f"The folder: {files.root}")
    sys.stdout.flush()
    with _temporary_daemon(files.root) as client:
        client.tools()  # Waits for the servers, so that the cold run measures calls and not start-up.
        params = {"plan": PLAN, "inputs": {"paths": files.paths}}
        cold = client.request("runs.start", params)
        warm = client.request("runs.start", params)
    if as_json:
        output.data({"cold": cold, "warm": warm})
    else:
        _present(cold, warm)
    if failed := problems(cold) or problems(warm):
        output.note("\n".join(failed))
        sys.exit(1)


def _config(root: Path) -> Object:
    # Nothing writes during the demo, so its reads may be remembered for as long as it lasts.
    kept = {"ttl": "5m"}
    return {
        "drain": "1s",
        "servers": {
            "files": {
                "python": "warmline_tools.files",
                "args": [str(root).replace("${", "$${")],
                "tools": {"read": kept},
            },
            "sql": {"python": "warmline_tools.sql", "args": ["demo.db"], "tools": {"query": kept}},
        },
    }


@contextmanager
def _temporary_daemon(root: Path) -> Iterator[warmline.Client]:
    """No signal comes between making something and arranging its removal, or cuts the removal short."""
    cleanup = ExitStack()
    with _handling(_interrupt):
        try:
            with _uninterrupted():
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="warmline-demo-"))
                config = Path(folder, "warmline.yaml")
                config.write_text(json.dumps(_config(root), ensure_ascii=False), encoding="utf-8")
                place = locate(config)
                cleanup.callback(process.stop, place)
                process.start(place)
            yield cleanup.enter_context(warmline.connect(socket=place.socket))
        finally:
            with _uninterrupted():
                cleanup.close()


def _interrupt(number: int) -> None:
    if number == signal.SIGINT:
        raise KeyboardInterrupt
    raise SystemExit(128 + number)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    arrived: list[int] = []
    with _handling(arrived.append):
        yield
    if arrived:
        _interrupt(arrived[0])


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    with ExitStack() as restore:
        for stop_signal in _STOP_SIGNALS:
            previous = signal.signal(stop_signal, lambda number, _: handler(number))
            restore.callback(signal.signal, stop_signal, previous)
        yield


def _present(cold: Object, warm: Object) -> None:
    slow = timeline.elapsed(cold)
    fast = timeline.elapsed(warm)
    warm_title = "Warm: the same plan"
    if fast > 0 and slow > 1.1 * fast:
        warm_title += f", {slow / fast:.1f} times as fast"
    for title, report in (("Cold: each call goes to its server", cold), (warm_title, warm)):
        _heading(title)
        timeline.show(report, span=max(slow, fast))
    if cold["status"] == "succeeded":
        _heading("What it found")
        _findings(cold["output"])
    output.say("\nThe demo's daemon has stopped and left nothing behind. Next: `warmline init`.")


def _heading(title: str) -> None:
    if output.has_colour():
        title = click.style(title, bold=True)
    print(f"\n{title}")


def _findings(found: Object) -> None:
    total = found["total"][0]
    output.say(
        f"{output.count(total['lines'], 'line')} in {output.count(total['files'], 'file')}. The longest:"
    )
    _ranking(found["longest"], "lines")
    if todos := sum(row["todos"] for row in found["todos"]):
        output.say(f"{output.count(todos, 'TODO')} in {output.count(len(found['todos']), 'file')}. The most:")
        _ranking(found["todos"][:3], "todos")
    else:
        output.say("Not one TODO among them.")


def _ranking(rows: list[Object], key: str) -> None:
    for row in rows:
        output.say(f"{row[key]:>8,}  {row['path']}")

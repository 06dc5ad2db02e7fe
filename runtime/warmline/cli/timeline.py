"""A run's report as bars on one time axis: what ran in parallel, and what came from the memo."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from warmline.base.values import Object
from warmline.cli import output

# A fan-out lists its items up to this many, and a plan its steps. Past that, one row sums them up.
MAX_ITEMS = 4
MAX_STEPS = 30
MAX_WIDTH = 120
_MAX_LABEL = 20
_MAX_NOTE = 28
_TIME_WIDTH = 6


@dataclass(frozen=True)
class _Glyphs:
    called: str
    """From a few calls at once to the most."""
    memo: str
    failed: str
    unknown: str
    undone: str
    idle: str
    rule: str


_UNICODE = _Glyphs("▁▂▃▄▅▆▇", "░", "x", "?", "<", "·", "─")
_ASCII = _Glyphs("=#", "o", "x", "?", "<", ".", "-")


@dataclass(frozen=True)
class _Row:
    label: str
    calls: Sequence[Object]
    note: str


def show(report: Object, *, span: float = 0, stderr: bool = False) -> None:
    """Print the timeline to fit the terminal."""
    console = Console(stderr=stderr)
    unicode = output.is_unicode(sys.stderr if stderr else sys.stdout)
    for line in render(report, width=min(console.width, MAX_WIDTH), unicode=unicode, span=span):
        console.print(line, soft_wrap=True)


def render(report: Object, *, width: int, unicode: bool, span: float = 0) -> list[Text]:
    """The timeline's lines. The axis covers at least `span` seconds, so that two runs can share a scale."""
    glyphs = _UNICODE if unicode else _ASCII
    rows = [_Row(_label(row.label, unicode), row.calls, row.note) for row in _rows(report["steps"])]
    labels = max((cell_len(row.label) for row in rows), default=0)
    cells = max(width - labels - _TIME_WIDTH - _MAX_NOTE - 5, 10)
    axis = _Axis(_bounds(report)[0], max(elapsed(report), span, 1e-6), cells)
    lines = [
        Text.assemble(
            set_cell_size(row.label, labels + 2),
            _bar(row.calls, axis, glyphs),
            (_time(row.calls).rjust(_TIME_WIDTH + 1), "dim"),
            f"  {output.clip(row.note, _MAX_NOTE)}",
        )
        for row in rows
    ]
    end = f" {output.duration(axis.span)}"
    legend = f"{glyphs.called[-1]} called  {glyphs.memo} memo"
    ruler = f"{'0 '.ljust(cells - len(end), glyphs.rule)}{end}{' ' * (_TIME_WIDTH + 3)}{legend}"
    return [*lines, Text(" " * (labels + 2) + ruler, "dim"), _summary(report)]


def elapsed(report: Object) -> float:
    """How long the run took, in seconds."""
    started, ended = _bounds(report)
    return max(ended - started, 0)


def _bounds(report: Object) -> tuple[float, float]:
    spans = _spans(_calls(list(report["steps"].values())))
    started = report.get("started") or min((start for start, _ in spans), default=0)
    return started, report.get("ended") or max((end for _, end in spans), default=started)


def _calls(steps: Sequence[Object]) -> list[Object]:
    return [call for step in steps for call in step.get("items", [step])]


def _spans(calls: Sequence[Object]) -> list[tuple[float, float]]:
    timed = [call for call in calls if call.get("started") is not None]
    return [(call["started"], max(call.get("ended") or 0, call["started"])) for call in timed]


def _rows(steps: Object) -> Iterator[_Row]:
    shown = set(steps)
    if len(steps) > MAX_STEPS:
        by_interest = sorted(steps, key=lambda name: _interest(steps[name]), reverse=True)
        shown = set(by_interest[: MAX_STEPS - 1])
    for name in sorted(steps, key=lambda name: _first_start(steps[name])):
        if name in shown:
            yield from _rows_of(name, steps[name])
    if rest := _calls([step for name, step in steps.items() if name not in shown]):
        yield _Row(f"{len(steps) - len(shown):,} more", rest, _group_note(rest))


def _interest(step: Object) -> tuple[bool, float]:
    """What went wrong matters most, then what took longest."""
    went_wrong = step["status"] in ("failed", "unknown") or _state(step) != step["status"]
    return went_wrong, _length(_calls([step]))


def _first_start(step: Object) -> float:
    return min((start for start, _ in _spans(_calls([step]))), default=float("inf"))


def _rows_of(name: str, step: Object) -> list[_Row]:
    items = step.get("items")
    if items is None:
        return [_Row(name, [step], _note(step, step.get("tool", "")))]
    if not items and step["status"] == "succeeded":
        return [_Row(name, [], "no items")]
    if not items:
        return [_Row(name, [], step["status"])]
    if len(items) > MAX_ITEMS:
        return [_Row(name, items, _group_note(items))]
    return [_Row(f"{name}[{n}]", [item], _note(item, step.get("tool", ""))) for n, item in enumerate(items)]


def _state(call: Object) -> str:
    """Its status, or that of its undo while that is unfinished."""
    undo = call.get("undo", {}).get("status", "succeeded")
    if undo != "succeeded":
        return f"undo {undo}"
    if call.get("stands"):
        return "not undone"
    return str(call["status"])


def _note(call: Object, tool: str) -> str:
    facts = []
    if _state(call) != "succeeded":
        facts.append(_state(call))
    if call.get("cached"):
        facts.append("memo")
    if call.get("attempts", 0) > 1:
        facts.append(f"{call['attempts']} tries")
    return output.one_line(", ".join(filter(None, [*facts, tool])))


def _group_note(calls: Sequence[Object]) -> str:
    states = Counter(state for state in map(_state, calls) if state != "succeeded")
    facts = [f"{number:,} {status}" for status, number in states.most_common()]
    cached = _cached(calls)
    if cached == len(calls):
        facts.append("all memo")
    elif cached:
        facts.append(f"{cached:,} memo")
    if not facts:
        facts.append(f"{_peak(calls):,} at once")
    return output.one_line(", ".join([output.count(len(calls), "call"), *facts]))


def _cached(calls: Sequence[Object]) -> int:
    return sum(bool(call.get("cached")) for call in calls)


def _peak(calls: Sequence[Object]) -> int:
    """The most calls that were under way at one moment, memo hits aside."""
    spans = _spans([call for call in calls if not call.get("cached")])
    changes = sorted([(start, 1) for start, _ in spans] + [(end, -1) for _, end in spans])
    return max([*accumulate(change for _, change in changes), min(len(spans), 1)])


def _length(calls: Sequence[Object]) -> float:
    spans = _spans(calls)
    if not spans:
        return 0
    return max(end for _, end in spans) - min(start for start, _ in spans)


def _time(calls: Sequence[Object]) -> str:
    if not _spans(calls):
        return ""
    return output.duration(_length(calls))


def _label(name: str, unicode: bool) -> str:
    label = output.one_line(name)
    if not unicode:
        label = label.encode("ascii", "replace").decode()
    if cell_len(label) <= _MAX_LABEL:
        return label
    # The end tells similar names apart, and holds an item's index.
    return f"{set_cell_size(label, _MAX_LABEL - 2 - cell_len(label[-5:]))}..{label[-5:]}"


@dataclass(frozen=True)
class _Axis:
    origin: float
    span: float
    cells: int

    def load(self, calls: Sequence[Object]) -> list[int]:
        """How many of the calls each cell holds. Even the shortest call gets one cell."""
        changes = [0] * (self.cells + 1)
        for start, end in _spans(calls):
            first = min(self._cell(start), self.cells - 1)
            changes[first] += 1
            changes[max(self._cell(end), first + 1)] -= 1
        return list(accumulate(changes))[:-1]

    def _cell(self, moment: float) -> int:
        return min(max(round((moment - self.origin) / self.span * self.cells), 0), self.cells)


def _bar(calls: Sequence[Object], axis: _Axis, glyphs: _Glyphs) -> Text:
    called = axis.load([call for call in calls if not call.get("cached")])
    memo = axis.load([call for call in calls if call.get("cached")])
    marks = [
        (axis.load([call for call in calls if call["status"] in statuses]), glyph, style)
        for statuses, glyph, style in (
            (("unknown",), glyphs.unknown, "bold yellow"),
            (("failed", "cancelled"), glyphs.failed, "red"),
            (("undone",), glyphs.undone, "magenta"),
        )
    ]
    bar = Text()
    for cell, (running, memo_hits) in enumerate(zip(called, memo, strict=True)):
        here = [(glyph, style) for load, glyph, style in marks if load[cell]]
        if here:
            bar.append(*here[0])
        elif running:
            bar.append(glyphs.called[ceil(running * len(glyphs.called) / max(called)) - 1], "cyan")
        elif memo_hits:
            bar.append(glyphs.memo, "bold green")
        else:
            bar.append(glyphs.idle, "dim")
    return bar


def _summary(report: Object) -> Text:
    calls = [call for call in _calls(list(report["steps"].values())) if call.get("started") is not None]
    facts = [output.count(len(calls), "call"), f"{_cached(calls):,} from the memo"]
    if (peak := _peak(calls)) > 1:
        facts.append(f"up to {peak:,} at once")
    status = output.one_line(report["status"]).replace("_", " ").capitalize()
    colour = "bold green" if report["status"] == "succeeded" else "bold red"
    return Text.assemble((status, colour), f" in {output.duration(elapsed(report))}: {', '.join(facts)}.")

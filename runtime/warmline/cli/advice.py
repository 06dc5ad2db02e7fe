"""What to do about a run that did not succeed, as commands that can be pasted. No I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator

from warmline.base.values import Object
from warmline.cli import output
from warmline.cli.options import CommandScope

_MAX_STEPS = 5
_MAX_ARGUMENTS = 1000


def advice(report: Object, scope: CommandScope) -> list[str]:
    """Lines for a person. There are none for a run that succeeded."""
    run = report["run"]
    status = report["status"]
    if status == "succeeded":
        return []
    if status == "needs_attention":
        return _attention(report, scope)
    if status == "waiting":
        return [f"Run {run} is waiting for a person. To see what for:", f"  {scope.command('questions')}"]
    if status == "running":
        headline = f"Run {run} is still running."
        if "warning" in report:
            headline += f" {report['warning']['message']}"
        return [f"{headline} To look again:", f"  {scope.command('runs show', run)}"]
    kind = report.get("error", {}).get("kind")
    is_code = any("line" in step for step in report["steps"].values())
    if status == "failed" and (kind == "code_error" or (is_code and kind == "invalid_args")):
        return [
            f"Run {run} failed. To undo any writes before you run mended code:",
            f"  {scope.command('runs rollback', run)}",
        ]
    if status == "failed" and kind in ("bad_reference", "invalid_args"):
        return [
            f"Run {run} failed. To go on without repeating its writes, put the mended step in a file:",
            f"  {scope.command('runs resume', run, flags=['--steps', 'FILE'])}",
        ]
    ending = status.replace("_", " ")
    if status != "failed":
        ending = f"was {ending}"
    return [f"Run {run} {ending}. To resume it:", f"  {scope.command('runs resume', run)}"]


def calls(report: Object) -> Iterator[tuple[str, Object]]:
    """Each step by the name that `settle` takes, with a `for_each` as its items."""
    for name, step in report["steps"].items():
        if "items" not in step:
            yield name, step
        for index, item in enumerate(step.get("items", ())):
            yield f"{name}[{index}]", {"tool": step.get("tool")} | item


def arguments(args: Object) -> str:
    text = json.dumps(args, ensure_ascii=False)
    if len(text) > _MAX_ARGUMENTS:
        return f"{output.clip(text, _MAX_ARGUMENTS)} (--json shows the rest)"
    return text


def awaits_undo(step: Object) -> bool:
    """Whether a verdict on this step is about its undo."""
    return step.get("undo", {}).get("status") in ("unknown", "failed", "missing")


def _attention(report: Object, scope: CommandScope) -> list[str]:
    run = report["run"]
    waiting = [
        (name, step) for name, step in calls(report) if awaits_undo(step) or step["status"] == "unknown"
    ]
    lines = [f"Run {run} needs attention."]
    if not waiting:
        lines += ["To go on:", f"  {scope.command('runs resume', run)}"]
        lines += ["To undo its writes:", f"  {scope.command('runs rollback', run)}"]
    for name, step in waiting[:_MAX_STEPS]:
        lines += ["", *_what_happened(name, step)]
        for case, verdict, flags in _choices(step):
            lines += [f"  {case}:", f"    {scope.command('runs settle', run, name, verdict, flags=flags)}"]
        if not awaits_undo(step):
            lines.append("  If later steps or its undo use its result, give that with --value JSON.")
    if len(waiting) > _MAX_STEPS or not waiting:
        lines += ["", "For every step in full:", f"  {scope.command('runs show', run, flags=['--json'])}"]
    return lines


def _what_happened(name: str, step: Object) -> Iterator[str]:
    undo = step.get("undo", {})
    if not awaits_undo(step):
        yield f"Step '{name}' was sent, and nobody knows whether it took effect."
    elif undo["status"] == "unknown":
        yield f"The undo of step '{name}' was sent, and nobody knows whether it took effect."
    elif undo["status"] == "missing":
        yield f"Step '{name}' ({step.get('tool')}) still stands: it has no undo."
    else:
        yield f"Step '{name}' ({step.get('tool')}) still stands: its undo failed."
    if undo.get("error") and undo["status"] != "missing":
        yield f"  Cause:     {undo['error']['message']}"
    if sent := step.get("sent"):
        yield f"  Call:      {sent['tool']}"
        yield f"  Arguments: {arguments(sent['args'])}"
        yield f"  Key:       {sent['key']}"


def _choices(step: Object) -> list[tuple[str, str, list[str]]]:
    """Each case, with the verdict and the flags that it calls for."""
    if not awaits_undo(step):
        return [
            ("If it did, to go on", "succeeded", []),
            ("If it did not, to send it again and go on", "failed", []),
            ("If it did, to roll the run back", "succeeded", ["--rollback"]),
            ("If it did not, to roll the run back", "failed", ["--rollback"]),
        ]
    status = step["undo"]["status"]
    if status == "unknown":
        return [("If it did", "succeeded", []), ("If it did not, to send it again", "failed", [])]
    choices: list[tuple[str, str, list[str]]] = [("Once you have undone it yourself", "succeeded", [])]
    if status == "failed":
        # `runs rollback` would try again too, but would forget an earlier `--to`.
        choices.append(("To try the undo again", "failed", []))
    return choices

"""`warmline import`: bring an MCP client's servers into the config."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import click

from warmline.base.values import Object
from warmline.cli import options, output
from warmline.config.importing.merge import ImportOutcome, ImportReport, import_file


@click.command("import")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@options.config
@options.json
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
def import_(file: Path, config: Path | None, as_json: bool, dry_run: bool) -> None:
    """Add an MCP client's servers to the config.

    FILE is the MCP settings of Claude Desktop, Claude Code, Cursor, VS Code, Codex or Gemini CLI. It is
    left as it is, and nothing is launched. Where no config is found, ./warmline.yaml is made.

    ${V}, ${env:V}, ${V:-default}, ${userHome}, ${pathSeparator} and ${CLAUDE_PLUGIN_ROOT} are understood.
    Any other ${ stays literal.

    Exits 2 for a bad file, and 1 if a server failed and none was added or present. --json prints {config,
    written, servers: [{source, line, status, name, notes}], warnings, snippet}.
    """
    report = import_file(file.expanduser(), config, dry_run=dry_run)
    if as_json:
        output.data(asdict(report) | {"config": str(report.config)})
    else:
        _show(report, file)
    if {outcome.status for outcome in report.servers} - {"skipped"} == {"failed"}:
        raise SystemExit(1)


def _show(report: ImportReport, file: Path) -> None:
    for outcome in report.servers:
        output.say(f"{outcome.status:<8} {_title(outcome, file)}")
        for note in outcome.notes:
            output.say(f"{'':<11}{note}")
    for warning in report.warnings:
        output.note(f"Warning: {warning}")
    output.say(f"\n{_summary(report)}")
    if any(outcome.name for outcome in report.servers):
        output.say(f"In {file}, put this in place of the servers that the config has:\n")
        _show_snippet(report.snippet)


def _show_snippet(snippet: Object) -> None:
    if "mcp_servers" not in snippet:
        output.data(snippet)
        return
    output.say("[mcp_servers.warmline]")
    for key, value in snippet["mcp_servers"]["warmline"].items():
        output.say(f"{key} = {json.dumps(value, ensure_ascii=False)}")  # TOML spells these as JSON does.


def _title(outcome: ImportOutcome, file: Path) -> str:
    source = output.one_line(outcome.source)
    if outcome.name is None:
        return f"{source} ({file}:{outcome.line})"
    if outcome.name != source:
        return f"{source}, as {outcome.name}"
    return source


def _summary(report: ImportReport) -> str:
    added = sum(outcome.status == "added" for outcome in report.servers)
    if not added:
        return f"Nothing was added to {report.config}."
    if not report.written:
        return f"Would add {output.count(added, 'server')} to {report.config}. Nothing was written."
    return (
        f"Added {output.count(added, 'server')} to {report.config}. A running daemon needs `warmline reload`."
    )

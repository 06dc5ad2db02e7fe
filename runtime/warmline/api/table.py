"""Every method."""

from __future__ import annotations

from typing import Any

from warmline.api import admin, context, results, runs, sessions, state, tools
from warmline.api.method import Access, Method, Params

_SERVER = "{state, connections, in_flight, tools, error?}"
_FACT = "{key, value, version, pin, hidden, source, at, expires?}"
_ASSEMBLY = (
    "assembly, messages, system?, tools?, pending, tokens: {total, prompt, state, memory, tools}, "
    "manifest, warning?"
)
_REPORT = "a run's report"

METHODS: dict[str, Method[Any]] = {
    "hello": Method(admin.Hello, admin.hello, "{version, namespace, instance, durable, config?}"),
    "status": Method(
        Params,
        admin.status,
        f"{{pid, version, uptime, config?, url?, servers: {{NAME: {_SERVER}}}, "
        "memo: {hits, misses, size, entries}, durability}",
    ),
    "reload": Method(Params, admin.reload, "{added, changed, removed}", Access.ADMIN),
    "mcp.attach": Method(admin.Attach, admin.attach_mcp, "{}", Access.OWNER),
    "servers.add": Method(admin.AddServer, admin.add_server, _SERVER, Access.OWNER),
    "servers.remove": Method(admin.RemoveServer, admin.remove_server, "{}", Access.OWNER),
    "memo.clear": Method(admin.ClearMemo, admin.clear_memo, "{dropped}", Access.ADMIN),
    "tools.list": Method(
        tools.ListTools,
        tools.list_tools,
        "{tools: [{name, description, input_schema, output_schema?, effect}], next?}",
    ),
    "tools.search": Method(tools.SearchTools, tools.search_tools, "{mode, tools}"),
    "tools.call": Method(
        tools.CallTool, tools.call_tool, "{value, cached, content?, handle?, content_handle?, warning?}"
    ),
    "results.get": Method(results.GetResult, results.get_result, "{value, next?, warning?}"),
    "runs.start": Method(runs.StartRun, runs.start_run, _REPORT),
    "runs.get": Method(runs.GetRun, runs.get_run, _REPORT),
    "runs.list": Method(
        runs.ListRuns, runs.list_runs, "{runs: [{run, status, started, ended?, error?}], next?}"
    ),
    "runs.watch": Method(runs.NamedRun, runs.watch_run, _REPORT),
    "runs.cancel": Method(runs.NamedRun, runs.cancel_run, _REPORT),
    "runs.resume": Method(runs.Resume, runs.resume_run, _REPORT),
    "runs.rollback": Method(runs.RollBack, runs.roll_back_run, _REPORT),
    "sessions.append": Method(sessions.Append, sessions.append, "{length}"),
    "sessions.run_tools": Method(
        sessions.RunTools,
        sessions.run_tools,
        "{results: [{call_id, tool, value?, cached?, handle?, error?}]}",
    ),
    "sessions.history": Method(
        sessions.ReadHistory, sessions.read_history, "{messages, system?, left_out?, next?}"
    ),
    "sessions.prune": Method(sessions.Prune, sessions.prune, "{value, handle}"),
    "sessions.compact": Method(
        sessions.NamedSession,
        sessions.compact,
        "{before, after, milestones: [{start, end, summary, by}], pending, warning?}",
    ),
    "sessions.checkpoint": Method(sessions.MakeCheckpoint, sessions.checkpoint, "{length}"),
    "sessions.fork": Method(sessions.Fork, sessions.fork, "{length}"),
    "sessions.list": Method(
        sessions.ListSessions,
        sessions.list_sessions,
        "{sessions: [{session, length, tokens, pending, created, updated}], next?}",
    ),
    "sessions.delete": Method(sessions.NamedSession, sessions.delete, "{deleted}"),
    "state.set": Method(state.SetState, state.set_state, "{version}"),
    "state.get": Method(state.GetState, state.get_state, _FACT),
    "state.commit": Method(state.CommitState, state.commit_state, "{versions}"),
    "state.list": Method(state.ListState, state.list_state, f"{{entries: [{_FACT}], next?}}"),
    "state.delete": Method(state.DeleteState, state.delete_state, "{deleted}"),
    "state.watch": Method(state.SomeState, state.watch_state, f"{{entries: [{_FACT}], next?}}"),
    "context.assemble": Method(context.Assemble, context.assemble, f"{{{_ASSEMBLY}}}"),
    "context.get": Method(
        context.GetAssembly, context.get_assembly, f"{{{_ASSEMBLY}, session, at, format, transient, state}}"
    ),
    "context.explain": Method(
        context.Explain,
        context.explain,
        "{verdict, evidence: [{tier, element, reason, excerpt?}], assembly?}",
    ),
}

"""Every method."""

from __future__ import annotations

from typing import Any

from warmline.api import admin, results, runs, tools
from warmline.api.method import Access, Method, Params

_SERVER = "{state, connections, in_flight, tools, error?}"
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
}

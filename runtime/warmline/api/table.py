"""Every method: its parameters, its handler, its result, its scope, and when it may be sent again.

To add one:

1. Write its `Params`, and a function in the class of handlers that has the parts it needs. A new class of
   handlers is also constructed in `daemon/root.py`.
2. Add its row here, and run `make docs`.
3. For the client, add a `@method` that returns a `ClientRequest` to a group in `client/methods/`.
4. Give it a row in `attempts` of `tests/api/test_grants.py`, and new parameters a value in `SOUND` of
   `tests/test_fuzz.py`. If a ticket may call it, say what each names in `tests/api/test_scopes.py`.
"""

from __future__ import annotations

import msgspec

from warmline.api import (
    admin,
    calls,
    connection,
    context,
    handoff,
    logins,
    memory,
    questions,
    results,
    runs,
    sessions,
    state,
    tools,
)
from warmline.api.admin import AdminHandlers
from warmline.api.calls import CallHandlers
from warmline.api.connection import ConnectionHandlers
from warmline.api.context import ContextHandlers
from warmline.api.handoff import HandoffHandlers
from warmline.api.logins import LoginHandlers
from warmline.api.memory import MemoryHandlers
from warmline.api.method import Method, Params
from warmline.api.questions import QuestionHandlers
from warmline.api.results import ResultHandlers
from warmline.api.runs import RunHandlers
from warmline.api.sessions import SessionHandlers
from warmline.api.state import StateHandlers
from warmline.api.tools import ToolHandlers
from warmline.base.access import Scope
from warmline.base.caller import RECALL
from warmline.base.values import Object
from warmline.rpc.resend import IDEMPOTENT, NEVER, READ, Resend

_SERVER = "{state, connections, in_flight, tools, restarts, error?, last_error?: {message, at}, warnings?}"
_STATE_ENTRY = "{key, value, version, pin, hidden, source, at, expires?}"
_ASSEMBLY = (
    "assembly, messages, system?, tools?, pending, tokens: {total, prompt, state, memory, tools}, "
    "manifest, warning?"
)
_ENTITY = "entity, attributes: {KEY: text}, observations, relations: [{id, subject, relation, object}]"
_QUESTION = (
    "{question, kind, status, tool, args, caller?, session?, owner?, workspace?, run?, step?, message?, "
    "schema?, asked, expires, answered?, by?, note?, content?}"
)
_REPORT = "a run's report"

METHODS: dict[str, Method] = {
    "hello": Method(
        connection.Hello,
        ConnectionHandlers.hello,
        "{version, namespace, instance, store?, durable, config?, resend: {METHOD: {effect?, key?, ids?}}}",
        Scope.CREDENTIAL,
        resend=READ,
    ),
    "status": Method(
        Params,
        AdminHandlers.status,
        f"{{pid, version, time, uptime, config?, url?, servers: {{NAME: {_SERVER}}}, "
        "memo: {hits, misses, size, entries}, questions: {open}, inboxes?, durability}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "reload": Method(admin.Reload, AdminHandlers.reload, "{added, changed, removed}", Scope.ADMIN),
    "namespaces.list": Method(Params, ConnectionHandlers.list_namespaces, "{namespaces}", Scope.NAMESPACE),
    "dashboard.open": Method(Params, AdminHandlers.open_dashboard, "{url, code}", Scope.SOCKET),
    "mcp.attach": Method(connection.AttachMcp, ConnectionHandlers.attach_mcp, "{takes_stdio}", Scope.SOCKET),
    "servers.add": Method(admin.AddServer, AdminHandlers.add_server, _SERVER, Scope.SOCKET),
    "servers.remove": Method(admin.RemoveServer, AdminHandlers.remove_server, "{}", Scope.SOCKET),
    "servers.login": Method(logins.BeginLogin, LoginHandlers.begin, "{url?}", Scope.ADMIN),
    "servers.finish_login": Method(logins.FinishLogin, LoginHandlers.finish, _SERVER, Scope.ADMIN),
    "servers.logout": Method(logins.LogOut, LoginHandlers.log_out, "{removed, revoked}", Scope.ADMIN),
    "memo.clear": Method(admin.ClearMemo, AdminHandlers.clear_memo, "{dropped}", Scope.ADMIN),
    "tools.list": Method(
        tools.ListTools,
        ToolHandlers.list_tools,
        "{tools: [{name, description, input_schema, output_schema?, effect}], next?, warning?}",
        Scope.GRANT,
        resend=READ,
    ),
    "tools.search": Method(
        tools.SearchTools, ToolHandlers.search_tools, "{mode, tools}", Scope.GRANT, resend=READ
    ),
    "tools.usage": Method(
        Params,
        ToolHandlers.list_usage,
        "{tools: [{name, server, own_name, calls, retries, seconds, hits, errors, error_kinds, "
        "advice?: {ttl, repeats, saved}}]}",
        Scope.ADMIN,
    ),
    "tools.call": Method(
        tools.CallTool,
        ToolHandlers.call_tool,
        "{value, cached, content?, handle?, content_handle?, reset?, warning?}",
        Scope.CALLS,
        resend=Resend(effect="tool", key="key"),
    ),
    "results.get": Method(
        results.GetResult, ResultHandlers.get_result, "{value, next?, warning?}", Scope.MADE, resend=READ
    ),
    "runs.start": Method(
        runs.StartRun, RunHandlers.start_run, _REPORT, Scope.CALLS, resend=Resend(key="run")
    ),
    "runs.get": Method(runs.GetRun, RunHandlers.get_run, _REPORT, Scope.MADE, resend=READ),
    "runs.list": Method(
        runs.ListRuns,
        RunHandlers.list_runs,
        "{runs: [{run, status, started, ended?, error?}], next?}",
        Scope.MADE,
        resend=READ,
    ),
    "runs.watch": Method(runs.NamedRun, RunHandlers.watch_run, _REPORT, Scope.MADE, resend=READ),
    "runs.preview": Method(
        runs.PreviewRun,
        RunHandlers.preview_run,
        "{version, status, on_error, totals: [{action, tool, writes, count}], "
        "steps: [{step, action, tool, writes?, args?, needs?, maybe?, reason?, run?}], next?}",
        Scope.MADE,
        resend=READ,
    ),
    "runs.cancel": Method(runs.NamedRun, RunHandlers.cancel_run, _REPORT, Scope.MADE),
    "runs.resume": Method(runs.Resume, RunHandlers.resume_run, _REPORT, Scope.MADE),
    "runs.rollback": Method(runs.RollBack, RunHandlers.roll_back_run, _REPORT, Scope.MADE),
    "questions.list": Method(
        questions.ListQuestions,
        QuestionHandlers.list_questions,
        f"{{questions: [{_QUESTION}], next?}}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "questions.get": Method(
        questions.GetQuestion, QuestionHandlers.get_question, "the question", Scope.MADE, resend=READ
    ),
    "questions.watch": Method(
        Params, QuestionHandlers.watch_questions, "{questions, next?}", Scope.NAMESPACE, resend=READ
    ),
    "questions.answer": Method(
        questions.AnswerQuestion, QuestionHandlers.answer_question, "the question", Scope.APPROVER
    ),
    "calls.list": Method(
        calls.ListCalls,
        CallHandlers.list_calls,
        "{calls: [{call, at, tool, effect, args, status, seconds, cached, via, caller, session?, owner?, "
        "run?, step?, question?, error?, shortened?, undoable?, undo_run?}], next?}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "calls.get": Method(
        calls.GetCall,
        CallHandlers.get_call,
        "the call as listed, with `undo?: {tool, args}` or `no_undo?`",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "calls.undo": Method(calls.UndoCall, CallHandlers.undo_call, _REPORT, Scope.NAMESPACE, resend=IDEMPOTENT),
    "sessions.append": Method(
        sessions.Append, SessionHandlers.append, "{length}", Scope.SESSION, resend=Resend(key="key")
    ),
    "sessions.run_tools": Method(
        sessions.RunTools,
        SessionHandlers.run_tools,
        "{results: [{call_id, tool, value?, cached?, handle?, error?}], questions?}",
        Scope.SESSION,
        resend=Resend(key="key"),
    ),
    "sessions.history": Method(
        sessions.ReadHistory,
        SessionHandlers.read_history,
        "{messages, system?, left_out?, next?}",
        Scope.SESSION,
        resend=READ,
    ),
    "sessions.prune": Method(
        sessions.Prune, SessionHandlers.prune, "{value, handle}", Scope.SESSION, resend=IDEMPOTENT
    ),
    "sessions.compact": Method(
        sessions.NamedSession,
        SessionHandlers.compact,
        "{before, after, milestones: [{start, end, summary, by}], pending, warning?}",
        Scope.SESSION,
        resend=IDEMPOTENT,
    ),
    "sessions.checkpoint": Method(
        sessions.MakeCheckpoint, SessionHandlers.checkpoint, "{length}", Scope.NAMESPACE
    ),
    "sessions.fork": Method(sessions.Fork, SessionHandlers.fork, "{length}", Scope.NAMESPACE),
    "sessions.truncate": Method(sessions.Truncate, SessionHandlers.truncate, "{length}", Scope.NAMESPACE),
    "sessions.list": Method(
        sessions.ListSessions,
        SessionHandlers.list_sessions,
        "{sessions: [{session, length, tokens, pending, created, updated, owner?}], next?}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "sessions.delete": Method(sessions.NamedSession, SessionHandlers.delete, "{deleted}", Scope.NAMESPACE),
    "state.set": Method(state.SetState, StateHandlers.set_state, "{version}", Scope.SESSION),
    "state.get": Method(state.GetState, StateHandlers.get_state, _STATE_ENTRY, Scope.SESSION, resend=READ),
    "state.commit": Method(state.CommitState, StateHandlers.commit_state, "{versions}", Scope.SESSION),
    "state.list": Method(
        state.ListState,
        StateHandlers.list_state,
        f"{{entries: [{_STATE_ENTRY}], next?}}",
        Scope.SESSION,
        resend=READ,
    ),
    "state.delete": Method(state.DeleteState, StateHandlers.delete_state, "{deleted}", Scope.SESSION),
    "state.watch": Method(
        state.StateSelection,
        StateHandlers.watch_state,
        f"{{entries: [{_STATE_ENTRY}], next?}}",
        Scope.SESSION,
        resend=READ,
    ),
    "context.assemble": Method(
        context.Assemble,
        ContextHandlers.assemble,
        f"{{{_ASSEMBLY}}}",
        Scope.SESSION,
        needs={"recall": RECALL},
        resend=READ,
    ),
    "context.get": Method(
        context.GetAssembly,
        ContextHandlers.get_assembly,
        f"{{{_ASSEMBLY}, session, at, format, transient, state}}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "context.explain": Method(
        context.Explain,
        ContextHandlers.explain,
        "{verdict, evidence: [{tier, element, reason, excerpt?}], assembly?}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "context.transcript": Method(
        context.ReadTranscript,
        ContextHandlers.read_transcript,
        "{session, length, tokens, pending, created, updated, owner?, system?, "
        "messages: [{index, at, role, format, tokens, parts, unanswered?, seen?, why?, instead?}], "
        "assembly?: {assembly, at, format, length, tokens, tools, summaries, lines, warning?}, next?}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "memory.store": Method(
        memory.StoreItems, MemoryHandlers.store, "{ids}", Scope.NAMESPACE, resend=Resend(ids="items")
    ),
    "memory.recall": Method(
        memory.RecallItems,
        MemoryHandlers.recall,
        "{mode, reason?, items: [{id, kind, text, score, at, source, entity?, key?, session?, index?, "
        "speaker?, owner?}]}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "memory.relate": Method(
        memory.Relate, MemoryHandlers.relate, f"{{id, {_ENTITY}, next?}}", Scope.NAMESPACE, resend=IDEMPOTENT
    ),
    "memory.entity": Method(
        memory.ShowEntity,
        MemoryHandlers.show_entity,
        f"{{{_ENTITY}, history?, next?}}",
        Scope.NAMESPACE,
        resend=READ,
    ),
    "memory.list": Method(
        memory.ListFacts, MemoryHandlers.list_facts, "{items, next?}", Scope.NAMESPACE, resend=READ
    ),
    "memory.history": Method(
        memory.FactHistory, MemoryHandlers.list_history, "{items, next?}", Scope.NAMESPACE, resend=READ
    ),
    "memory.forget": Method(memory.Forget, MemoryHandlers.forget, "{forgotten, sessions?}", Scope.NAMESPACE),
    "handoff.open": Method(
        handoff.OpenHandoff,
        HandoffHandlers.open_handoff,
        "{handoff, ticket, brief, tokens: {parent, brief}}",
        Scope.SESSION,
    ),
    "handoff.accept": Method(
        handoff.AcceptHandoff,
        HandoffHandlers.accept,
        "{session, brief, messages, system?}",
        Scope.CREDENTIAL,
        resend=IDEMPOTENT,
    ),
    "handoff.finish": Method(
        handoff.FinishHandoff, HandoffHandlers.finish, "{status, result, summary?, handle?}", Scope.MADE
    ),
    "handoff.wait": Method(
        handoff.WaitForHandoff,
        HandoffHandlers.wait,
        "{status, result?, summary?, handle?}",
        Scope.MADE,
        resend=READ,
    ),
}

RESEND_RULES: Object = {
    name: msgspec.to_builtins(method.resend) for name, method in METHODS.items() if method.resend != NEVER
}
"""What `hello` tells a client, so that it needs no list of methods."""

"""What callers ask of runs: to start, find, list, cancel, resume, roll back and drop them."""

from __future__ import annotations

import asyncio
import os
import time
import uuid
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import inf

from warmline.base import values
from warmline.base.caller import RUN_CODE, Caller
from warmline.base.errors import (
    Conflict,
    Denied,
    InvalidPlan,
    InvalidRequest,
    NotFound,
    OutcomeUnknown,
    Overloaded,
    ToolError,
    Unavailable,
    WarmlineError,
)
from warmline.base.tasks import Tasks, run_in_thread_if
from warmline.base.values import Json, Object
from warmline.config.settings import Settings
from warmline.dispatch.call import Call
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.questions import Questions
from warmline.results.handles import ResultStore
from warmline.runs import nesting, records, remote
from warmline.runs.active import ActiveRuns
from warmline.runs.code.admission import admit_code
from warmline.runs.code.workers import Workers
from warmline.runs.events import (
    CancelAsked,
    ResumeAsked,
    RollbackAsked,
    Verdict,
)
from warmline.runs.plans.admission import admit
from warmline.runs.plans.plan import Plan
from warmline.runs.preview import Preview, Previewer
from warmline.runs.recovery import RunRecovery
from warmline.runs.reporter import RunReporter, may_be_running
from warmline.runs.run import KIND, RunHead, RunState
from warmline.runs.scheduler import revise
from warmline.runs.script import CodeText, ScriptState
from warmline.runs.takeover import EventFor, take_over
from warmline.store import listing
from warmline.store.base import CheckFailed, Commit, Leased, Partition, PartitionEntry, Store
from warmline.store.tags import Tag

_LONGEST_LIST = 1000


class Runs:
    """Whoever holds a run's lease drives it. Methods raise `NotFound`, and `Denied` past a caller's grant."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        store: Store,
        results: ResultStore,
        questions: Questions,
        settings: Callable[[], Settings],
    ) -> None:
        self._dispatcher = dispatcher
        self._store = store
        self._results = results
        self._questions = questions
        self._settings = settings
        self._workers = Workers(lambda: settings().limits)
        self._previewer = Previewer(store, results, dispatcher.registry, self._workers)
        self._active = ActiveRuns(dispatcher, store, results, questions, self._workers, self)
        self._recovery = RunRecovery(dispatcher, store, results, self._active, settings)
        self._watches = Tasks()

    @property
    def ended(self) -> Counter[str]:
        """How many runs have ended here, by status."""
        return self._active.ended

    @property
    def active(self) -> int:
        return len(self._active.runners)

    async def start(
        self, caller: Caller, text: Json | CodeText, inputs: Object, run_id: str | None, session: str | None
    ) -> RunReporter:
        """Start a run of a plan or of code, or find the one that this id already names.

        Raises `OutcomeUnknown`, with its id, if the run may be stored. After any other error it is not.
        """
        registry = self._dispatcher.registry
        asked = [text, inputs, session]
        large = values.is_large(asked)
        fingerprint = await run_in_thread_if(large, values.digest, asked)

        def log_denial(tool: str, args: Json, error: Denied) -> None:
            self._dispatcher.refuse(Call(caller, tool, args, session, via="run"), error)

        try:
            if session is not None:
                caller = await self._dispatcher.owners.caller_in(caller, session)
            self._check_nesting()
            code = None
            if isinstance(text, CodeText):
                source = await admit_code(text.source, caller, registry, self._workers, log_denial)
                code = ScriptState(CodeText(source, text.on_error), os.urandom(16).hex())
                plan = Plan.empty(text.on_error)
                tools: tuple[str, ...] = (RUN_CODE,)
            else:
                plan, tools = await admit(
                    text, caller, registry, self._max_steps, large=large, on_denied=log_denial
                )
            head = RunHead(
                fingerprint, (), time.time(), "running", handoff=caller.handoff, owner=caller.owner
            )
            head.depth = nesting.depth.get()
            head.add_tools(tools, caller)
            run_name = run_id or uuid.uuid4().hex
            run = RunState(run_name, caller, plan, plan.inputs | inputs, session, head, code)
            await self._hold_handles(plan, caller, run.partition)
            with _setting_going(run.id):
                return await self._active.tasks.finish(self._create(run))
        except WarmlineError as refusal:
            if run_id is None or isinstance(refusal, OutcomeUnknown):
                raise
            found = await self._find_despite(refusal, caller, run_id)
        if found.run.head.fingerprint != fingerprint:
            raise Conflict(f"Run '{run_id}' has another plan, code, inputs or session. Choose a new id.")
        in_other_folder = found.run.caller.workspace_folder != caller.workspace_folder
        if in_other_folder and any(map(self._dispatcher.registry.goes_by_workspace, found.run.head.tools)):
            raise Conflict(f"Run '{run_id}' was started in another workspace. Choose a new id.")
        return found

    async def find(self, caller: Caller, run_id: str) -> RunReporter:
        partition = Partition(KIND, caller.namespace, run_id)
        runner = self._active.runners.get(partition)
        run = runner.run if runner else await records.load(partition, self._store, self._results)
        _check_grant(caller, run.head)
        runner = self._active.runners.get(partition)  # It may have been taken up while it was loaded.
        return self._active.reporter(runner.run if runner else run, runner)

    async def cancel(self, caller: Caller, run_id: str) -> Object:
        """Stop the run, wherever it is driven, and give its report once its end is recorded."""
        found = await self.find(caller, run_id)
        if found.runner:
            found.runner.cancel()
            await asyncio.wait([found.runner.finished])
        # A daemon that stalled learns only now that the run has passed to another.
        if found.is_driven_elsewhere:
            await remote.until_ended(found.run.partition, self._store, inf, cancel=True)
        return await found.report_started(inf)

    async def watch(
        self, caller: Caller, run_id: str, send: Callable[[Object], None]
    ) -> tuple[Object, Callable[[], object]]:
        """The run's report, and a way to stop the events that `send` gets after it until the run ends."""
        position = await self._store.length(Partition(KIND, caller.namespace, run_id), records.LOG)
        found = await self.find(caller, run_id)
        report, forwarding = await found.watch(position, send)
        # As a task it starts after the report is sent, which would otherwise seem to take events back.
        return report, self._watches.spawn(forwarding).cancel

    async def summaries(self, caller: Caller, status: str | None, offset: int | str, limit: int) -> Object:
        """A page of `runs.list`."""

        def describe(entry: PartitionEntry) -> Object | None:
            head = entry.head and records.read_head(entry.head.value)
            if head and status in (None, head.shown_status) and head.is_open_to(caller):
                return head.summary(entry.partition.name)
            return None

        tag = _narrowest_tag(caller, status)
        limit = min(limit, _LONGEST_LIST)
        found, cursor = await listing.select(
            self._store, KIND, caller.namespace, tag, describe, offset, limit
        )
        if cursor is None:
            return {"runs": found}
        return {"runs": found, "next": cursor}

    async def resume(
        self,
        caller: Caller,
        run_id: str,
        steps: Object,
        redo: Sequence[str],
        repeat: Sequence[str],
        verdicts: Mapping[str, Verdict],
        if_version: int | None = None,
    ) -> RunReporter:
        async def event_for(run: RunState) -> ResumeAsked:
            if steps and run.code:
                raise InvalidRequest(
                    "A run of code takes no `steps`. Start another run with the mended code."
                )
            plan = await self._with_steps(run, steps, caller) if steps else None
            return ResumeAsked(plan, redo, repeat, verdicts)

        return await self._reopen(caller, run_id, event_for, if_version)

    async def roll_back(
        self,
        caller: Caller,
        run_id: str,
        to: str | None,
        verdicts: Mapping[str, Verdict],
        if_version: int | None = None,
    ) -> RunReporter:
        async def event_for(run: RunState) -> RollbackAsked:
            return RollbackAsked(to, verdicts)

        return await self._reopen(caller, run_id, event_for, if_version)

    async def preview(
        self, caller: Caller, run_id: str, event: ResumeAsked | RollbackAsked | CancelAsked
    ) -> tuple[RunState, Preview, int]:
        """A copy of the run, what the event would make it do, and its version. It changes nothing."""
        partition = Partition(KIND, caller.namespace, run_id)
        if runner := self._active.runners.get(partition):
            _check_grant(caller, runner.run.head)
            with suppress(Unavailable):
                await runner.journal.sync()
        head, version = await self._head_for(caller, partition)
        run = await records.load(partition, self._store, self._results)
        if isinstance(event, CancelAsked):
            if run.head.status != "running":
                return run, Preview(run.head.status), version
            return run, await self._previewer.preview(run, cancel=True), version
        if "running" in (head.status, run.head.status):
            raise _still_running(run_id)
        revise(run, event)
        return run, await self._previewer.preview(run), version

    def stop_inner(self, caller: Caller, run_id: str) -> None:
        partition = Partition(KIND, caller.namespace, run_id)
        if runner := self._active.runners.get(partition):
            runner.cancel()
        else:
            self._watches.spawn(self._cancel_elsewhere(partition))

    async def undo_inner(
        self, caller: Caller, run_id: str, on_begun: Callable[[], Awaitable[None]] | None
    ) -> str | None:
        found = await self.find(caller, run_id)
        if on_begun:
            head = found.run.head
            if head.status == "running" and not head.rolling_back:
                await self.cancel(caller, run_id)
            # A crash may have come between the start of its rollback and the record of that.
            if not (head.rolling_back and head.status in ("running", "rolled_back")):
                found = await self.roll_back(caller, run_id, None, {})
            await on_begun()
        if question := await found.open_question(self._questions):
            return question
        report = await found.report_started(inf)
        if report["status"] != "rolled_back":
            cause = report.get("error", {}).get("message", "")
            raise ToolError(f"The rollback of its run '{run_id}' left that {report['status']}. {cause}")
        return None

    async def recover(self) -> None:
        await self._recovery.recover()

    async def expire(self, entry: PartitionEntry, before: float) -> bool:
        """Drop a run that ended before then. One that needs attention waits for it."""
        version = 0
        if entry.head:
            version = entry.head.version
            head = records.read_head(entry.head.value)
            if head.status in ("running", "needs_attention") or (head.ended or 0) >= before:
                return False
        with suppress(Leased, CheckFailed):
            await self._store.commit(
                Commit(entry.partition, drop=True, claim=True, versions={"head": version})
            )
            return True
        return False

    async def erase(self, namespace: str, run_id: str) -> None:
        """Drop a run now, unless it is under way or needs attention."""
        partition = Partition(KIND, namespace, run_id)
        [head] = await self._store.get(partition, ["head"])
        if head:
            await self.expire(PartitionEntry(partition, 0, head), inf)

    async def drain(self, patience: float) -> None:
        """Let runs go on for that long, then only their calls in flight. The next daemon does the rest."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                for runner in list(self._active.runners.values()):
                    await runner.at_rest.wait()
        await asyncio.gather(*(runner.pause() for runner in self._active.runners.values()))
        await self.close()

    async def close(self) -> None:
        self._active.stop_waiting()
        self._recovery.cancel_delayed()
        await self._active.tasks.wait()
        runners = list(self._active.runners.values())
        await asyncio.gather(*(runner.let_go() for runner in runners))
        await self._recovery.close(runners)
        self._watches.cancel()
        await self._workers.close()

    @property
    def _max_steps(self) -> int:
        return self._settings().limits.steps

    def _check_nesting(self) -> None:
        if nesting.depth.get() >= nesting.MAX_DEPTH:
            too_deep = f"Runs may start runs only {nesting.MAX_DEPTH} deep. Put the steps in one run."
            raise InvalidPlan(too_deep, problems=[])
        if nesting.is_step() and self.active >= self._settings().limits.in_flight:
            raise Overloaded("As many runs are going as limits.in_flight allows. Start fewer from each.")

    async def _cancel_elsewhere(self, partition: Partition) -> None:
        with suppress(Unavailable):
            await remote.until_ended(partition, self._store, inf, cancel=True)

    async def _find_despite(self, refusal: WarmlineError, caller: Caller, run_id: str) -> RunReporter:
        """A run that exists is the answer, even if its plan would be refused today."""
        try:
            return await self.find(caller, run_id)
        except NotFound:
            raise refusal from None
        except Unavailable as error:
            if isinstance(refusal, (CheckFailed, Leased)):
                raise may_be_running(run_id, error.message) from None
            raise Unavailable(error.message, run=run_id) from None

    async def _hold_handles(self, plan: Plan, caller: Caller, holder: Partition) -> None:
        for handle, needed in plan.handles.items():
            await self._results.permit(caller, handle)
            try:
                await self._results.hold(holder.namespace, handle, holder)
            except NotFound:
                if needed:
                    raise

    async def _with_steps(self, run: RunState, steps: Object, caller: Caller) -> Plan:
        """The run's plan, with these steps added or replaced."""
        text = run.plan.text | {"steps": run.plan.text["steps"] | steps}
        plan, tools = await admit(
            text,
            run.caller,
            self._dispatcher.registry,
            self._max_steps,
            large=values.is_large(text),
            only=steps,
        )
        run.head.add_tools(tools, run.caller)
        _check_grant(caller, run.head)
        await self._hold_handles(plan, caller, run.partition)
        return plan

    async def _create(self, run: RunState) -> RunReporter:
        start = await run_in_thread_if(len(run.nodes) > 1000, records.start_of, run)
        puts = {"head": values.encode(run.head), "start": start}
        commit = Commit(
            run.partition, puts, versions={"head": 0}, claim=True, durable=False, stamp=run.head.started
        )
        return self._active.launch(run, await self._store.commit(commit))

    async def _head_for(self, caller: Caller, partition: Partition) -> tuple[RunHead, int]:
        [record] = await self._store.get(partition, ["head"])
        if record is None:
            raise records.not_found(partition)
        head = records.read_head(record.value)
        _check_grant(caller, head)
        return head, record.version

    async def _reopen(
        self, caller: Caller, run_id: str, event_for: EventFor, if_version: int | None
    ) -> RunReporter:
        partition = Partition(KIND, caller.namespace, run_id)
        head, version = await self._head_for(caller, partition)
        if if_version not in (None, version):
            raise Conflict(f"Run '{run_id}' has changed since its preview, so nothing was sent. Look again.")
        if head.status != "running":
            with suppress(Leased, CheckFailed), _setting_going(run_id):
                return await self._active.tasks.finish(
                    take_over(partition, event_for, self._store, self._results, self._active, version)
                )
        raise _still_running(run_id)


@contextmanager
def _setting_going(run_id: str) -> Iterator[None]:
    """Around the commit that sets a run going. If that may be stored, some daemon will carry the run out."""
    try:
        yield
    except Unavailable as error:
        if error.data.get("uncertain"):
            raise may_be_running(run_id, error.message) from None
        raise
    except asyncio.CancelledError:
        raise may_be_running(run_id, "The wait for it was cancelled.") from None


def _narrowest_tag(caller: Caller, status: str | None) -> Tag | None:
    """One that every run has which the caller may see and has asked for."""
    if caller.handoff:
        return Tag("handoff", caller.handoff)
    if status in ("running", "waiting"):
        return Tag("status", "running")
    if caller.fixed_owner:
        return Tag("owner", caller.fixed_owner)
    if status:
        return Tag("status", status)
    return None


def _still_running(run_id: str) -> Conflict:
    return Conflict(f"Run '{run_id}' is running. Wait for its end, or cancel it.")


def _check_grant(caller: Caller, head: RunHead) -> None:
    if not head.is_open_to(caller):
        raise Denied("Your grant does not cover this run. Use a token that covers its owner and its tools.")

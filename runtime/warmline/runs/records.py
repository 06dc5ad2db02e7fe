"""How a run is written in the store. Every later release must read what this writes.

A run's partition has the records `head`, `start` and `output`, and the log `steps`. Each entry of the log
is a batch of step records, and the last record of a step is the one that counts. So reading a run back
depends on no decision of the scheduler's. For code, each batch also carries the history on to that instant.
"""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from math import inf
from typing import Any

import msgspec
from msgspec import structs

from warmline.base import values
from warmline.base.caller import Caller, Ticket, handoff_session
from warmline.base.errors import NotFound, TooLarge
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace
from warmline.results.handles import ResultStore
from warmline.runs.arguments import ArgumentPart, PartLink, PartWriter, join
from warmline.runs.plans.plan import Findings, Plan, PlanStep, parse
from warmline.runs.run import Intent, Node, RunHead, RunState, StepStatus, Undoing, item_id
from warmline.runs.script import CallSite, CodeText, Observation, ScriptState, step_of
from warmline.store.base import Partition, Store, StoredRecord

LOG = "steps"
_LONG_START = 4096
"""Bytes of a stored plan, whose paths may then take milliseconds to compile."""
INLINE = 32 * 1024
"""A larger value is stored once, under a handle, and not in each run that has it."""


class StartRecord(StoredRecord, tag="run-start"):
    plan: Any
    inputs: Object
    session: str | None = None
    grant: tuple[str, ...] | None = None
    handles: tuple[str, ...] = ()
    """Those of the starter's brief, if it held a ticket."""
    session_uid: str = ""
    """Of that ticket's session."""
    offered: tuple[str, ...] | None = None
    by: str = "unknown"
    """The starter's name."""
    owner_fixed: bool = False
    workspace: Workspace | None = None
    script: CodeText | None = None
    """In place of `plan`."""
    seed: str = ""


class StepRecord(msgspec.Struct, omit_defaults=True):
    """A `Node`, inside a batch."""

    id: str
    status: StepStatus
    attempts: int = 0
    cached: bool = False
    started: float | None = None
    ended: float | None = None
    turn: int = 0
    value: Any = None
    handle: str | None = None
    """In place of a large `value`."""
    error: Object | None = None
    warning: Object | None = None
    reason: str | None = None
    blocked: bool = False
    intent: Intent | None = None
    undoing: Undoing | None = None
    links: list[PartLink] = []
    undo_links: list[PartLink] = []
    """To the parts that were taken out of the arguments of `intent`, and of `undoing`."""
    args: Object | None = None
    args_links: list[PartLink] = []
    question: str | None = None
    expanded: bool = False
    """A `for_each` step whose items are those of its latest expansion."""
    superseded: str | None = None
    """For a write that was repeated: the id of its step. It then has its own `item`."""
    item: Any = None
    site: CallSite | None = None


class CodeProgress(msgspec.Struct):
    """How far the code has come. Whatever was recorded beyond that has been taken back by a `resume`."""

    calls: int
    position: int
    history: list[Observation]
    """From `position` on."""


class StepBatch(StoredRecord, tag="run-steps"):
    expansions: dict[str, list[Any]] = msgspec.field(default_factory=dict)
    states: list[StepRecord] = msgspec.field(default_factory=list)
    code: CodeProgress | None = None
    parts: dict[str, ArgumentPart] = msgspec.field(default_factory=dict)
    """By their digests. Later batches may link to them too."""


class OutputRecord(StoredRecord, tag="run-output"):
    """A plan's default output is not kept, since it follows from the steps."""

    value: Any = None
    handle: str | None = None
    printed: str = ""


read_head = msgspec.json.Decoder(RunHead).decode
read_batch = msgspec.json.Decoder(StepBatch).decode


def start_of(run: RunState) -> bytes:
    caller = run.caller
    start = StartRecord(
        run.plan.text, run.inputs, run.session, caller.tools, offered=caller.offered, by=caller.name
    )
    start.owner_fixed = caller.owner_fixed
    start.workspace = caller.workspace
    if run.code:
        start.script = run.code.script
        start.seed = run.code.seed
    if caller.ticket:
        start.handles = caller.ticket.handles
        start.session_uid = caller.ticket.session_uid
    return values.encode(start)


async def batch_of(
    run: RunState,
    nodes: Iterable[Node],
    expanded: Iterable[Node],
    results: ResultStore,
    position: int | None = None,
) -> dict[str, list[bytes]]:
    """What to append for these steps. It is taken before the first `await`, so it is of one instant.

    `position` is how much of the code's history is recorded already, by default all.
    """
    progress = None
    if run.code:
        history = run.code.history
        if position is None:
            position = len(history)
        progress = CodeProgress(len(run.nodes), position, history[position:])
    states = [_record_of(node, run) for node in nodes]
    expansions = {node.id: [item.item for item in node.items or ()] for node in expanded}
    for state in states:
        if state.value is not None:
            try:
                state.value, state.handle = await _shrink(state.value, run, results)
            except TooLarge as error:  # To try again would stall the run for good.
                state.value = None
                state.warning = error.brief()
    parts = _take_out_parts(states, run)
    return {LOG: [values.encode(StepBatch(expansions, states, progress, parts))]}


async def output_of(run: RunState, results: ResultStore) -> dict[str, bytes]:
    """The record of a run's output, if it needs one."""
    if run.has_default_output:
        return {}
    value = handle = None
    with suppress(TooLarge):  # Only its first caller gets an output that the store cannot hold.
        value, handle = await _shrink(run.output, run, results)
    printed = run.code.printed if run.code else ""
    return {"output": values.encode(OutputRecord(value, handle, printed))}


async def load(partition: Partition, store: Store, results: ResultStore) -> RunState:
    """The run as it was last recorded. Raises `NotFound`."""
    while True:
        head, start, output = await store.get(partition, ["head", "start", "output"])
        if head is None or start is None:
            raise not_found(partition)
        log = await store.read(partition, LOG)
        if await store.get(partition, ["head"]) == [head]:  # Or it was resumed between the two reads.
            break
    large = len(start.value) + sum(map(len, log)) > values.LARGE
    latest = await run_in_thread_if(large, _latest, log)
    stored: dict[str, Json] = {}
    for state in latest.states:
        if state.handle:
            if state.handle not in stored:
                stored[state.handle] = await results.get(partition.namespace, state.handle)
            state.value = stored[state.handle]
    slow_to_parse = len(start.value) > _LONG_START
    run = await run_in_thread_if(large or slow_to_parse, _build, partition, head.value, start.value, latest)
    if run.has_default_output:
        run.output = run.values()
    elif output:
        kept = msgspec.json.decode(output.value, type=OutputRecord)
        run.output = await results.get(partition.namespace, kept.handle) if kept.handle else kept.value
        if run.code:
            run.code.printed = kept.printed
    return run


def not_found(partition: Partition) -> NotFound:
    return NotFound(
        f"There is no run '{partition.name}' in namespace '{partition.namespace}', or it has expired."
    )


def _record_of(node: Node, run: RunState) -> StepRecord:
    record = StepRecord(
        id=node.id,
        status=node.status,
        attempts=node.attempts,
        cached=node.cached,
        started=node.started,
        ended=node.ended,
        turn=node.turn,
        value=node.value,
        error=node.error,
        warning=node.warning,
        reason=node.reason,
        blocked=node.blocked,
        intent=node.intent,
        args=node.args,
        undoing=node.undoing,
        question=node.question,
        site=node.site,
    )
    if node.items is not None:
        record.expanded = True
        record.value = None
    elif node.parent is None and node is not run.nodes.get(node.id):
        record.superseded = node.step.id
        record.item = node.item
    return record


def _node_of(record: StepRecord, step: PlanStep, parent: Node | None, item: Json) -> Node:
    return Node(
        id=record.id,
        step=step,
        parent=parent,
        item=item,
        items=[] if record.expanded else None,
        status=record.status,
        attempts=record.attempts,
        cached=record.cached,
        started=record.started,
        ended=record.ended,
        turn=record.turn,
        value=record.value,
        error=record.error,
        warning=record.warning,
        reason=record.reason,
        blocked=record.blocked,
        intent=record.intent,
        args=record.args,
        undoing=record.undoing,
        question=record.question,
        site=record.site,
    )


async def _shrink(value: Json, run: RunState, results: ResultStore) -> tuple[Json, str | None]:
    """The value already encoded, or its handle."""
    if not values.is_large(value):
        data = values.encode(value)
        if len(data) <= INLINE:
            return msgspec.Raw(data), None
    return None, await results.put(run.caller.namespace, value, run.partition, owner=run.head.owner)


def _take_out_parts(states: list[StepRecord], run: RunState) -> dict[str, ArgumentPart]:
    """Gives those that the journal does not have yet."""
    writer = PartWriter(run.stored_parts)
    for state in states:
        if state.args:
            state.args, state.args_links = writer.split(state.args)
        if state.intent:
            args, state.links = writer.split(state.intent.args)
            if state.links:
                state.intent = structs.replace(state.intent, args=args or {})
        if state.undoing and (undo := state.undoing.intent):
            args, state.undo_links = writer.split(undo.args)
            state.undoing = structs.replace(state.undoing, intent=structs.replace(undo, args=args or {}))
    return writer.new


def _put_back_parts(state: StepRecord, parts: dict[str, ArgumentPart]) -> None:
    state.args = join(state.args, state.args_links, parts)
    if state.links and state.intent:
        state.intent = structs.replace(state.intent, args=join(state.intent.args, state.links, parts))
    if state.undo_links and state.undoing and (undo := state.undoing.intent):
        undo = structs.replace(undo, args=join(undo.args, state.undo_links, parts))
        state.undoing = structs.replace(state.undoing, intent=undo)


def _latest(log: list[bytes]) -> StepBatch:
    """The whole log as one batch, with only what still counts."""
    expansions: dict[str, list[Json]] = {}
    states: dict[str, StepRecord] = {}
    code = CodeProgress(0, 0, [])
    parts: dict[str, ArgumentPart] = {}
    for batch in map(read_batch, log):
        parts |= batch.parts
        if batch.code:
            code.calls = batch.code.calls
            code.history[batch.code.position :] = batch.code.history
        for name, items in batch.expansions.items():
            for index in range(len(expansions.get(name, ()))):
                states.pop(item_id(name, index), None)
            expansions[name] = items
        states.update((state.id, state) for state in batch.states)
    for state in states.values():
        _put_back_parts(state, parts)
    return StepBatch(expansions, list(states.values()), code)


def _build(partition: Partition, head_data: bytes, start_data: bytes, latest: StepBatch) -> RunState:
    head = read_head(head_data)
    start = msgspec.json.decode(start_data, type=StartRecord)
    if start.script:
        plan = Plan.empty(start.script.on_error)
    else:
        plan = parse(start.plan, len(start.plan["steps"]), Findings())
    caller = Caller(
        partition.namespace,
        start.grant,
        admin=False,
        on_socket=False,
        name=start.by,
        offered=start.offered,
        owner=head.owner,
        owner_fixed=start.owner_fixed,
        session=start.session,
        workspace=start.workspace,
    )
    if head.handoff:
        # Only the ticket's limits are needed, for the steps that read results or run plans.
        ticket = Ticket(head.handoff, handoff_session(head.handoff), start.session_uid, start.handles, inf)
        caller = replace(caller, ticket=ticket)
    run = RunState(partition.name, caller, plan, start.inputs, start.session, head)
    states = {state.id: state for state in latest.states}
    if start.script:
        assert latest.code
        run.code = ScriptState(start.script, start.seed, latest.code.history)
        for name in map(str, range(1, latest.code.calls + 1)):
            run.nodes[name] = _build_call(states[name])
    for name, step in plan.steps.items():
        if name in states:
            run.nodes[name] = _build_step(states[name], step, latest.expansions.get(name, []), states)
    for state in latest.states:
        if state.superseded and state.site:
            run.superseded.append(_build_call(state))
        elif state.superseded:
            run.superseded.append(_node_of(state, plan.steps[state.superseded], None, state.item))
        run.turns = max(run.turns, state.turn)
    return run


def _build_call(record: StepRecord) -> Node:
    """A step of code. Its arguments are known again once a replay has reached it."""
    assert record.site
    return _node_of(record, step_of(record.id, record.site.tool, {}), None, None)


def _build_step(record: StepRecord, step: PlanStep, items: list[Json], states: dict[str, StepRecord]) -> Node:
    if not record.expanded:
        return _node_of(record, step, None, None)
    names = [item_id(record.id, index) for index in range(len(items))]
    item_records = [states.get(name) or StepRecord(name, "pending") for name in names]
    if record.status not in ("pending", "running", "waiting"):
        record.value = [each.value for each in item_records if each.status == "succeeded"]
    node = _node_of(record, step, None, None)
    assert node.items is not None
    node.items.extend(
        _node_of(each, step, node, item) for each, item in zip(item_records, items, strict=True)
    )
    return node

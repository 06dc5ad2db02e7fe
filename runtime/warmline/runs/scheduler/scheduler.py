"""Which step, or which undo, runs when.

A step starts when its own inputs are ready, and costs work in proportion to its edges. A step of code has
no edges: it starts when the code has made its call and waits.
"""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import Literal, TypeAlias

from warmline.base.caller import RUN_CODE
from warmline.base.errors import OutcomeUnknown, TooLarge
from warmline.runs.events import (
    AboutToWrite,
    Announce,
    AnnounceRun,
    AnsweredLate,
    Asked,
    AwaitAnswer,
    Began,
    CancelAsked,
    CodeCall,
    CodeEnded,
    CodeWaits,
    Command,
    Ended,
    Event,
    Expanded,
    Finish,
    InputAsked,
    InputEnded,
    QuestionClosed,
    RecordHead,
    RecordStep,
    Start,
    StartCode,
    StartUndo,
    Stop,
    StopCode,
    StopInnerRun,
    UndoEnded,
    Withdraw,
)
from warmline.runs.run import Node, RunState, RunStatus, StepStatus, Undoing, blame, item_id
from warmline.runs.scheduler.rollback import Rollback
from warmline.runs.scheduler.steps import apply_late_answer, gather, take_turn
from warmline.runs.script import step_of

Lanes: TypeAlias = Callable[[str], tuple[Hashable, int]]
"""A tool's lane, and how many of that lane's steps may run at once: a slow server holds up no other."""

_CALL_ENDED = "The call that asked has ended."


class Scheduler:
    def __init__(self, run: RunState, lanes: Lanes, max_steps: int) -> None:
        self.finished = False
        self._run = run
        self._lanes = lanes
        self._room = max_steps - sum(len(node.items or [node]) for node in run.nodes.values())
        self._dependants: dict[str, list[Node]] = defaultdict(list)
        self._waiting: dict[Node, int] = {}
        """For a pending step, its inputs still to end; for an expanded one, its items."""
        self._ready: dict[Hashable, deque[Node]] = {}
        self._active: dict[Node, Hashable] = {}
        self._busy: Counter[Hashable] = Counter()
        self._over: deque[Node] = deque()
        """Steps that have ended, and whose dependants have yet to be looked at."""
        self._asking: dict[Node, str] = {}
        """The steps that wait for a person, and their questions."""
        self._inputs: dict[Node, str] = {}
        """As `_asking`, for steps whose call is in flight meanwhile."""
        self._code_is_going = False
        self._code_is_idle = False
        """It waits, and has been told of every step that has ended."""
        self._held: dict[Node, None] = {}
        """The unfinished steps of code that is being replayed. None starts unless the replay matches."""
        self._rollback: Rollback | None = None
        self._commands: list[Command] = []
        self._now = 0.0

    def handle(self, event: Event) -> list[Command]:
        self._now = event.at
        match event:
            case Ended():
                self._on_ended(event)
            case AboutToWrite():
                self._on_about_to_write(event)
            case CodeWaits():
                self._on_code_waits(event)
            case CodeEnded():
                self._on_code_ended(event)
            case Expanded():
                self._on_expanded(event)
            case UndoEnded():
                self._on_undo_ended(event)
            case Asked():
                self._on_asked(event)
            case InputAsked():
                self._on_input_asked(event)
            case InputEnded():
                self._on_input_ended(event)
            case QuestionClosed():
                self._on_question_closed(event.node)
            case AnsweredLate():
                self._on_answered_late(event)
            case Began():
                self._on_began()
            case CancelAsked():
                self._halt("cancel")
        while self._over:
            self._pass_on(self._over.popleft())
        if self._asking or self._inputs or self._run.head.waiting_for:
            self._update_waiting()
        if not (self._active or self._asking or self._code_is_going or self._rollback or self.finished):
            self._on_all_ended()
        commands = self._commands
        self._commands = []
        return commands

    def _on_began(self) -> None:
        for node in self._run.every_node():
            if node.question and node.status == "unknown":  # A crash caught it, perhaps while it was asking.
                self._commands.append(Withdraw(node.question, _CALL_ENDED))
        if self._run.head.rolling_back:
            return
        if self._run.code:
            self._begin_code()
            return
        for node in self._run.nodes.values():
            self._waiting[node] = len(node.step.waits_for)
            for name in node.step.waits_for:
                self._dependants[name].append(node)
        for node in self._run.nodes.values():
            if not node.step.waits_for:
                self._consider(node)

    def _on_about_to_write(self, event: AboutToWrite) -> None:
        if self._rollback:
            event.node.undoing = Undoing("running", event.intent)
        else:
            event.node.intent = event.intent
        self._commands.append(RecordStep(event.node))

    def _on_ended(self, event: Ended) -> None:
        node = event.node
        if node.awaits_input:
            self._end_input(node)
        node.value = event.value
        node.error = event.error
        node.warning = event.warning
        node.reason = event.reason
        node.cached = event.cached
        node.attempts = event.attempts
        node.args = event.args
        status = event.status
        if status == "failed" and self._run.head.halted == "cancel" and _inner_code(node):
            status = "cancelled"
            node.error = None
        if status not in ("succeeded", "unknown"):
            node.intent = None
        self._end(node, status)
        if status in ("failed", "unknown"):
            self._on_failure(node)
        self._leave_lane(node)

    def _on_expanded(self, event: Expanded) -> None:
        node = event.node
        added = len(event.items) - 1  # They take the place of their step.
        if self._run.head.halted:
            self._on_ended(Ended(self._now, node, "cancelled"))
        elif added > self._room:
            error = TooLarge(
                f"{len(event.items):,} items take the run past limits.steps. Narrow the list, or raise it."
            )
            self._on_ended(Ended(self._now, node, "failed", error=error.brief()))
        else:
            self._room -= added
            node.items = [
                Node(item_id(node.id, n), node.step, node, item) for n, item in enumerate(event.items)
            ]
            self._commands.append(RecordStep(node, expanded=True))
            self._leave_lane(node)
            self._offer_items(node)

    def _on_answered_late(self, event: AnsweredLate) -> None:
        for node in apply_late_answer(self._run, event):
            self._commands += (Announce(node, node.status), RecordHead())

    def _on_failure(self, node: Node) -> None:
        run = self._run
        if run.code and node.status == "failed":
            return  # The code gets an exception, and may catch it.
        if run.head.error is None and node.error:
            run.head.error = blame(node, node.error)
        if run.code or run.plan.on_error != "continue":
            self._halt("abort")

    def _on_all_ended(self) -> None:
        head = self._run.head
        if not head.rolling_back and head.halted == "abort" and self._run.plan.on_error == "rollback":
            head.rolling_back = True
            self._commands.append(RecordHead())
        if head.rolling_back:
            self._rollback = Rollback(self._run)
            self._undo_or_finish(self._rollback, self._rollback.next_write())
        else:
            self._finish(self._run.verdict())

    def _halt(self, why: Literal["abort", "cancel", "diverge"]) -> None:
        head = self._run.head
        # A rollback that an abort began can still be cancelled.
        if self.finished or (head.halted and not self._rollback):
            return
        head.halted = why
        self._commands.append(RecordHead())
        self._stop_code()
        self._commands += [Stop(node) for node in self._active if node.intent is None]
        # To code inside a step, a withdrawn question would be one more failure to catch and go on from.
        for node in chain(self._asking, self._active if why == "cancel" else ()):
            self._stop_inner_code(node)
        queues = self._ready
        self._ready = {}
        for queue in queues.values():
            for node in queue:
                self._offer(node)
        self._commands += [Withdraw(question) for question in self._asking.values()]
        self._commands += [Withdraw(question) for question in self._inputs.values()]

    def _finish(self, status: RunStatus) -> None:
        self.finished = True
        self._commands.append(Finish(status))

    def _stop_inner_code(self, node: Node) -> None:
        if (inner := _inner_code(node)) and not self._rollback:
            self._commands.append(StopInnerRun(inner))

    # Code.

    def _begin_code(self) -> None:
        nodes = self._run.nodes.values()
        self._run.output = None
        self._held = {node: None for node in nodes if not node.is_over}
        if self._run.head.halted or any(node.status == "unknown" for node in nodes):
            self._end_held()
        else:
            self._code_is_going = True
            self._commands.append(StartCode())

    def _on_code_waits(self, event: CodeWaits) -> None:
        if not self._code_is_going:
            return
        self._code_is_idle = event.idle
        self._offer_calls(event.calls)

    def _offer_calls(self, calls: Sequence[CodeCall]) -> None:
        nodes = self._run.nodes
        for name, site, args in calls:
            step = step_of(name, site.tool, args)
            node = nodes.get(name)
            if node is None:
                node = nodes[name] = Node(name, step, site=site)
                self._commands.append(RecordStep(node))
                self._offer(node)
            elif node in self._held:
                del self._held[node]
                node.step = step
                self._offer(node)

    def _on_code_ended(self, event: CodeEnded) -> None:
        if not self._code_is_going:
            return
        self._code_is_going = False
        head = self._run.head
        head.error = event.error
        self._run.output = event.output
        if event.status == "diverged":
            self._on_diverged()
            return
        head.code_status = event.status
        if event.status == "failed" and self._run.plan.on_error != "continue":
            self._halt("abort")
        self._offer_calls(event.calls)
        self._end_held()

    def _on_diverged(self) -> None:
        """It sends nothing, so not even a write that may be sent again, nor an undo."""
        self._end_held(resend=False)
        self._halt("diverge")

    def _stop_code(self) -> None:
        if self._code_is_going:
            self._code_is_going = False
            self._commands.append(StopCode())
        self._end_held()

    def _end_held(self, *, resend: bool = True) -> None:
        held = self._held
        self._held = {}
        for node in held:
            if node.question:
                self._commands.append(Withdraw(node.question))
            if node.intent is None:
                self._end(node, "cancelled")
            elif resend:
                self._offer(node)
            else:
                node.error = OutcomeUnknown(f"{node.intent.tool} was sent, and got no reply.").brief()
                self._end(node, "unknown")

    # Going forward.

    def _offer_items(self, node: Node) -> None:
        node.status = "running"
        if node.started is None:  # It is resumed, with the items that it had.
            node.started = min((item.started for item in node.items or () if item.started), default=self._now)
        left = [item for item in node.items or () if not item.is_over]
        self._waiting[node] = len(left)
        for item in left:
            self._offer(item)
        if not left:
            self._end(node, gather(node))

    def _offer(self, node: Node) -> None:
        """Start the step, or queue it in its lane. A halted run still learns the fate of what it has sent."""
        if self._run.head.halted and node.intent is None:
            self._end(node, "cancelled")
            return
        lane, width = self._lanes(node.step.tool)
        if self._busy[lane] < width:
            self._start(node, lane)
        else:
            self._ready.setdefault(lane, deque()).append(node)

    def _start(self, node: Node, lane: Hashable) -> None:
        self._active[node] = lane
        self._busy[lane] += 1
        node.status = "running"
        node.started = self._now
        self._commands += (Announce(node, "running"), Start(node))

    def _leave_lane(self, node: Node) -> None:
        lane = self._active.pop(node)
        self._busy[lane] -= 1
        if queue := self._ready.get(lane):
            self._start(queue.popleft(), lane)

    def _end(self, node: Node, status: StepStatus) -> None:
        take_turn(self._run, node)
        self._code_is_idle = False
        node.status = status
        node.ended = None if node.started is None else self._now
        self._commands.append(Announce(node, status))
        self._over.append(node)

    def _pass_on(self, node: Node) -> None:
        if parent := node.parent:
            self._waiting[parent] -= 1
            if not self._waiting[parent]:
                self._end(parent, gather(parent))
            return
        for dependant in self._dependants.get(node.id, ()):
            self._waiting[dependant] -= 1
            if not self._waiting[dependant]:
                self._consider(dependant)

    def _consider(self, node: Node) -> None:
        """All that the step waits for has ended."""
        if node.is_over:
            self._over.append(node)
        elif node.intent or (node.items is None and self._run.head.halted):
            self._offer(node)
        elif self._skip(node):
            return
        elif node.items is None:
            self._offer(node)
        else:
            self._offer_items(node)

    def _skip(self, node: Node) -> bool:
        nodes = self._run.nodes
        obstacle = next((name for name in node.step.waits_for if not nodes[name].lets_others_run), None)
        lacking = next((name for name in node.step.needs if nodes[name].status == "skipped"), None)
        if obstacle:
            node.blocked = True
            node.reason = f"'{obstacle}' did not succeed"
        elif lacking:
            node.reason = f"it needs the value of '{lacking}', which was skipped"
        else:
            return False
        self._end(node, "skipped")
        return True

    # Waiting for a person.

    def _on_asked(self, event: Asked) -> None:
        node = event.node
        node.question = self._asking[node] = event.question
        if self._rollback:
            node.undoing = Undoing("waiting", node.undoing.intent if node.undoing else None)
            self._commands.append(RecordStep(node))
        else:
            node.status = "waiting"
            self._commands.append(Announce(node, "waiting"))
            self._leave_lane(node)
        self._commands.append(AwaitAnswer(node, event.question))
        halted = self._run.head.halted
        if halted == "cancel" or (halted and not self._rollback):
            self._stop_inner_code(node)
            self._commands.append(Withdraw(event.question))

    def _on_question_closed(self, node: Node) -> None:
        """The call is made again, and finds the answer."""
        del self._asking[node]
        if self._rollback is None:
            self._offer(node)
            return
        assert node.undoing
        node.undoing = node.undoing.before_waiting()
        self._commands.append(RecordStep(node))
        self._undo_or_finish(self._rollback, node)

    def _on_input_asked(self, event: InputAsked) -> None:
        node = event.node
        node.question = self._inputs[node] = event.question
        node.awaits_input = True
        self._commands.append(RecordStep(node) if self._rollback else Announce(node, "waiting"))
        halted = self._run.head.halted
        if halted == "cancel" or (halted and not self._rollback):
            self._commands.append(Withdraw(event.question))

    def _on_input_ended(self, event: InputEnded) -> None:
        if self._inputs.get(event.node) != event.question:
            return  # Its call ended first.
        self._end_input(event.node)
        if not self._rollback:
            self._commands.append(Announce(event.node, "running"))

    def _end_input(self, node: Node) -> None:
        node.awaits_input = False
        self._commands.append(Withdraw(self._inputs.pop(node), _CALL_ENDED))

    def _update_waiting(self) -> None:
        head = self._run.head
        question = None
        code_can_go_on = self._code_is_going and not self._code_is_idle
        if not code_can_go_on and all(node.awaits_input for node in self._active):
            question = next(chain(self._asking.values(), self._inputs.values()), None)
        if question == head.waiting_for:
            return
        if not (question and head.waiting_for):
            self._commands.append(AnnounceRun("waiting" if question else "running"))
        head.waiting_for = question
        self._commands.append(RecordHead())

    # Rolling back.

    def _undo_or_finish(self, rollback: Rollback, node: Node | None) -> None:
        # A cancelled rollback still learns the fate of an undo that it has sent.
        if node and (node.undoing or self._run.head.halted != "cancel"):
            self._commands.append(StartUndo(node))
            return
        for step in self._run.nodes.values():
            status = gather(step) if step.items else step.status
            if status != step.status:
                step.status = status
                self._commands.append(Announce(step, status))
        self._finish(rollback.verdict())

    def _on_undo_ended(self, event: UndoEnded) -> None:
        assert self._rollback
        node = event.node
        if node.awaits_input:
            self._end_input(node)
        node.undoing = event.undoing
        if event.undoing.status == "succeeded":
            node.status = "undone"
        elif event.undoing.status == "unknown":
            node.status = "unknown"
        if node.status == "succeeded":
            self._commands.append(RecordStep(node))
        else:
            self._commands.append(Announce(node, node.status))
        self._rollback.spare_ancestors(node)
        self._undo_or_finish(self._rollback, self._rollback.next_write())


def _inner_code(node: Node) -> str | None:
    """The run of code that the step has started."""
    if node.intent and node.intent.tool == RUN_CODE:
        return node.intent.key
    return None

"""Preparing a stored run to go on: after a crash, a `resume`, or a request to roll back.

Recovery goes by the recorded effects, and not by today's config. A resume also runs the reads that follow
an undone step. A replaced `for_each` keeps its finished items if its list is written as before. `repeat`
alone sends an unknown write again with its key.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from warmline.base.errors import Cancelled, Conflict, InvalidRequest, OutcomeUnknown, ToolError, did_you_mean
from warmline.base.references import references
from warmline.base.values import Object
from warmline.dispatch.effects import TRAITS
from warmline.runs.events import AnsweredLate, Recovered, ResumeAsked, RollbackAsked, StoredRunEvent, Verdict
from warmline.runs.plans.plan import Plan
from warmline.runs.run import Intent, Node, RunState, Undoing
from warmline.runs.scheduler import steps
from warmline.runs.scheduler.rollback import Rollback
from warmline.runs.script import ScriptState, step_of

_RUN_AGAIN = ("failed", "cancelled", "skipped", "undone")
_NAMED = 20
_GIVEN_UP = (
    "The daemon kept dying while this run made no progress, so it may be the cause. "
    "Mend it and resume it, or raise limits.recoveries."
)


def revise(run: RunState, event: StoredRunEvent) -> list[Node]:
    """Change a run that was just loaded, and list the steps to record. After an error, drop the run."""
    revision = _Revision(run)
    match event:
        case Recovered():
            revision.recover(event.cancel_asked, event.given_up)
        case RollbackAsked():
            revision.settle(event.verdicts)
            revision.roll_back(event.to)
        case ResumeAsked():
            only_undos = revision.settle(event.verdicts)
            if only_undos and not (event.plan or event.redo or event.repeat):
                # Going forward would redo all that the interrupted rollback has undone.
                revision.roll_back(run.head.back_to)
            elif run.code:
                revision.resume_code(run.code, event.redo, set(event.repeat))
            else:
                revision.resume(event.plan or run.plan, event.redo, set(event.repeat))
                _require_values(run.plan, event.verdicts)
        case AnsweredLate():
            revision.answer_late(event)
    return list(revision.changed)


class _Revision:
    def __init__(self, run: RunState) -> None:
        self.changed: dict[Node, None] = {}
        self._run = run
        self._nodes = {node.id: node for node in run.every_node()}

    def recover(self, cancel_asked: bool, given_up: bool) -> None:
        """A write caught in flight is unknown. A call that may be repeated is sent again, with its key."""
        head = self._run.head
        if cancel_asked:
            head.halted = "cancel"
        # The output of code is recorded only with the end of its run.
        if not head.rolling_back and (head.code_status == "succeeded" or not head.halted):
            head.code_status = None
        if given_up:
            head.status = "needs_attention"
            head.error = Cancelled(_GIVEN_UP).brief()
        caught = {node: node.write_in_flight for node in self._nodes.values()}
        steps.stop_waiting_to_undo(self._run)
        for node, intent in caught.items():
            if node.status in ("running", "waiting"):
                node.status = "pending"
                if given_up:
                    self._touch(node)
            if intent is None or (intent.may_follow_crash and not given_up):
                continue
            node.status = "unknown"
            if node.undoing:
                node.undoing = Undoing("unknown", intent, _caught_in_flight(intent))
            else:
                node.error = _caught_in_flight(intent)
                node.attempts = 1
                if self._run.code or self._run.plan.on_error != "continue":
                    head.halted = head.halted or "abort"
            self._touch(node)

    def answer_late(self, late: AnsweredLate) -> None:
        """The run stays ended, so nothing is sent that its caller does not expect."""
        run = self._run
        self.changed.update(dict.fromkeys(steps.apply_late_answer(run, late)))
        if self.changed:
            run.head.status = Rollback(run).verdict() if run.head.rolling_back else run.verdict()

    def settle(self, verdicts: Mapping[str, Verdict]) -> bool:
        """Record the verdicts. Returns whether there are some, and all are about undos."""
        only_undos = bool(verdicts)
        for name, verdict in verdicts.items():
            node = self._node(name, "settle")
            only_undos = only_undos and node.undoing is not None
            self._settle(node, verdict)
        return only_undos

    def roll_back(self, to: str | None) -> None:
        if to is not None and self._node(to, "to").parent:
            raise InvalidRequest(f"`to` takes a whole step, not the item '{to}'.")
        for node in self._nodes.values():
            if node.undoing and node.undoing.status in ("failed", "missing"):
                node.undoing = None
                self._touch(node)
        steps.forget_unknown_error(self._run)
        self._reopen(rolling_back=True, back_to=to)

    def resume(self, plan: Plan, redo: Collection[str], repeat: set[str]) -> None:
        """Make pending all that must run again. Raises `Conflict` rather than repeat a write unasked."""
        run = self._run
        for name in sorted(repeat):
            self._node(name, "repeat")
        roots = self._adopt(plan) + [self._node(name, "redo") for name in redo]
        forced = self._with_descendants(roots)
        _refuse_repeats(forced, repeat)
        undone = {node.step.id for node in self._nodes.values() if node.status == "undone"}
        outdated = plan.descendants(undone)
        for node in run.nodes.values():
            self._reset_step(node, forced, node.id in outdated, repeat)
        for root in roots:
            root.fresh = True
        run.head.error = None
        self._reopen(rolling_back=False, back_to=None)

    def resume_code(self, code: ScriptState, redo: Collection[str], repeat: set[str]) -> None:
        """Take the code back to just before it was told of the first step that must run again.

        The calls that it made from there on are forgotten. Raises `Conflict` if one is a write that stands,
        unless `repeat` names it.
        """
        run = self._run
        for name in sorted(repeat):
            self._node(name, "repeat")
        forced = {self._node(name, "redo") for name in redo}
        told = code.positions()
        end = len(code.history)
        # The code has dealt with a failure if it went on to a write.
        last_write = max((_position(node) for node in run.nodes.values() if node.stands), default=0)
        again = [*forced]
        for node in run.nodes.values():
            is_open = told.get(node.id, end) >= last_write
            if node.status == "undone" or (node.status in _RUN_AGAIN and is_open):
                again.append(node)
        position = min((told.get(node.id, end) for node in again), default=end)
        later = [node for node in run.nodes.values() if _position(node) > position]
        _refuse_repeats({*forced, *later}, repeat)
        del code.history[position:]
        for node in later:
            self._keep_first_effect(node)
            self.changed.pop(node, None)
            del run.nodes[node.id]
        for node in run.nodes.values():
            if told.get(node.id, end) >= position:
                self._reset_call(node, node in forced, False, repeat)
                node.fresh = node in forced
        run.output = None
        run.head.code_status = None
        run.head.error = None
        self._reopen(rolling_back=False, back_to=None)

    def _settle(self, node: Node, verdict: Verdict) -> None:
        succeeded = verdict.status == "succeeded"
        error = None if succeeded else ToolError("It was settled as failed.").brief()
        if node.undoing and node.undoing.status != "succeeded":
            if succeeded:
                node.status = "undone"
            elif node.error is None:  # Or it is a run that was left unfinished, and stays unknown.
                node.status = "succeeded"
            node.undoing = Undoing(verdict.status, node.undoing.intent, error)
        elif node.status == "unknown" and node.items is None:
            steps.take_turn(self._run, node)
            node.status = verdict.status
            node.value = verdict.value
            node.error = error
            if node.intent and not succeeded:
                node.args = node.intent.args
                node.intent = None
        elif node.items:
            raise Conflict(f"Step '{node.id}' has items; settle each, as '{node.id}[n]'.")
        else:
            raise Conflict(f"Step '{node.id}' is {node.status}, not unknown.")
        self._touch(node)

    def _adopt(self, plan: Plan) -> list[Node]:
        """Take on the new plan, and give the steps that it makes out of date."""
        run = self._run
        before = run.plan.text["steps"]
        run.plan = plan
        replaced = []
        for name, step in plan.steps.items():
            node = self._nodes[name] = run.nodes.setdefault(name, Node(name, step))
            for each in (node, *(node.items or ())):
                each.step = step
            old = before.get(name)
            new = plan.text["steps"][name]
            if old is None or old == new:
                continue
            # Mending a `for_each` that failed part-way leaves alone the items that succeeded.
            if node.items is None or node.status == "succeeded" or old.get("for_each") != new.get("for_each"):
                replaced.append(node)
        return replaced

    def _with_descendants(self, roots: list[Node]) -> set[Node]:
        names = self._run.plan.descendants({node.step.id for node in roots})
        whole_steps = [*roots, *(self._run.nodes[name] for name in names)]
        return {each for node in whole_steps for each in (node, *(node.items or ()))}

    def _reset_step(self, node: Node, forced: set[Node], outdated: bool, repeat: set[str]) -> None:
        items = node.items
        if not items:
            self._reset_call(node, node in forced, outdated, repeat)
            return
        list_again = node in forced or (outdated and not any(item.stands for item in items))
        reset = [self._reset_call(item, item in forced, outdated, repeat) for item in items]
        if list_again:
            self._clear(node)
            for item in items:
                self.changed.pop(item, None)
        elif any(reset):
            self._clear(node)
            node.items = items

    def _reset_call(self, node: Node, forced: bool, outdated: bool, repeat: set[str]) -> bool:
        """Make the step or item pending if it is to run again, and say whether it is."""
        intent = node.intent
        if node.status == "unknown" and intent and not node.undoing and not forced:
            if not (TRAITS[intent.effect].repeatable or _is_named(node, repeat)):
                return False
            self._clear(node)
            node.intent = intent
            return True
        if not (forced or node.status in _RUN_AGAIN or (outdated and not node.stands)):
            return False
        self._keep_first_effect(node)
        self._clear(node)
        return True

    def _keep_first_effect(self, node: Node) -> None:
        """Of a write that is about to be repeated."""
        if not (node.stands and node.status == "succeeded"):
            return
        superseded = self._run.superseded
        earlier = replace(node, id=f"{node.id}[earlier {len(superseded)}]", parent=None)
        if node.site:  # Its number may go to another call.
            earlier.step = step_of(earlier.id, node.site.tool, {})
        superseded.append(earlier)
        self.changed[earlier] = None

    def _clear(self, node: Node) -> None:
        """Make it as if it had never run."""
        blank = Node(node.id, node.step, node.parent, node.item, site=node.site)
        for name in Node.__struct_fields__:
            setattr(node, name, getattr(blank, name))
        self.changed[node] = None

    def _reopen(self, *, rolling_back: bool, back_to: str | None) -> None:
        head = self._run.head
        head.status = "running"
        head.ended = None
        head.halted = None
        head.resumes += 1
        head.rolling_back = rolling_back
        head.back_to = back_to

    def _touch(self, node: Node) -> None:
        self.changed.update(dict.fromkeys(steps.with_parent(node)))

    def _node(self, name: str, parameter: str) -> Node:
        if name not in self._nodes:
            hint = did_you_mean(name, list(self._run.nodes)[:5000])
            raise InvalidRequest(f"`{parameter}` names '{name}', which is no step of this run.{hint}")
        return self._nodes[name]


def _position(node: Node) -> int:
    assert node.site
    return node.site.position


def _is_named(node: Node, names: set[str]) -> bool:
    return node.id in names or node.step.id in names


def _refuse_repeats(forced: set[Node], repeat: set[str]) -> None:
    unasked = sorted(node.id for node in forced if node.stands and not _is_named(node, repeat))
    if not unasked:
        return
    names = ", ".join(unasked[:_NAMED])
    if len(unasked) > _NAMED:
        names += f" and {len(unasked) - _NAMED} more"
    raise Conflict(
        f"That would repeat these writes: {names}. Name them in `repeat`, or roll them back first.",
        steps=unasked[:1000],
    )


def _require_values(plan: Plan, verdicts: Mapping[str, Verdict]) -> None:
    """Refuse a success with no value if a step would then fail for want of one."""
    blank = {name for name, verdict in verdicts.items() if verdict == Verdict("succeeded")}
    if not blank:
        return
    for step in plan.steps.values():
        for template in (step.args, step.when, step.for_each):
            for reference in references(template):
                if reference.source in blank and reference.path and reference.default is None:
                    raise InvalidRequest(
                        f"Step '{step.id}' reads '{reference.path.text}' in the value of "
                        f"'{reference.source}'. Settle it with the `value` that the tool returned "
                        "(on the command line, --value JSON)."
                    )


def _caught_in_flight(intent: Intent) -> Object:
    return OutcomeUnknown(
        f"The daemon stopped while {intent.tool} was in flight, so it may or may not have taken effect."
    ).brief()

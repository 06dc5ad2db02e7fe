"""Changes to a step that both a going run and a stored one make."""

from __future__ import annotations

from warmline.base.errors import OutcomeUnknown
from warmline.runs.events import AnsweredLate
from warmline.runs.run import Node, RunState, StepStatus, Undoing


def gather(node: Node) -> StepStatus:
    """Give a `for_each` step what its items add up to, and return the status that they make."""
    items = node.items or []
    done = [item for item in items if item.status == "succeeded"]
    node.attempts = sum(item.attempts for item in items)
    node.cached = bool(done) and all(item.cached for item in done)
    node.value = [item.value for item in done]
    node.error = None
    for status in ("unknown", "failed", "cancelled", "undone"):
        affected = [item for item in items if item.status == status]
        if not affected:
            continue
        first = affected[0]
        if first.error:
            lead = f"{len(affected)} of {len(items)} items are {status}, first {first.id}"
            node.error = first.error | {"message": f"{lead}: {first.error['message']}"}
        return first.status
    return "succeeded"


def with_parent(node: Node) -> list[Node]:
    """The step that changed, and its `for_each` step if that had ended, now summed up again."""
    parent = node.parent
    if parent is None or not parent.is_over:
        return [node]
    parent.status = gather(parent)
    return [node, parent]


def take_turn(run: RunState, node: Node) -> None:
    run.turns += 1
    node.turn = run.turns


def apply_late_answer(run: RunState, late: AnsweredLate) -> list[Node]:
    """Give the step its true status, and list the steps that changed. None do if it was settled since."""
    node = next((node for node in run.every_node() if node.id == late.step), None)
    if node is None or node.status != "unknown" or node.turn != late.turn:
        return []
    intent = node.latest_intent
    if intent is None or intent.key != late.key:
        return []
    if node.undoing and late.error:
        node.status = "succeeded"
        node.undoing = Undoing("failed", intent, late.error)
    elif node.undoing:
        node.status = "undone"
        node.undoing = Undoing("succeeded", intent)
    elif late.error:
        node.status = "failed"
        node.error = late.error
        node.args = intent.args
        node.intent = None
    else:
        take_turn(run, node)
        node.status = "succeeded"
        node.value = late.value
        node.warning = late.warning
        node.error = None
    forget_unknown_error(run)
    return with_parent(node)


def stop_waiting_to_undo(run: RunState) -> None:
    """For a new scheduler, which starts that undo again and so finds its question."""
    for node in run.every_node():
        if node.undoing and node.undoing.status == "waiting":
            node.undoing = node.undoing.before_waiting()


def forget_unknown_error(run: RunState) -> None:
    """The unknown outcome may be settled by now. If there still is one, the run's end finds it again."""
    if run.head.error and run.head.error["kind"] == OutcomeUnknown.kind:
        run.head.error = None

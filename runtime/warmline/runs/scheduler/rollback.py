"""Which write is undone next.

Writes are undone one at a time, in the reverse of the order in which they ended. That puts dependants
first, and is right too for writes that touch one thing without an edge between them. In code, a step
depends on every step whose outcome the code had been given when it made the call.
"""

from __future__ import annotations

from warmline.runs.run import Node, RunState, RunStatus


class Rollback:
    def __init__(self, run: RunState) -> None:
        self._run = run
        self._writes = [node for node in run.every_node() if node.stands]
        if run.head.back_to is not None:
            scope = _descendants(run, run.head.back_to)
            self._writes = [node for node in self._writes if node.step.id in scope]
        self._queue = iter(sorted(self._writes, key=lambda node: node.turn, reverse=True))
        self._spared: set[str] = set()
        self._spared_position = 0
        """Of the code's history, all steps before which are spared."""
        self._inner_runs = {node for node in self._writes if _is_unfinished_run(node)}
        """Unknown steps that a rollback of their own run will settle."""
        for node in run.every_node():
            if node not in self._inner_runs:
                self.spare_ancestors(node)

    def next_write(self) -> Node | None:
        for node in self._queue:
            can_be_undone = node.status == "succeeded" or node in self._inner_runs
            if can_be_undone and _is_untried(node) and node.step.id not in self._spared:
                return node
        return None

    def spare_ancestors(self, node: Node) -> None:
        """What may still stand, or failed to be undone, may rely on all that came before it."""
        if node.status != "unknown" and not (node.undoing and node.undoing.status == "failed"):
            return
        if self._run.code is None or node.site is None:
            self._run.plan.add_ancestors(self._spared, node.step.id)
            return
        for seen in self._run.code.history[self._spared_position : node.site.position]:
            self._spared.update(seen.steps)
        self._spared_position = max(self._spared_position, node.site.position)

    def verdict(self) -> RunStatus:
        if any(node.status == "unknown" for node in self._run.every_node()):
            return "needs_attention"
        left = [node for node in self._writes if node.stands]
        if not left:
            return "rolled_back"
        if self._run.head.halted == "cancel" and not any(node.undoing for node in left):
            return "cancelled"
        return "needs_attention"


def _descendants(run: RunState, name: str) -> set[str]:
    if run.code is None:
        return run.plan.descendants([name])
    position = run.code.positions().get(name, len(run.code.history))
    return {node.step.id for node in run.every_node() if node.site and node.site.position > position}


def _is_untried(node: Node) -> bool:
    return node.undoing is None or node.undoing.status == "running"


def _is_unfinished_run(node: Node) -> bool:
    if node.status != "unknown" or node.intent is None:
        return False
    return node.intent.is_undone_by_its_run and _is_untried(node)

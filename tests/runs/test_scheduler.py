import ast
import weakref
from collections import Counter
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

import warmline.runs
from warmline.base.caller import Caller
from warmline.runs.events import Began, CancelAsked, Ended, Expanded, Finish, Start
from warmline.runs.plans.plan import Findings, parse
from warmline.runs.run import Node, RunHead, RunState
from warmline.runs.scheduler import Scheduler


@st.composite
def graphs(draw):
    steps = {}
    for n in range(draw(st.integers(0, 12))):
        earlier = st.lists(st.sampled_from(list(steps)), max_size=3) if steps else st.just([])
        args = {name: {"$from": name} for name in draw(earlier)}
        steps[f"s{n}"] = {"tool": draw(st.sampled_from("ab")), "args": args, "after": draw(earlier)}
        if draw(st.integers(0, 3)) == 0:
            steps[f"s{n}"]["for_each"] = []
    return dict(draw(st.permutations(list(steps.items()))))


def new_run(steps, on_error="continue"):
    findings = Findings()
    plan = parse({"steps": steps, "on_error": on_error}, 1000, findings)
    findings.raise_any()
    return RunState("r", Caller(), plan, {}, None, RunHead("", (), 0, "running"))


@settings(max_examples=500)
@given(graphs(), st.sampled_from(["continue", "abort"]), st.integers(1, 3), st.booleans(), st.randoms())
def test_each_step_runs_once_after_its_inputs_and_as_soon_as_it_can(steps, on_error, width, smooth, random):
    run = new_run(steps, on_error)
    scheduler = Scheduler(run, lambda tool: (tool, width), 1000)
    running, started, finishes = [], Counter(), []

    def feed(event):
        for command in scheduler.handle(event):
            if isinstance(command, Start):
                node = command.node
                assert not run.head.halted
                assert all(run.nodes[name].status == "succeeded" for name in steps[node.step.id]["args"])
                assert all(run.nodes[name].lets_others_run for name in steps[node.step.id]["after"])
                started[node.id] += 1
                running.append(node)
            elif isinstance(command, Finish):
                finishes.append(command.status)
        lanes = Counter(node.step.tool for node in running)
        assert max(lanes.values(), default=0) <= width
        for node in run.every_node():
            if node.status == "pending" and all(run.nodes[name].is_over for name in node.step.waits_for):
                assert lanes[node.step.tool] == width

    feed(Began(0))
    while running:
        if not smooth and random.random() < 0.03:
            feed(CancelAsked(0))
        node = running.pop(random.randrange(len(running)))
        if node.step.for_each and not node.parent:
            feed(Expanded(0, node, [0] * random.randrange(4)))
        else:
            fates = ["succeeded"] * 6 + ([] if smooth else ["failed", "skipped", "unknown"])
            feed(Ended(0, node, random.choice(fates)))

    assert set(started.values()) <= {1}
    assert len(finishes) == 1
    assert all(node.is_over for node in run.every_node())
    if smooth:
        assert finishes == ["succeeded"]
        assert set(started) == {node.id for node in run.every_node()}


def test_long_chain_of_skips_needs_no_recursion():
    steps = {"s0": {"tool": "t"}} | {f"s{n}": {"tool": "t", "after": [f"s{n - 1}"]} for n in range(1, 1000)}
    run = new_run(steps)
    scheduler = Scheduler(run, lambda tool: (0, 1), 1000)
    scheduler.handle(Began(0))
    assert scheduler.handle(Ended(1, run.nodes["s0"], "failed"))[-1] == Finish("failed")
    assert run.nodes["s999"].status == "skipped"


def test_values_of_items_are_freed_with_their_run():
    class Value(list):
        pass

    run = new_run({"each": {"tool": "t", "for_each": [1]}})
    scheduler = Scheduler(run, lambda tool: (0, 1), 1000)
    scheduler.handle(Began(0))
    scheduler.handle(Expanded(0, run.nodes["each"], [1]))
    value = Value()
    scheduler.handle(Ended(0, run.nodes["each"].items[0], "succeeded", value))
    watched = weakref.ref(value)
    del value, run, scheduler

    assert watched() is None


def test_only_the_scheduler_changes_a_step():
    folder = Path(warmline.runs.__file__).parent
    not_steps = ("head", "event", "record", "state", "part", "self")
    changes = [
        f"{path.name}:{target.lineno}"
        for path in folder.rglob("*.py")
        if path.parent.name != "scheduler"
        for target in ast.walk(ast.parse(path.read_text()))
        if isinstance(target, ast.Attribute) and isinstance(target.ctx, ast.Store)
        if target.attr in Node.__slots__
        if ast.unparse(target.value).rpartition(".")[2] not in not_steps
    ]
    assert changes == []

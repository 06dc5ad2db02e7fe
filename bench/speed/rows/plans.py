"""Durable plans. Warmline's steps make real calls; its peers' do nothing.

The time is from sending the plan to its report, with parsing and checking. A chain hands its value on.
LangGraph is compiled beforehand, and has the better of its two SQLite savers: with `durability="sync"`
against the writes, and its default elsewhere. DBOS's fan-out is concurrent steps of one workflow, and is
sampled once, after the rounds.
"""

import random
from contextlib import AsyncExitStack

import warmline
from bench.speed.lines import Target, compare
from bench.speed.measure import best, check, payload, timing
from bench.speed.processes import daemon, tool_server

_SAMPLED_ONCE = ("DBOS fan-out", "")
_dice = random.Random(0)
SLEEPS = [[_dice.randint(5, 100) for _ in range(6)] for _ in range(8)]
"""Milliseconds, for each step of each chain."""


async def plans(bench):
    length, width = (20, 100) if bench.quick else (200, 1000)
    shapes = {
        "reads": chains([[{"tool": "bench__read"}] * length]),
        "writes": chains([[{"tool": "bench__echo"}] * length]),
        "fan-out": fan_out(width),
        "uneven": chains(
            [[{"tool": "bench__sleep", "args": {"ms": ms}} for ms in chain] for chain in SLEEPS]
        ),
    }
    async with AsyncExitStack() as stack:
        service = await stack.enter_async_context(daemon(bench.folder, {"bench": tool_server()}))
        client = stack.enter_context(warmline.connect(socket=service.address))
        contenders = {
            name: timing(_running(client, *shape), cpu=service.cpu) for name, shape in shapes.items()
        }
        if bench.peers:
            from bench.speed.peers import graphs, workflows

            works = await stack.enter_async_context(graphs.works(bench.folder, length, width, SLEEPS))
            works |= stack.enter_context(workflows.works(bench.folder, length, width))
            contenders |= {name: timing(work) for name, work in works.items()}
        # It has no target, and in the rounds it would take as long as all the others together.
        slowest = contenders.pop(_SAMPLED_ONCE, None)
        figures = await bench.interleave(contenders)
        if slowest:
            figures[_SAMPLED_ONCE] = await slowest()
    return _lines(figures, length, width)


def chains(step_lists):
    """A plan in which each chain hands its text from step to step, and the output that it must give."""
    texts, steps, output = [payload() for _ in step_lists], {}, []
    for number, chain in enumerate(step_lists):
        text = texts[number]
        for n, step in enumerate(chain):
            steps[f"c{number}s{n}"] = step | {"args": step.get("args", {}) | {"text": text}}
            text = {"$from": f"c{number}s{n}"}
        output.append(text)
    return {"steps": steps, "output": output}, texts


def fan_out(width):
    texts = [payload() for _ in range(width)]
    each = {"for_each": {"$from": "inputs", "path": "texts"}, "args": {"text": {"$from": "item"}}}
    steps = {"each": {"tool": "bench__read", **each}}
    return {"inputs": {"texts": texts}, "steps": steps, "output": {"$from": "each"}}, texts


def _running(client, plan, expected):
    async def run():
        report = client.run(plan)
        check((report.status, report.error, report.output), ("succeeded", None, expected))

    return run


def _lines(figures, length, width):
    lines = []
    for shape, work, dbos, target in (
        ("reads", f"A durable chain of {length} reads", "DBOS chain", 10),
        ("writes", f"A durable chain of {length} writes", "DBOS chain", 4),
        ("fan-out", f"A durable fan-out of {width:,}", "DBOS fan-out", 12),
    ):
        ours, graph = figures[shape], best(figures, f"LangGraph {shape}")
        lines.append(compare(work, "ms", "time", ours, "LangGraph", graph, Target(target), headline=True))
        lines.append(compare(work, "ms", "time", ours, "DBOS", best(figures, dbos)))
    work, ours = f"{len(SLEEPS)} chains of {len(SLEEPS[0])} steps that sleep", figures["uneven"]
    path = {"time": max(map(sum, SLEEPS)) / 1000}
    return [
        *lines,
        compare(work, "ms", "time", ours, "The critical path", path, Target(1.04, share=True), headline=True),
        compare(work, "ms", "time", ours, "LangGraph, one graph", best(figures, "LangGraph flat")),
        compare(work, "ms", "time", ours, "LangGraph, a subgraph a chain", best(figures, "LangGraph nested")),
    ]

"""LangGraph with its SQLite checkpointer. The nodes call no tool: they count, or sleep."""

import asyncio
import operator
import uuid
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Send

from bench.speed.measure import check


class Count(TypedDict):
    steps: Annotated[int, operator.add]


def step(state):
    return {"steps": 1}


async def async_step(state):
    return {"steps": 1}


def sleeper(ms):
    async def sleep(state):
        await asyncio.sleep(ms / 1000)
        return {"steps": 1}

    return sleep


def chains(*node_lists):
    graph = StateGraph(Count)
    for number, nodes in enumerate(node_lists):
        names = [f"c{number}s{n}" for n in range(len(nodes))]
        for name, node in zip(names, nodes, strict=True):
            graph.add_node(name, node)
        for before, after in pairwise([START, *names]):
            graph.add_edge(before, after)
    return graph


def fan_out(node, width):
    graph = StateGraph(Count).add_node("each", node)
    return graph.add_conditional_edges(START, lambda state: [Send("each", state) for _ in range(width)])


def work(graph, saver, steps, durability="async"):
    """Compile now, and return the function that runs the graph as a new thread."""
    compiled = graph.compile(checkpointer=saver)

    async def run():
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 10_000}
        if isinstance(saver, SqliteSaver):
            state = compiled.invoke({"steps": 0}, config, durability=durability)
        else:
            state = await compiled.ainvoke({"steps": 0}, config, durability=durability)
        check(state["steps"], steps)

    return run


@asynccontextmanager
async def works(folder, length, width, sleeps):
    """The work of each shape, in each set-up, by `(name, set-up)`."""
    with SqliteSaver.from_conn_string(str(folder / "langgraph.db")) as blocking:
        async with AsyncSqliteSaver.from_conn_string(str(folder / "langgraph-async.db")) as awaited:
            found = {}
            for setup, saver, node in (("blocking", blocking, step), ("async", awaited, async_step)):
                found["LangGraph reads", setup] = work(chains([node] * length), saver, length)
                found["LangGraph writes", setup] = work(chains([node] * length), saver, length, "sync")
                found["LangGraph fan-out", setup] = work(fan_out(node, width), saver, width)
            sleepers, steps = [[sleeper(ms) for ms in chain] for chain in sleeps], sum(map(len, sleeps))
            found["LangGraph flat", "async"] = work(chains(*sleepers), awaited, steps)
            # A graph moves in rounds. With a subgraph for each chain, no chain waits for another's step.
            nested = chains(*([chains(nodes).compile()] for nodes in sleepers))
            found["LangGraph nested", "async"] = work(nested, awaited, steps)
            yield found

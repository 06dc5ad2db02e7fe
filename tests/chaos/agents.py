"""Agents, written as the manual says, that can be killed and run again. Their models follow a script."""

import asyncio
import json
import multiprocessing
import os
import re
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import warmline
from tests.harness import ROOT

# The manual's loop offers `git__*`.
SERVERS = {"git": {"python": str(Path(__file__).with_name("till.py"))}}
PAY = "git__pay"
COUNT = "git__count"
NO_TRACING = {
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
}

# Importing a framework takes seconds, so each process is forked from one that has done it.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["agents.testing", "langchain.agents", "psutil", "pytest"])


def receipts(folder):
    """The payments that were really made."""
    ledger = Path(folder, "ledger")
    return ledger.read_text().split() if ledger.exists() else []


@dataclass
class Conversation:
    """One question. In each of `turns` the model calls those tools, always with the same arguments."""

    socket: Path
    folder: Path
    turns: list
    name: str = "first"
    reuses_ids: bool = True
    awaited: bool = False
    """Whether the agent has the async client."""
    checkpoint_delay: float = 0

    def calls_after(self, answered):
        """The tools that the model calls once it has that many results."""
        for turn in self.turns:
            if answered == 0:
                return turn
            answered -= len(turn)
        assert answered == 0, "the model was asked in the middle of a turn"
        return []

    def call_id(self, number):
        return f"call_{number}" if self.reuses_ids else f"call_{os.urandom(8).hex()}"

    @property
    def args(self):
        return {"folder": str(self.folder)}

    def file(self, suffix):
        return self.folder / f"{self.name}.{suffix}"

    def save(self, suffix, text):
        self.file("partial").write_text(text)
        self.file("partial").replace(self.file(suffix))

    def told(self):
        """The results that the model had when it ended."""
        return json.loads(self.file("told").read_text())


@contextmanager
def running(agent, conversation, prepare=None):
    """The agent's process, which is killed on leaving. `prepare` is called in it first."""
    process = _processes.Process(target=_main, args=(agent, conversation, prepare))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def finish(agent, conversation, prepare=None):
    with running(agent, conversation, prepare) as process:
        process.join(60)
        assert process.exitcode == 0, "the agent failed"
    return conversation.told()


def _main(agent, conversation, prepare):
    os.environ.update(NO_TRACING)
    if prepare:
        prepare()
    conversation.file("started").touch()
    conversation.save("told", json.dumps(agent(conversation)))


def chat_model(conversation, call_id=None):
    """A LangChain model. Unless `call_id` says otherwise, its ids start again in each turn."""
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult

    call_id = call_id or conversation.call_id

    class Model(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, tools, **options):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **options):
            kinds = [message.type for message in reversed(messages)]
            tools = conversation.calls_after(kinds[: kinds.index("human")].count("tool"))
            calls = [
                {"name": tool, "args": conversation.args, "id": call_id(n)} for n, tool in enumerate(tools)
            ]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

    return Model()


def results_of(state):
    return [message.content for message in state["messages"] if message.type == "tool"]


def langgraph(conversation):
    """`create_agent` on SQLite, with LangGraph's default durability."""
    from langchain.agents import create_agent
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    class Saver(SqliteSaver):
        def put(self, *args, **options):
            time.sleep(conversation.checkpoint_delay)
            return super().put(*args, **options)

    class AsyncSaver(AsyncSqliteSaver):
        async def aput(self, *args, **options):
            await asyncio.sleep(conversation.checkpoint_delay)
            return await super().aput(*args, **options)

    # Each conversation has its own database, and the same thread id.
    database = str(conversation.file("sqlite"))
    config = {"configurable": {"thread_id": "ticket-17"}}
    question = {"messages": ["Pay."]}

    def blocking():
        with warmline.connect(socket=conversation.socket) as wl, Saver.from_conn_string(database) as saver:
            agent = create_agent(chat_model(conversation), warmline.langchain_tools(wl), checkpointer=saver)
            return agent.invoke(None if saver.get_tuple(config) else question, config)

    async def awaited():
        async with (
            warmline.aconnect(socket=conversation.socket) as wl,
            AsyncSaver.from_conn_string(database) as saver,
        ):
            tools = await warmline.langchain_tools(wl)
            agent = create_agent(chat_model(conversation), tools, checkpointer=saver)
            return await agent.ainvoke(None if await saver.aget_tuple(config) else question, config)

    return results_of(asyncio.run(awaited()) if conversation.awaited else blocking())


def outputs_of(items):
    return [item["output"] for item in items if item.get("type") == "function_call_output"]


def sdk_agent(conversation, tools):
    """An agent of the Agents SDK, which wants ids to differ within a run. They start again in each run."""
    from agents import Agent, Model, ModelResponse, Usage
    from agents.testing import assistant_message
    from openai.types.responses import ResponseFunctionToolCall

    class Script(Model):
        async def get_response(self, system_instructions, input, *_, **options):
            answered = len(outputs_of(input))
            calls = [
                ResponseFunctionToolCall(
                    type="function_call",
                    name=tool,
                    arguments=json.dumps(conversation.args),
                    call_id=conversation.call_id(number),
                )
                for number, tool in enumerate(conversation.calls_after(answered), answered)
            ]
            return ModelResponse(
                output=calls or [assistant_message("Done.")], usage=Usage(), response_id=None
            )

        def stream_response(self, *args, **options):
            raise NotImplementedError

    return Agent(name="payer", model=Script(), tools=tools)


def agents_sdk(conversation):
    """Pauses before each write, and saves its state."""
    from agents import Runner, RunState

    async def converse(tools):
        for tool in tools:
            tool.needs_approval = tool.name == PAY
        agent = sdk_agent(conversation, tools)
        saved = conversation.file("state")
        while True:
            state = "Pay."
            if saved.exists():
                state = await RunState.from_string(agent, saved.read_text())
                for call in state.get_interruptions():
                    state.approve(call)
            result = await Runner.run(agent, state)
            if not result.interruptions:
                return outputs_of(result.to_input_list())
            conversation.save("state", result.to_state().to_string())

    async def awaited():
        async with warmline.aconnect(socket=conversation.socket) as wl:
            return await converse(await warmline.openai_agents_tools(wl))

    if conversation.awaited:
        return asyncio.run(awaited())
    with warmline.connect(socket=conversation.socket) as wl:
        return asyncio.run(converse(warmline.openai_agents_tools(wl)))


def documented_loop(page):
    """The page's Python block that holds the agent loop for chat completions."""
    blocks = (ROOT / "docs" / page).read_text().split("```")[1::2]
    [loop] = [block for block in blocks if "chat.run_tools()" in block and "completions" in block]
    return loop.removeprefix("python\n")


def loop(conversation):
    """The very text of the manual. Its model refuses a doubled message and an unanswered call."""

    def create(model, messages, tools):
        results = [message["content"] for message in messages if message["role"] == "tool"]
        assert [message["role"] for message in messages] == roles[: len(messages)]
        assert roles[len(messages) :][:1] == ["assistant"], "the model was asked out of turn"
        assert all(re.fullmatch(r"receipt-\w+|\d+", text) for text in results), (
            f"a call is unanswered: {results}"
        )
        message = {"role": "assistant", "content": "Done."}
        for number, tool in enumerate(conversation.calls_after(len(results))):
            function = {"name": tool, "arguments": json.dumps(conversation.args)}
            call = {"id": conversation.call_id(number), "type": "function", "function": function}
            message.setdefault("tool_calls", []).append(call)
        return SimpleNamespace(choices=[SimpleNamespace(message=message)])

    roles = ["user"]
    for turn in [*conversation.turns, []]:
        roles += ["assistant"] + ["tool"] * len(turn)
    llm = SimpleNamespace(chat=SimpleNamespace(completions=SimpleNamespace(create=create)))
    namespace = f"{conversation.folder.name}-{conversation.name}"
    with warmline.connect(socket=conversation.socket, namespace=namespace) as wl:
        exec(documented_loop("sessions.md"), {"wl": wl, "llm": llm, "MODEL": "scripted"})
        history = wl.session("ticket-17").history().messages
    assert [message["role"] for message in history] == roles
    return [message["content"] for message in history if message["role"] == "tool"]

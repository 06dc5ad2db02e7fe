"""Sessions under each framework's own agent loop, with a scripted model, against a real daemon."""

import asyncio
import json
from uuid import uuid4

import pytest
from agents import Agent, Model, ModelResponse, RunConfig, Runner, RunState, Session, Usage, function_tool
from agents.testing import assistant_message
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from openai.types.responses import ResponseFunctionToolCall, ResponseReasoningItem

import warmline
from tests.providers import check_request

pytestmark = pytest.mark.slow

THREAD = {"configurable": {"thread_id": "t"}}
THINKING = {"type": "thinking", "thinking": "Let me see.", "signature": "c2ln"}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def address(shared_daemon):
    return {"socket": shared_daemon.socket, "namespace": uuid4().hex}


@pytest.fixture
def client(address):
    with warmline.connect(**address) as client:
        yield client


@pytest.fixture(params=["blocking", "async"])
async def either(request, client, address):
    if request.param == "blocking":
        yield client
    else:
        async with warmline.aconnect(**address) as asynchronous:
            yield asynchronous


def look_up(order: str) -> str:
    """Find an order."""
    return json.dumps({"order": order, "lines": [f"line {n} is packed and checked" for n in range(60)]})


class ResponsesModel(Model):
    """It reasons, looks up what it is asked about, and answers."""

    def __init__(self):
        self.inputs = []

    async def get_response(self, system_instructions, input, *_, **options):
        self.inputs.append(input)
        n = len(self.inputs)
        output = [assistant_message("It has shipped.").model_copy(update={"id": f"msg_{n}"})]
        if input[-1].get("role") == "user":
            arguments = json.dumps({"order": input[-1]["content"]})
            output = [
                ResponseReasoningItem(type="reasoning", id=f"rs_{n}", summary=[], encrypted_content="c2ln"),
                ResponseFunctionToolCall(
                    type="function_call", id=f"fc_{n}", name="look_up", arguments=arguments, call_id=f"c{n}"
                ),
            ]
        return ModelResponse(output=output, usage=Usage(), response_id=None)

    def stream_response(self, *args, **options):
        raise NotImplementedError


def run_agent(agent, input, session):
    return Runner.run(agent, input, session=session, run_config=RunConfig(tracing_disabled=True))


async def test_agents_sdk_carries_on_with_its_own_items_exactly(either, client):
    model = ResponsesModel()
    agent = Agent(name="a", model=model, tools=[function_tool(look_up)])
    session = warmline.openai_agents_session(either, "s")
    assert isinstance(session, Session)
    assert await session.get_items() == []
    first = await run_agent(agent, "A-1", session)
    await run_agent(agent, "A-2", warmline.openai_agents_session(either, "s"))
    assert model.inputs[2] == [*first.to_input_list(), {"role": "user", "content": "A-2"}]
    history = client.session("s", format="responses").history().messages
    assert len(history) == 10
    assert await session.get_items() == history
    assert [await session.get_items(n) for n in (0, 2, 99)] == [[], history[-2:], history]


async def test_agents_sdk_is_shown_the_state_and_a_history_that_fits(client):
    model = ResponsesModel()
    agent = Agent(name="a", model=model, tools=[function_tool(look_up)])
    session = warmline.openai_agents_session(client, "s", window=2000)
    client.session("s").state.set("refund_limit", 75, pin=True)
    for n in range(8):
        await run_agent(agent, f"A-{n}", session)
    for input in model.inputs:
        check_request("responses", {"messages": input})
    shown = json.dumps(model.inputs[-2])
    assert "refund_limit" in shown and "A-0" in shown and len(shown) < 8000
    history = client.session("s", format="responses").history().messages
    assert len(history) == 40 and "refund_limit" not in str(history)


async def test_agents_sdk_resumes_after_an_approval(client):
    agent = Agent(name="a", model=ResponsesModel(), tools=[function_tool(look_up, needs_approval=True)])
    session = warmline.openai_agents_session(client, "s")
    state = (await run_agent(agent, "A-1", session)).to_state()
    assert await session.get_items() == await session.get_items(99)
    state.approve(*state.get_interruptions())
    result = await run_agent(agent, state, session)
    assert await session.get_items() == result.to_input_list()


async def test_unanswered_call_that_reuses_an_id_gets_no_result_and_costs_none(client):
    call = {"type": "function_call", "call_id": "c", "name": "look_up", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "c", "output": "Found."}
    session = warmline.openai_agents_session(client, "s")
    await session.add_items([{"role": "user", "content": "A-1"}, call, result, call])
    assert [item for item in await session.get_items() if "output" in item] == [result]


async def test_items_are_popped_once_each_and_cleared(either, client):
    session = warmline.openai_agents_session(either, "s")
    assert await session.pop_item() is None
    items = [{"role": "user", "content": text} for text in "abcd"]
    await session.add_items(items)
    assert await session.pop_item() == items[3]
    popped = await asyncio.gather(session.pop_item(), session.pop_item())
    assert sorted(item["content"] for item in popped) == ["b", "c"]
    assert await session.get_items() == items[:1]
    await session.clear_session()
    assert client.sessions.list() == []


class ChatModel(BaseChatModel):
    """It looks up what it is asked about, and answers."""

    inputs: list
    thinks: bool = False

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options):
        self.inputs.append(messages)
        last = next(m for m in reversed(messages) if m.type == "tool" or m.text.startswith("A-"))
        reply = AIMessage("It has shipped.", additional_kwargs={"provider_field": 1})
        if last.type == "human":
            call = {"name": "look_up", "args": {"order": last.text[:3]}, "id": uuid4().hex}
            reply = AIMessage([THINKING] if self.thinks else "", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def langchain_agent(client, saver=None, thinks=False, **options):
    model = ChatModel(inputs=[], thinks=thinks)
    middleware = [warmline.langchain_middleware(client, **options)]
    agent = create_agent(
        model, [tool(look_up)], middleware=middleware, checkpointer=saver, system_prompt="Be brief."
    )
    return agent, model.inputs


def questions(messages):
    stored = [each if isinstance(each, dict) else convert_to_openai_messages(each) for each in messages]
    return [message["content"] for message in stored if message["role"] == "user"]


async def test_langchain_model_gets_the_threads_own_messages_and_the_session_has_them(either, client):
    agent, inputs = langchain_agent(either, InMemorySaver())
    await agent.ainvoke({"messages": ["A-1"]}, THREAD)
    thread = (await agent.ainvoke({"messages": ["A-2"]}, THREAD))["messages"]
    await agent.ainvoke({"messages": ["A-3"]}, {"configurable": {"thread_id": 7, "warmline_owner": "ada"}})
    assert inputs[3][0].text == "Be brief."
    assert inputs[3][1:] == thread[:-1]
    roles = [message["role"] for message in client.session("t").history().messages]
    assert roles == ["user", "assistant", "tool", "assistant"] * 2
    assert questions(inputs[-1]) == ["A-3"]
    assert [summary.session for summary in client.sessions.list(owner="ada")] == ["7"]


def test_langchain_model_is_shown_state_memory_and_a_history_that_fits(client):
    agent, inputs = langchain_agent(client, InMemorySaver(), window=2500, recall=True)
    client.session("t").state.set("refund_limit", 75, pin=True)
    client.memory.store("Order A-7 is a gift.")
    for n in range(8):
        thread = agent.invoke({"messages": [f"A-{n}"]}, THREAD)["messages"]
    for messages in inputs:
        check_request("openai", {"messages": convert_to_openai_messages(messages)})
    shown = json.dumps(convert_to_openai_messages(inputs[-1]))
    assert all(text in shown for text in ("refund_limit", "gift", "A-0"))
    assert len(shown) < len(json.dumps(convert_to_openai_messages(thread))) * 0.6
    assert client.request("context.get", {"session": "t"})["tokens"]["total"] < 2500
    assert len(thread) == len(client.session("t").history().messages) == 32
    assert "refund_limit" not in str(thread)


def test_without_a_checkpointer_the_session_is_the_memory_and_nothing_is_stored_twice(client):
    agent, inputs = langchain_agent(client)
    agent.invoke({"messages": ["A-1"]}, THREAD)
    thread = agent.invoke({"messages": ["A-1"]}, THREAD)["messages"]
    agent.invoke({"messages": [*convert_to_openai_messages(thread), "A-2"]}, THREAD)
    assert questions(inputs[-1]) == ["A-1", "A-1", "A-2"]
    assert len(client.session("t").history().messages) == 12


def test_session_follows_a_thread_that_is_rewound_or_edited(client):
    agent, inputs = langchain_agent(client, InMemorySaver())
    first = agent.invoke({"messages": ["A-1"]}, THREAD)["messages"]
    earlier = agent.get_state(THREAD).config
    agent.invoke({"messages": ["A-2"]}, THREAD)
    agent.invoke({"messages": ["A-3"]}, earlier)
    assert questions(inputs[-1]) == ["A-1", "A-3"]
    agent.invoke({"messages": [*(RemoveMessage(id=message.id) for message in first), "A-4"]}, THREAD)
    assert questions(inputs[-1]) == questions(client.session("t").history().messages) == ["A-3", "A-4"]


def test_signed_thinking_is_sent_only_behind_what_it_answered(client):
    agent, inputs = langchain_agent(client, InMemorySaver(), thinks=True)
    for question in ("A-1", "A-2"):
        agent.invoke({"messages": [question]}, THREAD)
    assert [message.content for message in inputs[-1] if message.content == [THINKING]] == [[THINKING]] * 2
    call_id = inputs[-1][2].tool_calls[0]["id"]
    client.session("t").prune(call_id, "order")
    agent.invoke({"messages": ["A-3"]}, THREAD)
    calls = [message for message in inputs[-1] if getattr(message, "tool_calls", None)]
    assert [message.content for message in calls] == [[THINKING], [], [THINKING]]


def test_agent_inside_another_has_a_session_of_its_own_and_no_thread_has_none(client):
    inner, inputs = langchain_agent(client)
    inner.invoke({"messages": ["A-0"]})
    assert client.sessions.list() == []

    @tool("look_up")
    def delegate(order: str) -> str:
        """Ask the other agent."""
        return inner.invoke({"messages": ["A-9"]})["messages"][-1].text

    middleware = [warmline.langchain_middleware(client)]
    outer = create_agent(
        ChatModel(inputs=[]), [delegate], middleware=middleware, checkpointer=InMemorySaver()
    )
    outer.invoke({"messages": ["A-1"]}, THREAD)
    assert questions(inputs[-1]) == ["A-9"]
    assert questions(client.session("t").history().messages) == ["A-1"]


STORE = "store_agent_observation"
FACT = {"text": "Her door code is 4711."}


class CallingChatModel(ChatModel):
    call: dict

    def _generate(self, messages, stop=None, run_manager=None, **options):
        reply = AIMessage("Noted.")
        if messages[-1].type == "human":
            reply = AIMessage("", tool_calls=[self.call | {"id": uuid4().hex}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


class CallingResponsesModel(ResponsesModel):
    def __init__(self, name, args):
        self.call = {"type": "function_call", "name": name, "arguments": json.dumps(args)}

    async def get_response(self, system_instructions, input, *_, **options):
        output = assistant_message("Noted.")
        if input[-1].get("role") == "user":
            output = ResponseFunctionToolCall(**self.call, call_id=uuid4().hex)
        return ModelResponse(output=[output], usage=Usage(), response_id=None)


def owners_of_facts(client):
    return sorted(str(item.get("owner")) for item in client.request("memory.list", {})["items"])


@pytest.mark.parametrize("nested", [False, True])
async def test_what_a_langchain_agent_stores_belongs_to_the_threads_owner(client, nested):
    model = CallingChatModel(inputs=[], call={"name": STORE, "args": FACT})
    tools = warmline.langchain_tools(client, STORE)
    if nested:
        inner = create_agent(model, tools)

        @tool
        def delegate() -> str:
            """Ask another agent."""
            return inner.invoke({"messages": ["Note it."]})["messages"][-1].text

        model = CallingChatModel(inputs=[], call={"name": "delegate", "args": {}})
        tools = [delegate]
    agent = create_agent(model, tools, middleware=[warmline.langchain_middleware(client)])
    question = {"messages": ["Note it."]}
    agent.invoke(question, {"configurable": {"thread_id": "a", "warmline_owner": "ada"}})
    await agent.ainvoke(question, {"configurable": {"thread_id": "b", "warmline_owner": 42}})
    agent.invoke(question)
    with pytest.raises(warmline.InvalidRequest, match="thread_id"):
        agent.invoke(question, {"configurable": {"warmline_owner": "ada"}})
    assert owners_of_facts(client) == ["42", "None", "ada"]


@pytest.mark.parametrize("resumed", [False, True])
@pytest.mark.parametrize("nested", [False, True])
async def test_what_an_sdk_agent_stores_belongs_to_the_sessions_owner(client, nested, resumed):
    tools = warmline.openai_agents_tools(client, STORE)
    tools[0].needs_approval = resumed
    agent = Agent(name="inner", model=CallingResponsesModel(STORE, FACT), tools=tools)
    if nested:
        model = CallingResponsesModel("delegate", {"input": "Note it."})
        agent = Agent(name="outer", model=model, tools=[agent.as_tool("delegate", "Ask another agent.")])

    async def run(session):
        result = await run_agent(agent, "Note it.", session)
        if resumed:
            state = await RunState.from_string(agent, result.to_state().to_string())
            state.approve(*state.get_interruptions())
            await run_agent(agent, state, session)

    sessions = [warmline.openai_agents_session(client, name, owner=name) for name in ("ada", "bob")]
    await asyncio.gather(run(sessions[0]), run(None))
    await run(sessions[1])
    await run(None)
    assert owners_of_facts(client) == ["None", "None", "ada", "bob"]

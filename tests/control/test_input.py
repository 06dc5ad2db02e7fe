"""Servers on the official SDKs ask for input, and the SDK's client, Warmline's own, or a run answers."""

import asyncio
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing
from urllib.error import HTTPError
from urllib.request import Request, urlopen
from uuid import uuid4

import httpx2
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp_types import CreateMessageResult, ElicitResult, TextContent

import warmline
from tests.control.conftest import answer, asked
from tests.everything import everything, free_port, listener
from tests.harness import SERVERS, Daemon, until
from warmline.base.caller import Caller
from warmline.listeners.gateway.sessions import McpSessions

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

ERAS = ("old", "new")
MODES = {"old": "legacy", "new": "auto"}
RULES = {"pay": {"ask": True}, "price": {"ttl": "1h"}}
TOKENS = [{"token": "boss", "approve": True}, {"token": "agent"}]
each_server = pytest.mark.parametrize("server", ERAS)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    ledger = tmp_path_factory.mktemp("asking") / "ledger"
    ledger.touch()
    args = [str(SERVERS / "sdk_asking.py"), str(ledger)]
    port = free_port()
    with listener([sys.executable, *args, str(port)], port):
        old = {"command": sys.executable, "args": args, "tools": RULES}
        yield {"old": old, "new": {"url": f"http://127.0.0.1:{port}/mcp", "tools": RULES}}


def logged_eras(daemon):
    return {entry["server"]: entry["protocol"] for entry in daemon.log() if "protocol" in entry}


@pytest.fixture(scope="module")
def running(tmp_path_factory, servers):
    with ExitStack() as stack:
        reference = {name: stack.enter_context(everything(name)) for name in ("streamableHttp", "sse")}
        config = {"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}, "servers": servers | reference}
        daemon = stack.enter_context(closing(Daemon(tmp_path_factory.mktemp("input"), config, fork=True)))
        daemon.line = daemon.start()
        until(lambda: all(each["state"] == "ready" for each in daemon.line.ask("status")["servers"].values()))
        daemon.url = daemon.line.ask("status")["url"]
        until(lambda: logged_eras(daemon).keys() >= set(ERAS), "both servers to be in the log")
        eras = logged_eras(daemon)
        assert (eras["old"], eras["new"]) == ("2025-11-25", "2026-07-28")
        yield daemon
    assert [entry for entry in daemon.log() if "exception" in entry] == []


@pytest.fixture
def times_done(servers):
    def count(what):
        with open(servers["old"]["args"][1]) as ledger:
            return ledger.read().split().count(str(what))

    return count


@pytest.fixture
def wl(running):
    with warmline.connect(socket=running.socket) as client:
        yield client


@pytest.fixture
def flight():
    return uuid4().hex


def new_amount():
    return uuid4().int % 10**12


@asynccontextmanager
async def sdk_client(running, era, door, **callbacks):
    async with httpx2.AsyncClient(headers={"Authorization": "Bearer boss"}) as http:
        if door == "http":
            target = streamable_http_client(f"{running.url}/mcp", http_client=http)
        else:
            args = ["-m", "warmline", "mcp", "-c", str(running.config)]
            target = StdioServerParameters(command=sys.executable, args=args)
        async with Client(target, mode=MODES[era], cache=None, **callbacks) as client:
            yield client


def text(result):
    return "\n".join(block.text for block in result.content)


def post(running, token, params, offers=("elicitation",)):
    """A stateless `tools/call`, and its whole reply."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {name: {} for name in offers},
    }
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": params["name"],
    }
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params | {"_meta": meta}}
    try:
        response = urlopen(Request(f"{running.url}/mcp", json.dumps(message).encode(), headers))
    except HTTPError as refusal:
        response = refusal
    with response:
        return json.load(response)


def repeated(params, result, **response):
    responses = dict.fromkeys(result["inputRequests"], response)
    return params | {"requestState": result["requestState"], "inputResponses": responses}


def plan_for(tool, flight):
    return {"steps": {"seat": {"tool": tool, "args": {"flight": flight}}}, "output": {"$from": "seat"}}


# The gateway.


@pytest.mark.parametrize("door", ["stdio", "http"])
@pytest.mark.parametrize("era", ERAS)
async def test_official_client_is_asked_whichever_era_the_server_speaks(running, times_done, era, door):
    """One test for all, because starting a client costs more than what is asked of it."""
    seen = []
    replies = []

    async def elicit(_context, params):
        seen.append(params.message)
        return replies.pop()

    async def sample(_context, params):
        words = TextContent(text=params.messages[0].content.text.upper())
        return CreateMessageResult(role="assistant", content=words, model="test")

    async def call(tool, args, action=None, **content):
        if action:
            replies.append(ElicitResult(action=action, content=content or None))
        result = await client.call_tool(tool, args)
        assert replies == []
        return text(result)

    async with sdk_client(
        running, era, door, elicitation_callback=elicit, sampling_callback=sample
    ) as client:
        for server in ERAS:
            flight = uuid4().hex
            assert await call(f"{server}__book", {"flight": flight}, "decline") == f"{flight} decline"
            assert await call(f"{server}__book", {"flight": flight}, "accept", row=7) == f"{flight} 7 aisle"
            assert (seen[-1], times_done(flight)) == (f"Which seat on {flight}?", 1)
            assert await call(f"{server}__advertise", {"topic": "tea"}) == "tea: A SLOGAN FOR TEA"
        for server in ("streamableHttp", "sse"):
            assert "Ada" in await call(f"{server}__trigger-elicitation-request", {}, "accept", name="Ada")
            assert "HELLO" in await call(f"{server}__trigger-sampling-request", {"prompt": "hello"})

        amount = new_amount()
        payment = {"amount": amount, "memo": "a\u202eb"}
        assert "was declined" in await call("old__pay", payment, "decline")
        assert f'{{"amount": {amount}, "memo": "a\\u202eb"}}' in seen[-1]
        assert "warmline approve q_" in await call("old__pay", payment, "cancel")
        assert times_done(amount) == 0
        assert await call("old__pay", payment, "accept") == f"paid {amount}"
        assert times_done(amount) == 1

        flight = uuid4().hex
        report = await call("warmline__run_plan", {"plan": plan_for("old__book", flight)}, "accept", row=3)
        assert (json.loads(report)["output"], times_done(flight)) == (f"{flight} 3 aisle", 1)
    assert running.line.ask("questions.list")["questions"] == []


@each_server
def test_state_is_good_once_and_only_for_its_caller_and_request(running, times_done, server, flight):
    params = {"name": f"{server}__book", "arguments": {"flight": flight}}
    first = post(running, "agent", params)["result"]
    incomplete = post(running, "agent", repeated(params, first, action="nonsense"))["result"]
    assert incomplete["inputRequests"] == first["inputRequests"]
    repeat = repeated(params, incomplete, action="accept", content={"row": 1})
    for token, change in [
        ("boss", {}),
        ("agent", {"arguments": {"flight": "another"}}),
        ("agent", {"requestState": first["requestState"]}),
        ("agent", {"requestState": 7}),
    ]:
        assert post(running, token, repeat | change)["error"]["code"] == -32602
    assert times_done(flight) == 0
    assert post(running, "agent", repeat)["result"]["content"][0]["text"] == f"{flight} 1 aisle"
    assert post(running, "agent", repeat)["error"]["code"] == -32602
    assert times_done(flight) == 1


@each_server
def test_stateless_client_is_told_which_capability_it_lacks(running, server):
    reply = post(running, "agent", {"name": f"{server}__advertise", "arguments": {"topic": "tea"}})
    assert (reply["error"]["code"], reply["error"]["data"]["requiredCapabilities"]) == (
        -32021,
        {"sampling": {}},
    )


def test_client_that_may_not_approve_is_not_asked_and_cannot_answer(running, times_done):
    amount = new_amount()
    params = {"name": "new__pay", "arguments": {"amount": amount}}
    assert post(running, "agent", params)["result"]["isError"]
    [question] = asked(running.line)
    forged = params | {"inputResponses": {question["question"]: {"action": "accept"}}}
    assert question["question"] in post(running, "agent", forged)["result"]["content"][0]["text"]
    answer(running.line, "decline")
    assert post(running, "boss", params, offers=())["result"]["isError"]
    assert times_done(amount) == 0
    answer(running.line, "decline")


def test_declining_in_the_client_holds_though_another_accepted_first(running, times_done):
    amount = new_amount()
    params = {"name": "new__pay", "arguments": {"amount": amount}}
    first = post(running, "boss", params)["result"]
    answer(running.line)
    assert post(running, "boss", repeated(params, first, action="decline"))["result"]["isError"]
    assert times_done(amount) == 0


def test_form_is_withdrawn_when_another_answers_and_holds_up_no_stop(daemon, servers, times_done):
    own = daemon({"servers": {"new": servers["new"]}, "drain": "10m"})
    line = own.start()
    amount = new_amount()

    def heard(method):
        while (message := json.loads(client.reader.readline())).get("method") != method:
            pass
        return message

    with closing(own.connect()) as client:
        client.ask("mcp.attach")
        client.ask("initialize", protocolVersion="2025-11-25", capabilities={"elicitation": {}})
        request = client.send("tools/call", name="new__pay", arguments={"amount": amount})
        form = heard("elicitation/create")
        answer(line)
        assert heard("notifications/cancelled")["params"] == {"requestId": form["id"]}
        assert client.result(request)["content"][0]["text"] == f"paid {amount}"
        request = client.send("tools/call", name="new__pay", arguments={"amount": amount})
        heard("elicitation/create")
        own.stop()
        assert "warmline approve q_" in client.result(request)["content"][0]["text"]
    assert times_done(amount) == 1


def test_session_over_http_can_still_be_asked_after_a_restart():
    caller = Caller()
    began = McpSessions().begin(caller, None, None, {"elicitation": {"url": {}}, "sampling": {}})
    assert McpSessions().find(began.id, caller, None, None).client.accepts == {"elicitation.url", "sampling"}


def test_relay_ends_when_its_client_leaves_without_answering(running, times_done, flight):
    hello = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}}
    call = {"name": "old__book", "arguments": {"flight": flight}}
    command = [sys.executable, "-m", "warmline", "mcp", "-c", str(running.config)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as relay:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", call)]):
            print(
                json.dumps({"id": number, "method": method, "params": params}), file=relay.stdin, flush=True
            )
            last = json.loads(relay.stdout.readline())
        assert last["method"] == "elicitation/create"
        rest, _ = relay.communicate(timeout=30)
    assert (json.loads(rest)["result"]["isError"], times_done(flight)) == (True, 0)


# The Python clients.


@each_server
def test_callback_answers_elicitation_and_sampling(wl, server, flight):
    seen = []

    def choose(request):
        seen.append((request.kind, request.tool, request.message, list(request.schema["properties"])))
        return {"row": 4}

    book = (f"{server}__book", {"flight": flight})
    assert wl.call(*book, on_input=choose).value == f"{flight} 4 aisle"
    assert seen == [("elicitation", f"{server}__book", f"Which seat on {flight}?", ["row", "side"])]
    assert wl.call(*book, on_input=lambda _: None).value == f"{flight} decline"
    advertise = (f"{server}__advertise", {"topic": "tea"})
    assert wl.call(*advertise, on_input=lambda request: str(request.params["maxTokens"])).value == "tea: 20"
    with pytest.raises(warmline.InputRequired, match="declined"):
        wl.call(*advertise, on_input=lambda _: None)


@each_server
def test_call_that_gets_no_fitting_answer_says_why(wl, times_done, server, flight):
    book = (f"{server}__book", {"flight": flight})
    with pytest.raises(warmline.InputRequired, match="on_input"):
        wl.call(*book)
    with pytest.raises(warmline.InputRequired, match=r"row: .*integer"):
        wl.call(*book, on_input=lambda _: {"row": "front"})
    assert times_done(flight) == 0


@each_server
async def test_async_client_awaits_its_callback_and_passes_on_what_it_raises(running, server, flight):
    async def choose(_request):
        return {"row": 5}

    async with warmline.aconnect(url=running.url, token="agent", on_input=choose) as client:
        assert (await client.call(f"{server}__book", {"flight": flight})).value == f"{flight} 5 aisle"
        with pytest.raises(TypeError, match="dict or None"):
            await client.call("new__book", {"flight": flight}, on_input=lambda _: "yes")


def test_clients_callback_answers_for_a_models_tool_calls(running, flight):
    function = {"name": "old__book", "arguments": json.dumps({"flight": flight})}
    with warmline.connect(socket=running.socket, on_input=lambda _: {"row": 6}) as client:
        session = client.session(flight)
        session.append(
            [{"role": "assistant", "tool_calls": [{"id": "a", "type": "function", "function": function}]}]
        )
        session.run_tools()
        assert session.history().messages[-1]["content"] == f"{flight} 6 aisle"


@each_server
@pytest.mark.parametrize("tool", ["book", "price"])
def test_deadline_does_not_run_while_a_person_is_asked(wl, server, tool, flight):
    def think(_request):
        time.sleep(1.1)  # Passing the deadline is the point.
        return {"row": 8}

    assert "8" in wl.call(f"{server}__{tool}", {"flight": flight}, timeout=1, on_input=think).value.split()


@each_server
def test_read_that_asked_is_not_memoized(wl, server, flight):
    price = (f"{server}__price", {"flight": flight})
    assert wl.call(*price, on_input=lambda _: {"row": 1}).value == f"{flight} costs 1"
    assert wl.call(*price, on_input=lambda _: {"row": 2}).value == f"{flight} costs 2"


async def test_equal_reads_that_ask_are_each_answered_by_their_own_caller(running, flight):
    everyone_asked = asyncio.Barrier(3)

    async def price(row):
        async def choose(_request):
            await everyone_asked.wait()
            return {"row": row}

        return (await client.call("new__price", {"flight": flight}, on_input=choose)).value

    async with warmline.aconnect(socket=running.socket) as client, asyncio.timeout(30):
        assert await asyncio.gather(*map(price, range(3))) == [f"{flight} costs {row}" for row in range(3)]


async def test_calls_that_overlap_over_http_are_told_apart_by_their_streams(running):
    everyone_asked = asyncio.Barrier(3)

    async def sample(word):
        async def reply(request):
            await everyone_asked.wait()
            assert word in request.params["messages"][0]["content"]["text"]
            return word * 2

        result = await client.call(
            "streamableHttp__trigger-sampling-request", {"prompt": word}, on_input=reply
        )
        assert word * 2 in result.value

    async with warmline.aconnect(socket=running.socket) as client, asyncio.timeout(30):
        await asyncio.gather(*map(sample, ("red", "green", "blue")))


@pytest.mark.parametrize("abandoned", [False, True])
def test_request_that_may_be_anothers_is_shown_to_nobody(running, wl, tmp_path, abandoned, flight):
    seen = []
    gate = tmp_path / "gate"
    book = ("old__book", {"flight": flight})

    def succeeds():
        try:
            return wl.call(*book, on_input=lambda _: {"row": 1})
        except warmline.InputRequired:
            return None

    with ThreadPoolExecutor() as threads:
        timeout = 0.5 if abandoned else 30
        held = threads.submit(
            wl.call, "old__hold", {"until": str(gate)}, timeout=timeout, on_input=seen.append
        )
        if abandoned:
            assert isinstance(held.exception(), warmline.OutcomeUnknown)
        else:
            until(lambda: wl.status().servers["old"].in_flight)
        try:
            with pytest.raises(warmline.InputRequired, match="concurrency: 1"):
                wl.call(*book, on_input=seen.append)
        finally:
            gate.touch()
    assert seen == []
    until(succeeds, "the other call to end")


# Runs.


@each_server
def test_in_a_run_an_elicitation_becomes_a_question(running, wl, times_done, server, flight):
    run = wl.run(plan_for(f"{server}__book", flight), wait=False).run
    [question] = asked(running.line)
    shown = [question[name] for name in ("kind", "run", "step", "args", "message")]
    assert shown == ["input", run, "seat", {"flight": flight}, f"Which seat on {flight}?"]
    until(lambda: wl.runs.get(run).status == "waiting")
    assert wl.runs.get(run).steps["seat"].status == "waiting"
    for misfit in (None, {"row": "front"}, {"row": 1, "sied": "window"}):
        with pytest.raises(warmline.InvalidRequest, match="does not fit"):
            wl.questions.answer(question["question"], "accept", misfit)
    approve = ["approve", question["question"], "row=9", "-c", str(running.config)]
    subprocess.run([sys.executable, "-m", "warmline", *approve], check=True, capture_output=True)
    assert (wl.runs.get(run, wait=True).output, times_done(flight)) == (f"{flight} 9 aisle", 1)


@each_server
def test_cancelling_a_run_withdraws_its_question(running, wl, times_done, server, flight):
    run = wl.run(plan_for(f"{server}__book", flight), wait=False).run
    asked(running.line)
    wl.runs.cancel(run)
    assert wl.runs.get(run, wait=True).output == f"{flight} cancel"
    assert (wl.questions.list(), times_done(flight)) == ([], 0)


@pytest.mark.parametrize(("server", "how"), [("old", "kill"), ("new", "stop")])
def test_restart_keeps_a_reads_question_and_does_not_resend_a_write(daemon, servers, server, how, flight):
    own = daemon({"servers": {"a": servers[server], "b": servers["new"]}, "drain": "10m"})
    line = own.start()
    write = line.run(plan_for("a__book", flight), wait=False)["run"]
    read = line.run(plan_for("b__price", flight), wait=False)["run"]
    questions = {question["run"]: question["question"] for question in asked(line, 2)}
    until(lambda: len(line.ask("runs.list", status="waiting")["runs"]) == 2)
    getattr(own, how)()
    line = own.start()
    assert line.ask("runs.get", run=write, wait=True)["steps"]["seat"]["status"] == "unknown"
    assert [question["question"] for question in asked(line)] == [questions[read]]
    answer(line, content={"row": 2})
    assert line.ask("runs.get", run=read, wait=True)["output"] == f"{flight} costs 2"

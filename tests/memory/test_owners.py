"""One person's data reaches no other person's model or token, by any route."""

import json
import subprocess
import sys
from contextlib import closing
from uuid import uuid4

import pytest
from mcp import Client, StdioServerParameters

import warmline
from tests.chat import asks, user
from tests.harness import SERVERS, Daemon, until
from tests.remembering import LEXICAL, employer, recall, store, traces
from tests.shop import Shop
from tests.web import Bearer
from warmline.base.errors import BadFile
from warmline.config.load import load

RECALL = "recall_semantic_context"
REMEMBER = "store_agent_observation"
READ = "warmline__read_result"
QUERY = {"query": "door code"}
TOKENS = [
    {"token": "token-of-ann", "namespace": "tokens", "owner": "ann", "approve": True},
    {"token": "token-of-bob", "namespace": "tokens", "owner": "bob", "approve": True},
    {"token": "token-of-nobody", "namespace": "tokens"},
]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owners")
    servers = {
        "shop": Shop(folder).server(tools={"charge": {"ask": True}}),
        "t": {"python": str(SERVERS / "tenants.py")},
    }
    config = LEXICAL | {"http": {"listen": "127.0.0.1:0", "tokens": TOKENS}, "servers": servers}
    with closing(Daemon(folder, config, fork=True)) as daemon:
        daemon.url = daemon.start().ask("status")["url"]
        yield daemon
    assert [entry for entry in daemon.log() if "exception" in entry] == []


def tell(line, session, text, owner=None):
    line.ask("sessions.append", session=session, owner=owner, messages=[user(text)])


def plan_of(tool, args):
    return {"steps": {"a": {"tool": tool, "args": args}}}


def model_calls(line, session, tool, args):
    line.ask("sessions.append", session=session, messages=[asks((uuid4().hex, tool, args))])
    return line.ask("sessions.run_tools", session=session)["results"][0]


def through_a_sub_agent(daemon, line, session):
    ticket = line.ask("handoff.open", session=session, task="Look.", budget=600, tools=[RECALL])["ticket"]
    child = daemon.connect()
    own = child.ask("handoff.accept", ticket=ticket)["session"]
    return [child.value(RECALL, **QUERY), child.ask("context.assemble", session=own, recall="door code")]


def through_a_fork(daemon, line, session):
    line.ask("sessions.fork", session=session, into=f"{session}-fork")
    return line.ask("context.assemble", session=f"{session}-fork", recall="door code")


ROUTES = {
    "assemble": lambda _, line, s: line.ask("context.assemble", session=s, recall="door code"),
    "run_tools": lambda _, line, s: model_calls(line, s, RECALL, QUERY),
    "tools.call": lambda _, line, s: line.call(RECALL, QUERY, session=s),
    "keyed call": lambda _, line, s: line.call(RECALL, QUERY, session=s, key=s),
    "by name": lambda _, line, s: model_calls(line, s, "warmline__call", {"tool": RECALL, "args": QUERY}),
    "run": lambda _, line, s: line.run(plan_of(RECALL, QUERY), session=s),
    "model's plan": lambda _, line, s: model_calls(
        line, s, "warmline__run_plan", {"plan": plan_of(RECALL, QUERY)}
    ),
    "hand-off": through_a_sub_agent,
    "fork": through_a_fork,
}
SECRETS = ("ann-said", "ann-fact", "bob-said", "bob-fact", "stranger-said", "shared-fact")


def fill(line):
    for owner in ("ann", "bob"):
        tell(line, f"{owner}-earlier", f"My door code is {owner}-said.", owner)
        store(line, {"text": f"The door code is {owner}-fact.", "owner": owner})
    tell(line, "stranger", "My door code is stranger-said.")
    store(line, "The office's door code is shared-fact.")


def secrets_in(answer):
    return {secret for secret in SECRETS if secret in str(answer)}


@pytest.mark.parametrize("route", ROUTES)
def test_session_recalls_its_owners_data_and_shared_facts_alone(shared, wl, route):
    fill(wl)
    tell(wl, "owned", "Hello.", "ann")
    tell(wl, "unowned", "Hello.")
    assert secrets_in(ROUTES[route](shared, wl, "owned")) == {"ann-said", "ann-fact", "shared-fact"}
    assert secrets_in(ROUTES[route](shared, wl, "unowned")) == {"shared-fact"}


def test_session_with_no_owner_recalls_itself_and_a_call_in_none_recalls_no_messages(wl):
    fill(wl)
    assert secrets_in(wl.call(RECALL, QUERY, session="stranger")) == {"stranger-said", "shared-fact"}
    assert secrets_in(wl.call(RECALL, QUERY)) == {"shared-fact"}


def test_program_sees_the_whole_namespace_and_may_filter(wl):
    fill(wl)
    assert secrets_in(recall(wl, "door code")) == set(SECRETS)
    found = wl.ask("memory.recall", owner="bob", **QUERY)["items"]
    assert secrets_in(found) == {"bob-said", "bob-fact"}
    assert {item["owner"] for item in found} == {"bob"}
    assert secrets_in(wl.ask("memory.list", owner="ann")) == {"ann-fact"}
    tell(wl, "ann-later", "Hello.", "ann")
    first = wl.ask("sessions.list", owner="ann", limit=1)
    second = wl.ask("sessions.list", owner="ann", limit=1, offset=first["next"])
    assert [each["session"] for each in first["sessions"] + second["sessions"]] == [
        "ann-later",
        "ann-earlier",
    ]
    assert "next" not in second


def test_other_owners_take_no_places_in_a_recall(wl):
    store(wl, *({"text": "door code", "owner": f"customer {n}"} for n in range(2100)))
    tell(wl, "s", "A long time ago I mentioned a door, which is ann-said.", "ann")
    assert secrets_in(wl.call(RECALL, QUERY, session="s")) == {"ann-said"}


def test_handles_lead_only_to_what_the_session_may_recall(wl):
    fill(wl)
    handles = {
        item["session"]: item["id"] for item in wl.ask("memory.recall", **QUERY)["items"] if "index" in item
    }
    for name in ("ann-earlier", "bob-earlier"):
        value = {"value": [f"{name[:3]}-fact"]}
        handles[f"result of {name}"] = wl.call("shop__echo", value, session=name, select="[0]")["handle"]
    tell(wl, "owned", "Hello.", "ann")
    tell(wl, "unowned", "Hello.")
    allowed = {"owned": {"ann-said", "ann-fact"}, "unowned": set(), "stranger": {"stranger-said"}}
    for session, expected in allowed.items():
        read = []
        planned = []
        for handle in handles.values():
            read.append(model_calls(wl, session, READ, {"handle": handle}))
            plan = plan_of("shop__echo", {"value": {"$handle": handle}})
            planned.append(model_calls(wl, session, "warmline__run_plan", {"plan": plan}))
        assert secrets_in(read) == secrets_in(planned) == expected
    brief = {"session": "unowned", "task": "Look.", "budget": 600}
    assert wl.refused("handoff.open", include=[handles["ann-earlier"]], **brief).kind == "denied"
    assert "bob-said" in str(wl.ask("results.get", handle=handles["bob-earlier"]))


def test_owner_is_fixed_by_the_first_messages(wl):
    tell(wl, "owned", "Hello.", "ann")
    tell(wl, "unowned", "Hello.")
    for session in ("owned", "unowned"):
        for method, params in (
            ("sessions.append", {"messages": []}),
            ("sessions.history", {}),
            ("state.list", {}),
        ):
            assert wl.refused(method, session=session, owner="bob", **params).kind == "conflict"
    wl.ask("state.set", session="prepared", key="k", value=1)
    assert wl.call("t__whose_read", session="prepared")["value"] == [None]
    tell(wl, "prepared", "Hello.", "bob")
    assert wl.call("t__whose_read", session="prepared")["value"] == ["bob"]


def test_facts_inherit_the_owner_of_their_session(wl):
    tell(wl, "s", "Hello.", "ann")
    tell(wl, "other", "Hello.", "bob")
    store(wl, {"text": "by the program", "session": "s"})
    model_calls(wl, "s", REMEMBER, {"text": "by the model", "session": "other"})
    assert [item["owner"] for item in wl.ask("memory.list")["items"]] == ["ann", "ann"]
    refusal = wl.refused("memory.store", items=[{"text": "x"}, {"text": "x", "session": "s", "owner": "bob"}])
    assert (refusal.kind, refusal.data["index"]) == ("conflict", 1)


def test_owners_do_not_correct_or_replace_each_others_facts(wl):
    [shared_id, anns, _] = store(
        wl, employer("Initech"), employer("Acme", owner="ann"), employer("Globex", owner="bob")
    )
    assert sorted(recall(wl, "employer")) == ["Acme", "Globex", "Initech"]
    store(wl, employer("Hooli", owner="bob"))
    assert sorted(recall(wl, "employer")) == ["Acme", "Hooli", "Initech"]
    assert wl.ask("memory.entity", entity="ann", owner="ann")["attributes"] == {"employer": "Acme"}
    tell(wl, "s", "Hello.", "bob")
    for taken in (shared_id, anns):
        assert model_calls(wl, "s", REMEMBER, {"id": taken, "text": "x"})["error"]["kind"] == "conflict"
    assert wl.refused("memory.store", items=[{"id": anns, "text": "x"}]).kind == "conflict"
    triple = {"subject": "user", "relation": "likes", "object": "tea"}
    assert len({wl.ask("memory.relate", owner=owner, **triple)["id"] for owner in ("ann", "bob", None)}) == 3
    assert wl.ask("memory.forget", entity="ann", owner="bob") == {"forgotten": 2}
    store(wl, employer("Initech", id=shared_id, owner="cy"))
    assert recall(wl, "employer", owner="cy") == ["Initech"]
    assert sorted(recall(wl, "employer")) == ["Acme", "Initech"]


def test_forgetting_an_owner_leaves_no_trace_and_spares_the_rest(shared, namespace):
    line = shared.connect(namespace=namespace)
    fill(line)
    name = "owner-to-erase"
    secret = "zanzibar4711"
    tell(line, "gone", f"The door code is {secret}.", name)
    line.ask("sessions.fork", session="gone", into="gone-too")
    line.ask("state.set", session="gone", key="code", value=secret)
    store(line, employer(f"{secret} one", owner=name), employer(f"{secret} two", session="gone"))
    model_calls(line, "gone", "shop__echo", {"value": secret})
    line.refused("tools.call", tool="shop__charge", args={"cents": 4711}, session="gone", wait=False)
    through_a_sub_agent(shared, line, "gone")
    assert traces(shared, secret)
    assert line.ask("memory.forget", owner=name) == {"forgotten": 2, "sessions": 3}
    assert traces(shared, secret) == traces(shared, name) == []
    assert secrets_in(recall(line, "door code")) == set(SECRETS)
    assert len(line.ask("sessions.list")["sessions"]) == 3
    tell(line, "gone", "Hello.", "bob")
    assert line.call("t__whose_read", session="gone")["value"] == ["bob"]


@pytest.fixture(scope="module")
def tokens(shared):
    """The program, and the tokens of two owners, in one namespace."""
    program = shared.connect(namespace="tokens")
    fill(program)
    return program, shared.connect(token="token-of-ann"), shared.connect(token="token-of-bob")


@pytest.mark.parametrize("tool", ["t__whose_read", "t__whose_stored", "t__whose_write"])
def test_kit_tool_knows_the_owner_and_is_memoized_for_each(tokens, tool):
    program, ann, bob = tokens
    for again in (False, True):
        for line, owner in ((ann, "ann"), (bob, "bob"), (program, None)):
            reply = line.call(tool)
            assert (reply["value"], reply["cached"]) == ([owner], again and tool != "t__whose_write")
    assert [line.call(tool, key=tool)["value"] for line in tokens] == [[None], ["ann"], ["bob"]]


def test_token_is_denied_all_that_another_owner_or_nobody_has(tokens):
    program, ann, bob = tokens
    for session in ("ann-earlier", "stranger"):
        secret = {"value": [f"private to {session}"]}
        named = {
            "session": session,
            "assembly": program.ask("context.assemble", session=session)["assembly"],
            "run": program.run(plan_of("shop__echo", secret), session=session)["run"],
            "handle": program.call("shop__echo", secret, session=session, select="[0]")["handle"],
            "call": program.ask("calls.list", session=session)["calls"][0]["call"],
            "handoff": program.ask("handoff.open", session=session, task="Look.", budget=600)["handoff"],
            "question": program.refused("tools.call", tool="shop__charge", session=session, wait=False).data[
                "question"
            ],
        }
        attempts = {
            "session": {
                "sessions.append": {"messages": []},
                "sessions.history": {},
                "sessions.run_tools": {},
                "sessions.prune": {"call_id": "c", "select": "@"},
                "sessions.compact": {},
                "sessions.checkpoint": {"name": "n"},
                "sessions.fork": {"into": "stolen"},
                "sessions.truncate": {"length": 0},
                "sessions.delete": {},
                "state.set": {"key": "k", "value": 1},
                "state.get": {"key": "k"},
                "state.commit": {"writes": []},
                "state.list": {},
                "state.delete": {"key": "k"},
                "state.watch": {},
                "context.assemble": {},
                "context.get": {},
                "context.transcript": {},
                "context.explain": {"text": "door"},
                "handoff.open": {"task": "Look.", "budget": 600},
                "tools.call": {"tool": "t__whose_read"},
                "runs.start": {"plan": plan_of("t__whose_read", {})},
            },
            "assembly": {"context.get": {}},
            "run": {f"runs.{verb}": {} for verb in ("get", "watch", "cancel", "resume", "rollback")},
            "handle": {"results.get": {}},
            "call": {"calls.undo": {}},
            "handoff": {"handoff.wait": {"timeout": 0}},
            "question": {"questions.get": {}, "questions.answer": {"action": "accept"}},
        }
        for parameter, methods in attempts.items():
            for method, params in methods.items():
                assert bob.refused(method, **params, **{parameter: named[parameter]}).kind == "denied", method
        assert {call["owner"] for call in bob.ask("calls.list")["calls"]} == {"bob"}
        for method in ("sessions.list", "runs.list", "questions.list", "questions.watch"):
            listed = json.dumps(bob.ask(method))
            assert not any(name in listed for name in named.values()), method
        tell(bob, "bobs-own", named["handle"])
        assert bob.ask("context.explain", session="bobs-own", text="private to")["evidence"] == []
        if session == "ann-earlier":
            assert ann.ask("results.get", handle=named["handle"])["value"] == secret["value"]
            assert ann.ask("runs.get", run=named["run"])["status"] == "succeeded"
            assert named["call"] in str(ann.ask("calls.list"))
            assert (ann.ask("status")["questions"], bob.ask("status")["questions"]) == (
                {"open": 1},
                {"open": 0},
            )
            assert ann.ask("questions.answer", question=named["question"], action="decline")["owner"] == "ann"


def test_token_reads_and_erases_only_its_owners_memory(tokens):
    program, _, bob = tokens
    program.ask("state.set", key="hidden", value="ann-said", hidden=True)
    [anns, shared_id] = store(program, employer("ann-fact", owner="ann"), employer("shared-fact"))
    assert secrets_in(recall(bob, "door code")) == {"bob-said", "bob-fact", "shared-fact"}
    assert secrets_in(bob.ask("memory.list")) == {"bob-fact", "shared-fact"}
    assert secrets_in(bob.ask("memory.entity", entity="ann", history=True)) == {"shared-fact"}
    assembly = bob.ask("context.assemble", session="bobs-own")["assembly"]
    assert secrets_in(bob.ask("context.get", assembly=assembly)) == set()
    assert secrets_in(bob.ask("context.explain", session="bobs-own", text="ann-")) == set()
    assert (
        bob.ask("memory.forget", ids=[anns, shared_id])
        == bob.ask("memory.forget", entity="ann")
        == {"forgotten": 0}
    )
    for method, params in {
        "state.list": {},
        "state.watch": {},
        "state.set": {"key": "k", "value": 1},
        "memory.recall": {"owner": "ann", **QUERY},
        "memory.forget": {"owner": "ann"},
        "memory.store": {"items": [{"text": "x", "owner": "ann"}]},
        "sessions.list": {"owner": "ann"},
        "sessions.append": {"session": "new", "owner": "ann", "messages": []},
    }.items():
        assert bob.refused(method, **params).kind == "denied", method
    [own] = store(bob, "mine")
    assert own in str(program.ask("memory.list", owner="bob"))


def test_token_hears_only_of_its_owners_questions(shared, tokens):
    _, ann, bob = tokens
    watcher = shared.connect(token="token-of-bob")
    watcher.ask("questions.watch")
    asked = [
        line.refused("tools.call", tool="shop__charge", wait=False).data["question"] for line in (ann, bob)
    ]
    watcher.read()
    assert watcher.events[0]["question"] == asked[1] != asked[0]
    for line, question in zip((ann, bob), asked, strict=True):
        line.ask("questions.answer", question=question, action="decline")


def test_http_gateway_takes_its_owner_from_the_token_and_never_from_a_session(shared, tokens):
    def ask(token, method, params, **headers):
        return Bearer(shared.url, f"token-of-{token}", **headers).reply(method, params, "/mcp")

    store(tokens[0], {"text": "ann-fact", "entity": "door", "owner": "ann"})
    call = "tools/call", {"name": RECALL, "arguments": QUERY}
    read = "resources/read", {"uri": "memory://entities/door"}
    assert secrets_in(ask("ann", *call)) == {"ann-said", "ann-fact", "shared-fact"}
    assert secrets_in(ask("nobody", *call)) == {"shared-fact"}
    assert secrets_in(ask("ann", *read)) == {"ann-fact"}
    for token in ("bob", "nobody"):
        assert "error" in ask(token, *read)
        for request in (call, read):
            assert "Name another session" in str(ask(token, *request, **{"Warmline-Session": "ann-earlier"}))


async def test_stdio_gateway_acts_for_its_owner(shared, wl, namespace):
    fill(wl)
    words = ["-m", "warmline", "mcp", "-c", str(shared.config), "--namespace", namespace, "--owner", "bob"]
    async with Client(StdioServerParameters(command=sys.executable, args=words)) as client:
        assert secrets_in(await client.call_tool(RECALL, QUERY)) == {"bob-said", "bob-fact", "shared-fact"}
        await client.call_tool(REMEMBER, {"text": "likes tea"})
        await client.call_tool("shop__echo", {"value": "said-in-no-stored-session"})
    assert recall(wl, "tea", owner="bob") == ["likes tea"]
    until(lambda: traces(shared, "said-in-no-stored-session"))
    wl.ask("memory.forget", owner="bob")
    assert wl.ask("calls.list")["calls"] == traces(shared, "said-in-no-stored-session") == []


async def test_python_clients_and_command_line(shared, wl, namespace):
    def command(*words):
        line = [sys.executable, "-m", "warmline", *words, "-c", shared.config, "--namespace", namespace]
        return subprocess.run(line, capture_output=True, text=True, check=True).stdout

    fill(wl)
    with warmline.connect(socket=shared.socket, namespace=namespace) as client:
        chat = client.session("new", owner="ann")
        assert secrets_in(chat.assemble(recall="door code").request) == {
            "ann-said",
            "ann-fact",
            "shared-fact",
        }
        assert chat.fork("copy").owner == "ann"
        assert [each.owner for each in client.sessions.list(owner="ann")] == ["ann"] * 3
    async with warmline.aconnect(socket=shared.socket, namespace=namespace) as client:
        assert {item.owner for item in (await client.memory.recall("door", owner="bob")).items} == {"bob"}
        assert await client.memory.forget(owner="bob") == 1
    assert [row.split()[-1] for row in command("sessions", "--owner", "ann").splitlines()] == ["OWNER"] + [
        "ann"
    ] * 3
    assert command("memory", "forget", "--owner", "ann").startswith("Forgot 1 fact, 3 sessions")
    assert secrets_in(recall(wl, "door code")) == {"stranger-said", "shared-fact"}


@pytest.mark.parametrize("keys", ["owner: ", 'owner: ""', "owner: ann, admin: true"])
def test_token_that_only_seems_confined_is_refused(tmp_path, keys):
    config = tmp_path / "warmline.yaml"
    config.write_text(f"http:\n  tokens: [{{token: a-long-token, {keys}}}]\n")
    with pytest.raises(BadFile, match="owner"):
        load(config)

"""Memory through MCP, the Python client and the command line."""

import json
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from mcp import Client, MCPError, StdioServerParameters

import warmline
from tests.remembering import employer, recall, store
from tests.web import Bearer

OFFICIAL = """\
{"type":"entity","name":"Zoë","entityType":"person","observations":["Speaks Spanish","Has a cat"]}
{"type":"relation","from":"Zoë","to":"Acme","relationType":"works_at"}"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_official_client_stores_recalls_and_reads_an_entity(shared, mode):
    relay = StdioServerParameters(
        command=sys.executable, args=["-m", "warmline", "mcp", "-c", str(shared.config)]
    )
    async with Client(relay, mode=mode) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
        assert names >= {"store_agent_observation", "recall_semantic_context"}
        await client.call_tool("store_agent_observation", {"text": mode, "entity": "Zoë / 1", "key": "era"})
        found = await client.call_tool("recall_semantic_context", {"query": "era", "limit": 3})
        assert [item["text"] for item in found.structured_content["items"]] == [mode]
        assert (await client.call_tool("store_agent_observation", {"text": "x", "at": "soon"})).is_error
        [template] = (await client.list_resource_templates()).resource_templates
        assert template.uri_template == "memory://entities/{entity_id}"
        [content] = (await client.read_resource("memory://entities/Zo%C3%AB%20%2F%201")).contents
        assert json.loads(content.text)["attributes"] == {"era": mode}
        with pytest.raises(MCPError, match="no resource"):
            await client.read_resource("memory://entities/nobody")


def test_entities_are_for_callers_granted_recall(shared):
    line = shared.connect(namespace="mcp")
    store(line, employer("Acme"))
    granted, other = (Bearer(line.ask("status")["url"], token) for token in ("recalls-only", "has-no-memory"))
    read = "resources/read", {"uri": "memory://entities/ann"}, "/mcp"
    assert "Acme" in str(granted.reply(*read)["result"])
    assert "error" in other.reply(*read)
    assert other.reply("resources/templates/list", {}, "/mcp")["result"]["resourceTemplates"] == []


def test_tool_call_with_one_key_stores_once(wl):
    calls = [wl.call("store_agent_observation", {"text": "likes tea"}, key="k") for _ in range(2)]
    assert calls[0]["value"] == calls[1]["value"]
    assert recall(wl, "tea") == ["likes tea"]


def test_python_client(shared, namespace):
    with warmline.connect(socket=shared.socket, namespace=namespace) as wl:
        wl.memory.store(
            [employer("Acme", at=datetime(2020, 1, 1, tzinfo=UTC)), employer("Globex")], wait=True
        )
        [note] = wl.memory.store("Somebody likes tea")
        wl.memory.store({"text": f"note {n}", "entity": "ann"} for n in range(1001))
        link = wl.memory.relate("ann", "knows", "bob")
        [item] = wl.memory.recall("employer", as_of=datetime(2021, 1, 1, tzinfo=UTC)).items
        assert (item.text, item.key) == ("Acme", "employer")
        ann = wl.memory.entity("ann")
        assert (ann.attributes, len(ann.observations)) == ({"employer": "Globex"}, 1001)
        assert ann.relations == [warmline.Relation(id=link, subject="ann", relation="knows", object="bob")]
        facts = wl.memory.list()
        assert [(fact.text, fact.current) for fact in facts[:2]] == [("Acme", False), ("Globex", True)]
        assert (len(facts), facts[-1].id) == (1005, link)
        assert wl.memory.list(owner="bo") == []
        assert "likes tea" in str(wl.session("s").assemble(recall="tea").request)
        assert (wl.memory.forget(note), wl.memory.forget(entity="ann")) == (1, 1004)


@pytest.fixture
def memory(shared, namespace):
    def run(*words, status=0, stdin=b"", namespace=namespace):
        command = [sys.executable, "-m", "warmline", "memory", *words, "-c", shared.config]
        done = subprocess.run([*command, "--namespace", namespace], input=stdin, capture_output=True)
        assert done.returncode == status, done.stderr
        return (done.stderr if status else done.stdout).decode()

    return run


def test_command_line_stores_searches_shows_and_forgets(memory, wl):
    store(wl, employer("Acme"))
    id = memory("store", "Globex", "--entity", "ann", "--key", "employer").strip()
    assert id in memory("search", "ann", "employer")
    assert [line.split()[1:] for line in memory("show", "ann").splitlines()[1:]] == [
        ["employer", "Globex"],
        ["employer", "(replaced)", "Acme"],
    ]
    assert memory("forget", id) == "Forgot 2 facts.\n"
    assert "Nothing is known" in memory("show", "ann", status=1)


@pytest.mark.slow
def test_official_file_and_our_export_import_and_twice_changes_nothing(memory, wl, namespace):
    store(wl, employer("Acme"), employer("Globex", ttl="1h"))
    assert memory("import", "-", stdin=OFFICIAL.encode()) == "Imported 4 facts.\n"
    zoe = wl.ask("memory.entity", entity="Zoë")
    assert (zoe["attributes"], len(zoe["observations"]), len(zoe["relations"])) == ({"type": "person"}, 2, 1)
    exported = memory("export")
    memory("import", "-", stdin=OFFICIAL.replace("\n", "\r\n\r\n").encode("utf-16"))
    memory("import", "-", stdin=exported.encode())
    assert memory("export") == exported
    memory("import", "-", stdin=exported.encode("utf-8-sig"), namespace=f"{namespace}-copy")
    assert memory("export", namespace=f"{namespace}-copy") == exported


@pytest.mark.parametrize("line", ['{"type": "entity", ', '{"type": "relation"}', '{"text": "x", "at": "?"}'])
def test_bad_line_is_named_and_nothing_is_imported(memory, wl, line):
    assert "<stdin>:3: " in memory("import", "-", stdin=f"{OFFICIAL}\n{line}\n".encode(), status=2)
    assert wl.ask("memory.list") == {"items": []}

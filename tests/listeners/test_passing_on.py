"""What a server and a client tell each other besides calls and results gets through the gateway."""

import asyncio
import sys
from contextlib import closing

import pytest
from mcp import Client

from tests.everything import free_port, listener
from tests.harness import ROOT, SERVERS, Daemon, until
from tests.servers.launch import Quirky, tool_names
from tests.servers.web import Web
from tests.web import Bearer
from warmline.mcp.templates import fit

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]

ADMIN, NARROW = (f"{name}-0123456789abcdef" for name in ("root", "slim"))
MODES = pytest.mark.parametrize("mode", ["legacy", "auto"])


def lists(*templates):
    return {"resourceTemplates": [{"name": "t", "uriTemplate": each} for each in templates]}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """`new` is spoken to in the stateless era and `old` in the other. `greedy` reads any URI."""
    folder = tmp_path_factory.mktemp("passing")
    script = str(SERVERS / "sdk_talkative.py")
    port = free_port()
    quirky = Quirky(folder)
    servers = {
        "greedy": quirky.server(lists=lists("file:///{path}")),
        "deep": quirky.server(lists=lists("file:///{folder}/{name}.md"), hello={"instructions": "Dig."}),
        "new": {"url": f"http://127.0.0.1:{port}/mcp", "tools": {"look": {"ttl": "1h"}}},
        "old": {"command": sys.executable, "args": [script], "tools": {"look": {"ttl": "1h"}}},
    }
    config = {"servers": servers, "http": {"listen": "127.0.0.1:0", "auth": "none"}}
    with (
        listener([sys.executable, script, str(port)], port),
        closing(Daemon(folder, config, fork=True)) as daemon,
    ):
        daemon.line = daemon.start()
        until(lambda: {each["state"] for each in daemon.line.ask("status")["servers"].values()} == {"ready"})
        daemon.url = daemon.line.ask("status")["url"] + "/mcp"
        yield daemon
    assert [entry for entry in daemon.log() if "exception" in entry] == []


def attached(daemon, hello=None, **options):
    """A bare MCP client on the socket."""
    line = daemon.connect(**hello or {})
    line.ask("mcp.attach", **options)
    line.hello = line.ask("initialize", protocolVersion="2025-11-25", capabilities={})
    return line


@MODES
async def test_instructions_come_under_their_servers_names_or_unchanged_from_one_alone(shared, mode):
    async with Client(shared.url, mode=mode) as whole, Client(f"{shared.url}/new", mode=mode) as alone:
        assert alone.instructions == "Look before you leap."
        assert "deep__NAME\n\nDig.\n\n# The server new" in whole.instructions
        assert "greedy" not in whole.instructions


@MODES
@pytest.mark.parametrize("server", ["old", "new"])
async def test_meta_reaches_the_server_and_tells_memoized_results_apart(shared, mode, server):
    async with Client(shared.url, mode=mode) as client:

        async def look(meta):
            return (await client.call_tool(f"{server}__look", meta=meta)).structured_content

        first = await look({"user": mode, "claudecode/toolUseId": "1", "warmline/caller": {"namespace": "x"}})
        assert first["meta"] == {"user": mode, "claudecode/toolUseId": "1"}
        assert await look({"user": mode, "claudecode/toolUseId": "2"}) == first
        assert (await look({"user": f"not {mode}"}))["meta"] == {"user": f"not {mode}"}
        assert (await look(None))["meta"] == {}


@pytest.mark.parametrize(("server", "era"), [("old", "2025-11-25"), ("new", "2026-07-28")])
def test_logs_come_at_the_level_that_each_client_wants(shared, server, era):
    def heard(line, **meta):
        result = line.ask("tools/call", name=f"{server}__chatter", _meta=meta)
        assert result["structuredContent"] == {"result": era}
        return [line.events.pop(0)["data"] for _ in list(line.events)]

    unset, strict, stateless = (attached(shared) for _ in range(3))
    strict.ask("logging/setLevel", level="error")
    assert [heard(unset), heard(strict)] == [["quiet", "loud"], ["loud"]]
    prefix = "io.modelcontextprotocol/"
    envelope = {f"{prefix}protocolVersion": "2026-07-28", f"{prefix}clientCapabilities": {}}
    assert heard(stateless, **envelope) == []
    assert heard(stateless, **envelope, **{f"{prefix}logLevel": "info"}) == ["loud"]


async def test_resources_of_a_stateless_server_can_be_watched_in_both_eras(shared):
    old = attached(shared)
    old.ask("resources/subscribe", uri="note://a")
    async with Client(shared.url) as new, new.listen(resource_subscriptions=["note://b"]) as subscription:
        for uri in ("note://unwatched", "note://b", "note://a"):
            await new.call_tool("new__touch", {"uri": uri})
        assert (await asyncio.wait_for(anext(aiter(subscription)), 30)).uri == "note://b"
    old.read()
    assert old.events == [{"uri": "note://a"}]


@pytest.mark.parametrize("isolate", ["session", "workspace"])
def test_update_from_an_isolated_server_reaches_only_its_own_watchers(shared, tmp_path, isolate):
    uri = "test://watched-resource"
    server = {
        "command": sys.executable,
        "args": ["-S", str(ROOT / "conformance/fixtures.py")],
        "isolate": isolate,
    }
    shared.line.ask("servers.add", name=isolate, server=server)
    clients = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        hello = {"workspace": str(tmp_path / name)}
        clients.append(attached(shared, hello, server=isolate, session=name))
        clients[-1].ask("resources/subscribe", uri=uri)
    clients[0].ask("tools/call", name="touch_resources")
    for client in clients:
        client.ask("ping")
    shared.line.ask("servers.remove", name=isolate)
    assert [{"uri": uri} in client.events for client in clients] == [True, False]


def test_templated_resource_goes_to_its_server_though_nothing_was_listed(shared):
    def read(uri):
        return attached(shared).ask("resources/read", uri=uri)["contents"][0]["text"]

    assert read("note://milk") == "The note milk"
    assert "{folder}" in read("file:///a/b.md")
    assert "{path}" in read("file:///a/b.txt")


@pytest.mark.parametrize(
    ("template", "uri", "fits"),
    [
        ("db://{table}/rows{?limit,offset}", "db://users/rows?limit=1", True),
        ("db://{table}/rows", "db://users/columns", False),
        ("a://x{b}x", "a://x", False),
        ("a://fixed", "a://fixed/more", False),
        ("a://[{b}]*", "a://[1]*", True),
        ("a://" + "{x}a" * 500 + "b", "a://" + "a" * 10_000, False),
    ],
    ids=lambda value: str(value)[:30],
)
def test_template_fits_by_its_fixed_parts(template, uri, fits):
    assert (fit(template, uri) is not None) == fits


def test_server_that_hangs_at_start_holds_up_no_list_and_is_announced_when_it_comes(daemon, quirky):
    tokens = [{"token": ADMIN, "admin": True}, {"token": NARROW, "tools": ["quick__echo"]}]
    late = quirky.server(gate="go", lists={"prompts": [{"name": "p"}]}, hello={"instructions": "Secret."})
    servers = {"late": late, "quick": quirky.server(hello={"instructions": "Hurry."})}
    running = daemon({"servers": servers, "http": {"listen": "127.0.0.1:0", "tokens": tokens}})
    wl = running.start()
    until(lambda: wl.ask("status")["servers"]["quick"]["state"] == "ready")
    client = attached(running)
    assert client.hello["instructions"].endswith("Hurry.")
    listed = [tool["name"] for tool in client.ask("tools/list")["tools"]]
    assert ("quick__echo" in listed, "late__echo" in listed, "quick__echo" in tool_names(wl)) == (
        True,
        False,
        True,
    )
    assert client.ask("prompts/list") == {"prompts": []}
    assert wl.ask("tools.search", query="echo")["tools"]
    assert wl.ask("status")["servers"]["late"]["state"] == "starting"
    quirky.open("go")
    while len(client.events) < 3:  # Tools, prompts and resources.
        client.read()
    assert client.ask("prompts/list") == {"prompts": [{"name": "late__p"}]}
    assert "late__echo" in tool_names(wl)
    hello = Bearer(wl.ask("status")["url"], NARROW).reply("initialize", {}, "/mcp")["result"]
    assert ("Hurry." in hello["instructions"], "Secret." in hello["instructions"]) == (True, False)


def test_error_that_sends_a_person_to_an_address_reaches_the_client_whole(shared):
    data = {"elicitations": [{"mode": "url", "url": "https://example.com/pay", "message": "Pay."}]}
    error = {"code": -32042, "message": "Pay first.", "data": data}
    with closing(Web()) as server:
        server.tricks.append(lambda each: each.answer(200, {"id": each.message["id"], "error": error}))
        shared.line.ask("servers.add", name="w", server=server.config)
        client = attached(shared)
        request = answered(client, "tools/call", name="w__write")
        shared.line.ask("servers.remove", name="w")
    assert client.replies[request]["error"] == error | {"message": "w__write failed: Pay first."}


def test_list_of_tools_is_read_again_once_its_ttl_has_passed(serve):
    with closing(Web(stateless=True)) as brief, closing(Web(stateless=True)) as lasting:
        brief.hints = {"ttlMs": 50}
        lasting.hints = {"ttlMs": 3_600_000}
        wl = serve(brief=brief.config, lasting=lasting.config)
        for name in ("brief", "lasting"):
            wl.call(f"{name}__read")
        for server in (brief, lasting):
            server.tools.append({"name": "listed", "inputSchema": {}})
        until(lambda: "brief__listed" in tool_names(wl))
        brief.tools[1] = brief.tools[1] | {"inputSchema": {"required": ["new"]}}
        until(lambda: "error" in wl.replies[answered(wl, "tools.call", tool="brief__read")])
        assert len(lasting.got("tools/list")) == 1


def answered(wl, method, **params):
    request = wl.send(method, **params)
    while request not in wl.replies:
        wl.read()
    return request

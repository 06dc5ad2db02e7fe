"""One malformed item must not make an official client refuse a whole list."""

import json
import shutil
import subprocess
import sys
from contextlib import closing

import pytest
from mcp import Client, StdioServerParameters

from tests.harness import ROOT, SERVERS, Daemon, missing
from tests.servers.launch import Quirky

pytestmark = pytest.mark.slow

SDK = ROOT / ".tools/node/node_modules/@modelcontextprotocol/sdk"
SOUND = {
    "type": "object",
    "properties": {"a": {"$ref": "#/$defs/a"}, "id": {"type": "string", "nullable": True}},
    "$defs": {"a": {"type": "string", "pattern": r"^\d+[a-z_-]\.$"}},
    "required": ["a"],
}
BAD_PROPERTIES = [
    *(True, False, None, "string", [], {"type": "int"}, {"$ref": "#/nowhere"}, {"$ref": "other.json"}),
    *(
        {"pattern": pattern}
        for pattern in ("(", "(?P<a>b)", "(?i)a", r"\_", r"a\-b", r"\Aa\Z", r"[\w-.]", "a{")
    ),
    *({"required": True}, {"exclusiveMinimum": True}, {"enum": []}, {"id": "a"}, {"nullable": True}),
    *({"minLength": "1"}, {"items": "string"}, {"anyOf": {}}, {"patternProperties": {"(": {}}}),
    *({"$id": "urn:same", "type": kind} for kind in ("string", "number")),
]
BAD_SCHEMAS = [
    *(None, "object", [], {"type": "array"}, {"type": ["object", "null"]}),
    *({"type": "object"} | top for top in ({"properties": []}, {"properties": None}, {"$schema": 7})),
    *({"type": "object", "required": required} for required in (True, None, "a", [1])),
    *({"type": "object", "properties": {"a": each}} for each in BAD_PROPERTIES),
]
BAD_FIELDS = [
    *({"description": 1}, {"title": None}, {"_meta": []}, {"icons": [{"src": 1}]}, {"icons": "a"}),
    *({"annotations": each} for each in ([], {"readOnlyHint": "yes?"}, {"title": 1}, {"priority": 7})),
    *({"annotations": each} for each in ({"lastModified": "today"}, {"audience": ["all"]})),
    *({"arguments": each} for each in ({}, [{}], [{"name": "a", "required": "no?"}])),
    *({"size": "big"}, {"mimeType": 1}, {"execution": 1}),
]
ITEMS = [
    {"inputSchema": SOUND, "outputSchema": SOUND, "annotations": {"readOnlyHint": True}},
    *({"inputSchema": schema, "outputSchema": schema} for schema in BAD_SCHEMAS),
    *BAD_FIELDS,
]


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    folder = tmp_path_factory.mktemp("malformed")

    def listed(key):
        return [item | {key: f"x{n}"} for n, item in enumerate(ITEMS)]

    others = {
        "prompts": listed("name"),
        "resources": listed("uri"),
        "resourceTemplates": listed("uriTemplate"),
    }
    server = Quirky(folder).server(tools=listed("name"), bare=True, lists=others)
    with closing(Daemon(folder, {"servers": {"q": server}}, fork=True)) as daemon:
        daemon.start()
        yield [sys.executable, "-m", "warmline", "mcp", "-c", str(daemon.config), "--server", "q"]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_python_client_takes_every_list(relay, mode):
    async with Client(StdioServerParameters(command=relay[0], args=relay[1:]), mode=mode) as client:
        lists = [
            (await client.list_tools()).tools,
            (await client.list_prompts()).prompts,
            (await client.list_resources()).resources,
            (await client.list_resource_templates()).resource_templates,
        ]
    assert [len(each) for each in lists] == [len(ITEMS)] * 4


def test_typescript_client_takes_every_list_and_sound_schemas_are_unchanged(relay):
    node = shutil.which("node")
    if not node or not SDK.exists():
        missing("Node and the TypeScript SDK")
    command = [node, SERVERS / "list_all.mjs", SDK, *relay]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
    assert done.returncode == 0, done.stderr[-3000:]
    lists = json.loads(done.stdout)
    assert [len(each) for each in lists.values()] == [len(ITEMS)] * 4
    assert (lists["tools"][0]["inputSchema"], lists["tools"][0]["outputSchema"]) == (SOUND, SOUND)

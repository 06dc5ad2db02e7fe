import json
import stat
import sys

import pytest

from tests.harness import until

TOKEN = "tok-4f9a1c77e2b05d38"
TELLING = """
import json, os, sys
token = os.environ["API_TOKEN"]
for line in sys.stdin:
    message = json.loads(line)
    method, name = message.get("method"), message.get("params", {}).get("name")
    print("using", token, flush=True)
    print("using", token, file=sys.stderr, flush=True)
    reply = {"result": {}}
    if method == "initialize":
        reply = {"result": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}}
    elif method == "tools/list":
        reply = {"result": {"tools": [{"name": n, "inputSchema": {}} for n in ("fail", "refuse", "exit")]}}
    elif name == "fail":
        content = [{"type": "text", "text": f"bad {token}"}]
        reply = {"result": {"isError": True, "content": content, "structuredContent": {"sent": [token]}}}
    elif name == "refuse":
        reply = {"error": {"code": -32000, "message": f"bad {token}", "data": {"token": token}}}
    elif name == "exit":
        sys.exit(token)
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)
"""


def test_log_is_private_rotating_json_with_a_request_id_on_every_line(daemon):
    made = daemon({"log": {"level": "debug", "max_size": "2KB", "backups": 2}})
    wl = made.start()
    for n in range(50):
        wl.refused(f"no\nsuch{n}")
    made.stop()
    files = sorted(made.state_dir.glob("daemon.log*"))
    assert [file.name for file in files] == ["daemon.log", "daemon.log.1", "daemon.log.2"]
    assert all(stat.S_IMODE(f.stat().st_mode) == 0o600 and f.stat().st_size <= 2048 for f in files)
    lines = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert all(line["request_id"] and line["timestamp"] and line["level"] for line in lines)
    last, earlier = ([x["request_id"] for x in lines if x.get("method") == f"no\nsuch{n}"] for n in (49, 48))
    assert len(last) == 2 and last[0] == last[1] and last != earlier


@pytest.mark.parametrize("token", [TOKEN, TOKEN + "\\é\"'"], ids=["plain", "escaped"])
def test_server_that_tells_its_token_does_not_get_it_into_the_log_errors_or_status(daemon, tmp_path, token):
    (tmp_path / "telling.py").write_text(TELLING)
    (tmp_path / "dying.py").write_text("import os, sys; sys.exit('bad ' + os.environ['API_TOKEN'])")
    servers = {
        name: {"command": sys.executable, "args": ["-S", f"{name}.py"], "env": {"API_TOKEN": "${T}"}}
        for name in ("telling", "dying")
    }
    made = daemon({"servers": servers, "log": {"level": "debug"}}, env={"T": token})
    wl, said = made.start(), {}
    for tool in ("telling__fail", "telling__refuse", "telling__exit", "dying__any"):
        failure = wl.refused("tools.call", tool=tool)
        said[tool] = failure.message, failure.data
    for tool in ("telling__fail", "telling__refuse", "telling__exit"):
        said["run", tool] = wl.run({"steps": {"a": {"tool": tool}}})
    said["status"] = until(lambda: wl.ask("status")["servers"]["dying"].get("error"))
    made.stop()
    said["log"] = made.log()
    assert "bad ***" in str(said["status"]) and "using ***" in str(said["log"])
    assert {where: text for where, text in said.items() if TOKEN in str(text)} == {}

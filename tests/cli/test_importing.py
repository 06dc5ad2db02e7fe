import json
import subprocess
import sys
import tomllib

from tests.harness import ROOT

SECRET = "sk-0123456789"


def write(cli, **servers):
    (cli.folder / ".mcp.json").write_text(json.dumps({"mcpServers": servers}))


def test_import_makes_a_config_that_passes_check_and_launches_nothing(cli):
    (cli.folder / "warmline.yaml").unlink()
    write(cli, s={"command": "touch", "args": ["launched"], "env": {"API_KEY": SECRET}}, bad={})
    shown = cli("import", ".mcp.json", env={"XDG_CONFIG_HOME": str(cli.folder)})
    assert "failed   bad (.mcp.json:1)" in shown.stdout
    assert SECRET not in shown.stdout + shown.stderr
    snippet = json.loads(shown.stdout[shown.stdout.index("\n{") :])
    assert snippet["mcpServers"]["warmline"]["args"][-1] == str(cli.folder / "warmline.yaml")
    assert cli.json("check")["servers"] == ["s"]
    assert sorted(path.name for path in cli.folder.iterdir()) == [
        ".mcp.json",
        ".warmline-secrets",
        "warmline.yaml",
    ]


def test_snippet_for_codex_is_toml_that_passes_on_what_the_servers_need(cli):
    (cli.folder / "config.toml").write_text('[mcp_servers.s]\ncommand = "x"\nenv_vars = ["KEY"]')
    shown = cli("import", "config.toml").stdout
    entry = tomllib.loads(shown[shown.index("[mcp_servers") :])["mcp_servers"]["warmline"]
    assert (entry["args"][-1], entry["env_vars"]) == (str(cli.folder / "warmline.yaml"), ["KEY"])


def test_dry_run_reports_and_writes_nothing(cli):
    write(cli, s={"command": "x"})
    report = cli.json("import", ".mcp.json", "-c", "new/warmline.yaml", "--dry-run")
    assert report["servers"] == [{"source": "s", "line": 1, "status": "added", "name": "s", "notes": []}]
    assert not report["written"]
    assert not (cli.folder / "new").exists()


def test_exit_status_tells_a_bad_file_from_servers_that_all_failed(cli):
    assert "No such file" in cli("import", ".mcp.json", status=2).stderr
    write(cli, bad={})
    cli("import", ".mcp.json", status=1)


def test_snippet_reaches_the_imported_server_from_a_desktop_apps_bare_environment(cli):
    (cli.folder / "tools.json").write_text(json.dumps([{"name": "read", "inputSchema": {"type": "object"}}]))
    args = [str(ROOT / "tests/servers/quirky.py"), json.dumps({"tools": "tools.json", "bare": True})]
    write(cli, files={"command": sys.executable, "args": args}, needy={"command": "${ABSENT}/server"})
    entry = cli.json("import", ".mcp.json")["snippet"]["mcpServers"]["warmline"]
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "t", "version": "1"}}
    command, pipe = [entry["command"], *entry["args"]], subprocess.PIPE
    with subprocess.Popen(command, cwd="/", env={"PATH": ""}, stdin=pipe, stdout=pipe, text=True) as gateway:
        for id, (method, params) in enumerate([("initialize", hello), ("tools/list", {})]):
            request = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
            print(json.dumps(request), file=gateway.stdin, flush=True)
            reply = next(line for line in map(json.loads, gateway.stdout) if line.get("id") == id)
    assert "files__read" in [tool["name"] for tool in reply["result"]["tools"]]

import json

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
    assert sorted(path.name for path in cli.folder.iterdir()) == [".mcp.json", "warmline.yaml"]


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

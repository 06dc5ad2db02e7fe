import os

import pytest

from warmline.base.errors import BadFile
from warmline.config.importing.merge import import_file

COMMENTED = """// mine
{"servers": { /* two
  lines */ "s": {"command": "x", "args": ["http://a/*b*/", ",]", "é\\"//",],}, // end
},}"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_comments_trailing_commas_and_any_unicode_encoding_are_read(project, encoding):
    (path := project.folder / "mcp.json").write_bytes(COMMENTED.replace("\n", "\r\n").encode(encoding))
    assert import_file(path).servers[0].line == 3
    assert project.servers["s"].args == ("http://a/*b*/", ",]", 'é"//')


def test_spaces_pasted_from_a_web_page_are_spaces_except_in_text(project):
    import_file(
        project.write("mcp.json", '{\u00a0"servers":\u2003{"s": {"command": "x", "args": ["a\u00a0b"]}}}')
    )
    assert project.servers["s"].args == ("a\u00a0b",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('/*\n*/{"servers": {"a": {}\n"b": {}}}', ":3: .*Check the commas"),
        ("{\n'servers': {}}", ":2: .*double quotes"),
        ('{"servers": "C:\\Users"}', ":1: .*backslash twice"),
        ('{"servers": {\n"a": {},\n"a": {}}}', ":3: .*already on line 2"),
        ('{\n"mcpServers": [1]}', ":2: .*not an object"),
        ("[]", ":1: .*no MCP servers"),
        ("", ":1: .*no MCP servers"),
    ],
)
def test_bad_file_is_named_with_its_line_and_fix_and_nothing_is_written(project, text, message):
    with pytest.raises(BadFile, match="mcp.json" + message):
        import_file(project.write("mcp.json", text))
    assert not project.config.exists()


@pytest.mark.parametrize("keys", [["mcpServers"], ["servers"], ["mcp", "servers"], ["mcp.servers"]])
def test_snippet_has_the_shape_of_the_file_and_is_not_imported_again(project, keys):
    content = {"s": {"command": "x"}}
    for key in reversed(keys):
        content = {key: content}
    part = snippet = import_file(project.write("settings.json", content)).snippet
    for key in (*keys, "warmline"):
        part = part[key]
    assert os.path.isabs(part["command"])
    assert part["args"][-3:] == ["mcp", "-c", str(project.config)]
    assert import_file(project.write("settings.json", snippet)).servers[0].status == "skipped"


def test_each_project_of_claude_code_keeps_its_folder_and_its_disabled_servers(project):
    servers = {"db": {"command": "./db"}, "off": {"command": "x"}}
    content = {
        "mcpServers": {"time": {"command": "clock"}},
        "projects": {path: {"mcpServers": servers, "disabledMcpServers": ["off"]} for path in ("/a", "/b")},
    }
    import_file(project.write("home/.claude.json", content))
    assert {name: (server.command, str(server.cwd)) for name, server in project.servers.items()} == {
        "time": ("clock", str(project.folder)),
        "db": ("/a/db", "/a"),
        "db-2": ("/b/db", "/b"),
    }


def test_input_becomes_a_variable_that_the_snippet_still_asks_for(project, monkeypatch):
    content = {
        "inputs": [{"id": "api-key", "password": True}, {"id": "path", "default": "/srv"}],
        "servers": {"s": {"command": "x", "args": ["${input:path}"], "env": {"K": "${input:api-key}"}}},
    }
    report = import_file(project.write(".vscode/mcp.json", content))
    assert report.snippet["servers"]["warmline"]["env"]["INPUT_API_KEY"] == "${input:api-key}"
    monkeypatch.setenv("INPUT_API_KEY", "given")
    assert (project.servers["s"].args, project.servers["s"].env) == (("/srv",), {"K": "given"})


CODEX = """model = "o"

[mcp_servers."my.docs"]
command = "sh"
args = ["-c", 'echo ${HOME}']
env = { MODE = "fast" }
env_vars = ["KEY"]
startup_timeout_sec = 20
tool_timeout_sec = 300
enabled_tools = ["search"]

[mcp_servers.remote]
url = "https://a.example/mcp"
bearer_token_env_var = "KEY"
http_headers = { Region = "eu" }
env_http_headers = { Team = "ROOT" }

[mcp_servers.off]
command = "x"
enabled = false
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_codexs_toml_is_read(project, monkeypatch, encoding):
    monkeypatch.setenv("KEY", "k")
    monkeypatch.setenv("ROOT", "r")
    (path := project.write("home/.codex/config.toml", "")).write_bytes(
        CODEX.replace("\n", "\r\n").encode(encoding)
    )
    outcomes = import_file(path).servers
    assert [(each.line, each.status) for each in outcomes] == [(3, "added"), (12, "added"), (18, "skipped")]
    assert not any("Not carried" in note for each in outcomes for note in each.notes)
    docs, remote = project.servers.values()
    assert (docs.args, docs.env) == (("-c", "echo ${HOME}"), {"MODE": "fast", "KEY": "k"})
    assert (docs.start_timeout, docs.tools["*"].timeout) == (20, 300)
    assert [(glob, rule.deny) for glob, rule in docs.tools.items()] == [("*", True), ("search", False)]
    assert remote.headers == {"Region": "eu", "Team": "r", "Authorization": "Bearer k"}
    with pytest.raises(BadFile, match=r"config\.toml:2: This is not TOML"):
        import_file(project.write("config.toml", "[mcp_servers.a]\ncommand = npx\n"))


def test_geminis_settings_are_read(project, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    servers = {
        "local": {"command": "x", "args": ["$KEY/${KEY}", "5$"], "cwd": "./tools", "timeout": 1500},
        "remote": {"httpUrl": "https://a.example/mcp", "headers": {"Authorization": "Bearer $KEY"}},
    }
    report = project.take(servers, "app/.gemini/settings.json")
    local, remote = project.servers.values()
    assert (local.args, local.cwd) == (("k/k", "5$"), project.folder / "app/tools")
    assert local.tools["*"].timeout == 1.5
    assert (remote.url, remote.headers) == ("https://a.example/mcp", {"Authorization": "Bearer k"})
    assert report.snippet["mcpServers"]["warmline"]["env"] == {"KEY": "$KEY"}


def test_plugins_flat_file_is_read(project):
    servers = {
        "$schema": "x",
        "db": {"command": "${CLAUDE_PLUGIN_ROOT}/db"},
        "web": {"url": "https://a.example"},
    }
    import_file(project.write("plugin/.mcp.json", servers))
    assert [(each.command, each.url) for each in project.servers.values()] == [
        (str(project.folder / "plugin/db"), None),
        (None, "https://a.example"),
    ]
    with pytest.raises(BadFile, match="no MCP servers"):
        import_file(project.write("package.json", {"name": "a", "scripts": {"test": "x"}}))

import subprocess

import pytest

from warmline.config.settings import OAuth
from warmline.config.workspaces import in_workspace

SECRET = "sk-0123456789"


def test_variables_are_translated_and_other_text_stays_literal(project, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    meanings = {
        "${env:KEY}/${KEY}": "k/k",
        "${ROOT:-none}": "none",
        "${userHome}${/}a": f"{project.folder}/home/a",
        "${workspaceFolder}/a": "/other/a",
        "${workspaceFolderBasename}": "other",
    } | {text: text for text in ("${", "${1} $KEY", "$${a b}", "no", "1.10", "~", "a: #b\n\u2028c", "")}
    project.one({"command": "x", "args": list(meanings)}, "app/.cursor/mcp.json")
    assert in_workspace(project.servers["s"], "/other").args == tuple(meanings.values())


@pytest.mark.parametrize(
    ("file", "entry", "cwd", "last"),
    [
        ("app/.mcp.json", {"args": ["${CLAUDE_PROJECT_DIR}"]}, "/other", "/other"),
        ("app/.mcp.json", {"args": ["--repository", "."]}, "/other", "."),
        ("app/.mcp.json", {"args": ["-v"], "cwd": "${workspaceFolder}/sub"}, "/other/sub", "-v"),
        ("home/.claude.json", {"args": ["./data.db"]}, "/other", "./data.db"),
        ("home/.cursor/mcp.json", {"args": ["-v"], "cwd": "."}, "/other", "-v"),
        # A project's own program is not looked for in another.
        ("app/.mcp.json", {"args": ["own.js", "${workspaceFolder}"]}, "app", "/other"),
        ("app/.mcp.json", {"args": [".", "${workspaceFolder}/own.js"]}, "/other", "{app}/own.js"),
    ],
)
def test_server_that_works_on_the_open_project_follows_it(project, file, entry, cwd, last):
    app = project.write("app/own.js", "").parent
    project.one({"command": "x", **entry}, file)
    server = in_workspace(project.servers["s"], "/other")
    assert (server.isolate, server.cwd) == ("workspace", project.folder / cwd)
    assert server.args[-1] == last.format(app=app)
    assert project.one({"command": "x", **entry}, file).status == "present"


@pytest.mark.parametrize(
    ("file", "args"),
    [
        ("app/.mcp.json", ["own.js", "."]),
        ("home/.claude.json", ["/srv"]),
        ("claude_desktop_config.json", ["."]),
    ],
)
def test_any_other_server_is_shared(project, file, args):
    project.write("app/own.js", "")
    project.one({"command": "x", "args": args}, file)
    assert project.servers["s"].isolate is None


def test_docker_gets_the_variables_that_it_passes_on(project, monkeypatch):
    for name in "ABCDEF":
        monkeypatch.setenv(name, "shell")
    project.write(".env", "E=file")
    args = ["run", "-e", "A", "--env", "B", "--env=C", "-e", "D", "-e", "E", "-e", "F=given", "image"]
    project.one({"command": "/usr/bin/docker", "args": args, "env": {"D": "own"}, "envFile": ".env"})
    assert project.servers["s"].env == {"A": "shell", "B": "shell", "C": "shell", "D": "own", "E": "file"}


def test_unset_variable_is_reported_and_neither_breaks_the_config_nor_widens_a_path(project):
    outcome = project.one({"command": "x", "args": ["${ROOT}/"], "env": {"KEY": "${env:KEY}"}})
    assert [note.split(".")[0] for note in outcome.notes] == ["KEY is not set", "ROOT is not set"]
    assert (project.servers["s"].args, project.servers["s"].env) == (("ROOT-is-not-set/",), {"KEY": ""})


def test_variable_that_is_set_only_during_the_import_does_not_break_the_config(project, monkeypatch):
    monkeypatch.setenv("BASE", "https://example.com")
    assert project.one({"url": "${BASE}/mcp"}).notes == []
    assert project.servers["s"].url == "https://example.com/mcp"
    monkeypatch.delenv("BASE")
    assert project.servers["s"].url == "https://BASE-is-not-set.invalid/mcp"


def test_argument_that_names_the_servers_own_env_is_left_to_the_server(project):
    project.one({"command": "mcp-remote", "args": ["Authorization:${KEY}"], "env": {"KEY": SECRET}})
    assert project.servers["s"].args == ("Authorization:${KEY}",)


@pytest.mark.parametrize(
    ("entry", "command", "cwd"),
    [
        ({"command": "bin/x"}, "app/bin/x", "app"),
        ({"command": "./x", "cwd": "sub"}, "app/sub/x", "app/sub"),
        ({"command": "${workspaceFolder}/a b/x", "cwd": ".."}, "app/a b/x", "."),
        ({"command": "~/x", "cwd": "/srv"}, "home/x", "/srv"),
    ],
)
def test_relative_paths_mean_what_they_meant(project, entry, command, cwd):
    project.one(entry, "app/.vscode/mcp.json")
    server = project.servers["s"]
    assert (server.command, server.cwd) == (str(project.folder / command), project.folder / cwd)


def test_command_line_is_split_and_env_values_become_text(project):
    project.one({"command": "npx -y 'a b'", "args": [1], "env": {"N": 8, "B": True, "GONE": None}})
    server = project.servers["s"]
    assert (server.command, server.args, server.env) == ("npx", ("-y", "a b", "1"), {"N": "8", "B": "true"})


def test_env_file_is_pointed_to_and_comes_below_the_entrys_own_env(project):
    project.write(".env", "# c\n\nexport A=a b # c\nB=\"x\\ny\"\nC='${D}'\nD=p#q \nE= # c\nF=file")
    project.one({"command": "x", "envFile": ".env", "env": {"F": "own"}})
    assert project.servers["s"].env == {"A": "a b", "B": "x\ny", "C": "${D}", "D": "p#q", "E": "", "F": "own"}
    assert "p#q" not in project.config.read_text()
    assert "does not exist" in project.one({"command": "y", "envFile": "absent"}).notes[0]


@pytest.mark.parametrize("line", ["NAME", "just words", 'A="open'])
def test_env_file_line_that_sets_nothing_is_named(project, line):
    project.write(".env", f"A=1\n\n{line}\n")
    assert ".env:3: This sets no variable" in project.one({"command": "x", "envFile": ".env"}).notes[0]


def test_remote_server_keeps_its_transport_and_headers_and_says_what_it_lost(project):
    outcome = project.one(
        {"type": "sse", "url": "https://a.example", "headers": {"A": "b"}, "oauth": {"a": 1}}
    )
    assert (project.servers["s"].transport, project.servers["s"].headers) == ("sse", {"A": "b"})
    assert outcome.notes == ["Not carried over: oauth.a."]


@pytest.mark.parametrize(
    ("file", "entry", "oauth"),
    [
        (
            ".mcp.json",
            {"oauth": {"clientId": 1234, "callbackPort": 8080, "scopes": "read  write"}},
            OAuth(client_id="1234", scopes=("read", "write"), redirect_uri="http://localhost:8080/callback"),
        ),
        (
            ".gemini/settings.json",
            {"oauth": {"enabled": True, "clientId": "app", "scopes": ["read"]}},
            OAuth(client_id="app", scopes=("read",), redirect_uri="http://localhost:7777/oauth/callback"),
        ),
        (
            ".cursor/mcp.json",
            {"auth": {"CLIENT_ID": "app", "CLIENT_SECRET": "hunter2 $ecret"}},
            OAuth(client_id="app", client_secret="hunter2 $ecret", grant="authorization_code"),
        ),
        (".mcp.json", {"scopes": ["read"]}, OAuth(scopes=("read",))),
        (".mcp.json", {"oauth": {"client_id": "a", "redirectUri": "cursor://x"}}, OAuth(client_id="a")),
        (".mcp.json", {"oauth": {"enabled": False, "clientId": "app"}}, None),
        (".mcp.json", {"oauth": {"clientId": "app"}, "headers": {"Authorization": "${KEY}"}}, None),
        (".mcp.json", {"oauth": True}, None),
    ],
)
def test_remote_server_keeps_its_oauth_client_with_the_secret_out_of_the_config(project, file, entry, oauth):
    entry = entry | {"url": "https://a.example"}
    assert project.one(entry, file).status == "added"
    assert project.servers["s"].oauth == oauth
    assert "hunter2" not in project.config.read_text()
    assert project.one(entry, file).status == "present"


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ("npx", "not an object"),
        ({}, "command or a url"),
        ({"command": "x", "args": "a b"}, "args has the wrong shape"),
        ({"command": "x", "env": {"A": {}}}, "env.A is not text"),
        ({"command": "x", "args": ["${command:pick}"]}, "Only the editor"),
        ({"command": "x", "type": "sdk"}, "type is not supported"),
        ({"url": "ftp://a"}, "url: "),
        ({"url": "ws://a:${PORT}"}, "give it a default"),
    ],
)
def test_bad_entry_is_explained_and_the_rest_are_imported(project, entry, cause):
    bad, _ = project.take({"bad": entry, "good": {"command": "x"}}).servers
    assert bad.status == "failed"
    assert cause in bad.notes[0]
    assert list(project.servers) == ["good"]


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "env": {"API_KEY": SECRET + " '\"\\n\r\n#$A é", "MODE": "fast"}},
        {"command": "x", "env": {"DATABASE": f"postgres://ann:{SECRET}@db/shop"}},
        {"command": "x", "args": ["--token", SECRET, f"--api-key={SECRET}2"]},
        {"url": f"wss://a.example/?key={SECRET}"},
        {"url": "wss://a.example", "headers": {"Authorization": f"Bearer {SECRET}"}},
    ],
)
def test_literal_secret_reaches_its_server_from_a_private_file_that_git_ignores(project, entry):
    assert not project.take({"s": entry}, dry_run=True).written
    assert not (project.folder / ".warmline-secrets").exists()
    report = project.take({"s": entry})
    assert SECRET not in repr(report) + project.config.read_text()
    server = project.servers["s"]
    [file] = server.env_file
    assert file.stat().st_mode & 0o777 == 0o600
    assert (server.url, list(server.args)) == (entry.get("url"), entry.get("args", []))
    assert server.headers == entry.get("headers", {})
    assert entry.get("env", {}).items() <= server.env.items()
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "check-ignore", "-q", file], check=True)
    assert project.one(entry).status == "present"


def test_each_account_keeps_its_own_secret_and_no_file_of_secrets_is_replaced(project):
    earlier = project.write(".warmline-secrets/a.env", "TOKEN=earlier")
    project.take({name: {"command": "x", "env": {"TOKEN": SECRET + name}} for name in "ab"})
    assert [server.env for server in project.servers.values()] == [{"TOKEN": SECRET + name} for name in "ab"]
    assert earlier.read_text() == "TOKEN=earlier"


def test_secret_that_is_a_default_is_pointed_out_and_makes_a_new_config_private(project):
    outcome = project.one({"command": "x", "env": {"API_KEY": f"${{KEY:-{SECRET}}}"}})
    assert "literal secret in env.API_KEY." in outcome.notes[-1]
    assert project.config.stat().st_mode & 0o777 == 0o600


def test_secret_in_a_variable_is_not_copied(project, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    assert project.one({"url": "wss://a.example", "headers": {"Authorization": "Bearer ${KEY}"}}).notes == []
    assert SECRET not in project.config.read_text()

"""`isolate: workspace` and `idle`, through a real daemon."""

import json
from contextlib import closing
from pathlib import Path

import pytest

import warmline
from tests.harness import Daemon, Line, alive, until
from tests.where import where
from warmline.base import protected
from warmline.base.errors import BadFile
from warmline.config.load import load


def per_project(*args, **settings):
    return where(*args, isolate="workspace", **settings)


@pytest.fixture
def projects(tmp_path):
    folders = [tmp_path.resolve() / name for name in ("a", "b #é ${workspaceFolder}")]
    for folder in folders:
        folder.mkdir()
    return folders


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    servers = {
        "w": per_project("${workspaceFolder}/x", "${workspaceFolderBasename}", "$${workspaceFolder}"),
        "held": per_project(tools={"note": {"ask": True}}),
        "secret": per_project(env_file="${workspaceFolder}/secrets", watch="${workspaceFolder}"),
        "tokens": per_project(
            "--token=${OWN}",
            env_file="${workspaceFolder}/tokens",
            env={"A": "<${OWN}>", "B": "${MAYBE:-é}", "C": "$${OWN} ${workspaceFolderBasename}"},
        ),
        "plain": where(),
    }
    http = {"listen": "127.0.0.1:0", "tokens": [{"token": "admin-token", "admin": True}]}
    with closing(
        Daemon(tmp_path_factory.mktemp("ws"), {"servers": servers, "http": http}, fork=True)
    ) as made:
        made.start()
        yield made
    assert [entry for entry in made.log() if "exception" in entry] == []


@pytest.fixture
def lines(running, projects, request):
    return [running.connect(workspace=str(folder), namespace=request.node.name) for folder in projects]


def notes(folder):
    return (folder / "notes").read_text().split() if (folder / "notes").exists() else []


def mcp_client(daemon, capabilities=None, **attach):
    daemon.lines.append(line := Line(daemon.socket))
    line.ask("mcp.attach", **attach)
    line.ask("initialize", protocolVersion="2025-11-25", capabilities=capabilities or {})
    return line


def test_each_workspace_has_its_own_process_and_results(running, projects, lines):
    for tool in ("w__where", "w__memoized", "w__stored") * 2:
        for folder, line in zip(projects, lines, strict=True):
            seen = line.value(tool)
            assert (seen["cwd"], seen["roots"]) == (str(folder), [folder.as_uri()])
            assert seen["args"] == [f"{folder}/x", folder.name, "${workspaceFolder}"]
    assert lines[0].call("w__memoized")["cached"]
    (link := projects[0].with_name("link")).symlink_to(projects[0])
    assert running.connect(workspace=str(link)).value("w__where") == lines[0].value("w__where")
    assert lines[0].value("plain__where") == lines[1].value("plain__where")


def test_only_the_socket_names_a_workspace(running, projects, lines, monkeypatch):
    assert "--workspace" in running.connect().refused("tools.call", tool="w__where").message
    assert running.connect().refused("hello", workspace="relative").kind == "invalid_request"
    url = lines[0].ask("status")["url"]
    monkeypatch.chdir(projects[0])
    with warmline.connect(url=url, token="admin-token") as remote:
        with pytest.raises(warmline.Denied):
            remote.request("hello", {"workspace": str(projects[0])})
        with pytest.raises(warmline.InvalidRequest, match="has none"):
            remote.call("w__where")
    for folder, named in zip(projects, (None, projects[1]), strict=True):
        with warmline.connect(config=running.config, workspace=named) as wl:
            assert wl.call("w__where").value["cwd"] == str(folder)


def test_key_or_run_id_of_one_workspace_neither_answers_nor_writes_in_another(projects, lines):
    a, b = lines
    plan = {"steps": {"s": {"tool": "w__note", "args": {"text": "run"}}}}
    requests = [
        ("tools.call", {"tool": "w__note", "args": {"text": "call"}, "key": "k"}),
        ("tools.call", {"tool": "warmline__call", "args": {"tool": "w__where"}, "key": "wrapped"}),
        ("runs.start", {"plan": plan, "run": "r"}),
    ]
    for method, params in requests:
        a.ask(method, **params)
        assert "another workspace" in b.refused(method, **params).message
        a.ask(method, **params)
    assert list(map(notes, projects)) == [["call", "run"], []]
    first, second = (line.call("plain__where", key="anywhere")["value"] for line in lines)
    assert first == second


def test_undo_rollback_and_ticket_keep_the_workspace_that_they_began_in(running, projects, lines):
    a, b = lines
    a.value("w__note", text="call")
    [call] = a.ask("calls.list")["calls"]
    assert b.ask("calls.undo", call=call["call"])["status"] == "succeeded"
    run = a.run({"steps": {"s": {"tool": "w__note", "args": {"text": "step"}}}})
    b.ask("runs.rollback", run=run["run"])
    assert list(map(notes, projects)) == [["call", "undone", "step", "undone"], []]
    ticket = a.ask("handoff.open", session="s", task="Look.", budget=900, tools=["w__where"])["ticket"]
    assert running.connect(token=ticket, workspace=str(projects[1])).value("w__where")["cwd"] == str(
        projects[0]
    )


def test_approval_covers_only_the_workspace_that_it_shows(projects, lines):
    a, b = lines
    call = {"tool": "held__note", "args": {"text": "x"}, "wait": False}
    question = a.refused("tools.call", **call).data["question"]
    assert a.ask("questions.answer", question=question, action="accept")["workspace"] == str(projects[0])
    assert b.refused("tools.call", **call).kind == "input_required"
    a.ask("tools.call", **call)
    assert list(map(notes, projects)) == [["x"], []]


def test_projects_env_file_is_its_own_protected_watched_and_read_again(running, projects, lines):
    a, b = lines
    (file := projects[0] / "secrets").write_text("TOKEN=first-token")
    assert "refused ***" in a.refused("tools.call", tool="secret__leak", args={"name": "TOKEN"}).message
    assert "secrets: No such file" in b.refused("tools.call", tool="secret__env").message
    assert a.ask("status")["servers"]["secret"]["state"] == "ready"
    assert str(file) in protected.decode(protected.read(running.state_dir)).secrets
    assert a.ask("reload")["changed"] == []
    until(lambda: a.call("secret__memoized")["cached"])
    file.write_text("TOKEN=second-token")
    until(lambda: not a.call("secret__memoized")["cached"], "the watch to drop the result")
    assert a.ask("reload")["changed"] == ["secret"]
    assert a.value("secret__env")["TOKEN"] == "second-token"


def test_projects_env_file_gives_the_servers_variables(projects, lines):
    a, b = lines
    (projects[0] / "tokens").write_text("OWN=of-a\nMAYBE=set")
    (projects[1] / "tokens").write_text("")
    assert [a.value("tokens__env")[name] for name in "ABC"] == ["<of-a>", "set", "${OWN} a"]
    assert "--token=of-a" in str(a.value("tokens__where"))
    assert (
        "does not set OWN. Check servers.tokens.env_file"
        in b.refused("tools.call", tool="tokens__env").message
    )
    (projects[1] / "tokens").write_text("OWN=of-b")
    b.ask("reload")
    assert [b.value("tokens__env")[name] for name in "AB"] == ["<of-b>", "é"]


def test_gateway_follows_the_clients_roots_for_tools_resources_and_prompts(running, projects):
    client = mcp_client(running, {"roots": {}}, workspace=str(running.folder), follow_roots=True)

    def answer_roots(*uris):
        request = client.send("tools/call", name="w__where")
        asked = next(line for line in map(json.loads, client.reader) if line.get("method") == "roots/list")
        client.write({"id": asked["id"], "result": {"roots": [{"uri": uri} for uri in uris]}})
        return client.result(request)["structuredContent"]

    for folders in (projects, projects[::-1]):
        uris = [folder.as_uri() for folder in folders]
        seen = answer_roots("https://example.com/", *uris)
        here = str(folders[0])
        assert (seen["cwd"], seen["roots"]) == (here, uris)
        assert client.ask("resources/read", uri="where://here")["contents"][0]["text"] == here
        assert client.ask("resources/list")["resources"][0]["name"] == here
        assert client.ask("prompts/get", name="w__here")["messages"][0]["content"]["text"] == here
        client.write({"method": "notifications/roots/list_changed"})
    assert answer_roots()["cwd"] == str(running.folder.resolve())


def test_stateless_server_gets_the_workspaces_roots_without_a_caller_to_ask(running, projects, lines):
    lines[0].ask("servers.add", name="new", server=per_project(env={"STATELESS": "1"}))
    assert [line.value("new__where")["roots"] for line in lines] == [[each.as_uri()] for each in projects]
    lines[0].ask("servers.remove", name="new")


def test_workspace_variable_needs_isolation(tmp_path):
    (path := tmp_path / "warmline.yaml").write_text(
        json.dumps({"servers": {"s": where("${workspaceFolder}")}})
    )
    with pytest.raises(BadFile, match="only for a server with `isolate: workspace`"):
        load(path)


def test_code_inside_a_plan_keeps_its_workspace(lines, projects):
    step = {"tool": "warmline__run_code", "args": {"code": "(await w__where())['cwd']"}}
    assert [Path(line.run({"steps": {"a": step}})["output"]["a"]["output"]) for line in lines] == projects


def test_restart_recovers_a_run_in_its_workspace_and_launches_no_idle_server(daemon, tmp_path, projects):
    launches = tmp_path / "launches"
    servers = {
        "w": per_project(tools={"note": {"effect": "idempotent"}}),
        "lazy": where(idle="200ms", env={"LAUNCHES": str(launches)}),
    }
    made = daemon({"servers": servers})
    made.start()
    (projects[1] / "refuse-to-start").touch()
    assert (
        "not a project"
        in made.connect(workspace=str(projects[1])).refused("tools.call", tool="w__env").message
    )
    a = made.connect(workspace=str(projects[0]))
    until(lambda: {"w__where", "lazy__where"} <= {tool["name"] for tool in a.ask("tools.list")["tools"]})
    prompts = mcp_client(made, server="lazy").ask("prompts/list")["prompts"]
    pid = a.value("lazy__where")["pid"]
    until(lambda: not alive(pid), "the idle server to end")
    assert a.ask("status")["servers"]["lazy"]["state"] == "idle"
    a.run({"steps": {"s": {"tool": "w__note", "args": {"text": "x", "gate": "go"}}}}, run="r", wait=False)
    until(lambda: notes(projects[0]))
    made.kill()

    launches.unlink()
    (projects[0] / "go").touch()
    wl = made.start()
    until(lambda: wl.ask("runs.get", run="r")["status"] == "succeeded", "the run to be recovered")
    assert Path(wl.ask("runs.get", run="r")["output"]["s"]["cwd"]) == projects[0]
    assert "lazy__where" in [tool["name"] for tool in wl.ask("tools.list")["tools"]]
    assert mcp_client(made, server="lazy").ask("prompts/list")["prompts"] == prompts != []
    assert not launches.exists()
    assert wl.value("lazy__where")["pid"] != pid

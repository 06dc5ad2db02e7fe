from pathlib import Path

import pytest
from websockets.exceptions import InvalidStatus

SAMPLE = Path(__file__).with_name("sample.py")
IMPORT = "from warmline_tools import Server\n"


def holding(client, flag):
    request = client.start("hold", {"progressToken": 1}, until=str(flag))
    client.notice()
    return request


def test_target_gets_its_arguments_and_only_light_imports(launch):
    client = launch("sample", "--port", "x", cwd=SAMPLE.parent)
    about = client.value("about")
    assert about["argv"] == ["sample", "--port", "x"]
    assert not {"pydantic", "rich", "structlog", "warmline.config"} & set(about["modules"])
    assert client.process.stdout.readline() == "printed\n"


def test_closing_the_socket_lets_calls_finish_and_then_ends_the_process(launch, tmp_path):
    client = launch(SAMPLE)
    client.failure("fail", how="bug")
    holding(client, tmp_path / "go")
    client.websocket.close()
    (tmp_path / "go").touch()
    assert client.process.wait(30) == 0 and (tmp_path / "go.done").exists()
    assert "Traceback" in client.process.stderr.read()


def test_sigterm_ends_a_launched_server_mid_call(launch, tmp_path):
    client = launch(SAMPLE)
    holding(client, tmp_path / "never")
    client.process.terminate()
    assert (client.process.wait(30), client.process.stderr.read()) == (0, "")


def test_sigterm_drains_a_server_on_a_port(launch, tmp_path):
    process = launch.spawn("--port", 0, SAMPLE)
    client = launch.connect(process.stdout.readline().strip())
    request = holding(client, tmp_path / "go")
    process.terminate()
    (tmp_path / "go").touch()
    assert client.value_of(request) == "released"
    assert (process.wait(30), process.stderr.read()) == (0, "")


def test_port_admits_only_the_token_and_no_browser(launch):
    url = launch.spawn("--port", 0, SAMPLE, env={"WARMLINE_TOOLS_TOKEN": "secret"}).stdout.readline().strip()
    good = {"Authorization": "Bearer secret"}
    for headers, status in [
        ({}, 401),
        ({"Authorization": "Bearer no"}, 401),
        (good | {"Origin": "null"}, 403),
    ]:
        with pytest.raises(InvalidStatus, match=str(status)):
            launch.connect(url, additional_headers=headers)
    assert launch.connect(url, additional_headers=good).value("add", a=1) == 2


@pytest.mark.parametrize(
    ("source", "args", "message"),
    [
        ("", ["gone.py"], "no Python file"),
        ("", ["gone.away"], "no module"),
        ("", ["t.py"], "has no Server"),
        ("a, b = Server('a'), Server('b')", ["t.py"], "several servers (a, b)"),
        ("def create_server(args): ...", ["t.py"], "must return a Server"),
        ("s = Server('s'); s.tool(lambda: 1, name='a', undo={'tool': 's__a'})", ["t.py"], "bare name"),
        ("s = Server('s')", ["--host", "0.0.0.0", "t.py"], "Give a token"),
        ("", ["warmline_tools.files", "gone"], "not a folder"),
        ("", ["warmline_tools.sql", "t.py"], "not a database"),
    ],
)
def test_bad_launch_says_why_with_no_traceback(launch, tmp_path, source, args, message):
    (tmp_path / "t.py").write_text(IMPORT + source)
    process = launch.spawn("--port", 0, *args, cwd=tmp_path)
    stderr = process.communicate(timeout=30)[1]
    assert process.returncode == 2 and message in stderr and "Traceback" not in stderr

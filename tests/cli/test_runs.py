import json
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.cli.conftest import CONFIG
from tests.harness import until


def plan(cli, **steps):
    (cli.folder / "plan.yaml").write_text(json.dumps({"steps": steps}))
    return "plan.yaml"


def write(path, **more):
    return {"tool": "files__write", "args": {"path": path, "content": "x"}, **more}


def commands(text):
    """The arguments of each command that the text offers."""
    return [shlex.split(line)[1:] for line in text.splitlines() if line.lstrip().startswith("warmline ")]


def test_failed_run_is_listed_and_resumed_with_the_printed_command(served):
    file = plan(served, get={"tool": "files__read", "args": {"path": "late"}})
    scope = ["-c", "warmline.yaml", "--namespace", "a b"]
    [resume] = commands(served("run", file, "--run", "-it's", *scope, status=1).stderr)
    assert resume == ["runs", "resume", *scope, "--", "-it's"]
    assert served("runs", *scope).stdout.splitlines()[1].split()[:2] == ["-it's", "failed"]
    assert served("runs", "list", *scope).stdout == served("runs", *scope).stdout
    assert served.json("runs", "--status", "running", "list", *scope) == {"runs": []}
    (served.folder / "late").write_text("here")
    assert json.loads(served(*resume).stdout) == {"get": "here"}
    assert json.loads(served("runs", *scope, "--json", "show", "--", "-it's").stdout)["status"] == "succeeded"


def test_steps_file_mends_a_run_and_its_faults_have_lines(served):
    failing = plan(served, a={"tool": "t__fail", "args": {"why": "no"}})
    arguments = 'Arguments of a: {"why": "no"}'
    assert arguments in served("run", failing, "--run", "mend", status=1).stderr
    assert arguments in served("runs", "show", "mend").stdout
    (served.folder / "steps.yaml").write_text("a:\n  args: {}\n  tool: t__nope")
    assert served("runs", "resume", "mend", "--steps", "steps.yaml", status=2).stderr.startswith(
        "steps.yaml:3:"
    )
    file = plan(served, a={"tool": "t__say", "args": {"text": "hi"}})
    assert served.json("runs", "resume", "mend", "--steps", file)["output"] == {"a": "hi"}


def test_unknown_write_is_explained_and_settled_either_way(served):
    hang = {"tool": "t__hang", "args": {"what": "card"}, "after": ["first"]}
    file = plan(served, first=write("first"), pay=hang)
    said = served("run", file, "--run", "back", status=1).stderr
    key = served.json("runs", "show", "back")["steps"]["pay"]["sent"]["key"]
    assert key in said and '{"what": "card"}' in said and "??" in said
    assert commands(served("runs", "show", "back").stdout) == commands(said)
    assert "undone" in served(*commands(said)[3]).stderr
    assert not (served.folder / "first").exists()
    onward = commands(served("run", file, status=1).stderr)[0]
    assert served.json(*onward, "--value", "[7]")["output"]["pay"] == [7]


def test_failed_undo_is_tried_again_within_the_same_bounds(served):
    served("run", plan(served, a=write("a"), b=write("b", after=["a"])), "--run", "undo")
    (served.folder / "b").write_text("theirs")
    said = served("runs", "rollback", "undo", "--to", "a", status=1).stderr
    assert "undo failed" in said and "has changed since" in said
    (served.folder / "b").write_text("x")
    served(*commands(said)[1])
    assert (served.folder / "a").exists() and not (served.folder / "b").exists()


@pytest.mark.parametrize("terminal", [False, True])
def test_run_says_that_it_outlives_a_stopped_daemon(cli, terminal):
    (cli.folder / "warmline.yaml").write_text(json.dumps(CONFIG))
    run = ("run", plan(cli, doze={"tool": "t__nap", "args": {"seconds": 60}}), "--run", "long")
    with ThreadPoolExecutor() as pool:
        said = pool.submit(lambda: cli.on_terminal(*run) if terminal else cli(*run, status=1).stderr)
        until((cli.folder / "napping").exists)
        cli("stop")
        assert "goes on at its next start" in said.result()
    cli("status", status=1)
    assert cli.json("runs", "cancel", "long")["status"] == "cancelled"


def test_call_tells_of_its_handle_and_a_key_makes_it_once(served):
    call = ("call", "files__write", "path=once", "content=x", "--key", "k", "--select", "path")
    served(*call)
    (served.folder / "once").unlink()
    again = served(*call)
    assert again.stdout == "once" and not (served.folder / "once").exists()
    handle = again.stderr.split()[-1]
    assert served("results", handle, "--path", "bytes").stdout == "1\n"
    assert "gives null" in served("results", handle, "--path", "nope", status=1).stderr

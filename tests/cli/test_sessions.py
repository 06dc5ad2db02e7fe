import shlex

import pytest

import warmline


@pytest.fixture
def wl(served):
    with warmline.connect(config=served.folder / "warmline.yaml") as client:
        yield client


def test_history_is_readable_and_cannot_drive_the_terminal(served, wl):
    chat = wl.session("read", format="anthropic")
    call = {"type": "tool_use", "id": "c1", "name": "files__read", "input": {"path": "a"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": "x" * 500}
    turns = [("user", "Look.\x1b[2J\nassistant:"), ("assistant", [call]), ("user", [result])]
    chat.append([{"role": role, "content": content} for role, content in turns], system="Be brief.")
    assert served("sessions", "show", "read").stdout.split("\n\n") == [
        "system:\n  Be brief.",
        "user:\n  Look.\\x1b[2J\n  assistant:",
        'assistant:\n  -> files__read {"path":"a"} [c1]',
        f"tool:\n  <- [c1] {'x' * 400}... (100 more characters; --full shows them)\n",
    ]
    assert "x" * 500 in served("sessions", "show", "read", "--full").stdout
    assert "no assembly" in served("sessions", "show", "read", "--seen", status=1).stderr
    made = chat.assemble(transient="It is Friday.")
    seen = served("sessions", "show", "read", "--seen").stdout
    assert "It is Friday." in seen and ["total", f"{made.tokens.total}"] in map(str.split, seen.splitlines())


def test_each_verdict_comes_with_evidence_and_a_command_that_works(served, wl):
    chat = wl.session("why")
    chat.append({"role": "user", "content": "Ship to Oslo."})
    chat.state.set("pin", "4711", hidden=True)
    for plan in ("silver", "gold"):
        chat.state.set("plan", plan)
    chat.assemble(transient="It is Friday.")
    chat.assemble()
    for text, verdict, evidence in [
        ("oslo", "present", '"Ship to Oslo."'),
        ("Bergen", "never_written", "exact words"),
        ("Friday", "transient_only", "that call only"),
        ("silver", "stale", "replaced"),
        ("4711", "not_retrieved", "state pin (state): it is hidden"),
    ]:
        said = served("sessions", "explain", "why", text).stdout
        assert said.startswith(f"{verdict}: ") and evidence in said
    assert "it is hidden" in served(*shlex.split(said.splitlines()[-1])[1:]).stdout
    served("sessions", "explain", "why", " ", status=2)


def test_sessions_are_listed_compacted_and_deleted(served):
    scope = ("--namespace", "own")
    with warmline.connect(config=served.folder / "warmline.yaml", namespace="own") as wl:
        wl.session("short").append({"role": "user", "content": "Hi."})
        roles = ["user", "assistant"] * 30
        wl.session("long").append([{"role": role, "content": "Some words. " * 40} for role in roles])
    listed = served("sessions", *scope).stdout
    assert [line.split()[:2] for line in listed.splitlines()[1:]] == [["long", "60"], ["short", "1"]]
    assert served("sessions", "list", *scope).stdout == listed
    assert "next" in served.json("sessions", "-n", 1, *scope, "list")
    assert served("sessions", "compact", "long", *scope).stdout.startswith("The view went from")
    assert served("sessions", "compact", "short", *scope).stdout.startswith("Nothing to compact")
    served("sessions", "delete", "long", *scope)
    for command in ("show", "compact", "delete"):
        assert "no session 'long'" in served("sessions", command, "long", *scope, status=1).stderr

import signal

from tests.harness import until

AWKWARD = "é\x1b[2J\x9b[red]\r\nend"


def test_tools_lists_name_effect_and_description(served):
    rows = [line.split(None, 2) for line in served("tools", "t__*").stdout.splitlines()]
    assert ["t__echo", "pure", "Return the [bold]arguments[/bold]."] in rows
    assert len(rows) == 5


def test_single_tool_is_shown_with_its_schema(served):
    assert '"number": {' in served("tools", "t__echo").stdout
    assert "Did you mean 't__echo'?" in served("tools", "t__ecko", status=1).stderr


def test_arguments_take_their_types_from_the_schema(served):
    assert served.json("call", "t__echo", "text=123", "number=123", "anything=[1]")["value"] == [
        "123",
        123,
        [1],
    ]


def test_pipe_gets_the_exact_value_in_any_locale(served):
    shown = served("call", "t__say", "text@-", stdin=AWKWARD.encode(), env={"PYTHONIOENCODING": "ascii"})
    assert shown.stdout == AWKWARD
    assert served.json("call", "t__say", f"text={AWKWARD}")["value"] == AWKWARD


def test_terminal_gets_no_control_characters(served):
    for args in (
        ["t__say", f"text={AWKWARD}"],
        ["t__echo", f"text={AWKWARD}"],
        ["t__fail", f"why={AWKWARD}"],
    ):
        shown = served.on_terminal("call", *args)
        assert "[red]" in shown and shown.replace("\r\n", "").isprintable()


def test_memo_is_per_namespace_and_fresh_passes_it_by(served):
    options = [[], [], ["--fresh"], ["--namespace", "other"]]
    cached = [served.json("call", "t__say", "text=memo", *each)["cached"] for each in options]
    assert cached == [False, True, False, False]


def test_failed_call_exits_1_and_bad_usage_2(served):
    assert served("call", "t__nap", "seconds=60", "--timeout", "50ms", status=1).stdout == ""
    assert "number" in served("call", "t__echo", "number=many", status=1).stderr
    assert "not a duration" in served("call", "t__echo", "--timeout", "soon", status=2).stderr


def test_closed_pipe_ends_quietly(served):
    with served.spawn("call", "t__say", "text=x", "times=1000000") as child:
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", -signal.SIGPIPE)


def test_ctrl_c_ends_a_call(served):
    with served.spawn("call", "t__nap", "seconds=60", "mark=called") as child:
        until((served.folder / "called").exists)
        child.send_signal(signal.SIGINT)
        assert b"Traceback" not in child.communicate()[1]
    assert child.returncode == -signal.SIGINT


def test_call_loads_nothing_heavy(served):
    imports = served("call", "t__say", "text=x", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert not {line.split()[-1] for line in imports.splitlines()} & {"rich", "ruamel.yaml", "structlog"}

import json
import signal

from tests.harness import ROOT, until

PLANS = ROOT / "config/plans"


def plan(cli, text):
    (cli.folder / "plan.yaml").write_text(text)
    return "plan.yaml"


def test_output_is_alone_on_stdout_and_the_timeline_shows_the_memo(served):
    file = plan(
        served,
        """
        inputs: {text: a, number: 1}
        steps:
          one:
            tool: t__echo
            args: {text: {$from: inputs, path: text}, number: {$from: inputs, path: number}}
        """,
    )
    assert "1 call, 0 from the memo" in served("run", file, "text=7", "number=7").stderr
    warm = served("run", file, "text=7", "number=7", env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(warm.stdout) == {"one": ["7", 7, None]}
    assert "1 call, 1 from the memo" in warm.stderr and "\\u" not in warm.stderr


def test_terminal_sees_live_progress(served):
    shown = served.on_terminal("run", plan(served, "steps: {doze: {tool: t__nap, args: {seconds: 1}}}"))
    assert "1 running: doze" in shown and "awake" in shown


def test_failed_run_exits_1_and_names_each_failed_item(served):
    file = plan(
        served, "steps: {bad: {tool: t__fail, for_each: [ouch, oops, oops], args: {why: {$from: item}}}}"
    )
    first, first_args, second, _ = served("run", file, status=1).stderr.splitlines()[-6:-2]
    assert first_args.startswith("  Arguments of bad[0]: ") and "ouch" in first_args
    assert first.startswith("bad[0]: ") and "ouch" in first
    assert second.startswith("bad[1] and 1 more: ") and "oops" in second


def test_invalid_plan_gives_the_line_of_every_problem(served):
    file = plan(served, "steps:\n  a: {tool: t__nope}\n  b:\n    tool: t__echo\n    after: [ghost]\n")
    lines = served("run", file, status=2).stderr.splitlines()
    assert [line.split()[0] for line in lines] == ["plan.yaml:2:", "plan.yaml:5:"]


def test_misspelt_or_missing_input_is_refused_before_any_write(served):
    file = plan(
        served,
        """
        inputs: {text: a}
        steps:
          save: {tool: files__write, args: {path: saved.txt, content: {$from: inputs, path: text}}}
          greet: {tool: t__echo, args: {text: {$from: inputs, path: who}}, after: [save]}
          spare: {tool: t__echo, args: {text: {$from: inputs, path: more, default: x}}}
          never: {tool: t__echo, args: {text: {$from: inputs, path: rare}}, when: false}
        """,
    )
    assert served("run", file, "txet=b", status=2).stderr.splitlines() == [
        "plan.yaml: The plan has no input 'txet'. Did you mean 'text'?",
        "plan.yaml: The input 'who' is missing. Pass it as NAME=VALUE.",
    ]
    assert not (served.folder / "saved.txt").exists()
    served("run", file, "who=me", "more=y")
    assert (served.folder / "saved.txt").read_text() == "a"


def test_step_that_would_fail_again_is_to_be_mended_not_just_resumed(served):
    steps = "{a: {tool: t__echo}, b: {tool: t__echo, args: {text: {$from: a, path: nope}}}}"
    assert served("run", plan(served, f"steps: {steps}"), status=1).stderr.endswith(" --steps FILE\n")


def test_bad_file_exits_2_and_starts_nothing(cli):
    for text in ("", "[1]", "steps: {a"):
        assert cli("run", plan(cli, text), status=2).stderr.startswith("plan.yaml:1:")
    cli("run", "missing.yaml", status=2)
    assert not (cli.folder / ".warmline").exists()


def test_ctrl_c_cancels_the_run(served):
    file = plan(served, "steps: {doze: {tool: t__nap, args: {seconds: 60, mark: running}}}")
    with served.spawn("run", file, "--json") as child:
        until((served.folder / "running").exists)
        child.send_signal(signal.SIGINT)
        assert json.loads(child.communicate()[0])["status"] == "cancelled"
    assert child.returncode == -signal.SIGINT


def test_example_plans_give_the_true_answers(served):
    for name, text in {"a.md": "one", "b.md": "two NEEDLE", "c.py": ""}.items():
        (served.folder / name).write_text(text)
    inputs = {"survey": ["word=NEEDLE"], "catalog": [], "digest": []}
    found = {name: served.json("run", PLANS / f"{name}.yaml", *inputs[name])["output"] for name in inputs}
    assert set(found) == {path.stem for path in PLANS.iterdir()}
    assert (found["survey"]["docs"], found["survey"]["code"]) == (2, 1)
    assert "two NEEDLE" in json.dumps(found["survey"]["mentions"])
    assert found["catalog"] == [{"files": 2}]
    assert (served.folder / "digest.txt").read_text() == "one\ntwo NEEDLE"


def test_script_runs_as_code_and_its_mistakes_are_shown_by_line(served):
    script = served.folder / "script.py"
    script.write_text("print('hi')\r\n(await t__echo(text='a', number=inputs['n']))[1] * 2\r\n", "utf-8-sig")
    done = served("run", "script.py", "n=21")
    assert json.loads(done.stdout) == 42
    assert "t__echo" in done.stderr and "hi" in done.stderr.splitlines()

    script.write_text("x = 1\nawait t__ecko()")
    assert "script.py:2: There is no tool 't__ecko'" in served("run", "script.py", status=2).stderr

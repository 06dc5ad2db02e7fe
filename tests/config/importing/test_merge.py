import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from warmline.base.errors import BadFile

ONE = {"s": {"command": "x", "args": ["-y"]}}
BLOCK = "  s:\n    command: x\n    args: [-y]\n"
FLOW = '"s": {"command": "x", "args": ["-y"]}'


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", f"servers:\n{BLOCK}"),
        ("# mine", f"# mine\nservers:\n{BLOCK}"),
        ("---\n", f"---\nservers:\n{BLOCK}"),
        ("drain: 1s  # short\n...\n", f"drain: 1s  # short\nservers:\n{BLOCK}...\n"),
        ("servers:  # none\ndrain: 1s\n", f"servers:  # none\n{BLOCK}drain: 1s\n"),
        ("servers:\n", f"servers:\n{BLOCK}"),
        ("servers: {} # none\n", f"servers: # none\n{BLOCK}"),
        ("servers: null\n", f"servers:\n{BLOCK}"),
        (
            "servers:\n  a: {python: a}\n    # of a\n\n# of drain\ndrain: 1s\n",
            f"servers:\n  a: {{python: a}}\n    # of a\n{BLOCK}\n# of drain\ndrain: 1s\n",
        ),
        (
            "servers:\n    a: &a {python: a}\n    b: *a\n",
            "servers:\n    a: &a {python: a}\n    b: *a\n    s:\n        command: x\n        args: [-y]\n",
        ),
        ("servers: {a: {python: a}}\n", f"servers: {{{FLOW}, a: {{python: a}}}}\n"),
        ('{\n\t"drain": 1\n}\n', f'{{\n\t"servers": {{{FLOW}}},\n\t"drain": 1\n}}\n'),
        ('{"servers": null}\n', f'{{"servers": {{{FLOW}}}}}\n'),
    ],
)
def test_config_keeps_its_comments_and_layout_and_a_second_import_changes_nothing(project, before, after):
    project.config.write_text(before)
    assert project.take(ONE).written
    assert not project.take(ONE).written
    assert project.config.read_text() == after
    assert project.servers["s"].args == ("-y",)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_config_keeps_its_encoding_line_endings_mode_and_link(project, encoding):
    (real := project.folder / "real.yaml").write_bytes("# é\r\n".encode(encoding))
    real.chmod(0o640)
    project.config.symlink_to(real)
    project.take(ONE)
    assert real.read_bytes() == f"# é\nservers:\n{BLOCK}".replace("\n", "\r\n").encode(encoding)
    assert real.stat().st_mode & 0o777 == 0o640


def test_config_that_is_bad_or_would_be_changed_through_an_alias_is_left_alone(project):
    for text in ("servrs: {}\n", "servers: &none {}\nmemo: *none\n"):
        project.config.write_text(text)
        with pytest.raises(BadFile, match=r"warmline\.yaml"):
            project.take(ONE)
        assert project.config.read_text() == text


def test_different_server_of_the_same_name_gets_a_number_once(project):
    project.take(ONE)
    outcomes = [project.one({"command": "y"}) for _ in range(2)]
    assert [(each.status, each.name) for each in outcomes] == [("added", "s-2"), ("present", "s-2")]
    assert project.servers["s"].command == "x"


def test_server_that_was_edited_since_is_neither_replaced_nor_doubled(project):
    project.config.write_text(text := "servers:\n  s: {command: x, env: {KEY: '${KEY:-}'}}\n")
    assert project.one({"command": "x", "env": {"KEY": "sk-0123456789"}}).status == "failed"
    assert project.config.read_text() == text


def test_names_become_legal_and_short(project):
    names = {
        "my_git-MCP": "my_git-MCP",
        "Café Menu (npx)": "Cafe-Menu-npx",
        "a__b_": "a_b",
        "warmline": "warmline-2",
        "天气": "server",
        "404": "404",
        "io.github.owner/mcp-server-sequential-thinking": "sequential-thinking",
        "awslabs.cost-explorer-analysis-mcp-server": "awslabs-cost-explorer",
        "x" * 40: "x" * 24,
        "x" * 41: "x" * 22 + "-2",
    }
    project.take({name: {"command": "x", "args": [name]} for name in names})
    assert {server.args[0]: name for name, server in project.servers.items()} == names


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "disabled": True},
        {"command": "x", "enabled": False},
        {"command": "uvx", "args": ["warmline[all]", "mcp"]},
        {"command": "python", "args": ["-m", "warmline", "mcp"]},
        {"url": "http://localhost:7420/mcp"},
    ],
)
def test_disabled_servers_and_warmline_itself_are_skipped(project, entry):
    assert project.one(entry).status == "skipped"
    assert not project.config.exists()


def test_secret_that_lands_in_a_readable_config_is_warned_of(project):
    project.config.touch()
    project.config.chmod(0o644)
    assert (
        "chmod 600"
        in project.take({"s": {"command": "x", "env": {"KEY": "${K:-sk-0123456789}"}}}).warnings[0]
    )


def test_imports_at_the_same_time_lose_nothing(project):
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: project.take({name: {"command": name}}, f"{name}.json"), "abcdef"))
    assert sorted(project.servers) == list("abcdef")


def test_config_in_json_stays_json(project):
    project.config = project.folder / "new/config.json"
    project.take(ONE)
    assert json.loads(project.config.read_text())["servers"]["s"]["args"] == ["-y"]


@settings(deadline=None, max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.text(" \t\r\n\x85\u2028\ufeff\x7f#:?-,[]{}'\"\\&*!|>%@=<~.01eé😀", max_size=8), max_size=4)
)
def test_any_text_reaches_the_server_as_it_was(project, args):
    for before in ("", "servers: {a: {python: a}}", "{}"):
        project.config.write_text(before)
        project.one({"command": "x", "args": args})
        assert project.servers["s"].args == tuple(args)

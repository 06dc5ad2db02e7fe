import json

import pytest

from tests.harness import until
from warmline.api.own_tools import own_tools
from warmline.base.caller import OWN_TOOLS
from warmline.base.errors import BadFile
from warmline.config.globs import dead_globs
from warmline.config.load import describe_dead, load
from warmline.dispatch.idle_rules import idle_in_config

SHOP = """
from warmline_tools import Server
server = Server("shop")
@server.tool
def refund(amount: int, lines: list[dict]): ...
@server.tool(effect="read")
def look(): ...
"""


def config(rules=None, own=None, grant=None, **server):
    servers = {"git": {"command": "git", "tools": own, **server}, "my crm, old": {"command": "crm"}}
    tokens = [{"token": "secret-token", "tools": ["*"] if grant is None else grant}]
    return {"servers": servers, "tools": rules, "http": {"tokens": tokens}}


@pytest.fixture
def problems(tmp_path):
    """What `check` refuses in a config that the daemon would take."""

    def of(settings):
        (path := tmp_path / "warmline.yaml").write_text(json.dumps(settings, indent=1))
        loaded = load(path)
        return describe_dead(loaded, [*dead_globs(loaded.settings), *idle_in_config(loaded.settings)])

    return of


DEAD = {
    "!git__*": "has no '!'",
    "gti__*": "Did you mean 'git'?",
    "mcp__git__log": "no server 'mcp'",
    "git": "Write 'git__*'",
    "git__": "Write 'git__*'",
    "git.*": "SERVER__TOOL",
    "refund": "'*__refund'",
    "git__.*": "knows only",
    "git__{log,diff}": "knows only",
    "git__log|git__diff": "knows only",
    "git__log ": "space",
    "": "empty",
    "warmline__cal": "Did you mean 'warmline__call'?",
}
ALIVE = [
    "*",
    "git*",
    "g?t__log",
    "[gh]it__*",
    "*__log",
    "git__a.*",
    "my crm, old__*",
    "warmline__*",
    "recall_*",
]


@pytest.mark.parametrize("glob", DEAD)
def test_dead_grant_fails_check_and_dead_deny_or_ask_stops_the_daemon_too(problems, glob):
    for harmless in (config(grant=[glob]), config({glob: {"timeout": 5}}), config(keeps=[glob])):
        [problem] = problems(harmless)
        assert DEAD[glob] in problem
    for key in ("deny", "ask"):
        with pytest.raises(BadFile, match=r"warmline.yaml:\d+: tools") as caught:
            problems(config({glob: {key: True}}))
        assert DEAD[glob] in caught.value.message


def test_glob_that_can_match_passes(problems):
    rules = {glob: {"deny": True} for glob in [*ALIVE, "my_crm__old__*"]}
    assert problems(config(rules, {"git_log": {"ask": True}, "[g]it__x": {"deny": True}}, ALIVE)) == []


def test_negation_stops_the_daemon_only_if_the_grant_gives_what_it_seems_to_withhold(problems):
    for wider in ("*", "git__*", "git__push"):
        with pytest.raises(BadFile, match=r"tools\[1\]: '!git__p\*' excludes nothing"):
            problems(config(grant=[wider, "!git__p*"]))
    assert len(problems(config(grant=["git__log", "!git__p*"]))) == 1


def test_problem_has_its_line_and_fix(problems, tmp_path):
    [problem] = problems(config(own={"git__log": {"timeout": 5}}))
    assert problem.startswith(f"{tmp_path}/warmline.yaml:6: servers.git.tools.git__log: ")
    assert problem.endswith("Write 'log'.")
    with pytest.raises(BadFile, match="Write 'push'"):
        problems(config(own={"git__push": {"deny": True}}))


@pytest.mark.parametrize(
    ("tool", "fix"),
    [
        ("revert", "Write 'git__revert'"),
        ("gti__revert", "Did you mean 'git'?"),
        ("git__*", "calls one tool"),
        ("git__", "is no tool"),
        ("warmline__cal", "Did you mean 'warmline__call'?"),
    ],
)
def test_undo_that_names_no_tool_fails_check(problems, tool, fix):
    rule = {"undo": {"tool": tool}}
    [problem] = problems(config(own={"commit": rule}))
    assert "servers.git.tools.commit.undo.tool: " in problem
    assert fix in problem
    assert len(problems(config({"git__commit": rule}))) == 1


def test_undo_may_name_a_tool_of_any_server(problems):
    for tool in ("git__revert", "my_crm__old__delete_1a2b", "warmline__run_plan"):
        assert problems(config(own={"commit": {"undo": {"tool": tool}}})) == []


def test_own_tools_are_all_known_to_the_config():
    assert {tool.full_name for tool in own_tools()} == OWN_TOOLS


def test_tools_that_a_server_has_listed_show_more(problems, daemon, tmp_path):
    def shop(own=None, rules=None, grant=("*",), **server):
        http = {"listen": "127.0.0.1:0", "tokens": [{"token": "secret-token", "tools": grant}]}
        return {
            "servers": {"shop": {"python": "shop.py", "tools": own, **server}},
            "tools": rules,
            "http": http,
        }

    (tmp_path / "shop.py").write_text(SHOP)
    typo = shop({"refnud": {"deny": True}})
    assert problems(typo) == []
    running = daemon(shop(grant=["gone__*"]))
    running.start().ask("tools.list")
    until(lambda: any("gone__*" in line.get("error", "") for line in running.log()))
    until(lambda: problems(typo))
    for settings, expected in [
        (typo, "Did you mean 'refund'?"),
        (shop(rules={"*__refnud": {"ask": True}}), "Did you mean 'shop__refund'?"),
        (shop(grant=["shop__refnud"]), "Did you mean 'shop__refund'?"),
        (shop({"refund": {"ask": "amuont > `100`"}}), "Did you mean 'amount'?"),
        (shop({"refund": {"deny": 'amount == "all"'}}), "names 'all'"),
        (shop(rules={"shop__*": {"deny": "length(rows[?a]) > `1`"}}), "names 'rows'"),
        (shop({"look": {"ask": "writes"}}), "only reads"),
        (shop({"refund": {"undo": {"tool": "shop__lok"}}}), "Did you mean 'shop__look'?"),
    ]:
        [problem] = problems(settings)
        assert expected in problem
    sound = {"*": {"ask": "max_by(lines[?price > `1`], &price).price > amount"}, "l*": {"deny": "writes"}}
    sound["refund"] = {"undo": {"tool": "shop__look"}}
    assert problems(shop(sound, {"*": {"ask": "writes"}}, ["shop__look"])) == []
    assert problems(shop({"refnud": {"deny": True}}, args=["other"])) == []

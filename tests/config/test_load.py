import re
import sys
from pathlib import Path

import pytest
from msgspec import structs

from tests.harness import ROOT
from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.locate import locate
from warmline.config import settings
from warmline.config.load import load, parse_rule, parse_server, warnings
from warmline.config.settings import PoolSize, Retry, Rule, Settings


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "w.yaml").write_text(text)
        return load(tmp_path / "w.yaml")

    return read


@pytest.fixture
def server(read):
    return lambda text: read(f"servers:\n  s: {text}").settings.servers["s"]


def defaults(config):
    place = locate(config.path)
    return Settings(state_dir=place.state_dir, socket=place.socket, servers=config.settings.servers)


@pytest.mark.parametrize("text", ["", "# nothing\n", "{}", "servers:\nmemo:\nstate_dir:\nsocket: ~"])
def test_every_key_is_optional(read, text):
    config = read(text)
    assert (config.settings, config.settings.servers) == (defaults(config), {})


def test_missing_user_config_is_empty(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load().settings.servers == {}


def test_example_loads_and_shows_the_true_defaults():
    config = load(ROOT / "config/warmline.yaml")
    assert config.settings == defaults(config)
    assert config.settings.servers["crm"].tools["get_*"] == Rule(
        effect="read", ttl=30, retry=Retry(attempts=5)
    )


def test_manual_names_every_key_and_its_example_loads(read):
    page = (ROOT / "docs/configuration.md").read_text()
    limits = (ROOT / "docs/limits.md").read_text()
    sections = [each for each in settings.Section.__subclasses__() if each.__module__ == settings.__name__]
    keys = {field.name for section in sections for field in structs.fields(section)}
    assert keys - set(re.findall(r"(?<=[`.])\w+(?=[`.])", page + limits)) == set()
    assert read(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]).settings.servers


def test_paths_start_at_the_file(server, tmp_path):
    assert server("{command: bin/x}").command == str(tmp_path / "bin/x")
    assert server("{command: x}").command == "x"
    assert server("{python: mine.py}").python == str(tmp_path / "mine.py")
    assert server("{python: pkg.mine}").python == "pkg.mine"
    assert server("{command: x}").cwd == tmp_path
    assert server("{command: x, watch: src}").watch == (tmp_path / "src",)


def test_numbers_reach_a_program_as_they_were_spelled(server, read):
    found = server("{command: x, args: [1.10, 007, 1e3, True], env: {A: 0x10}}")
    assert (found.args, found.env) == (("1.10", "007", "1e3", "True"), {"A": "0x10"})
    assert read('{"servers": {"s": {"command": "x", "args": [1.10]}}}').settings.servers["s"].args == (
        "1.10",
    )


def test_count_may_have_its_digits_grouped(read):
    assert read("limits: {steps: 200_000}").settings.limits.steps == 200_000


def test_pool_max_follows_min(server):
    assert server("{command: x, pool: {min: 3}}").pool == PoolSize(min=3, max=3)
    assert server("{command: x, pool: {min: 0}}").pool == PoolSize(min=0, max=1)


def test_variables(server, monkeypatch):
    for name, value in {"N": "8", "EMPTY": "", "TRICKY": "${N}: [x"}.items():
        monkeypatch.setenv(name, value)
    args = '["a${N}b", "${EMPTY}", "${EMPTY:-d}", "${WARMLINE_UNSET:-}", "$${N}", "$N $$", "${TRICKY}"]'
    found = server(f'{{command: x, concurrency: "${{N}}", args: {args}}}')
    assert (found.concurrency, found.args) == (8, ("a8b", "", "d", "", "${N}", "$N $$", "${N}: [x"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "s: .*one of url, command, python"),
        ("{command: x, url: 'ws://h'}", "url: .*only one"),
        ("{command: x, headers: {A: b}}", "headers: This goes with url"),
        ("{url: 'ws://h', args: [a]}", "args: This goes with command or python"),
        ("{url: 'ws://h', ca_file: a.pem}", "ca_file: .*wss://"),
        ("{url: 'ftp://h'}", "url: .*ws:// or wss://"),
        ("{url: 'ws://h:port'}", "url: .*not a valid URL"),
        ("{url: 'ws://'}", "url: .*not a valid URL"),
        ("{url: 'ws://h', headers: {A: \"b\\r\\nC: d\"}}", "headers.A: .*line break"),
        ("{url: 'ws://h', headers: {A B: c}}", "not a header's name"),
        ("{command: ''}", "command: This is empty"),
        ("{command: [x, y]}", "command: Expected text"),
        ("{python: 'mine.py --fast'}", "python: .*Arguments go in args"),
        ("{command: x, args: --a b}", "args: .*one item for each argument"),
        ('{command: x, args: ["a\\0"]}', r"args\[0\]: .*NUL"),
        ("{command: x, env: {A: }}", "env.A: Expected text"),
        ("{command: x, pool: {min: 3, max: 2}}", "pool.max: .*at least 3"),
        ("{command: x, start_timeout: 0}", "start_timeout: .*above 0"),
        ("{command: x, tools: {t: {timeout: 0s}}}", "t.timeout: .*above 0"),
        ("{command: x, tools: {t: {effect: write, ttl: 1}}}", "t.ttl: .*nothing is memoized"),
        ("{command: x, tools: {t: {effect: raed}}}", "Did you mean 'read'"),
        ("{command: '${WARMLINE_UNSET}'}", "WARMLINE_UNSET is not set"),
        ("{command: '${A:-${B}}'}", "does not begin a variable"),
    ],
)
def test_bad_server_gets_one_message_with_the_fix(server, text, message):
    with pytest.raises(BadFile, match=rf"\A\S*w\.yaml:2: servers\..*{message}.*\Z"):
        server(text)


@pytest.mark.parametrize("name", ["a__b", "a_", "warmline", "", "a\nb"])
def test_bad_server_name(name):
    with pytest.raises(InvalidRequest, match="Rename"):
        parse_server(name, {"command": "x"}, Path("/"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- a", "A config is a mapping"),
        ("state_dir: [a]", "state_dir: Expected a path"),
        ("state_dir: ''", "state_dir: A path cannot be empty"),
        ("{state_dir: '${WARMLINE_UNSET}', socket: s}", "state_dir: .*is not set"),
    ],
)
def test_bad_top_level(read, text, message):
    with pytest.raises(BadFile, match=rf"\A\S*w\.yaml:1: {message}.*\Z"):
        read(text)


def test_all_problems_come_at_once_in_the_files_order(read):
    with pytest.raises(BadFile) as caught:
        read(f"servers:\n  a:\n    url: h\n    pol: 1\ndrain: ${{WARMLINE_UNSET}}\nsocket: {'s' * 200}")
    found = re.findall(r"w\.yaml:(\d): (\S+):", caught.value.message)
    assert found == [("3", "servers.a.url"), ("4", "servers.a.pol"), ("5", "drain"), ("6", "socket")]


def test_secrets_are_found_wherever_they_are_put(read, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "from-variable")
    config = read("""
        servers:
          auth:
            url: wss://me:pass%40word@host/?key=in-query&v=1
            headers: {Authorization: Bearer in-header}
          b:
            command: program
            args: [--api-key, after-flag, --token=in-flag, --root, ordinary, "x${MY_TOKEN}"]
            env: {API_KEY: 12345678, GIT_AUTHOR_NAME: Somebody, DB: "postgres://u:in-dsn@h", SECRET: short}
    """)
    assert config.secrets == {
        *("pass%40word", "pass@word", "in-query", "Bearer in-header", "in-header"),
        *("after-flag", "in-flag", "from-variable", "12345678", "in-dsn"),
    }


@pytest.mark.parametrize(
    "text",
    [
        "{url: 'ftp://u:hunter22@h'}",
        "{url: 'ws://u:hunter22'}",
        "{url: 'ws://h', headers: {Authorization:Bearer hunter22}}",
        "{command: x, env: {TOKEN=hunter22}}",
        "{command: x, env: {TOKEN: *hunter22}}",
        "{command: x, env: {TOKEN: !hunter22 }}",
        "{command: x, env: {TOKEN: !hunter22!x }}",
        "{command: x, args: --token hunter22, start_timeout: hunter22}",
        "{command: x, env: {TOKEN: 'hunter22}}",
    ],
)
def test_errors_never_quote_a_secret(server, text):
    with pytest.raises(BadFile) as caught:
        server(text)
    assert "hunter22" not in caught.value.message


def test_added_server_is_read_as_the_config_would(server, tmp_path, monkeypatch):
    monkeypatch.setenv("T", "hunter22")
    added, secrets = parse_server("my server.1", {"python": "a.py", "env": {"TOKEN": "${T}"}}, tmp_path)
    assert (added, secrets) == (server("{python: a.py, env: {TOKEN: hunter22}}"), {"hunter22"})


def test_tools_policy_may_hold_unknown_keys_and_cannot_read_the_environment():
    policy = {"effect": "read", "new": 1, "retry": {"new": 1}, "cache_version": "${HOME}"}
    assert parse_rule(policy) == Rule(effect="read", retry=Retry(), cache_version="${HOME}")
    with pytest.raises(InvalidRequest, match="effect"):
        parse_rule({"effect": "harmless"})


def test_warnings_name_what_this_machine_lacks(read):
    config = read(f"""servers:
      a: {{command: no-such-program, cwd: gone}}
      b: {{python: gone.py, watch: [., gone]}}
      c: {{command: '{sys.executable}'}}
    """)
    assert [line.split(": ")[0] for line in warnings(config)] == [
        "servers.a.command (w.yaml:2)",
        "servers.a.cwd (w.yaml:2)",
        "servers.b.python (w.yaml:3)",
        "servers.b.watch (w.yaml:3)",
    ]

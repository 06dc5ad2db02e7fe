"""The examples in the README and the manual are true: they parse, and those that stand alone run."""

import ast
import json
import re
import shlex
import sys
from contextlib import closing

import click
import pytest

from tests.manual import BLOCKS, FENCE, PAGES, Reader, example
from warmline import cli
from warmline.base.documents import read_document
from warmline.config.load import load
from warmline.runs.plans import plan


def each_block(language):
    blocks = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=lambda block: f"{block.page}:{block.line}")


@each_block("yaml")
def test_yaml_is_a_config_or_a_plan(block, tmp_path, monkeypatch):
    for name in re.findall(r"\$\{(\w+)", block.text):
        monkeypatch.setenv(name, f"a-long-enough-value-for-{name}")
    (tmp_path / ".env").touch()
    (path := tmp_path / "example.yaml").write_text(block.text)
    if "steps" in (value := read_document(path).value):
        plan.parse(value, 100, findings := plan.Findings())
        findings.raise_any()
    else:
        load(path)


@each_block("python")
def test_python_compiles(block):
    compile(block.text, block.page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


@each_block("json")
def test_json_parses(block):
    json.loads(block.text)


def commands(text):
    """The words after each `warmline` that starts a command, in a shell block or in backticks."""
    shell = "\n".join(body for language, body in FENCE.findall(text) if language in ("sh", "console"))
    lines = re.findall(r"(?:^ *(?:\$ )?|\| )warmline ([^|>\n]*)", shell, re.MULTILINE)
    lines += re.findall(r"`warmline ([^`]*)`", FENCE.sub("", text))
    return [shlex.split(line, comments=True) for line in lines]


def unknown_words(words):
    command, context = cli._warmline, click.Context(cli._warmline)
    options = {"-h", "--help", "--version"}
    for previous, word in zip(["", *words], words, strict=False):
        if word.startswith("-"):
            if word.partition("=")[0] not in options:
                yield word
        elif isinstance(command, click.Group) and not word.isupper() and not previous.startswith("-"):
            if (command := command.get_command(context, word)) is None:
                yield word
                return
            options |= {name for param in command.params for name in (*param.opts, *param.secondary_opts)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_options_exist(page):
    # `warmline backup 2` is the first line of a backup file.
    lines = [words for words in commands(page.read_text()) if words != ["backup", "2"]]

    assert [words for words in lines if any(unknown_words(words))] == []


def test_wrong_command_and_wrong_option_are_noticed():
    lines = commands("`warmline runs shew`, or\n```sh\ncat x | warmline call t --jsno > y  # --no\n```\n")

    assert [list(unknown_words(words)) for words in lines] == [["--jsno"], ["shew"]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_to_one_of_its_headings(page):
    for name, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", FENCE.sub("", page.read_text())):
        path = page.parent / name if name else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


@pytest.fixture
def reader(tmp_path):
    with closing(Reader(tmp_path)) as reader:
        yield reader


@pytest.mark.slow
def test_readme_runs_from_top_to_bottom(reader):
    assert "README.md" in reader.shell(example("README.md", "warmline init"))
    greeting = reader.folder / "hello.txt"
    assert reader.python(example("README.md", "warmline.connect")) == "['README.md']\n"
    assert greeting.read_text() == "Hello."
    greeting.unlink()
    reader.python(example("README.md", "warmline.connect"))
    assert not greeting.exists()

    theirs = {"command": sys.executable, "args": ["-m", "warmline_tools.files", "."]}
    reader.write(".cursor/mcp.json", json.dumps({"mcpServers": {"theirs": theirs}}))
    assert "mcpServers" in reader.shell(example("README.md", "warmline import"))
    assert "theirs" in (reader.folder / ".config/warmline/warmline.yaml").read_text()


CONNECT = "import warmline; wl = warmline.connect()"
MODEL = """
from types import SimpleNamespace as Has
call = {"name": "git__git_log", "arguments": '{"repo_path": "."}'}
replies = [{"tool_calls": [{"id": "c", "type": "function", "function": call}]}, {"content": "Done."}]
def create(model, messages, tools):
    print(messages[-1])
    return Has(choices=[Has(message={"role": "assistant", **replies.pop(0)})])
MODEL, llm = "model", Has(chat=Has(completions=Has(create=create)))
"""


@pytest.mark.slow
def test_manual_runs_on_the_config_that_it_shows(reader):
    reader.write("warmline.yaml", example("configuration.md", "servers:") + "memory: {embeddings: off}\n")
    reader.write("plan.yaml", example("plans.md", "steps:"))
    reader.write("docs/page.md", "A page.\n")

    reader.shell(example("cli.md", "warmline call files__read"))
    assert (reader.folder / "copy.md").read_text() == "Hello.\n"
    assert (reader.folder / "all.txt").read_text() == "All pages:\nA page.\n"
    assert reader.python(example("python.md", "git__git_status")).startswith("succeeded")
    assert "First" in reader.python(CONNECT, MODEL, example("sessions.md", "chat.run_tools"))
    assert "never_written" in reader.shell(example("sessions.md", "warmline sessions explain"))

    claims = re.sub(r"(?m)^(.*\.text) +# (\w+)$", r'assert \1 == "\2"', example("memory.md", "memory.store"))
    reader.python(CONNECT, claims)

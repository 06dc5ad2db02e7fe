"""The tutorial and each guide work when they are followed from top to bottom."""

import json
import re
import subprocess
import sys
from contextlib import closing

import pytest

import warmline
from tests import stubs
from tests.harness import until
from tests.manual import BLOCKS, Reader, example

pytestmark = pytest.mark.slow

FILE_NAME = re.compile(r"# (\w+\.\w+)\n")


class Follower(Reader):
    """Saves each block whose first line names a file, and types each `console` block."""

    background = None

    def save(self, page):
        for block in BLOCKS:
            if block.page == page and (named := FILE_NAME.match(block.text)):
                self.write(named[1], block.text)

    def follow(self, page):
        self.save(page)
        for block in BLOCKS:
            if block.page == page and block.language == "console":
                for entry in re.split(r"(?m)^\$ ", block.text)[1:]:
                    command, _, shown = entry.partition("\n")
                    expect(self.type(command), shown)

    def type(self, command):
        if command.endswith("&"):
            self.background = subprocess.Popen(
                ["sh", "-c", "exec " + command.removesuffix("&")], cwd=self.folder, env=self.env
            )
            until(self.open_questions, "a question")
            until(lambda: len(self.refunds()) == 2, "the small refund")
            return ""
        if command == "wait":
            assert self.background.wait(60) == 0
            return ""
        if command.endswith(" ID"):
            [question] = self.open_questions()
            command = command.replace("ID", question.question)
        return self.shell(command)

    def connect(self, **options):
        return warmline.connect(config=self.folder / "warmline.yaml", **options)

    def open_questions(self):
        with self.connect() as wl:
            return wl.questions.list()

    def refunds(self):
        return (self.folder / "refunds.txt").read_text().splitlines()

    def close(self):
        if self.background:
            self.background.kill()
            self.background.wait()
        super().close()


def expect(printed, shown):
    """Spacing does not count, and `...` stands for any text. Output that is not shown is not checked."""
    parts = ["".join(part.split()) for part in shown.split("...")]
    pattern = ".*".join(map(re.escape, parts))
    assert not shown or re.fullmatch(pattern, "".join(printed.split())), printed


@pytest.fixture
def reader(tmp_path):
    with closing(Follower(tmp_path)) as reader:
        yield reader


def test_tutorial(reader):
    reader.follow("tutorial.md")
    assert len(reader.refunds()) == 3


def test_coding_assistant(reader):
    reader.write(".cursor/mcp.json", example("assistant.md", "mcpServers"))
    for project, message in [("website", "Add the home page"), ("billing", "Add invoices")]:
        commit = f"git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m '{message}'"
        reader.shell(f"git init -q {project}; cd {project}; {commit}")
    reader.follow("assistant.md")

    without_hosted_server = example("assistant.md", "git_reset").partition("  tracker:")[0]
    reader.write(".config/warmline/warmline.yaml", without_hosted_server)
    tools = reader.shell("warmline reload >&2; warmline tools --json")
    assert "git__git_commit" in tools
    assert "git__git_reset" not in tools


def test_production_agent(reader):
    reader.save("tutorial.md")
    reader.save("production.md")
    tokens = {name: f"{name}-0123456789abcdef" for name in ("ACME_AGENT", "ACME_STAFF", "GLOBEX_AGENT")}
    reader.write(".env", "".join(f"{name}={value}\n" for name, value in tokens.items()))
    config = (reader.folder / "warmline.yaml").read_text()
    reader.write("warmline.yaml", config.replace(":7420", ":0"))
    url = json.loads(reader.shell("warmline start >&2; warmline status --json"))["url"]

    with closing(stubs.Scripted()) as model:
        refund = ("shop__refund", {"order": "A-2", "amount": 480})
        model.replies = [stubs.completion(calls=[refund]), stubs.completion("It is refunded.")]
        reader.env |= tokens | {"WARMLINE_URL": url, "MODEL": "m"}
        reader.env |= {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": stubs.KEY}
        command = [sys.executable, "staff.py"]
        with subprocess.Popen(command, cwd=reader.folder, env=reader.env, stdin=subprocess.PIPE) as staff:
            try:
                staff.stdin.write(b"y\n")
                staff.stdin.flush()
                assert reader.run(sys.executable, "agent.py") == "It is refunded.\n"
            finally:
                staff.kill()
    assert reader.refunds() == ["A-2 480"]
    shown = reader.shell("warmline status; warmline calls 2>&1")
    assert f"HTTP: {url}\n" in shown
    assert "No calls in this namespace. Choose one with --namespace: acme, default." in shown


LANGCHAIN_MODEL = """
from langchain_core.language_models.fake_chat_models import FakeMessagesListChatModel
from langchain_core.messages import AIMessage
class Model(FakeMessagesListChatModel):
    def bind_tools(self, tools, **options):
        return self
call = {"name": "shop__refund", "args": {"order": "A-1", "amount": 30}, "id": "1"}
model = Model(responses=[AIMessage("", tool_calls=[call]), AIMessage("Done.")])
"""
AGENTS_MODEL = """
from agents.testing import ScriptedModel, assistant_message, function_call
call = function_call("shop__refund", {"order": "A-3", "amount": 45}, call_id="1")
model = ScriptedModel([[call], [assistant_message("Done.")]])
"""


def test_frameworks(reader):
    reader.save("tutorial.md")
    reader.env |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1"}
    langchain = example("framework.md", "create_agent")
    agents = example("framework.md", "Runner")

    assert reader.python(LANGCHAIN_MODEL, langchain, langchain, AGENTS_MODEL, agents) == "Done.\n" * 3
    assert reader.refunds() == ["A-1 30", "A-3 45"]


def test_testing_an_agent(reader):
    reader.save("tutorial.md")
    reader.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    reader.env.pop("PYTEST_ADDOPTS", None)
    reader.follow("testing.md")
    assert not (reader.folder / "refunds.txt").exists()

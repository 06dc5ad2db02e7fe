"""Agents that are killed with SIGKILL and run again."""

import os
import runpy
import signal
import subprocess
import sys
from contextlib import closing
from functools import partial
from itertools import count
from textwrap import dedent

import pytest

import warmline
from tests.chaos import agents
from tests.chaos.agent_storm import AGENTS, AgentStorm
from tests.chaos.agents import COUNT, PAY, Conversation, receipts
from tests.harness import ROOT, Daemon, until
from warmline.client.frameworks.toolset import Toolset
from warmline.client.transport.blocking_link import BlockingLink

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def socket(tmp_path_factory):
    with closing(Daemon(tmp_path_factory.mktemp("agents"), {"servers": agents.SERVERS}, fork=True)) as daemon:
        daemon.start().ask("tools.list")
        yield daemon.socket


def send_with(key):
    """Put that key, or none, in the place of each that the adapters derive."""
    params = Toolset._params
    Toolset._params = lambda self, tool, args, _: params(self, tool, args, key)


def die_at(point):
    """The points are before and after each request to the daemon."""
    points = count()
    perform = BlockingLink.perform

    def pass_point():
        if next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def perform_between_points(self, request):
        pass_point()
        result = perform(self, request)
        pass_point()
        return result

    BlockingLink.perform = perform_between_points


def run_script(path, conversation):
    os.chdir(conversation.folder)
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("agent", AGENTS)
def test_storm_repeats_no_write_and_swallows_no_call(socket, tmp_path, agent):
    counts = AgentStorm(socket, tmp_path, agent, seed=1).run(kills=4)

    assert (counts["repeated writes"], counts["swallowed calls"]) == (0, 0)
    assert counts["kills during a write"] and counts["writes made once"] == len(receipts(tmp_path))


@pytest.mark.parametrize("agent", [agents.langgraph, agents.agents_sdk])
@pytest.mark.parametrize(("key", "fault"), [(None, "repeated writes"), ("constant", "swallowed calls")])
def test_storm_notices_bad_keys(socket, tmp_path, agent, key, fault):
    prepare = partial(send_with, key and f"{key}/{tmp_path.name}")

    assert AgentStorm(socket, tmp_path, agent, seed=1, prepare=prepare).run(kills=1)[fault] > 0


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize("agent", [agents.langgraph, agents.agents_sdk])
def test_agent_killed_during_a_write_gets_its_receipt(socket, tmp_path, agent, awaited):
    # The checkpointer is slow, so a write that did not wait for it would come back as a new call.
    conversation = Conversation(socket, tmp_path, [[PAY]], awaited=awaited, checkpoint_delay=0.1)
    (tmp_path / "hold").touch()
    with agents.running(agent, conversation):
        paid = until(lambda: receipts(tmp_path), "the payment")
    (tmp_path / "hold").unlink()

    assert agents.finish(agent, conversation) == paid == receipts(tmp_path)


def test_documented_loop_carries_on_from_every_point(socket, tmp_path):
    for point in count():
        conversation = Conversation(socket, tmp_path, [[PAY], [PAY, COUNT]], name=str(point))
        before = len(receipts(tmp_path))
        with agents.running(agents.loop, conversation, partial(die_at, point)) as process:
            process.join(60)
        assert process.exitcode in (0, -signal.SIGKILL)

        # The loop's model checks each history that it is shown.
        assert agents.loop(conversation) == [*receipts(tmp_path)[before:], str(before + 2)]
        if process.exitcode == 0:
            break
    assert point > 20


def test_manual_and_the_example_show_the_loop_that_is_tested():
    loop = agents.documented_loop("sessions.md")
    lines = (ROOT / "examples/agent_loop.py").read_text().splitlines(keepends=True)
    example = dedent("".join(line for line in lines if line.startswith("    ") and "# " not in line))

    assert loop in example


def test_hand_off_example_that_is_killed_again_and_again_doubles_nothing(daemon, tmp_path):
    (tmp_path / "a.py").touch()
    served = daemon({"servers": {"files": {"python": "warmline_tools.files"}}})
    served.start()
    example = ROOT / "examples/handoff.py"
    parent = partial(run_script, example)

    with warmline.connect(socket=served.socket) as wl:
        # Each life makes one request more than the last, on what the earlier ones left.
        for point in count(1, 2):
            with agents.running(parent, Conversation(None, tmp_path, []), partial(die_at, point)) as process:
                process.join(60)
            assert process.exitcode in (0, -signal.SIGKILL)
            if process.exitcode == 0:
                break
        printed = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True)
        assert [line.split(": ")[-1] for line in printed.splitlines()[:2]] == ["1", "0"]
        assert len(wl.session("survey").history().messages) == 3

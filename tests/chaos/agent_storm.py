"""Kill agents again and again, under each framework, and hold what their models were told against the ledger.

    python -m tests.chaos.agent_storm [--kills 200] [--seed 0]

All payments have the same arguments, and half of the models reuse their call ids, so that only a call's place
tells a new one from a repeat. A seed fixes the scripts and the moments. The machine's timing does the rest.
"""

import argparse
import random
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from tests.chaos import agents
from tests.chaos.agents import COUNT, PAY, Conversation, receipts
from tests.harness import Daemon, until

AGENTS = (agents.langgraph, agents.agents_sdk, agents.loop)
MOMENTS = ("during a write", "soon after a write", "soon after the start")
KILLS_IN_A_CONVERSATION = 3
FAULTS = ("repeated writes", "swallowed calls")


class AgentStorm:
    """`prepare` is called in each of the agent's processes."""

    def __init__(self, socket, folder, agent, seed, prepare=None):
        self.socket = socket
        self.folder = folder
        self.agent = agent
        self.prepare = prepare
        self.rng = random.Random(seed)
        self.counts = Counter(dict.fromkeys(FAULTS, 0))
        (folder / "ledger").touch()

    def run(self, kills):
        while self.counts["kills"] < kills:
            conversation = self._new_conversation()
            before = len(receipts(self.folder))
            # The moments take turns, so that even a short storm has each.
            for number in range(KILLS_IN_A_CONVERSATION):
                self._kill(conversation, MOMENTS[(number + self.counts["conversations"]) % len(MOMENTS)])
            told = agents.finish(self.agent, conversation, self.prepare)
            self._audit(conversation, told, receipts(self.folder)[before:])
        return self.counts

    def _new_conversation(self):
        turns = self.rng.choices([[PAY], [PAY], [PAY, PAY], [COUNT, PAY]], k=self.rng.randint(3, 6))
        return Conversation(
            self.socket,
            self.folder,
            turns,
            name=str(self.counts["conversations"]),
            reuses_ids=self.rng.random() < 0.5,
            awaited=self.rng.random() < 0.5,
            checkpoint_delay=self.rng.choice([0, 0.02]),
        )

    def _kill(self, conversation, moment):
        hold = self.folder / "hold"
        started = conversation.file("started")
        started.unlink(missing_ok=True)
        # The hold may catch the last life's payment, and then no new one comes.
        held = self.folder / "held"
        held.unlink(missing_ok=True)
        paid = receipts(self.folder)
        delay = self.rng.uniform(0, 0.15 if moment == "soon after the start" else 0.02)
        if moment == "during a write":
            hold.touch()
        with agents.running(self.agent, conversation, self.prepare) as process:
            until(lambda: started.exists() or not process.is_alive(), "the agent to start")
            if moment != "soon after the start":
                until(
                    lambda: receipts(self.folder) != paid or held.exists() or not process.is_alive(),
                    "a payment",
                )
            time.sleep(delay)
        hold.unlink(missing_ok=True)
        assert process.exitcode <= 0, "the agent failed"
        if process.exitcode < 0:
            self.counts.update(["kills", f"kills {moment}"])

    def _audit(self, conversation, told, paid):
        """The daemon stays up, so each call has a receipt of its own, and each receipt has its call."""
        tools = [tool for turn in conversation.turns for tool in turn]
        answers = [text for tool, text in zip(tools, told, strict=True) if tool == PAY]
        confirmed = len(set(answers) & set(paid))
        self.counts["conversations"] += 1
        self.counts["writes made once"] += confirmed
        self.counts["repeated writes"] += len(paid) - confirmed
        self.counts["swallowed calls"] += len(answers) - confirmed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=200, help="of each agent")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, closing(Daemon(root, {"servers": agents.SERVERS})) as daemon:
        daemon.start().ask("tools.list")
        for agent in AGENTS:
            folder = Path(root, agent.__name__)
            folder.mkdir()
            counts = AgentStorm(daemon.socket, folder, agent, options.seed).run(options.kills)
            print(agent.__name__)
            for what, number in sorted(counts.items()):
                print(f"{number:>7,}  {what}")
            assert not any(counts[fault] for fault in FAULTS), "a write was repeated, or a call swallowed"
    print("No agent repeated a write, and no new call was swallowed.")


if __name__ == "__main__":
    main()

"""Kill a real daemon again and again while clients work, then audit the tool's ledger.

    python -m tests.chaos.storm [--kills 500] [--seed 0] [--daemons 4]

A seed fixes the plans and how much work comes before each kill. The machine's timing does the rest.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

from tests.chaos.clients import UNDO_OF, CodeClient, KeyClient, RunClient
from tests.chaos.ledger import UNDOS, Ledger
from tests.harness import Daemon, alive, until

BANK = {"command": sys.executable, "args": ["-S", str(Path(__file__).with_name("bank.py"))], "cwd": "."}
UNDO_ARGS = {"name": {"$from": "args", "path": "name"}, "saw": {"$from": "result"}}
RULES = {tool: {"undo": {"tool": f"bank__{undo}", "args": UNDO_ARGS}} for tool, undo in UNDO_OF.items()}
"""The undos of code, which has none of its own."""
FATES = ("stand", "fail", "revoked", "keyed")
LEDGER_BYTES_IN_A_LIFE = 20_000
"""At most: about 40 calls, so that a run meets a few kills."""


class Storm:
    """One client of each fate is always at work, by turns on a plan and on code.

    A broken promise is an `AssertionError`. An `aimed` kill waits for a call in flight. A short storm and
    half of a long one need that, or chance could make most miss.
    """

    def __init__(self, folder, seed, *, aimed=False):
        self.seed, self.rng, self.aimed = seed, random.Random(seed), aimed
        self.daemon, self.ledger = (
            Daemon(folder, {"servers": {"bank": BANK | {"tools": RULES}}}),
            Ledger(folder),
        )
        self.numbers = {fate: count() for fate in FATES}
        self.clients, self.counts = [], Counter()
        self.current = {fate: self._new_client(fate) for fate in FATES}

    def run(self, kills):
        with ThreadPoolExecutor(len(FATES)) as threads:
            try:
                for _ in range(kills):
                    self._live_and_die(threads)
                self._finish_and_audit()
            finally:
                self.daemon.close()
        assert [line for line in self.daemon.log() if line["level"] == "error"] == []
        return sum((client.counts for client in self.clients), self.counts)

    def _new_client(self, fate):
        number = next(self.numbers[fate])
        name = f"{fate}-{number}"
        rng = random.Random(f"{self.seed}/{name}")
        if fate == "keyed":
            client = KeyClient(name, rng, self.ledger)
        elif (number + FATES.index(fate)) % 2:
            client = CodeClient(name, fate, rng, self.ledger)
        else:
            client = RunClient(name, fate, rng, self.ledger)
        self.clients.append(client)
        return client

    def _work(self, fate, line):
        try:
            while True:
                self.current[fate].drive(line)
                self.current[fate] = self._new_client(fate)
        except ConnectionError:
            return

    def _live_and_die(self, threads):
        self.daemon.start()
        lines = {fate: self.daemon.connect() for fate in FATES}
        work = [threads.submit(self._work, fate, line) for fate, line in lines.items()]
        enough = self.rng.randint(1, LEDGER_BYTES_IN_A_LIFE)
        try:
            self._wait_for(1, work)
            servers = psutil.Process(self.daemon.process.pid).children(recursive=True)
            self._wait_for(enough, work)
            time.sleep(self.rng.uniform(0, 0.005))
            if self.aimed:
                until(
                    lambda: self.ledger.ends_with_an_arrival() or any(each.done() for each in work), "a call"
                )
            assert self.daemon.process.poll() is None, "the daemon died by itself"
        finally:
            self.daemon.process.kill()
        killed_at = self.ledger.unread_bytes()
        # Left alone, a server has time to finish most calls, so that they did take effect.
        for server in servers if self.rng.random() < 0.5 else ():
            with suppress(psutil.NoSuchProcess):
                server.kill()
        for each in work:
            each.result()
        caught = self._end_life(servers, killed_at)
        self.counts.update({"kills", *(["kills with a call in flight"] if caught else [])})
        self.counts.update({f"kills during {_activity(tool, name)}" for tool, name in caught})

    def _wait_for(self, size, work):
        until(lambda: self.ledger.unread_bytes() >= size or any(each.done() for each in work), "calls")

    def _end_life(self, servers, killed_at):
        self.daemon.process.wait()
        # Until then the ledger could still change under a verdict.
        until(lambda: not any(alive(server.pid) for server in servers), "the server to end")
        while self.daemon.lines:
            self.daemon.lines.pop().close()
        return self.ledger.end_life(killed_at)

    def _finish_and_audit(self):
        line = self.daemon.start()
        for client in self.current.values():
            client.drive(line)
        servers = psutil.Process(self.daemon.process.pid).children(recursive=True)
        self.daemon.kill()
        self._end_life(servers, 0)
        line = self.daemon.start()
        for client in self.clients:
            client.audit(line)
        assert self.ledger.unread_bytes() == 0, "something that had ended was sent again"


def _activity(tool, name):
    if tool in UNDOS:
        return "an undo of on_error" if name.startswith("fail") else "an undo of runs.rollback"
    return "a keyed call" if name.startswith("keyed") else "a step"


def weather(seed, kills):
    with tempfile.TemporaryDirectory() as folder:
        return Storm(Path(folder), seed, aimed=seed % 2 == 0).run(kills)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--daemons", type=int, default=4, help="how many share the kills, side by side")
    options = parser.parse_args()
    shares = [len(range(n, options.kills, options.daemons)) for n in range(options.daemons)]
    with ProcessPoolExecutor(options.daemons) as processes:
        counts = sum(processes.map(weather, count(options.seed), shares), Counter())
    for what, number in sorted(counts.items()):
        print(f"{number:>7,}  {what}")
    assert counts["kills with a call in flight"] > counts["kills"] / 2, "too many kills met an idle daemon"
    print("No write was repeated, and no acknowledged result was lost.")


if __name__ == "__main__":
    main()

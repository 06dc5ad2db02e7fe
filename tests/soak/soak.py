"""Keep a daemon under mixed load while its servers die and its config changes, and see that nothing grows."""

import argparse
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.harness import Daemon
from tests.soak import depot, gauges
from tests.soak.clients import SERVERS, Client

# How long after a kill its server may still be called unavailable.
_AFTERMATH = 2
_SAMPLES = 30


def config(reloads):
    """Every reload adds or removes a server, and every other one replaces a server that is in use."""

    def server(name, edition=0):
        return {"python": depot.__file__, "env": {"DEPOT": name, "EDITION": str(edition)}}

    servers = {"east": server("east") | {"pool": {"min": 2}}, "west": server("west", reloads // 2)}
    return {
        "servers": servers | ({"spare": server("spare")} if reloads % 2 else {}),
        "http": {"listen": "127.0.0.1:0", "auth": "none"},
        "retention": {"runs": "15s", "results": "15s", "assemblies": "15s"},
        "memo": {"max_size": "1MB"},
        "log": {"max_size": "100MB"},
    }


class Soak:
    """`rate` is acts a second among all clients, and `upset` the seconds between kills or reloads."""

    def __init__(self, folder, *, clients, rate, upset, seed=0):
        self.folder, self.seed, self.pause, self.upset = folder, seed, clients / rate, upset
        self.daemon = Daemon(folder, config(0))
        self.socket, self.over, self.random = self.daemon.socket, threading.Event(), random.Random(seed)
        self.clients = [Client(self, cell) for cell in range(clients)]
        self.killed = dict.fromkeys(SERVERS, float("-inf"))
        self.counts, self.samples, self.gate = Counter(), [], threading.Lock()

    def killed_near(self, server, began):
        return self.killed[server] > began - _AFTERMATH

    def run(self, seconds, show=lambda elapsed, sample: None):
        """The counts of what was done. Raises at the first wrong answer."""
        try:
            line = self.daemon.start()
            line.ask("tools.list")
            self.url = line.ask("status")["url"]
            self._load(seconds, show)
            self.counts["daemon's CPU seconds"] = round(sum(self._process().cpu_times()[:2]))
        finally:
            self.daemon.close()
        self._audit()
        return sum((client.counts for client in self.clients), self.counts)

    def _process(self):
        return psutil.Process(self.daemon.process.pid)

    def _load(self, seconds, show):
        with ThreadPoolExecutor(len(self.clients) + 1) as threads:
            work = [threads.submit(job) for job in (self._disturb, *(each.work for each in self.clients))]
            began = time.monotonic()
            try:
                while time.monotonic() - began < seconds:
                    if wait(work, max(seconds / _SAMPLES, 1), FIRST_EXCEPTION).done:
                        break
                    self.samples.append(self._sample())
                    show(time.monotonic() - began, self.samples[-1])
            finally:
                self.over.set()
        for each in work:
            each.result()

    def _sample(self):
        """Taken in a lull, so that it shows what is left behind and not how busy the machine is."""
        with self.gate, ExitStack() as lull:
            for client in self.clients:
                lull.enter_context(client.acting)
            return gauges.sample(self.daemon.process.pid, self.url)

    def _disturb(self):
        line = self.daemon.connect()
        while not self.over.wait(self.upset):
            if self.counts["kills"] <= self.counts["reloads"]:
                self._kill()
            else:
                self.counts["reloads"] += 1
                self.daemon.configure(config(self.counts["reloads"]))
                changes = line.ask("reload")
                assert changes["added"] + changes["removed"] == ["spare"], changes

    def _kill(self):
        with suppress(psutil.NoSuchProcess):
            named = [(child.environ().get("DEPOT"), child) for child in self._process().children()]
            if targets := [(name, child) for name, child in named if name in SERVERS]:
                name, child = self.random.choice(targets)
                self.killed[name] = time.monotonic()
                child.kill()
                self.counts["kills"] += 1

    def _audit(self):
        for client in self.clients:
            lines = client.lines()
            assert len(lines) == len(set(lines)), f"a write was repeated: {lines}"
            assert all(line[5:] in lines for line in lines if line.startswith("undo ")), lines
            self.counts["writes made once"] += len(lines)
        log = self.daemon.log()
        assert not (faults := [entry for entry in log if "exception" in entry]), faults
        self.counts["dropped by retention"] = sum(entry.get("dropped", 0) for entry in log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="memory takes about two minutes to warm up")
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--rate", type=float, default=40, help="acts a second, of a few requests each")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    def show(second, sample):
        print(f"{second:>7.0f}", *(f"{value:>12.1f}" for value in sample.values()), flush=True)

    print("seconds", *(f"{gauge:>12}" for gauge in gauges.SLACK))
    with tempfile.TemporaryDirectory() as folder:
        soak = Soak(Path(folder), clients=options.clients, rate=options.rate, upset=4, seed=options.seed)
        counts = soak.run(options.seconds, show)
    for what, number in sorted(counts.items()):
        print(f"{number:>7,}  {what}")
    print("Rise over the last two thirds:")
    for gauge in gauges.SLACK:
        print(f"{gauges.rise(soak.samples, gauge):>7.1f}  {gauge}")
    assert counts["dropped by retention"], "the soak ended before the first sweep"
    assert not (grown := gauges.growth(soak.samples)), "; ".join(grown)
    print("Every answer was right, and each gauge stayed within its slack after the warm-up.")


if __name__ == "__main__":
    main()

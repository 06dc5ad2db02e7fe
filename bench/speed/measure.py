"""Timing: contenders take turns in rounds, and a figure is the median of its rounds.

A contender is an async function that takes one sample and returns its figures by name. A call is a
function of no arguments that raises `WrongAnswer` unless the answer is right.
"""

import asyncio
import gc
from collections import defaultdict
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from statistics import median
from time import perf_counter

IN_FLIGHT = 64
PAYLOAD = 200
_serial = count()


class WrongAnswer(Exception):
    """A contender's answer was not the expected one, so its speed means nothing."""


def check(answer, expected):
    if answer != expected:
        raise WrongAnswer(f"Expected {expected!r:.300}, but got {answer!r:.300}.")


def payload():
    """Text that no other call has, so that neither a cache nor another call's reply can pass for its echo."""
    return str(next(_serial)).ljust(PAYLOAD, "x")


@dataclass(frozen=True)
class Bench:
    """What a row may spend, and where. `seconds` is the length of one sample of calls."""

    folder: Path
    peers: bool
    quick: bool

    @property
    def rounds(self):
        return 1 if self.quick else 5

    @property
    def seconds(self):
        return 0.05 if self.quick else 0.25

    async def interleave(self, contenders):
        """Each contender's figures. Each round starts one contender later, so that none is always first."""
        order, samples = list(contenders), defaultdict(lambda: defaultdict(list))
        for name in order:
            await contenders[name]()
        # The contenders share this process, and none should pay for collecting another's modules.
        gc.collect()
        gc.freeze()
        for turn in range(self.rounds):
            first = turn % len(order)
            for name in order[first:] + order[:first]:
                for figure, value in (await contenders[name]()).items():
                    samples[name][figure].append(value)
        return {name: {figure: median(values) for figure, values in samples[name].items()} for name in order}

    def calling(self, call, *, blocking=None, cpu=None):
        """A contender with the figures `median` and `rate`, and with a `cpu` clock, the CPU time of each.

        `blocking`, if given, makes the calls that go one at a time.
        """

        async def sample():
            start = cpu() if cpu else 0
            times = self.in_turn(blocking) if blocking else await self.awaited_in_turn(call)
            middle = cpu() if cpu else 0
            calls, seconds = await self.together([call] * IN_FLIGHT)
            figures = {"median": median(times), "rate": calls / seconds}
            if cpu:
                figures |= {"median cpu": (middle - start) / len(times), "rate cpu": (cpu() - middle) / calls}
            return figures

        return sample

    def in_turn(self, call):
        """The seconds that each blocking call took."""
        times, end = [], perf_counter() + self.seconds
        while (started := perf_counter()) < end or not times:
            call()
            times.append(perf_counter() - started)
        return times

    async def awaited_in_turn(self, call):
        times, end = [], perf_counter() + self.seconds
        while (started := perf_counter()) < end or not times:
            await call()
            times.append(perf_counter() - started)
        return times

    async def together(self, calls):
        """Keep one of each call in flight. Returns how many were answered, and in how many seconds."""
        started = perf_counter()

        async def repeat(call):
            await call()
            answered = 1
            while perf_counter() - started < self.seconds:
                await call()
                answered += 1
            return answered

        return sum(await asyncio.gather(*map(repeat, calls))), perf_counter() - started


def timing(work, *, cpu=None):
    """A contender that does the async `work` once, with the figures `time` and, given a clock, `time cpu`."""

    async def sample():
        spent, started = cpu() if cpu else 0, perf_counter()
        await work()
        return {"time": perf_counter() - started} | ({"time cpu": cpu() - spent} if cpu else {})

    return sample


def best(figures, name):
    """Each figure at its best over the set-ups named `(name, ...)`. Empty if none ran."""
    setups = [found for key, found in figures.items() if isinstance(key, tuple) and key[0] == name]
    return {
        figure: (max if figure == "rate" else min)(setup[figure] for setup in setups)
        for figure in (setups[0] if setups else ())
    }

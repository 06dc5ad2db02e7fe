"""How recall's time grows with the number of memories, and what embedding them costs a tool call.

    python bench/recall_scale.py [--sizes 10000 100000] [--embeddings off]

One namespace of a real daemon grows to each size in turn, with made-up sentences whose words are as uneven
in frequency as real ones. Tool calls go to a trivial stdio server, before the memories are stored and then
while they wait for their vectors. The model takes most of the time: some minutes for each 10,000.
"""

import argparse
import itertools
import random
import sys
import time
from statistics import median, quantiles

from recall import daemon, recall
from scale import SERVER, TOOL

import warmline

BATCH = 500
QUERIES = 200
CALLS = 2000
COMMON = (  # noqa: SIM905
    "time work people home friend family day week money order project team school music garden city trip "
    "book dog dinner meeting report flight doctor river camera ticket painting invoice concert bridge "
    "kitchen server winter market letter coffee museum contract engine island lesson recipe hospital"
).split()
WORDS = COMMON + [first + second for first in COMMON for second in COMMON]
ZIPF = list(itertools.accumulate(1 / (rank + 10) for rank in range(len(WORDS))))
SPEAKERS = ("Ada", "Bruno", "Chen", "Dara")


def sentence(chance, length):
    return " ".join(chance.choices(WORDS, cum_weights=ZIPF, k=length))


def memory(number):
    return {
        "text": sentence(random.Random(number), 12),
        "session": f"session-{number // 25}",
        "speaker": SPEAKERS[number % len(SPEAKERS)],
        "at": 1_700_000_000 + 600 * number,
    }


def question(number):
    return f"What did {SPEAKERS[number % len(SPEAKERS)]} say about {sentence(random.Random(-number), 4)}?"


def milliseconds(work, count):
    """The median and the 95th percentile."""
    times = []
    for number in range(count):
        started = time.perf_counter()
        work(number)
        times.append(1000 * (time.perf_counter() - started))
    return median(times), quantiles(times, n=20)[-1]


def call_time(wl):
    return milliseconds(lambda number: wl.call(TOOL, {"n": number}), CALLS)[0]


def grow(wl, start, size, mode):
    """Stores the memories up to `size`, and prints what it cost."""
    idle, began = call_time(wl), time.perf_counter()
    for first in range(start, size - 1, BATCH):
        wl.request("memory.store", {"items": list(map(memory, range(first, min(first + BATCH, size - 1))))})
    wl.request("memory.recall", {"query": WORDS[0]})  # Returns once all are findable by their words.
    stored, busy, called = time.perf_counter(), call_time(wl), time.perf_counter()
    wl.request("memory.store", {"items": [memory(size - 1)], "wait": True})
    done = time.perf_counter()
    print(f"{size:,} memories: {size - start:,} stored in {stored - began:.1f} s")
    if mode == "lexical":
        return
    print(f"  embedded at {(size - start) / (done - began):.0f} a second")
    if done - called < called - stored:
        print("  too few to be sure that embedding outlasted the tool calls")
    print(f"  median tool call: {idle:.3f} ms idle, {busy:.3f} ms while embedding ({busy / idle - 1:+.0%})")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--embeddings", choices=["auto", "off"], default="auto")
    options = parser.parse_args()
    mode = "lexical" if options.embeddings == "off" else "hybrid"
    server = {"command": sys.executable, "args": ["-c", SERVER], "tools": {"*": {"effect": "read"}}}
    settings = {"memory": {"embeddings": options.embeddings}, "servers": {"count": server}}
    with daemon(settings) as config, warmline.connect(config=config) as wl:
        call_time(wl)  # Warms the server and the connection.
        first = None
        for start, size in itertools.pairwise([0, *sorted(set(options.sizes))]):
            grow(wl, start, size, mode)
            usual, slow = milliseconds(lambda number: recall(wl, question(number), mode), QUERIES)
            first = first or usual
            print(
                f"  {mode} recall: median {usual:.1f} ms ({usual / first:.1f}x), p95 {slow:.1f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()

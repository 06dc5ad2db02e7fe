"""How appending and assembling grow with a session's length, and memory with history and sessions.

    python bench/sessions.py

A session of each length is built by the agent loop's own steps, and then both take turns for the timing,
over enough turns to span several compactions.
"""

import json
import tempfile
import time
from pathlib import Path
from statistics import mean, median

import psutil

import warmline
from warmline.base.locate import locate
from warmline.client import process

LENGTHS, TIMED_TURNS, IDLE_SESSIONS = (2_000, 20_000), 500, 2_000


def turn(n):
    call = {
        "id": f"c{n}",
        "type": "function",
        "function": {"name": "orders__get", "arguments": f'{{"n": {n}}}'},
    }
    found = {"order": f"ORD-{n:05}", "lines": [{"sku": f"SKU-{n}-{k}", "state": "packed"} for k in range(8)]}
    return [
        {"role": "user", "content": f"Where is order number {n}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": json.dumps(found)},
        {"role": "assistant", "content": f"Order {n} left the warehouse today, and should arrive on Friday."},
    ]


def timed(wl, method, params):
    started = time.perf_counter()
    result = wl.request(method, params)
    return (time.perf_counter() - started) * 1000, result


def grow(wl, session, start, stop):
    for n in range(start // 4, stop // 4):
        wl.request("sessions.append", {"session": session, "messages": turn(n)})
        if n % 50 == 49:
            wl.request("context.assemble", {"session": session})


def measure(wl):
    daemon = psutil.Process(wl.status().pid)

    def memory(when):
        own = daemon.memory_info().rss / 2**20
        workers = sum(child.memory_info().rss for child in daemon.children()) / 2**20
        print(f"{own:6.0f} MB, and {workers:3.0f} MB in workers, {when}", flush=True)

    short, long = LENGTHS
    grow(wl, f"{short}", 0, short)
    grow(wl, f"{long}", 0, short)
    memory(f"with {short:,} messages in each of two sessions")
    grow(wl, f"{long}", short, long)
    memory(f"with {long:,} in one of them")
    times = {(length, method): [] for length in LENGTHS for method in ("append", "assemble")}
    for n in range(TIMED_TURNS):
        for length in LENGTHS:
            session, messages = {"session": f"{length}"}, turn(length // 4 + n)
            times[length, "append"].append(timed(wl, "sessions.append", session | {"messages": messages})[0])
            took, request = timed(wl, "context.assemble", session)
            assert request["messages"][-1] == messages[-1]
            times[length, "assemble"].append(took)
    memory("after the timed turns")
    for count in (IDLE_SESSIONS // 10, IDLE_SESSIONS):
        for n in range(count):
            wl.request("sessions.append", {"session": f"idle-{count}-{n}", "messages": turn(n)})
            wl.request("context.assemble", {"session": f"idle-{count}-{n}"})
        memory(f"with {count:,} more sessions")
    for method in ("append", "assemble"):
        for name, average in (("median", median), ("mean", mean)):
            few, many = (average(times[length, method]) for length in LENGTHS)
            print(
                f"{method:<9}{name:<7}{few:7.2f} ms at {short:,}{many:7.2f} ms at {long:,}{many / few:6.2f}x"
            )


def main():
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "warmline.yaml")
        config.write_text("{}")
        try:
            with warmline.connect(config=config) as wl:
                measure(wl)
        finally:
            process.stop(locate(config), 60)


if __name__ == "__main__":
    main()

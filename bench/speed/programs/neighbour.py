"""A client that gives the daemon heavy work: neighbour.py SOCKET FOLDER

Each line of input names a job. It prints `ready` once the job is prepared, does the job at the next line,
and prints `done` once the outcome has been checked.
"""

import json
import sys
import time
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import loads

import warmline

MESSAGES = 2_000
LARGE = 20 * 2**20
sessions = count()


def turn(n):
    call = {"id": f"c{n}", "type": "function", "function": {"name": "get", "arguments": f'{{"n": {n}}}'}}
    found = {"order": f"ORD-{n:05}", "lines": [{"sku": f"SKU-{n}-{k}", "state": "packed"} for k in range(20)]}
    return [
        {"role": "user", "content": f"Where is order number {n}?"},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": json.dumps(found)},
        {"role": "assistant", "content": f"Order {n} left the warehouse today, and should arrive on Friday."},
    ]


def prepare(client, job):
    """A function that does the job and says whether its outcome is right."""
    if job == "nothing":
        return lambda: time.sleep(0.2) is None
    if job == "text":
        return lambda: len(client.call("large__large_text", {"text": ""}).value) == LARGE
    if job == "records":
        return lambda: len(client.call("large__large_records", {"text": ""}).value["records"]) == LARGE // 128
    # The window is so wide that no compaction starts by itself.
    session = client.session(f"long-{next(sessions)}", window=1_000_000)
    session.append([message for n in range(MESSAGES // 4) for message in turn(n)])
    return lambda: (outcome := session.compact()).after < outcome.before


def main(socket, folder):
    with warmline.connect(socket=socket) as client, ExitStack() as clients:

        @cache
        def load(name):
            own = clients.enter_context(warmline.connect(socket=socket, namespace=name))
            return getattr(loads, name)(own, Path(folder))

        for line in sys.stdin:
            job = line.strip()
            work = load(job) if hasattr(loads, job) else prepare(client, job)
            print("ready", flush=True)
            sys.stdin.readline()
            print("done" if work() else "wrong", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

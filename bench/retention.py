"""Retention: how many of the values that the model's next message needs are in a quarter-size context.

    python bench/retention.py DATA_FOLDER [--tokenizer PATH/node_modules/js-tiktoken] [--show N]

Each transcript is replayed into a real daemon. The budget is the head (everything through the first user
message) plus a quarter of the rest, 600 tokens at least. Before each assistant message whose history is
over it, a context is assembled. A needed value occurs in the history but not in the head. For a call it is
a string argument that looks like an identifier, and for a reply it is a figure or a code. With a tokenizer
(it needs `node`), contexts are also counted with o200k_base.

The long runs are the MCP transcripts joined four at a time, at a budget of an eighth.
"""

import argparse
import json
import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import warmline
from warmline import Client
from warmline.base.errors import CannotFit
from warmline.base.locate import locate
from warmline.base.values import Json, Object, as_text
from warmline.client import process

IDENTIFIER = re.compile(r"[\w./:@-]{4,80}")
FIGURE = re.compile(r"(?<![\w.])(?:\d[\d,]*\.\d+|\d{3,}|[A-Za-z]+[\w-]*\d[\w-]*)(?!\w)")
JOINED = 4
FRAMING = 4
COUNTER = """
const encoding = require(process.argv[1]).getEncoding("o200k_base");
const texts = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(texts.map((text) => encoding.encode(text, [], []).length)));
"""


@dataclass
class Stop:
    """One point at which a context was assembled."""

    transcript: int
    is_call: bool
    budget: int
    needed: list[str]
    context: list[Object]
    trimmed: list[Object]


def strings(value: Json) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for member in value.values() if isinstance(value, dict) else value:
            yield from strings(member)


def texts(message: Object) -> list[str]:
    content = message.get("content") or ""
    blocks = [content] if isinstance(content, str) else [block.get("text", "") for block in content]
    calls = [call["function"] for call in message.get("tool_calls") or []]
    return [*blocks, *(call[field] for call in calls for field in ("name", "arguments"))]


def joined(messages: list[Object]) -> str:
    return "\n".join(text for message in messages for text in texts(message))


def needed(message: Object, history: str, head: str) -> list[str]:
    arguments = (json.loads(call["function"]["arguments"] or "{}") for call in message["tool_calls"])
    values = (value for args in arguments for value in dict.fromkeys(strings(args)))
    return [
        value for value in values if IDENTIFIER.fullmatch(value) and value in history and value not in head
    ]


def cited(message: Object, history: str, head: str) -> list[str]:
    known = set(FIGURE.findall(history)) - set(FIGURE.findall(head))
    return sorted(known.intersection(FIGURE.findall(joined([message]))))


def trim(messages: list[Object], tokens: list[int], head: int, budget: int) -> list[Object]:
    """The baseline: the head and the newest messages that fit."""
    start, room = len(messages), budget - sum(tokens[:head])
    while start > head and tokens[start - 1] <= room:
        start -= 1
        room -= tokens[start]
    return messages[:head] + messages[start:]


def is_valid(context: list[Object]) -> bool:
    """Whether each call is answered straight after it, and each result answers a call."""
    waiting: list[str] = []
    for message in context:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return False
            waiting.remove(message["tool_call_id"])
        elif waiting or not any(texts(message)):
            return False
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or []]
    return bool(context) and not waiting


def replay(client: Client, session: str, number: int, transcript: Object, share: int) -> Iterator[Stop]:
    messages, tokens = transcript["messages"], transcript["tokens"]
    head = next(at for at, message in enumerate(messages) if message["role"] == "user") + 1
    budget = sum(tokens[:head]) + max(600, sum(tokens[head:]) // share)
    stored = 0
    for at, message in enumerate(messages):
        if message["role"] != "assistant" or sum(tokens[:at]) <= budget:
            continue
        client.request("sessions.append", {"session": session, "messages": messages[stored:at]})
        stored = at
        try:
            context = client.request("context.assemble", {"session": session, "budget": budget})["messages"]
        except CannotFit:
            context = []
        is_call = bool(message.get("tool_calls"))
        find = needed if is_call else cited
        values = find(message, joined(messages[:at]), joined(messages[:head]))
        yield Stop(number, is_call, budget, values, context, trim(messages[:at], tokens, head, budget))


def retention(stops: list[Stop], *, trimmed: bool = False) -> float:
    found = []
    for stop in stops:
        text = joined(stop.trimmed if trimmed else stop.context)
        shown = text if stop.is_call else FIGURE.findall(text)
        found += [value in shown for value in stop.needed]
    return sum(found) / max(1, len(found))


def long_runs(transcripts: list[Object]) -> list[Object]:
    """Runs of several tasks. Even lines are joined with even ones, so that the halves stay apart."""
    runs = []
    for start in range(0, len(transcripts), 2 * JOINED):
        for half in (0, 1):
            if group := transcripts[start + half : start + 2 * JOINED : 2]:
                first, *rest = group
                # The later ones lose their system message.
                runs.append({key: first[key] + [x for each in rest for x in each[key][1:]] for key in first})
    return runs


def fullness(stops: list[Stop], tokenizer: Path) -> list[float]:
    """Each context's true count, as a share of its budget."""
    unique = list({text for stop in stops for message in stop.context for text in texts(message)})
    command = ["node", "-e", COUNTER, str(tokenizer.resolve())]
    counted = subprocess.run(command, input=json.dumps(unique), stdout=subprocess.PIPE, text=True, check=True)
    counts = dict(zip(unique, json.loads(counted.stdout), strict=True))
    return [
        sum(FRAMING + sum(counts[text] for text in texts(message)) for message in stop.context) / stop.budget
        for stop in stops
    ]


def report(
    client: Client, name: str, transcripts: list[Object], share: int, tokenizer: Path | None, show: int
) -> None:
    stops = [
        stop for n, each in enumerate(transcripts) for stop in replay(client, f"{name}-{n}", n, each, share)
    ]
    pairs = [(old, new) for old, new in pairwise(stops) if old.transcript == new.transcript]
    extended = sum(new.context[: len(old.context)] == old.context for old, new in pairs)
    print(
        f"{name}: {len(stops)} contexts, {sum(not is_valid(stop.context) for stop in stops)} invalid or "
        f"refused, {extended / max(1, len(pairs)):.0%} only extend the one before"
    )
    for label, is_call in (("calls", True), ("replies", False)):
        own = [stop for stop in stops if stop.is_call == is_call]
        even, odd = ([stop for stop in own if stop.transcript % 2 == half] for half in (0, 1))
        print(
            f"  {label}: retention {retention(own):.3f} (even lines {retention(even):.3f}, "
            f"odd {retention(odd):.3f}), trimming {retention(own, trimmed=True):.3f}; "
            f"{sum(len(stop.needed) for stop in own)} values"
        )
    if tokenizer:
        shares = fullness(stops, tokenizer)
        print(f"  by o200k_base: {sum(s > 1 for s in shares)} over budget, the fullest at {max(shares):.1%}")
    for stop in stops[:: max(1, len(stops) // show)][:show] if show else ():
        print(f"\n===== line {stop.transcript}, budget {stop.budget}, needs {as_text(stop.needed)}")
        print("\n".join(f"<{m['role']}> {joined([m])}" for m in stop.context if m["role"] != "system"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds transcripts-*.jsonl")
    parser.add_argument("--tokenizer", type=Path, help="the folder of the npm package js-tiktoken")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print N contexts of each file")
    options = parser.parse_args()
    files = sorted(options.data.glob("transcripts-*.jsonl"))
    if not files:
        parser.error("That folder holds no transcripts-*.jsonl.")
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "warmline.yaml")
        config.write_text("servers: {}\n")
        try:
            with warmline.connect(config=config) as client:
                for file in files:
                    transcripts = [json.loads(line) for line in file.read_bytes().splitlines()]
                    report(client, file.stem, transcripts, 4, options.tokenizer, options.show)
                    if file.stem.endswith("-mcp"):
                        report(
                            client, "long-runs", long_runs(transcripts), 8, options.tokenizer, options.show
                        )
        finally:
            process.stop(locate(config))

"""Assembling a long conversation after one more message, against the least that sending it would cost.

It is one `assemble` of about 320 messages with 17 tools. Anthropic's messages have signed thinking.
"""

import json
from itertools import count
from statistics import median
from time import perf_counter

import warmline
from bench.speed.lines import Target, compare
from bench.speed.measure import check
from bench.speed.processes import daemon, tool_server

TOKENS = 39_000
_APPENDS = 12
_POLICY = "Answer from the order's record, and never promise a date that it does not give. " * 40
_serial = count()


async def assembly(bench):
    async with daemon(bench.folder, {"bench": tool_server(10)}) as service:
        with warmline.connect(socket=service.address) as client:
            client.call("bench__read", {"text": "The server has started."})
            figures = await bench.interleave(
                {format: _growing(client, format, service.cpu) for format in _MESSAGES}
            )
    return [
        compare(
            f"`assemble` after one append, {TOKENS:,} tokens, {format}",
            "ms",
            "median",
            found,
            "`json.dumps` and `json.loads` of it",
            {"median": found["json"]},
            Target(2, share=True),
        )
        for format, found in figures.items()
    ]


def _growing(client, format, cpu):
    async def sample():
        session = client.session(f"s{next(_serial)}", format=format, window=200_000)
        messages = conversation(format)
        session.append([next(messages)], system=_POLICY)
        while session.assemble(tools="bench__*").tokens.total < TOKENS:
            session.append([next(messages), next(messages)])
        times = {"median": [], "median cpu": [], "json": []}
        for _ in range(_APPENDS):
            # A model's reply, and what answers it.
            added = [next(messages), next(messages)]
            session.append(added)
            spent = cpu()
            started = perf_counter()
            request = session.assemble(tools="bench__*").request
            assembled = perf_counter()
            times["median cpu"].append(cpu() - spent)
            times["median"].append(assembled - started)
            started = perf_counter()
            sent = json.loads(json.dumps(request))
            times["json"].append(perf_counter() - started)
            check(sent["messages"][-2], added[0])
        return {figure: median(values) for figure, values in times.items()}

    return sample


def conversation(format):
    """A support agent's messages, without end: a question, a call, its result and an answer."""
    for n in count():
        items = [{"sku": f"SKU-{n}-{k}", "name": "Walnut desk lamp", "cents": 1999 + k} for k in range(12)]
        order = json.dumps({"order": f"A-{n}", "status": "packed", "items": items})
        question = f"Where is my order A-{n}? It should have come on Tuesday, and I need it by the weekend."
        answer = f"Order A-{n} is packed, and leaves the warehouse with the next collection. " * 3
        yield from _MESSAGES[format](n, question, order, answer)


def _openai(n, question, order, answer):
    function = {"name": "bench__read", "arguments": json.dumps({"text": f"A-{n}"})}
    call = {"id": f"call_{n}", "type": "function", "function": function}
    yield {"role": "user", "content": question}
    yield {"role": "assistant", "content": None, "tool_calls": [call]}
    yield {"role": "tool", "tool_call_id": call["id"], "content": order}
    yield {"role": "assistant", "content": answer}


def _anthropic(n, question, order, answer):
    """Its thinking is signed, so each assembly must also prove that what stands before it is unchanged."""
    thinking = {"type": "thinking", "thinking": "I should look the order up.", "signature": f"c2ln{n:0200}"}
    call = {"type": "tool_use", "id": f"toolu_{n}", "name": "bench__read", "input": {"text": f"A-{n}"}}
    yield {"role": "user", "content": question}
    yield {"role": "assistant", "content": [thinking, call]}
    yield {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call["id"], "content": order}]}
    yield {"role": "assistant", "content": [{"type": "text", "text": answer}]}


_MESSAGES = {"openai": _openai, "anthropic": _anthropic}

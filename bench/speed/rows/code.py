"""Code beside plans that do the same, and what each way of doing a data task puts in the prompt.

The data task pages through 520 orders, joins them to 60 buyers, and writes a sum. Its tokens are Warmline's
estimate of the tools' definitions and of each call and result, counted once.
"""

import warmline
from bench.speed.lines import Line, Target, compare
from bench.speed.measure import check, payload, timing
from bench.speed.processes import daemon, tool_server
from bench.speed.programs import sales
from bench.speed.rows.plans import fan_out
from warmline.text.tokens import estimate_value

_REPEATS = 50
_GATHER = "await asyncio.gather(*[bench__read(text=text) for text in inputs['texts']])"


async def code(bench):
    width = 100 if bench.quick else 1000
    servers = {"bench": tool_server(), "sales": {"python": sales.__file__, "cwd": str(bench.folder)}}
    async with daemon(bench.folder, servers) as service:
        with warmline.connect(socket=service.address) as client:
            one_step = {"steps": {"a": {"tool": "bench__read", "args": {"text": "2"}}}}
            plan, texts = fan_out(width)
            more = [payload() for _ in range(10 * width)]
            works = {
                "sum": _running(lambda: client.run_code("1 + 1"), 2, _REPEATS),
                "step": _running(lambda: client.run(one_step), {"a": "2"}, _REPEATS),
                "plan": _running(lambda: client.run(plan), texts),
                "gather": _running(lambda: client.run_code(_GATHER, {"texts": texts}), texts),
                "more": _running(lambda: client.run_code(_GATHER, {"texts": more}), more),
            }
            figures = await bench.interleave({n: timing(work, cpu=service.cpu) for n, work in works.items()})
            as_code = _tokens_as_code(client)
            as_calls = _tokens_as_calls(client)
    for name in ("sum", "step"):
        figures[name] = {figure: value / _REPEATS for figure, value in figures[name].items()}
    rows = (
        ("A warm `1 + 1` as code", "sum", "A plan of one step", "step", 3),
        (f"{width:,} gathered calls as code", "gather", "The same fan-out as a plan", "plan", 2),
        (f"{10 * width:,} gathered calls as code", "more", f"{width:,} of them", "gather", 12),
    )
    lines = [
        compare(work, "ms", "time", figures[ours], against, figures[theirs], Target(bound, share=True))
        for work, ours, against, theirs, bound in rows
    ]
    return [
        *lines,
        Line("A data task as code, in the prompt", "tokens", as_code, "Single calls", as_calls, share=True),
    ]


def _running(start, expected, times=1):
    async def run():
        for _ in range(times):
            report = start()
            check((report.status, report.error, report.output), ("succeeded", None, expected))

    return run


class _Prompt:
    """Counts the tools' definitions, and each call and its result, once."""

    def __init__(self, client, tools):
        self._client = client
        self.tokens = estimate_value(client.tool_schemas("anthropic", tools))

    def call(self, tool, **args):
        value = self._client.request("tools.call", {"tool": tool, "args": args})["value"]
        self.tokens += estimate_value([tool, args, value])
        return value


def _tokens_as_code(client):
    prompt = _Prompt(client, ["sales__*", "warmline__run_code"])
    check(prompt.call("warmline__run_code", code=sales.CODE)["output"], sales.NORTH)
    return prompt.tokens


def _tokens_as_calls(client):
    prompt = _Prompt(client, ["sales__*"])
    orders = []
    page = 1
    while page:
        got = prompt.call("sales__orders", page=page)
        orders += got["items"]
        page = got["next"]
    people = {n: prompt.call("sales__person", id=n) for n in {order["buyer"] for order in orders}}
    total = sum(order["cents"] for order in orders if people[order["buyer"]]["region"] == "north")
    prompt.call("sales__report", text=f"total: {total}")
    check(total, sales.NORTH)
    return prompt.tokens

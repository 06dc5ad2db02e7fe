"""What code can do, and what it is told when it goes wrong."""

import time

import pytest

from tests.harness import until

UNDO = {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result"}}}}


@pytest.fixture
def wl(shared_daemon, shared_line, shop):
    """As the common fixture, and a charge has an undo."""
    admin = shared_daemon.connect()
    admin.ask("servers.add", name="shop", server=shop.server(cwd=str(shop.folder), tools={"charge": UNDO}))
    yield shared_line
    admin.ask("servers.remove", name="shop")


def statuses(report):
    return [step["status"] for step in report["steps"].values()]


OUTPUTS = {
    "1 + 1": 2,
    "x = 1": None,
    "inputs['n'] * 2": 6,
    "await shop__square(n=inputs['n'])": 9,
    "await shop__square({'n': 2}) + await call('shop__square', {'n': 3})": 13,
    "f = shop__square\n[await f(n=n) for n in (1, 2)]": [1, 4],
    "import asyncio\nasync def main():\n    return await shop__square(n=4)\nasyncio.run(main())": 16,
    'd = {"k": await shop__square(n=2)}\nf"{d["k"]}"': "4",
    "my__own = lambda: 1\nmy__own()  # not__this()": 1,
    "\n    x = '<coroutine or not>'\n    x\n": "<coroutine or not>",
    "await next(iter([shop__square(n=2)]))": 4,
    "json.loads('[1]')": [1],
    "d = {'é': 2, 'b': 1}\n[sorted(d, key=d.get), max(d, key={'d': d}['d']\n.get,)]": [["b", "é"], "é"],
    "x = ['B', 'a']\nx.sort(key=str.lower)\nlist(map('-'.join, [x, filter(str.isupper, x)]))": ["a-B", "B"],
    "d = {1: 2}\nm = map(d.get, [1])\nd = {}\nlist(m)": [2],
    "class R:\n    index = 7\nawait shop__same(key=R.index)": {"key": 7},
    "def max(key):\n    return key\nclass R:\n    index = 7\nmax(key=R.index)": 7,
    "'max(d, key=d.get), next(n for n in x)'": "max(d, key=d.get), next(n for n in x)",
    "[next(a for a, b in [(1, 2)]), next((n for n in [] if n), 'none')]": [1, "none"],
    "i = iter([1, 2])\nnext((i))\nnext(i)": 2,
    "try:\n    if True:\n        import numpy\nexcept ImportError:\n    numpy = 0\nnumpy": 0,
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import io\n'import io'": "import io",
    "from os.path import (\n    join,  # it\n)\nimport os.path as p; join('a', 'b')": "a/b",
    "import datetime\n{1: ({'b', 'a'}, {10, 9}, datetime.date(2026, 1, 2))}": {
        "1": [["a", "b"], [9, 10], "2026-01-02"]
    },
    "try:\n    await shop__fail()\nexcept RuntimeError as e:\n    said = str(e)\nsaid": (
        "tool_error: shop__fail failed: out of stock"
    ),
    "got = await asyncio.gather(shop__fail(), shop__square(n=2), return_exceptions=True)\n"
    "[isinstance(got[0], Exception), got[1]]": [True, 4],
    # The memo answers both with one object.
    "await shop__same(k=[])\na, b = await asyncio.gather(shop__same(k=[]), shop__same(k=[]))\n"
    "a['k'].append(1)\nb": {"k": []},
    "import time\nt = time.time()\nawait asyncio.sleep(0.02)\ntime.sleep(0.01)\ntime.time() - t > 0.02": True,
}


def test_last_expression_is_the_output(wl):
    for code, output in OUTPUTS.items():
        report = wl.run_code(code, inputs={"n": 3})
        assert (report["status"], report.get("error"), report["output"]) == ("succeeded", None, output), code


def test_each_call_is_a_step_with_its_line_and_goes_through_the_memo_and_the_log(wl, shop):
    code = "print('né')\nawait shop__square(n=2)\n\nawait shop__square(n=2)\nawait shop__charge(value=1)"
    run = wl.run_code(code)["run"]

    report = wl.ask("runs.get", run=run, values=True, graph=True)
    steps = [(name, s["tool"], s["line"], s["cached"], s["value"]) for name, s in report["steps"].items()]
    assert steps == [
        ("1", "shop__square", 2, False, 4),
        ("2", "shop__square", 4, True, 4),
        ("3", "shop__charge", 5, False, 1),
    ]
    assert (report["code"], report["printed"], report["output"]) == (code, "né\n", 1)
    assert report["graph"] == {"1": [], "2": ["1"], "3": ["2"]}
    [logged] = wl.ask("calls.list", tool="shop__charge")["calls"]
    assert logged["run"] == run
    assert wl.run_code(code, run=run)["output"] == 1
    assert wl.refused("runs.start", code="2", run=run).kind == "conflict"
    assert len(shop.calls("charge")) == 1


def test_gathered_calls_are_in_flight_together_and_can_be_watched(wl, shop):
    code = "await asyncio.gather(*[shop__echo(value=n, gate='go') for n in range(5)])"
    run = wl.run_code(code, wait=False)["run"]
    shop.received("echo", 5)
    assert statuses(wl.ask("runs.watch", run=run)) == ["running"] * 5
    shop.open("go")
    while len(wl.events) < 6:
        wl.read()
    assert {event.get("step") for event in wl.events if event["status"] == "succeeded"} == {*"12345", None}
    assert wl.ask("runs.get", run=run)["output"] == [0, 1, 2, 3, 4]


REFUSED = {
    "x = (": "line 2: SyntaxError",
    "import re, io": "line 2: ModuleNotFoundError: No module named 'io'. The sandbox has only",
    "def f():\n    from collections import (\n        OrderedDict)": "line 3: ImportError",
    "try:\n    pass\nexcept:\n    pass\nif 1: x = 1; import urllib.parse": "line 6: ModuleNotFound",
    "def f():\n    yield 1": "line 3: NotImplementedError",
    "await shop__sqare(n=1)": "line 2: There is no tool 'shop__sqare'. Did you mean 'shop__square'?",
    "await square(n=1)": "Did you mean 'shop__square'?",
    "if False:\n    await call('crm__get-person', {})": "line 3: There is no tool 'crm__get-person'",
    'f"{inputs["a"]}"\nawait asyncio.gather(shop__nope())': "line 3: There is no tool 'shop__nope'",
    "async def f():\n    await shop__charge()\nf()\n1": "line 4: Put `await` before the call of f",
    "shop__charge(value=2)\n1": "line 2: Put `await` before the call of shop__charge",
}


def test_code_with_a_syntax_error_a_bad_import_or_an_unknown_tool_calls_nothing(wl, shop):
    for code, message in REFUSED.items():
        refusal = wl.refused("runs.start", code=f"await shop__charge(value=1)\n{code}")
        assert refusal.kind == "invalid_plan" and message in refusal.message, (code, refusal.message)
    assert wl.refused("runs.start", code=" \n").kind == "invalid_plan"
    assert wl.refused("runs.start", code="#" * 300_000).kind == "too_large"
    for params in ({"code": "1", "plan": {"steps": {}}}, {"plan": {"steps": {}}, "on_error": "abort"}):
        assert wl.refused("runs.start", **params).kind == "invalid_request"
    assert (shop.calls(), wl.ask("runs.list")["runs"]) == ([], [])


FAILURES = {
    "x = {}\nx['k']": ("code_error", "Line 2: KeyError: k\n    x['k']"),
    "import json\ndef f():\n    return 1 / 0\nf()": ("code_error", "Line 3: ZeroDivisionError"),
    "await asyncio.gather(\n    shop__fail())": (
        "tool_error",
        "Line 2: Step '1': shop__fail failed: out of stock",
    ),
    "await shop__square(n='two')": ("invalid_args", "Line 1: Step '1': Bad arguments for shop__square"),
    "await shop__square(2)": ("code_error", "takes its arguments by name"),
    "await call('shop__' + 'nope')": ("unknown_tool", "There is no tool 'shop__nope'"),
    "await shop__charge(value=b'x')": ("code_error", "of type bytes"),
    "x = shop__charge(value=1)\n2": ("code_error", "Line 1: The call of shop__charge was never awaited"),
    "async def main():\n    await shop__charge()\n[main()]": ("code_error", "was not awaited"),
    "await shop__charge(value={'a': 1}.keys())": ("code_error", "of type dict_keys"),
    "[map(str, [1])]": ("code_error", "of type map"),
    "async def f():\n    await shop__charge()\nasyncio.gather(f())": ("code_error", "was not awaited"),
    "float('nan')": ("code_error", "its output holds nan"),
    "open('/etc/passwd').read()": ("code_error", "PermissionError"),
    "import os\nos.environ": ("code_error", "not supported"),
    "try:\n    import socket\nfinally:\n    pass": ("code_error", "ModuleNotFoundError"),
    "import datetime\ndatetime.date.today().isocalendar()": ("code_error", "lacks it. Use strftime"),
    "add = [].append": ("code_error", "Call it in a lambda"),
    "[].push(1)": ("code_error", "no attribute 'push'\n"),
    "import functools\nfunctools.cmp_to_key": ("code_error", "only part of this module"),
    "bytearray(1)": ("code_error", "lacks this built-in"),
    "g = (n for n in [1])\nnext(g)": ("code_error", "Put iter() around it"),
    "d = {}\nmax(d, key=d.get)": ("code_error", "\n    max(d, key=d.get)"),
    "d = {'é': 1}; max(d, key=d.get); max(d, key=d.get)\nawait shop__fail()\n1": (
        "tool_error",
        "Line 2: Step",
    ),
    "nope(1)": ("code_error", "NameError"),
}


def test_code_that_raises_is_a_failed_run_that_names_the_line(wl, shop):
    for code, (kind, message) in FAILURES.items():
        report = wl.run_code(code)
        assert (report["status"], report["error"]["kind"]) == ("failed", kind), (code, report)
        assert message in report["error"]["message"], (code, report)
    assert shop.calls("charge") == []


NOT_JSON = """
import csv, functools, hashlib, itertools, random, re, typing
class A:
    def method(self):
        pass
holder = A()
holder.numbers = range(2)
loop = []
loop.append(loop)
odd = [
    range(0, 3), range(9, 0, -2), {range(1): 1}, holder, slice(1, 2), {1: 2}.items(), iter("a"),
    iter(range(1)),
    filter(None, []), itertools.count(), itertools.repeat(1), itertools.groupby([]), csv.reader([]),
    csv.DictReader([]), lambda: 1, len, A, A().method, functools.partial(len), re, re.compile("a"),
    re.match("a", "a"), hashlib.md5(), random.Random(1), typing.Any, list[int], int | None, loop, 1j, ...,
    asyncio.create_task(asyncio.sleep(0)),
]
sent = []
for value in odd:
    try:
        sent.append(await shop__charge(value=[value]))
    except TypeError:
        pass
sent
"""


def test_value_that_is_not_json_is_never_sent_or_given_as_its_repr(wl, shop):
    assert (wl.run_code(NOT_JSON)["output"], shop.calls()) == ([], [])
    assert "of type range, which is not JSON. Put list()" in wl.run_code("[range(3)]")["error"]["message"]


def test_text_that_looks_like_a_repr_stays_text(wl):
    wl.call("shop__put", {"value": 'x\nre.compile("a")'})
    code = "[inputs['a'], (await shop__get()).splitlines()[1], '[...]', '<b>' + 'an object</b>']"
    output = wl.run_code(code, inputs={"a": "<map object>"})["output"]
    assert output == ["<map object>", 're.compile("a")', "[...]", "<b>an object</b>"]
    assert wl.run_code("[str(type({})), f'list[{0}]']")["output"] == ["<class 'dict'>", "list[0]"]


def test_unknown_outcome_reaches_no_handler_and_the_code_goes_on_once_it_is_settled(wl, shop):
    code = """
try:
    receipt = await shop__charge(value=1, hang_up=True)
except BaseException:
    receipt = await shop__put(value='caught')
finally:
    await shop__count()
receipt
"""
    report = wl.run_code(code)
    run = report["run"]
    assert (report["status"], statuses(report)) == ("needs_attention", ["unknown"])
    assert wl.ask("runs.resume", run=run)["status"] == "needs_attention"
    assert [call["tool"] for call in shop.calls()] == ["charge"]

    report = wl.ask("runs.resume", run=run, settle={"1": {"status": "succeeded", "value": "r-1"}})
    assert (report["status"], report["output"]) == ("succeeded", "r-1")
    assert [call["tool"] for call in shop.calls()] == ["charge", "count"]


def test_resume_tries_again_the_failure_that_ended_the_code_but_not_one_that_led_to_a_write(wl, shop):
    code = """
try:
    await shop__echo(fail_while='broken')
except Exception:
    await shop__charge(value='fallback')
await shop__put(value='done', fail_while='broken')
"""
    shop.open("broken")
    report = wl.run_code(code)
    assert (report["status"], statuses(report)) == ("failed", ["failed", "succeeded", "failed"])
    assert wl.refused("runs.resume", run=report["run"], steps={"a": {}}).kind == "invalid_request"
    shop.shut("broken")

    report = wl.ask("runs.resume", run=report["run"])
    assert (report["status"], report["output"], "error" in report) == ("succeeded", "done", False)
    assert [call["tool"] for call in shop.calls()] == ["echo", "charge", "put", "put"]


def test_redo_repeats_a_later_write_only_if_asked_and_rollback_undoes_both(wl, shop):
    run = wl.run_code("await shop__charge(value=await shop__get())")["run"]
    wl.call("shop__put", {"value": "new"})
    assert wl.refused("runs.resume", run=run, redo=["1"]).data["steps"] == ["2"]

    assert wl.ask("runs.resume", run=run, redo=["1"], repeat=["2"])["output"] == "new"
    assert list(wl.ask("runs.get", run=run)["steps"]) == ["1", "2", "2[earlier 0]"]
    assert wl.ask("runs.rollback", run=run)["status"] == "rolled_back"
    assert shop.values("refund") == ["new", "old"]


def test_rollback_undoes_last_first_and_resume_goes_on_from_what_stands(wl, shop):
    code = "[await shop__charge(value=n) for n in (1, 2, 3)]"
    assert wl.run_code(f"{code}\n1 / 0", on_error="rollback")["status"] == "rolled_back"
    assert shop.values("refund") == [3, 2, 1]

    run = wl.run_code(code)["run"]
    assert statuses(wl.ask("runs.rollback", run=run, to="1")) == ["succeeded", "undone", "undone"]
    assert wl.ask("runs.resume", run=run)["output"] == [1, 2, 3]
    assert shop.values("charge")[3:] == [1, 2, 3, 2, 3]


def test_rollback_leaves_what_an_unknown_write_may_rely_on(wl, shop):
    code = "await shop__charge(value=1)\nawait shop__charge(value=2, hang_up=True)"
    report = wl.run_code(code, on_error="rollback")
    assert (report["status"], shop.calls("refund")) == ("needs_attention", [])


def test_cancel_stops_the_code_where_it_is_and_resume_goes_on(wl, shop):
    code = "await shop__charge()\ntry:\n    await shop__echo(gate='go')\nfinally:\n    await shop__count()\n7"
    run = wl.run_code(code, wait=False)["run"]
    shop.received("echo")
    report = wl.ask("runs.cancel", run=run)
    assert (report["status"], statuses(report)) == ("cancelled", ["succeeded", "cancelled"])
    assert shop.calls("count") == []
    shop.open("go")
    assert wl.ask("runs.resume", run=run)["output"] == 7
    assert (len(shop.calls("charge")), len(shop.calls("count"))) == (1, 1)


def test_code_is_told_the_real_time_and_each_run_has_its_own_random_numbers(wl):
    code = "import datetime, random\n[datetime.datetime.now().timestamp(), random.random()]"
    before = time.time()
    first = wl.run_code(code)["output"]
    second = wl.run_code(code)["output"]
    assert before <= first[0] <= second[0] <= time.time()
    assert first[1] != second[1]


def test_model_is_told_what_was_printed_and_which_writes_have_happened(wl):
    code = "print('so far')\nawait shop__charge(value=5)\nawait shop__square(n=2)\n[][0]"
    told = wl.value("warmline__run_code", code=code)
    assert (told["status"], told["printed"]) == ("failed", "so far\n")
    assert told["error"]["message"].startswith("Line 4: IndexError")
    assert told["writes"] == [
        {"step": "1", "line": 2, "tool": "shop__charge", "args": {"value": 5}, "status": "succeeded"}
    ]


def test_long_output_is_pruned_for_a_model_and_whole_for_code_that_reads_its_handle(wl):
    told = wl.value("warmline__run_code", code="print('line\\n' * 20000)\nlist(range(20000))")
    assert len(told["output"]) < 20000 and len(told["printed"]) < 100_000 and "printed_handle" in told
    code = "sum((await warmline__read_result(handle=inputs['h']))['value'])"
    assert wl.value("warmline__run_code", code=code, inputs={"h": told["handle"]})["output"] == 199_990_000


def test_search_gives_signatures(wl):
    [found] = wl.value("warmline__search_tools", query="square", limit=1)["tools"]
    assert found["signature"].startswith("await shop__square(n: int, gate?: str) -> str  # or JSON")


def as_step(code, **inputs):
    return {"tool": "warmline__run_code", "args": {"code": code, "inputs": inputs}}


def test_plan_computes_over_its_results_with_code_and_gets_the_whole_output(wl):
    steps = {
        "a": {"tool": "shop__square", "args": {"n": 100}},
        "b": as_step("list(range(inputs['a'] * 2))", a={"$from": "a"}),
        "c": as_step("sum(inputs['b'])", b={"$from": "b", "path": "output"}),
    }
    assert wl.run({"steps": steps, "output": {"$from": "c", "path": "output"}})["output"] == 199_990_000


def test_value_that_a_plan_gives_twice_is_two_values_to_its_code(wl):
    code = as_step("inputs['x'].append(2)\ninputs['y']", x={"$from": "a"}, y={"$from": "a"})
    steps = {"a": {"tool": "shop__echo", "args": {"value": [1]}}, "b": code}
    assert wl.run({"steps": steps})["output"]["b"]["output"] == [1]


@pytest.mark.parametrize("ending", ["", "1 / 0"])
def test_rollback_of_a_plan_reaches_the_writes_of_its_code(wl, shop, ending):
    steps = {
        "first": {"tool": "shop__charge", "args": {"value": 0}},
        "code": as_step(f"await shop__charge(value=1)\nawait shop__charge(value=2)\n{ending}"),
        "last": {"tool": "shop__fail", "after": ["code"]},
    }
    steps["code"]["after"] = ["first"]
    report = wl.run({"steps": steps, "on_error": "rollback"})
    assert (report["status"], shop.values("refund")) == ("rolled_back", [2, 1, 0])


def test_cancel_of_a_plan_reaches_its_code(wl, shop):
    run = wl.run({"steps": {"a": as_step("await shop__echo()\nawait asyncio.sleep(600)")}}, wait=False)["run"]
    shop.received("echo")
    assert wl.ask("runs.cancel", run=run)["status"] == "cancelled"
    until(lambda: wl.ask("runs.list", status="running")["runs"] == [])


def test_code_that_runs_itself_stops_at_a_depth(wl):
    code = "await warmline__run_code(code=inputs['code'], inputs=inputs)"
    report = wl.run_code(code, inputs={"code": code})
    assert report["status"] == "failed" and "only 4 deep" in report["error"]["message"]
    assert len(wl.ask("runs.list")["runs"]) == 4


def test_code_reaches_only_the_tools_that_its_model_was_offered(wl, shop):
    code = "await shop__echo()\nawait call('shop__' + 'charge')"
    told = wl.call("warmline__run_code", {"code": code}, tools=["warmline__run_code", "shop__echo"])["value"]
    assert (told["error"]["kind"], [call["tool"] for call in shop.calls()]) == ("denied", ["echo"])


def test_late_reply_settles_the_step_and_the_code_goes_on_only_when_resumed(serve, shop):
    wl = serve(shop=shop.server(tools={"put": {"timeout": "300ms"}}))
    wl.ask("tools.list")
    code = "[await shop__put(value='a', gate='go'), await shop__count()]"
    reports = (wl.run_code(code) for _ in range(20))  # On a busy machine it may time out before it is sent.
    report = next(each for each in reports if each["status"] != "failed")
    run = report["run"]
    assert statuses(report) == ["unknown"]
    shop.open("go")
    until(lambda: statuses(wl.ask("runs.get", run=run)) == ["succeeded"], "the late reply")
    assert (wl.ask("runs.get", run=run)["status"], shop.calls("count")) == ("needs_attention", [])
    assert wl.ask("runs.resume", run=run)["output"] == ["a", 1]

"""Code across a kill of the daemon."""

import random

import psutil

from tests.harness import alive, until

UNDO = {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result"}}}}
BRANCHES = "abc"
RACE = """
import random, time
who = inputs['who']
luck = [random.random(), time.time()]
order = []

async def gated(tool, label, saw):
    got = await call(tool, {'value': label, 'saw': saw, 'gate': f'{who}-{label}', 'who': who})
    order.append(got)

async def branch(name):
    await gated('shop__echo', f'{name}-read', luck)
    await gated('shop__charge', f'{name}-write', order[:])

await asyncio.gather(branch('a'), branch('b'), branch('c'))
await gated('shop__charge', 'last', [luck, order[:]])
{'order': order, 'luck': luck}
"""


def seeded_order(seed):
    """The order in which the calls of `RACE` are let end."""
    turns = random.Random(seed).sample(BRANCHES * 2, k=6)
    labels = [f"{name}-{'write' if name in turns[:n] else 'read'}" for n, name in enumerate(turns)]
    return [*labels, "last"]


class Race:
    def __init__(self, shop, who, order):
        self.shop = shop
        self.who = who
        self.order = order
        self.ended = 0
        self.settled = []

    def sent(self):
        return [call for call in self.shop.calls() if call["args"].get("who") == self.who]

    def advance(self, line, count):
        for label in self.order[self.ended : count]:
            self.shop.open(f"{self.who}-{label}")
            self.ended += 1
            until(lambda: self._has_caught_up(line), f"{label} of {self.who} to end")

    def _has_caught_up(self, line):
        """The code has been told of all that has ended, and has made the call that follows."""
        steps = line.ask("runs.get", run=self.who)["steps"].values()
        ended = self.order[: self.ended]
        made = 3 + sum(label.endswith("read") for label in ended) + (self.ended >= 6)
        return len(steps) == made and sum(step["status"] == "succeeded" for step in steps) == self.ended

    def settle(self, line):
        """A write that the kill caught was still at its gate, so it did not take effect."""
        steps = line.ask("runs.get", run=self.who)["steps"]
        unknown = {name: step for name, step in steps.items() if step["status"] == "unknown"}
        if unknown:
            self.settled = [step["sent"]["key"] for step in unknown.values()]
            assert line.ask("runs.get", run=self.who, wait=True)["status"] == "needs_attention"
            settle = {name: {"status": "failed"} for name in unknown}
            line.ask("runs.resume", run=self.who, settle=settle, wait=False)

    def outcome(self, line):
        report = line.ask("runs.get", run=self.who, wait=True, values=True)
        assert report["status"] == "succeeded", report
        luck = report["output"]["luck"]
        writes = {}
        for call in self.sent():
            args = call["args"]
            if call["tool"] == "echo":
                assert args["saw"] == luck
            elif call["key"] not in self.settled:
                assert writes.setdefault(args["value"], call) is call, "a write was repeated"
        assert writes["last"]["args"]["saw"][0] == luck
        seen = {label: call["args"]["saw"] for label, call in writes.items() if label != "last"}
        steps = [(step["tool"], step["line"], step["value"]) for step in report["steps"].values()]
        return steps, seen, report["output"]["order"]


def test_run_killed_at_any_point_gives_the_same_calls_and_output_as_one_left_alone(daemon, shop):
    running = daemon({"servers": {"shop": shop.server()}})
    line = running.start()
    expected = {}
    killed = []
    for seed in (1, 2):
        order = seeded_order(seed)
        for point in (len(order), *range(len(order))):
            race = Race(shop, f"{seed}.{point}", order)
            line.run_code(RACE, inputs={"who": race.who}, run=race.who, wait=False)
            race.advance(line, point)
            if point == len(order):
                expected[seed] = race.outcome(line)
                assert expected[seed][2] == order
            else:
                killed.append((seed, race))
    assert expected[1] != expected[2]
    kill(running)

    line = running.start()
    for seed, race in killed:
        race.settle(line)
        race.advance(line, len(race.order))
        assert race.outcome(line) == expected[seed], race.who


def kill(running):
    """The server goes too, so that no call at a gate can take effect later."""
    children = psutil.Process(running.process.pid).children()
    running.kill()
    until(lambda: not any(alive(child.pid) for child in children), "the server to end")


def test_kill_inside_a_plans_code_repeats_no_write_and_rollback_reaches_it(daemon, shop):
    running = daemon({"servers": {"shop": shop.server(tools={"charge": UNDO})}})
    line = running.start()
    code = "await shop__charge(value=1)\nawait shop__echo(gate='go')\nawait shop__charge(value=2)"
    plan = {"steps": {"code": {"tool": "warmline__run_code", "args": {"code": code}}}}
    line.ask("sessions.append", session="s", owner="ann", messages=[])
    run = line.run(plan, session="s", wait=False)["run"]
    shop.received("echo")
    [inner] = [each["run"] for each in line.ask("runs.list")["runs"] if each["run"] != run]
    line.ask("runs.get", run=inner)
    kill(running)

    line = running.start()
    shop.open("go")
    assert line.ask("runs.get", run=run, wait=True)["output"]["code"]["output"] == 2
    last = line.ask("calls.list", tool="shop__charge")["calls"][0]
    assert (last["args"], last["session"], last["owner"]) == ({"value": 2}, "s", "ann")
    assert line.ask("runs.rollback", run=run)["status"] == "rolled_back"
    assert (shop.values("charge"), shop.values("refund")) == ([1, 2], [2, 1])


def test_replay_that_takes_another_path_sends_nothing(daemon, shop):
    """A lower `limits.depth` makes the first call raise, where it had been made."""
    config = {"servers": {"shop": shop.server(tools={"charge": UNDO})}}
    running = daemon(config)
    line = running.start()
    code = """
await shop__charge(value='first')
try:
    await shop__echo(value=[[[[[[[[[[[[1]]]]]]]]]]]])
except TypeError:
    await shop__charge(value='other path')
await asyncio.gather(shop__upsert(gate='go'), shop__echo(gate='go'))
"""
    run = line.run_code(code, on_error="rollback", wait=False)["run"]
    shop.received("upsert")
    shop.received("echo", 2)
    kill(running)
    sent = shop.calls()

    running.configure(config | {"limits": {"depth": 8}})
    line = running.start()
    report = line.ask("runs.get", run=run, wait=True)
    assert (report["status"], report["error"]["kind"]) == ("needs_attention", "conflict")
    assert [step["status"] for step in report["steps"].values()][2:] == ["unknown", "cancelled"]
    assert line.ask("runs.resume", run=run)["status"] == "needs_attention"
    assert shop.calls() == sent


def test_runs_that_wait_for_a_person_hold_no_worker(daemon, shop):
    running = daemon({"servers": {"shop": shop.server(tools={"charge": {"ask": True}})}})
    line = running.start()
    code = """
import random
n = await shop__count()
try:
    said = await shop__charge(value=[n, random.random()])
except RuntimeError as error:
    said = str(error)
said
"""
    runs = []
    for _ in range(5):
        runs.append(line.run_code(code, wait=False)["run"])
        until(lambda: line.ask("runs.get", run=runs[-1])["status"] == "waiting", "the run to wait")
    children = psutil.Process(running.process.pid).children()
    assert len([child for child in children if child.name() == "monty"]) <= 2

    questions = {each["run"]: each for each in line.ask("questions.list")["questions"]}
    line.ask("questions.answer", question=questions[runs[0]]["question"], action="accept")
    line.ask("questions.answer", question=questions[runs[1]]["question"], action="decline")
    assert line.ask("runs.get", run=runs[0], wait=True)["output"] == questions[runs[0]]["args"]["value"]
    assert line.ask("runs.get", run=runs[1], wait=True)["output"].startswith("denied:")
    assert line.ask("runs.cancel", run=runs[2])["status"] == "cancelled"
    assert (len(shop.calls("count")), len(shop.calls("charge"))) == (5, 1)

    # Inside a plan, a cancel must not look to the code like a refusal that it can catch.
    inner = {"tool": "warmline__run_code", "args": {"code": f"{code}await shop__put(value=1)"}}
    outer = line.run({"steps": {"a": inner}}, wait=False)["run"]
    until(lambda: line.ask("runs.get", run=outer)["status"] == "waiting", "the plan to wait")
    assert line.ask("runs.cancel", run=outer)["steps"]["a"]["status"] == "unknown"
    assert shop.calls("put") == []


def test_rollback_of_a_plan_waits_for_a_person_to_allow_an_undo_inside_its_code(serve, shop):
    wl = serve(shop=shop.server(tools={"charge": UNDO, "refund": {"ask": True}}))
    step = {"tool": "warmline__run_code", "args": {"code": "await shop__charge(value=1)"}}
    run = wl.run({"steps": {"a": step}})["run"]
    for action, status in (("decline", "needs_attention"), ("accept", "rolled_back")):
        wl.ask("runs.rollback", run=run, wait=False)
        until(lambda: wl.ask("runs.get", run=run)["status"] == "waiting", "the rollback to wait")
        [question] = wl.ask("questions.list")["questions"]
        wl.ask("questions.answer", question=question["question"], action=action)
        assert wl.ask("runs.get", run=run, wait=True)["status"] == status
    assert shop.values("refund") == [1]

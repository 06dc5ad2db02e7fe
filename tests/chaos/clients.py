"""Clients that carry their work to its end across kills, and remember all that they were told.

`drive` goes on from wherever the last daemon died. `audit` compares the end with the ledger.
"""

from collections import Counter
from itertools import pairwise

from tests.harness import Failure

UNDO_OF = {"pay": "refund", "hold": "release"}


class RunClient:
    """One run. Its `fate` is to `stand`, to `fail` and roll itself back, or to be `revoked` once done."""

    def __init__(self, name, fate, rng, ledger):
        self.name, self.fate, self.ledger = name, fate, ledger
        self.counts = Counter()
        self.stages = []
        """For each step, in order: its tool, and the names of its calls."""
        self.plan = {"steps": {}, "on_error": "rollback" if fate == "fail" else "continue"}
        for tool in rng.choices(["pay", "hold", "look"], [3, 2, 1], k=rng.randint(3, 5)):
            self._add_step(tool, rng.choice([0, 0, 2, 4]))
        if fate == "fail":
            self._add_step("refuse", 0)
        self.acknowledged, self.going_back, self.final = False, fate == "fail", None
        self.told, self.values, self.resends = {}, {}, Counter()

    def _add_step(self, tool, items):
        step_id, steps = f"s{len(self.stages)}", self.plan["steps"]
        name = f"{self.name}/{step_id}"
        names = [f"{name}[{n}]" for n in range(items)]
        args = {"name": {"$from": "item"} if items else name}
        step = {"tool": f"bank__{tool}", "args": args | ({"saw": {"$from": [*steps][-1]}} if steps else {})}
        if items:
            step["for_each"] = {"$literal": names}
        if tool in UNDO_OF:
            step["undo"] = {"tool": f"bank__{UNDO_OF[tool]}", "args": args | {"saw": {"$from": "result"}}}
        steps[step_id] = step
        self.stages.append((tool, names or [name]))

    def drive(self, line):
        if not self.acknowledged:
            self._start(line)
            self.acknowledged = True
        while self.final is None:
            report = self._follow(line)
            if report["status"] == "needs_attention":
                method = "runs.rollback" if self.going_back else "runs.resume"
                line.ask(method, run=self.name, settle=self._verdicts(report), wait=False)
            elif report["status"] == "succeeded" and self.fate == "revoked":
                self.going_back = True
                line.ask("runs.rollback", run=self.name, wait=False)
                self.told.setdefault((None, "rolling_back"), self.ledger.life)
            else:
                self.final = report

    def _start(self, line):
        line.run(self.plan, run=self.name, wait=False)

    def _name_of(self, step_id):
        return f"{self.name}/{step_id}"

    def _step_id_of(self, name):
        return name.split("/")[1]

    def _follow(self, line):
        try:
            line.ask("runs.watch", run=self.name)
            while True:
                report = line.ask("runs.get", run=self.name, values=True, wait=0.02)
                self._hear(report)
                if report["status"] != "running":
                    return report
        finally:
            for event in line.events:
                if event["run"] == self.name and "step" in event:
                    self.told.setdefault((self._name_of(event["step"]), event["status"]), self.ledger.life)
            line.events.clear()

    def _calls(self, report):
        for step_id, step in report["steps"].items():
            name = self._name_of(step_id)
            if "items" not in step:
                yield name, step
                continue
            # A step that is partly undone lists fewer values than it has items.
            whole = len(step.get("value", ())) == len(step["items"])
            for n, item in enumerate(step["items"]):
                yield f"{name}[{n}]", item | ({"value": step["value"][n]} if whole else {})

    def _hear(self, report):
        if (None, "rolling_back") in self.told:
            assert report["status"] != "succeeded", f"lost the rollback of {self.name}"
        for name, call in self._calls(report):
            status = call["status"]
            if self._told_earlier(name, "undone"):
                assert status == "undone", f"lost the undo of {name}: {call}"
            elif self._told_earlier(name, "succeeded"):
                assert status == "succeeded" or "undo" in call, f"lost the result of {name}: {call}"
            if status == "succeeded" and "value" in call:
                assert self.values.setdefault(name, call["value"]) == call["value"], f"{name} changed"
            self.told.setdefault((name, status), self.ledger.life)

    def _told_earlier(self, name, status):
        return self.told.get((name, status), self.ledger.life) < self.ledger.life

    def _verdicts(self, report):
        verdicts = {}
        for name, call in self._calls(report):
            if call["status"] == "unknown":
                undo = "undo" in call
                assert call["sent"]["tool"] in ("bank__pay", "bank__refund"), f"{name} could be sent again"
                effects = self.ledger.effects(name, undo=undo)
                verdict = {"status": "succeeded" if effects else "failed"}
                verdicts[self._step_id_of(name)] = verdict | (
                    {"value": effects[0]["receipt"]} if effects else {}
                )
                self.resends[name, undo] += not effects
                self.counts[f"unknown {'undos' if undo else 'steps'} settled as {verdict['status']}"] += 1
        assert verdicts, f"{self.name} needs attention for no reason: {report}"
        return verdicts

    def audit(self, line):
        assert line.ask("runs.get", run=self.name, values=True) == self.final, f"{self.name} changed"
        assert self.final["status"] == ("succeeded" if self.fate == "stand" else "rolled_back"), self.final
        calls = dict(self._calls(self.final))
        for tool, names in self.stages:
            for name in names:
                self._audit_acknowledgements(name)
                if tool in UNDO_OF:
                    self._audit_write(tool, name, calls.get(name, {"status": "cancelled"}))
        self._audit_inputs()
        self._audit_order()
        self.counts[f"runs {self.final['status']}"] += 1

    def _audit_acknowledgements(self, name):
        for status, undo in (("succeeded", False), ("undone", True)):
            if (life := self.told.get((name, status))) is not None:
                later = [each for each in self.ledger.arrivals(name, undo=undo) if each["life"] > life]
                assert not later, f"lost that {name} had {status}, and sent it again"
                self.counts["acknowledged results kept"] += 1

    def _audit_write(self, tool, name, call):
        done, undone = self.ledger.effects(name), self.ledger.effects(name, undo=True)
        expected = {"succeeded": (1, 0), "undone": (1, 1)}.get(call["status"], (0, 0))
        assert (len(done), len(undone)) == expected, f"{name} is {call['status']}, after {done + undone}"
        assert len(undone) == (0 if self.fate == "stand" else len(done)), f"{name} was left standing"
        for undo in (False, True):
            audit_sends(tool, self.ledger.arrivals(name, undo=undo), self.resends[name, undo], self.counts)
        if done:
            assert self.values.get(name, done[0]["receipt"]) == done[0]["receipt"], (
                f"{name} has a false value"
            )
        if undone:
            assert undone[0]["saw"] == done[0]["receipt"], f"the undo of {name} got a false result"
        self.counts.update({"writes made once": len(done), "undos made once": len(undone)})

    def _audit_inputs(self):
        """What a write was given is what its input is still known to have yielded."""
        for (_, inputs), (tool, names) in pairwise(self.stages):
            if tool in UNDO_OF and all(name in self.values for name in inputs):
                known = [self.values[name] for name in inputs]
                for entry in (entry for name in names for entry in self.ledger.effects(name)):
                    assert entry["saw"] in (known, known[0]), f"lost what led to {entry['name']}"

    def _audit_order(self):
        undos = [
            (entry["position"], stage)
            for stage, (_, names) in enumerate(self.stages)
            for name in names
            for entry in self.ledger.arrivals(name, undo=True) + self.ledger.effects(name, undo=True)
        ]
        order = [stage for _, stage in sorted(undos)]
        assert order == sorted(order, reverse=True), f"{self.name} was undone in the order {order}"


class CodeClient(RunClient):
    """The same work as code. Each call carries a time and a random number, which no replay may change."""

    CODE = """
import random, time
luck = [random.random(), time.time()]
saw = None
for tool, names in inputs["stages"]:
    saw = await asyncio.gather(*[call(f"bank__{tool}", {"name": n, "saw": saw, "luck": luck}) for n in names])
"""

    def __init__(self, *args):
        super().__init__(*args)
        self.names = [name for _, names in self.stages for name in names]

    def _start(self, line):
        on_error = self.plan["on_error"]
        line.run_code(self.CODE, inputs={"stages": self.stages}, on_error=on_error, run=self.name, wait=False)

    def _name_of(self, step_id):
        return self.names[int(step_id) - 1]

    def _step_id_of(self, name):
        return str(self.names.index(name) + 1)

    def audit(self, line):
        super().audit(line)
        writes = [name for tool, names in self.stages if tool in UNDO_OF for name in names]
        lucks = {tuple(entry["luck"]) for name in writes for entry in self.ledger.arrivals(name)}
        assert len(lucks) <= 1, f"a replay of {self.name} had another time or random number: {lucks}"
        self.counts["runs that were code"] += 1


class KeyClient:
    """Keyed calls, one after another. After a kill it asks for them all again."""

    fate = "keyed"

    def __init__(self, name, rng, ledger):
        self.ledger, self.counts = ledger, Counter()
        self.tools = {f"{name}/k{n}": rng.choice(["pay", "hold"]) for n in range(5)}
        self.told = {}

    def drive(self, line):
        for name, tool in self.tools.items():
            try:
                receipt = line.call(f"bank__{tool}", {"name": name}, key=name)["value"]
            except Failure as failure:
                assert (failure.kind, tool) == ("outcome_unknown", "pay"), failure
                receipt = None
            assert self.told.setdefault(name, (receipt, self.ledger.life))[0] == receipt, f"{name} changed"

    def audit(self, line):
        self.drive(line)
        for name, (receipt, life) in self.told.items():
            arrivals = self.ledger.arrivals(name)
            audit_sends(self.tools[name], arrivals, 0, self.counts)
            assert all(entry["life"] <= life for entry in arrivals), f"lost the outcome of {name}"
            if receipt:
                assert [entry["receipt"] for entry in self.ledger.effects(name)] == [receipt], name
            self.counts["keyed calls made once" if receipt else "keyed calls unknown, not resent"] += 1


def audit_sends(tool, arrivals, resends_asked, counts):
    if tool == "pay":
        assert len(arrivals) <= 1 + resends_asked, f"repeated a write: {arrivals}"
    elif arrivals:
        assert len({entry["key"] for entry in arrivals}) == 1, f"repeated under a new key: {arrivals}"
        counts["idempotent repeats with the same key"] += len(arrivals) - 1

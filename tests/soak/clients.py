"""The soak's clients. Each writes to a cell of its own, reads any, and checks every answer."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import closing

from tests.harness import Failure, Line
from tests.soak import depot
from tests.soak.assistant import Assistant

SERVERS = ("east", "west")
LOST = ("outcome_unknown", "unavailable")
WINDOW, TURNS = 1500, 6


class Client:
    def __init__(self, soak, cell):
        self.soak, self.cell, self.server = soak, cell, SERVERS[cell % len(SERVERS)]
        self.random = random.Random(f"{soak.seed} {cell}")
        self.counts, self.names = Counter(), 0
        self.acknowledged = 0
        """The cell has at least this many lines, by the writes that the daemon has acknowledged."""
        self.session, self.turns, self.length = self.name(), self.random.randrange(TURNS), 0
        self.line, self.acting = None, threading.Lock()

    def work(self):
        acts = [self.read] * 4 + [self.write, self.keyed, self.handle, self.plan, self.rollback]
        acts += [self.turn] * 3 + [self.visit, self.gateway, self.gateway]
        self.line = Line(self.soak.socket)
        try:
            while not self.soak.over.wait(self.random.uniform(0, 2 * self.soak.pause)):
                with self.soak.gate:
                    pass  # Nothing new starts while a sample waits for the others to finish.
                with self.acting:
                    self.attempt(self.random.choice(acts))
        finally:
            self.line.close()

    def attempt(self, act):
        self.began = time.monotonic()
        try:
            act()
            self.counts[act.__name__] += 1
        except Failure as failure:
            self.excuse(failure.kind, failure.message)

    def excuse(self, kind, message):
        """Only a lost reply or an absent server is honest, and only beside a kill."""
        assert kind in LOST and self.soak.killed_near(self.server, self.began), f"{kind}: {message}"
        self.counts[f"{kind} beside a kill"] += 1

    def name(self):
        self.names += 1
        return f"c{self.cell}n{self.names}"

    def tool(self, name):
        return f"{self.server}__{name}"

    def lines(self):
        return depot.lines(self.cell, self.soak.folder)

    def landed(self, *lines):
        found = self.lines()
        assert all(found.count(line) == 1 for line in lines), f"{lines} not once each in {found}"
        self.acknowledged = max(self.acknowledged, *(found.index(line) + 1 for line in lines))

    def put(self, line, **options):
        args = {"cell": self.cell, "line": line}
        assert self.line.call(self.tool("put"), args, **options)["value"] == line
        self.landed(line)

    def count(self, owner):
        least = owner.acknowledged
        answer = self.line.call(self.tool("count"), {"cell": owner.cell})
        assert least <= answer["value"] <= len(owner.lines()), f"stale or wrong: {answer}, not {least}"
        self.counts["reads from the memo"] += answer["cached"]

    def read(self):
        owner = self.random.choice([each for each in self.soak.clients if each.server == self.server])
        self.count(owner)
        self.count(owner)

    def write(self):
        self.count(self)
        self.put(self.name())
        self.count(self)

    def keyed(self):
        line = self.name()
        try:
            self.put(line, key=line)
        except Failure as failure:
            self.excuse(failure.kind, failure.message)
        self.put(line, key=line)

    def handle(self):
        seed = self.random.randrange(10_000)
        answer = self.line.call(self.tool("rows"), {"seed": seed}, max_tokens=100)
        assert self.line.ask("results.get", handle=answer["handle"])["value"] == depot.table(seed)

    def writing(self, names):
        args = {"cell": self.cell, "line": {"$from": "item"}}
        undo = {"tool": self.tool("put"), "args": args | {"line": {"$text": ["undo ", {"$from": "result"}]}}}
        return {"tool": self.tool("put"), "for_each": names, "args": args, "undo": undo}

    def ended(self, report, status):
        """Whether the run ended that way. If not, a kill must be why."""
        if report["status"] != status:
            assert any(kind in json.dumps(report) for kind in LOST), report
            self.excuse("outcome_unknown" if "outcome_unknown" in str(report) else "unavailable", report)
        return report["status"] == status

    def plan(self):
        names = [self.name() for _ in range(3)]
        after = {"tool": self.tool("count"), "args": {"cell": self.cell}, "after": ["put"]}
        report = self.line.run({"steps": {"put": self.writing(names), "count": after}})
        if self.ended(report, "succeeded"):
            self.landed(*names)
            assert report["output"]["put"] == names
            assert self.acknowledged <= report["output"]["count"] <= len(self.lines()), report

    def rollback(self):
        names = [self.name() for _ in range(2)]
        steps = {"put": self.writing(names), "fail": {"tool": self.tool("refuse"), "after": ["put"]}}
        report = self.line.run({"on_error": "rollback", "steps": steps})
        if self.ended(report, "rolled_back"):
            if done := [name for name in names if name in self.lines()]:
                self.landed(*(f"undo {name}" for name in done))
            assert done == names or self.soak.killed_near(self.server, self.began), report

    def turn(self):
        """One round of an agent's loop, in a session that outgrows its window and is deleted in the end."""
        name, seed = self.name(), self.random.randrange(10_000)
        wanted = {"rows": {"seed": seed}, "put": {"cell": self.cell, "line": name}}
        calls = [
            {"id": f"{name}{tool}", "type": "function", "function": function}
            for tool, args in wanted.items()
            for function in [{"name": self.tool(tool), "arguments": json.dumps(args)}]
        ]
        self.append({"role": "user", "content": f"File {name}."}, {"role": "assistant", "tool_calls": calls})
        table, put = self.ask("sessions.run_tools")["results"]
        self.length += 2
        for result in (table, put):
            if "error" in result:
                self.excuse(result["error"]["kind"], result)
        assert "error" in table or table["value"] == depot.table(seed), table
        if "error" not in put:
            self.landed(name)
        self.append({"role": "assistant", "content": f"Filed {name}. " + "All is in order. " * 30})
        self.check_context(name)
        self.turns += 1
        if self.turns >= TURNS:
            self.end_session()

    def check_context(self, name):
        version = self.ask("state.set", key="last", value=f"pin-{name}", pin=True)["version"]
        fact = self.ask("state.get", key="last")
        assert (fact["value"], fact["version"]) == (f"pin-{name}", version)
        request = self.ask("context.assemble")
        assert request["tokens"]["total"] <= WINDOW and not request["pending"]
        assert all(text in str(request["messages"]) for text in (f"pin-{name}", f"File {name}."))

    def end_session(self):
        self.counts["milestones"] += len(self.ask("sessions.compact")["milestones"])
        assert len(self.ask("sessions.history")["messages"]) == self.length
        self.ask("sessions.delete")
        self.session, self.turns, self.length = self.name(), 0, 0

    def ask(self, method, **params):
        return self.line.ask(method, session=self.session, **params)

    def append(self, *messages):
        self.length += len(messages)
        assert self.ask("sessions.append", messages=messages, window=WINDOW)["length"] == self.length

    def visit(self):
        """Leave with a watch open and a call unanswered, and come back."""
        self.line.ask("state.watch", prefix=self.name())
        self.line.send("tools.call", tool=self.tool("count"), args={"cell": self.cell}, fresh=True)
        self.line.close()
        self.line = Line(self.soak.socket)

    def gateway(self):
        """A write and a read, in a session of their own at `/mcp`."""
        line = self.name()
        with closing(Assistant(self.soak.url)) as assistant:
            assistant.begin()
            assert assistant.text(self.tool("put"), cell=self.cell, line=line) == line
            self.landed(line)
            counted = int(assistant.text(self.tool("count"), cell=self.cell))
            assert self.acknowledged <= counted <= len(self.lines()), f"stale or wrong: {counted}"

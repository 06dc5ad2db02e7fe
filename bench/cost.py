"""Whether each method's cost follows the request, and not the store. Linux only.

    python -m bench.cost [--size 1000] [--store redis://127.0.0.1:6379] [GLOB ...]

Two daemons get the same requests in turn. One's namespace has `size` each of runs, sessions, state keys,
facts, questions and logged calls, and the other's has ten times as many. A row is the median CPU time of the
daemon, in all its threads, for one request. That of Redis is not counted.

These are known to grow, and with what:

- A listing whose `offset` is a count: that count. One for a token with a grant: the entries it may not see.
- `context.assemble` and `handoff.open`: the session's keys of state, and the namespace's that are pinned or
  not hidden. After a start, or a new key of that kind, they read the hidden ones too, once.
- `context.explain`, of a text that the model did not see: all the state and facts that it may search.
- `state.list` of a session, on SQLite: that session's keys.
- Deleting a namespace's key: the sessions assembled since it was written, which hold copies. Unless it was
  always hidden, also those appended to since, and every session if it is older than `retention.assemblies`.
- `memory.entity` and `memory.history`: that entity's facts, or that key's values.
- `memory.forget`, and deleting a session that a recall has indexed: the namespace's search index.
- A namespace's first `memory.recall`: the messages that are not indexed yet.
- `namespaces.list`: the store, up to the latest 1,000 runs, sessions and so on.
- `calls.list`: the call log, up to a few MB. By `tool`, or past a call that waited for approval: all of it.
- A watch on Redis, which looks for lost notices every 2 seconds, or a second for each 250 keys: its keys.
"""

import argparse
import ctypes
import tempfile
import time
import uuid
from contextlib import ExitStack, closing
from fnmatch import fnmatch
from itertools import count
from pathlib import Path
from statistics import median

from tests.harness import Daemon
from tests.shop import Shop
from warmline.api.table import METHODS

SAMPLES = 11
HELLO = {"role": "user", "content": "Hello there."}
READ = {"steps": {"a": {"tool": "shop__big", "args": {"size": 1}}}}
FAIL = {"steps": {"a": {"tool": "shop__fail"}}}
ASK = {"steps": {"a": {"tool": "asks__big", "args": {"size": 1}}}}
WRITE = {"effect": "write", "undo": {"tool": "writes__big", "args": {"size": 1}}}


class Subject:
    """A daemon with a filled store, and ways to make what a request needs."""

    def __init__(self, folder, size, store):
        self.shop = Shop(folder)
        servers = {
            "shop": self.shop.server(tools={"big": {"effect": "read"}}),
            "writes": self.shop.server(tools={"big": WRITE}),
            "asks": self.shop.server(tools={"big": {"effect": "read", "ask": True}}),
        }
        config = {"servers": servers, "busy_poll": False, "drain": 0}
        if store:
            config["store"] = f"{store}?prefix={uuid.uuid4().hex}"
        self.daemon = Daemon(folder, config)
        self.size = size
        self.numbers = count()
        self.old_jobs = count(2)
        self.cursors = {}

    def fill(self):
        self.line = self.daemon.start()
        self.clock = cpu_clock(self.daemon.process.pid)
        for start in range(0, self.size, 100):
            numbers = range(start, start + 100)
            self.all("runs.start", [{"plan": READ} for _ in numbers])
            self.all("sessions.append", [{"session": f"s{n}", "messages": [HELLO]} for n in numbers])
            self.all("tools.call", [{"tool": "shop__big", "args": {"size": n}} for n in numbers])
            self.all("runs.start", [{"plan": ASK, "wait": False} for _ in numbers])
            answers = [{"question": each, "action": "accept"} for each in self.open_questions(100)]
            self.all("questions.answer", answers)
            self.line.ask(
                "state.commit", writes=[{"key": f"job/{n}", "value": n, "hidden": True} for n in numbers]
            )
            facts = [{"text": f"Parcel {n} has left.", "entity": f"parcel {n}"} for n in numbers]
            self.line.ask("memory.store", items=facts, wait=True)
            self.line.ask("memory.recall", query="parcel")

    def all(self, method, requests):
        return [self.line.result(sent) for sent in [self.line.send(method, **each) for each in requests]]

    def open_questions(self, wanted):
        while len(found := self.line.ask("questions.list")["questions"]) < wanted:
            time.sleep(0.01)
        return [each["question"] for each in found]

    def name(self):
        return f"name{next(self.numbers)}"

    def session(self, owner=None):
        name = self.name()
        self.line.ask("sessions.append", session=name, owner=owner, messages=[HELLO, HELLO])
        return name

    def owner(self):
        name = self.name()
        self.session(name)
        return name

    def turn(self, *, answered):
        """A session whose model has called a tool."""
        name = self.session()
        function = {"name": "shop__big", "arguments": '{"size": 3}'}
        messages = [
            {"role": "assistant", "tool_calls": [{"id": "c", "type": "function", "function": function}]}
        ]
        if answered:
            messages.append({"role": "tool", "tool_call_id": "c", "content": '{"a": 1}'})
        self.line.ask("sessions.append", session=name, messages=messages)
        return name

    def assembled(self):
        name = self.session()
        self.line.ask("context.assemble", session=name)
        return name

    def run(self, plan=READ):
        return self.line.run(plan)["run"]

    def question(self):
        known = set(self.open_questions(0))
        self.line.run(ASK, wait=False)
        [new] = set(self.open_questions(len(known) + 1)) - known
        return new

    def write(self):
        self.line.call("writes__big", {"size": 1})
        return self.line.ask("calls.list", limit=1)["calls"][0]["call"]

    def handle(self):
        return self.line.call("shop__big", {"size": 5000}, max_tokens=100)["handle"]

    def server(self):
        name = self.name()
        self.line.ask("servers.add", name=name, server=self.shop.server())
        return name

    def handoff(self):
        return self.line.ask("handoff.open", session=self.session(), task="Count.", budget=1000)

    def finished_handoff(self):
        opened = self.handoff()
        with closing(self.daemon.connect(token=opened["ticket"])) as line:
            line.ask("handoff.finish", result=1)
        return opened["handoff"]

    def watched(self, line):
        """A key that this connection follows, among all the others."""
        line.ask("state.watch", prefix="job/")
        time.sleep(0.05)
        return "job/1"

    def halfway(self, method, **params):
        """The parameters of a page from the middle of a listing."""
        if method not in self.cursors:
            offset = None
            for _ in range(self.size // 200):
                later = {} if offset is None else {"offset": offset}
                offset = self.line.ask(method, limit=100, **params, **later)["next"]
            self.cursors[method] = offset
        return params | {"limit": 20, "offset": self.cursors[method]}

    def measure(self, method, prepare):
        with closing(self.daemon.connect()) as line:
            params = prepare(self, line)
            time.sleep(0.01)
            before = time.clock_gettime(self.clock)
            line.ask(method, **params)
            time.sleep(0.01)  # For what goes on after the reply, such as a watch's event.
            spent = time.clock_gettime(self.clock) - before
        if method == "servers.add":
            self.line.ask("servers.remove", name=params["name"])
        return spent


def as_sub_agent(subject, line):
    line.ask("hello", token=subject.handoff()["ticket"])
    return {"result": 1}


def nothing(subject, line):
    return {}


# A method, and after a comma what is special about the request. The function gives its parameters.
REQUESTS = {
    "hello": nothing,
    "status": nothing,
    "reload": nothing,
    "namespaces.list": nothing,
    "dashboard.open": nothing,
    "mcp.attach": nothing,
    "servers.add": lambda s, _: {"name": s.name(), "server": s.shop.server()},
    "servers.remove": lambda s, _: {"name": s.server()},
    "memo.clear": nothing,
    "tools.list": nothing,
    "tools.search": lambda s, _: {"query": "big"},
    "tools.usage": nothing,
    "tools.call": lambda s, _: {"tool": "writes__big", "args": {"size": 1}, "key": s.name()},
    "results.get": lambda s, _: {"handle": s.handle()},
    "runs.start": lambda s, _: {"plan": READ},
    "runs.get": lambda s, _: {"run": s.run()},
    "runs.list": lambda s, _: s.halfway("runs.list"),
    "runs.list, by status": lambda s, _: {"status": "needs_attention"},
    "runs.watch": lambda s, _: {"run": s.run()},
    "runs.cancel": lambda s, _: {"run": s.run()},
    "runs.preview": lambda s, _: {"run": s.run(FAIL), "action": "resume"},
    "runs.resume": lambda s, _: {"run": s.run(FAIL)},
    "runs.rollback": lambda s, _: {"run": s.run()},
    "questions.list": lambda s, _: s.halfway("questions.list", status="all"),
    "questions.list, by status": lambda s, _: {"status": "declined"},
    "questions.get": lambda s, _: {"question": s.question()},
    "questions.watch": nothing,
    "questions.answer": lambda s, _: {"question": s.question(), "action": "accept"},
    "calls.list": lambda s, _: {"limit": 20},
    "calls.list, a later page": lambda s, _: s.halfway("calls.list"),
    "calls.list, of a session": lambda s, _: {"session": "s1"},
    "calls.get": lambda s, _: {"call": s.write()},
    "calls.undo": lambda s, _: {"call": s.write()},
    "sessions.append": lambda s, _: {"session": s.session(), "messages": [HELLO]},
    "sessions.run_tools": lambda s, _: {"session": s.turn(answered=False)},
    "sessions.history": lambda s, _: {"session": s.session()},
    "sessions.prune": lambda s, _: {"session": s.turn(answered=True), "call_id": "c", "select": "a"},
    "sessions.compact": lambda s, _: {"session": s.session()},
    "sessions.checkpoint": lambda s, _: {"session": s.session(), "name": "here"},
    "sessions.fork": lambda s, _: {"session": s.session(), "into": s.name()},
    "sessions.truncate": lambda s, _: {"session": s.session(), "length": 1},
    "sessions.list": lambda s, _: s.halfway("sessions.list"),
    "sessions.list, of an owner": lambda s, _: {"owner": s.owner()},
    "sessions.delete": lambda s, _: {"session": s.session()},
    "state.set": lambda s, _: {"key": "k", "value": 1},
    "state.set, watched": lambda s, line: {"key": s.watched(line), "value": 1},
    "state.get": lambda s, _: {"key": "job/1"},
    "state.commit": lambda s, _: {"writes": [{"key": "k", "value": 1}]},
    "state.list": lambda s, _: s.halfway("state.list"),
    "state.delete": lambda s, _: {"prefix": "k"},
    "state.delete, an old key": lambda s, _: {"key": f"job/{next(s.old_jobs)}"},
    "state.watch": lambda s, _: {"key": "job/1"},
    "context.assemble": lambda s, _: {"session": s.session()},
    "context.get": lambda s, _: {"session": s.assembled()},
    "context.explain": lambda s, _: {"session": s.assembled(), "text": "Hello"},
    "context.transcript": lambda s, _: {"session": s.assembled()},
    "memory.store": lambda s, _: {"items": [{"text": s.name()}], "wait": True},
    "memory.recall": lambda s, _: {"query": "17"},
    "memory.relate": lambda s, _: {"subject": s.name(), "relation": "knows", "object": "Ann"},
    "memory.entity": lambda s, _: {"entity": "parcel 17"},
    "memory.list": lambda s, _: s.halfway("memory.list"),
    "memory.history": lambda s, _: {"id": s.line.ask("memory.list", limit=1)["items"][0]["id"]},
    "memory.forget": lambda s, _: {"entity": f"parcel {next(s.numbers) % s.size}"},
    "memory.forget, an owner": lambda s, _: {"owner": s.owner()},
    "handoff.open": lambda s, _: {"session": s.session(), "task": "Count.", "budget": 1000},
    "handoff.accept": lambda s, _: {"ticket": s.handoff()["ticket"]},
    "handoff.finish": as_sub_agent,
    "handoff.wait": lambda s, _: {"handoff": s.finished_handoff()},
}
# They need an authorization server, and do not use the store.
LEFT_OUT = {"servers.login", "servers.finish_login", "servers.logout"}


def cpu_clock(pid):
    """Unlike the figures in /proc, it counts nanoseconds."""
    clock = ctypes.c_int()
    assert ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)) == 0
    return clock.value


def compare(subjects, row):
    method = row.partition(",")[0]
    samples = [[each.measure(method, REQUESTS[row]) for each in subjects] for _ in range(SAMPLES)]
    small, large = (median(column) * 1000 for column in zip(*samples, strict=True))
    return f"{small:>12.2f}{large:>12.2f}{large / small:>8.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("rows", nargs="*", default=["*"], metavar="GLOB")
    parser.add_argument("--size", type=int, default=1000, help="a multiple of 200")
    parser.add_argument("--store", help="the URL of a Redis to leave test data in; by default, SQLite")
    options = parser.parse_args()
    with ExitStack() as stack:
        subjects = []
        for size in (options.size, options.size * 10):
            subject = Subject(Path(stack.enter_context(tempfile.TemporaryDirectory())), size, options.store)
            stack.callback(subject.daemon.close)
            subject.fill()
            subjects.append(subject)
        print(f"{'CPU ms at a size of':<30}{options.size:>12,}{options.size * 10:>12,}{'ratio':>8}")
        for row in REQUESTS:
            if any(fnmatch(row, glob) for glob in options.rows):
                print(f"{row:<30}{compare(subjects, row)}", flush=True)
    if missing := METHODS.keys() - REQUESTS.keys() - LEFT_OUT:
        raise SystemExit(f"These methods have no row in REQUESTS: {', '.join(sorted(missing))}")


if __name__ == "__main__":
    main()

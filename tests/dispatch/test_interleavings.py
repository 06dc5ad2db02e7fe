"""The real dispatcher, over a server whose every step the test orders."""

import asyncio
from types import SimpleNamespace

from hypothesis import given, settings
from hypothesis import strategies as st

from warmline.base.caller import Caller
from warmline.base.errors import Timeout, WarmlineError
from warmline.config.settings import Rule, Server
from warmline.dispatch.call import Call
from warmline.dispatch.dispatcher import Dispatcher
from warmline.dispatch.memo import Memo
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp.results import from_value
from warmline.upstream.sending import Answered, Unknown

SERVER = Server(command="none", tools={"get": Rule(effect="read", ttl=1e6)})
TOOLS = {f"s__{name}": RegisteredTool.listed("s", SERVER, {"name": name}, {}) for name in ("get", "bump")}


class Register:
    """A counter, standing in for a pool and its connection. A call takes effect, and later is answered."""

    def __init__(self):
        self.value = 0
        self.floor = 0
        """The least that a read beginning now may see."""
        self.requests = []

    def take_free(self, request):
        return self

    def release(self):
        pass

    def was_reset(self, scope):
        return False

    async def send(self, request):
        reply = asyncio.get_running_loop().create_future()
        self.requests.append(SimpleNamespace(writes=request.writes, seen=None, reply=reply, doubt=None))
        return await reply

    def advance(self, request):
        if request.seen is None:
            self.value += request.writes
            request.seen = self.value
            return
        self.requests.remove(request)
        if request.doubt:
            request.doubt.set_result(None)
        elif not request.reply.done():
            request.reply.set_result(Answered(from_value(request.seen)))

    def time_out(self, request):
        if request.writes and not request.reply.done():
            request.doubt = asyncio.get_running_loop().create_future()
            request.reply.set_result(Unknown(Timeout("late"), late=request.doubt))


async def play(moves):
    register, reads, tasks = Register(), [], []
    registry = SimpleNamespace(known=lambda name, caller: TOOLS[name], backend=lambda tool: register)
    log = SimpleNamespace(keeps_reads=False, keeps_writes=False)
    dispatcher = Dispatcher(
        registry, Memo(10**6), archive=None, keys=None, questions=None, log=log, owners=None
    )
    dispatcher.settler.quarantine = 1e6

    async def read(namespace, fresh):
        floor = register.floor
        outcome = await dispatcher.call(Call(Caller(namespace), "s__get", {}, fresh=fresh))
        assert outcome.sent.error.kind == "cancelled" if outcome.sent.error else outcome.sent.value >= floor

    async def write():
        try:
            seen = (await dispatcher.call(Call(Caller(), "s__bump", {}))).answer().value
            register.floor = max(register.floor, seen)
        except WarmlineError as error:
            assert error.kind == "outcome_unknown"

    for move, pick, turns in moves:
        if move == "read":
            reads.append(asyncio.create_task(read("ab"[pick % 5 == 0], fresh=pick == 7)))
        elif move == "write":
            tasks.append(asyncio.create_task(write()))
        elif move == "cancel" and reads:
            reads[pick % len(reads)].cancel()
        elif move != "cancel" and register.requests:
            getattr(register, move)(register.requests[pick % len(register.requests)])
        for _ in range(turns):
            await asyncio.sleep(0)
    while register.requests or not all(task.done() for task in reads + tasks):
        for request in list(register.requests):
            register.advance(request)
        await asyncio.sleep(0)
    for task in reads + tasks:
        task.cancelled() or task.result()
    await asyncio.sleep(0)
    # With every write landed, even those that timed out, nothing older may remain.
    for namespace in "ab":
        answer = dispatcher.begin(Call(Caller(namespace), "s__get", {}))
        if asyncio.iscoroutine(answer):
            answer.close()
        else:
            assert answer.sent.value == register.value


MOVES = st.sampled_from(["read"] * 3 + ["write"] + ["advance"] * 6 + ["time_out", "cancel"])


@settings(max_examples=600)
@given(st.lists(st.tuples(MOVES, st.integers(0, 9), st.integers(0, 5)), min_size=10, max_size=60))
def test_no_interleaving_of_reads_and_writes_serves_a_stale_entry(moves):
    assert asyncio.run(play(moves)) is None

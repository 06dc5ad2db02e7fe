"""Seeded sessions in which everything happens, with every request judged by its provider's checker."""

import json
import random
from itertools import count

import pytest

from tests import chat, claude
from tests.claude import Claude, signatures
from tests.harness import Failure
from tests.providers import FORMATS, PNG, check_request

STEPS = 60
KEYS = ("address", "plan", "card")
IMAGE_URL = f"data:image/png;base64,{PNG}"


class Agent:
    """One session with Claude, and what its requests must and must not say."""

    def __init__(self, wl, format, seed):
        self.wl = wl
        self.format = format
        self.random = random.Random(seed)
        self.model = Claude(format)
        self.session = "s"
        self.numbers = count()
        self.options = {"tools": [], "budget": self.random.choice([None, 3500, 6000])}
        self.state = {}
        """The values that each key has had since it was last erased."""
        self.memories = {}
        self.gone = []
        self.disturbed = False
        """Whether anything since the last call may rightly cost that call's thinking."""
        self.thinking_kept = 0
        self.say(system="Answer from the record. " * 150)

    def ask(self, method, **params):
        return self.wl.ask(method, session=self.session, **params)

    def append(self, *messages, **options):
        self.ask("sessions.append", format=self.format, messages=list(messages), **options)

    def token(self, kind):
        return f"{kind}-{next(self.numbers):04}"

    def content(self, words):
        blocks = [claude.text(self.format, words)]
        if self.random.random() < 0.1:
            blocks.append(claude.image(self.format))
        return blocks

    def say(self, **options):
        self.append({"role": "user", "content": self.content(f"Where is {self.token('order')}?")}, **options)

    def reply(self, request, calls):
        return [self.model.reply(request, calls, redacted=self.random.random() < 0.1)]

    def results(self, reply, words):
        return [claude.results(self.format, reply[0], self.content(words))]

    def set_state(self):
        key = self.random.choice(KEYS)
        value = self.token("value")
        self.ask("state.set", key=key, value=value, pin=True)
        self.state.setdefault(key, []).append(value)

    def delete_state(self):
        key = self.random.choice(KEYS)
        self.ask("state.delete", key=key)
        self.gone += self.state.pop(key, [])
        self.disturbed = True

    def remember(self):
        code = self.token("code")
        [self.memories[code]] = self.wl.ask("memory.store", items=[{"text": f"The door takes {code}."}])[
            "ids"
        ]

    def forget(self):
        if self.memories:
            code = self.random.choice(list(self.memories))
            self.wl.ask("memory.forget", ids=[self.memories.pop(code)])
            self.gone.append(code)
            self.disturbed = True

    def compact(self):
        self.ask("sessions.compact")
        self.disturbed = True

    def change_system(self):
        self.append(system=f"Follow {self.token('policy')}. " * 200)
        self.disturbed = True

    def change_tools(self):
        self.options["tools"] = self.random.choice([[], ["warmline__*"]])
        self.options["budget"] = None
        self.disturbed = True

    def fork(self):
        into = self.token("fork")
        self.ask("sessions.fork", into=into)
        self.session = into
        self.disturbed = True

    def look(self):
        """Another provider's request, which nobody sends."""
        format = self.random.choice([each for each in FORMATS if each != self.format])
        request = self.ask("context.assemble", format=format, recall="door", **self.options)
        check_request(format, request)
        self.check_words(request)

    def call(self):
        transient = [self.token("transient")] * (self.random.random() < 0.2)
        recall = self.random.choice([None, "door", "order"])
        options = self.options | {"transient": transient, "recall": recall}
        request = self.ask("context.assemble", format=self.format, **options)
        self.check_words(request)
        assert all(text in json.dumps(request["messages"][-1]) for text in transient)
        assert request["tokens"]["total"] <= (self.options["budget"] or 10**6)
        then = self.ask("context.get", assembly=request["assembly"])
        assert then["messages"] == request["messages"]
        if self.model.signed:
            kept = self.model.signed[-1] in signatures(request)
            self.thinking_kept += kept
            assert kept or self.disturbed or self.options["budget"], "thinking was lost for no reason"
        calls = self.random.choice([0, 1, 1, 3])
        reply = self.reply(request, calls)
        self.gone += transient
        self.disturbed = bool(transient)
        if self.random.random() < 0.05:
            self.say()  # The user did not wait for the reply.
            self.disturbed = True
        self.append(*reply)
        if not calls:
            self.say()
        elif self.random.random() < 0.9:
            rows = " ".join(self.token("row") for _ in range(self.random.choice([1, 20, 100])))
            self.append(*self.results(reply, rows))

    def check_words(self, request):
        said = json.dumps(request["messages"])
        assert [text for text in self.gone if text in said] == []
        for key, values in self.state.items():
            assert said.rsplit(f"{key}: ")[-1].startswith(values[-1])


class ChatCompletionsAgent(Agent):
    def content(self, words):
        parts = [{"type": "text", "text": words}]
        if self.random.random() < 0.1:
            parts.append({"type": "image_url", "image_url": {"url": IMAGE_URL}})
        return parts

    def reply(self, request, calls):
        check_request(self.format, request)
        message = chat.says("Done.")
        if calls:
            message = chat.asks(*((self.token("call"), "look", {}) for _ in range(calls)))
        return [message | {"reasoning_content": "Let me see."}]

    def results(self, reply, words):
        return [chat.answer(call["id"], words) for call in reply[0]["tool_calls"]]


class ResponsesAgent(Agent):
    def content(self, words):
        parts = [{"type": "input_text", "text": words}]
        if self.random.random() < 0.1:
            parts.append({"type": "input_image", "image_url": IMAGE_URL, "detail": "auto"})
        return parts

    def reply(self, request, calls):
        check_request(self.format, request)
        reasoning = {"type": "reasoning", "id": self.token("rs"), "summary": [], "encrypted_content": "c2ln"}
        if not calls:
            return [reasoning, chat.says("Done.")]
        call = {"type": "function_call", "name": "look", "arguments": "{}"}
        return [reasoning, *(call | {"call_id": self.token("call")} for _ in range(calls))]

    def results(self, reply, words):
        output = {"type": "function_call_output", "output": self.content(words)}
        return [output | {"call_id": call["call_id"]} for call in reply[1:]]


AGENTS = {"openai": ChatCompletionsAgent, "responses": ResponsesAgent}
WEIGHTS = {
    Agent.call: 24,
    Agent.set_state: 8,
    Agent.remember: 3,
    Agent.look: 4,
    Agent.delete_state: 1,
    Agent.forget: 1,
    Agent.compact: 2,
    Agent.change_system: 0.5,
    Agent.change_tools: 0.5,
    Agent.fork: 1,
}


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("format", FORMATS)
def test_every_request_of_a_long_session_is_accepted(shared_line, format, seed):
    agent = AGENTS.get(format, Agent)(shared_line, format, f"{format} {seed}")
    for action in agent.random.choices(list(WEIGHTS), list(WEIGHTS.values()), k=STEPS):
        try:
            action(agent)
        except Failure as error:
            if error.kind != "cannot_fit":
                raise
            agent.options["budget"] *= 2
    assert agent.thinking_kept > 0 or format in AGENTS

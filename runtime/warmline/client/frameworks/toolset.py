"""What all frameworks share: which tools a model is offered, and what it is told of a call."""

from __future__ import annotations

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b

from warmline.base.caller import CALLS_OTHERS, READ_RESULT, SEARCH_TOOLS, STARTS_RUN
from warmline.base.errors import (
    InputRequired,
    InvalidRequest,
    OutcomeUnknown,
    UnknownTool,
    WarmlineError,
    did_you_mean,
)
from warmline.base.values import Json, Object, as_text, matches
from warmline.client.asynchronous import AsyncClient
from warmline.client.blocking import Client
from warmline.client.request import given
from warmline.client.results import CallResult, Tool, read
from warmline.mcp.results import blocks_beyond, is_block, value_of

_REACH_OTHERS = CALLS_OTHERS | {SEARCH_TOOLS}
# A provider refuses the whole conversation over one image of any other type.
_VIEWABLE = ("image/png", "image/jpeg", "image/gif", "image/webp")
_OUTCOME_UNKNOWN_ADVICE = (
    "Do not just call it again: that could do it twice. First find out with a tool that only reads "
    "whether it took effect, or tell the user."
)


def derive_key(framework: str, *identity: object) -> str:
    """The same key in every process. Arguments that cannot be sent get one too, and are refused later."""
    text = json.dumps(identity, sort_keys=True, default=repr)
    return f"{framework}/{blake2b(text.encode(), digest_size=16).hexdigest()}"


@dataclass(frozen=True, slots=True)
class ReplyImage:
    mime_type: str
    base64: str


@dataclass(frozen=True, slots=True)
class ToolReply:
    """What the model is told."""

    parts: list[str | ReplyImage]
    failed: bool = False

    @classmethod
    def of_error(cls, error: WarmlineError) -> ToolReply:
        parts: list[str | ReplyImage] = [f"Error ({error.kind}): {error.brief()['message']}"]
        if isinstance(error, OutcomeUnknown):
            parts.append(_OUTCOME_UNKNOWN_ADVICE)
        return cls(parts, failed=True)

    @property
    def text(self) -> str | None:
        """All of it as one string, unless there is an image."""
        texts = [part for part in self.parts if isinstance(part, str)]
        if len(texts) < len(self.parts):
            return None
        return "\n".join(texts)


@dataclass(frozen=True, slots=True)
class Toolset:
    client: Client | AsyncClient
    globs: tuple[str, ...] | None
    session: str | None
    max_tokens: int | None
    images: bool
    reads: frozenset[str] = frozenset()
    """The tools that only read, as they were listed."""

    def __post_init__(self) -> None:
        # Left to the daemon, the programmer's mistake would reach only the model.
        if self.max_tokens is not None and (type(self.max_tokens) is not int or self.max_tokens < 1):
            raise InvalidRequest(f"max_tokens is {self.max_tokens!r}. Give a whole number above 0, or None.")

    def with_effects(self, tools: list[Tool]) -> Toolset:
        return replace(self, reads=frozenset(tool.name for tool in tools if tool.effect in ("pure", "read")))

    def in_session(self, session: str | None) -> Toolset:
        """For a call in the agent's session, and so for its owner. A session given to the adapter wins."""
        if session is None or self.session is not None:
            return self
        return replace(self, session=session)

    def choose(self, tools: list[Tool]) -> tuple[str, ...] | None:
        """The globs to offer, with the reader of handles if a result may carry one. Raises `UnknownTool`."""
        if self.globs is None:
            return None
        names = [tool.name for tool in tools]
        for glob in self.globs:
            if not any(matches(name, (glob,)) for name in names):
                raise UnknownTool(
                    f"No tool matches '{glob}'.{did_you_mean(glob, names)} "
                    "`warmline tools` lists the tools, and `warmline status` says if a server is down."
                )
        if self.max_tokens is not None or any(matches(name, self.globs) for name in STARTS_RUN):
            return (*self.globs, READ_RESULT)
        return self.globs

    def call(self, tool: str, args: Object, key: str | None) -> ToolReply:
        """A write with the same `key` is made once. Whatever goes wrong with the call is a reply too."""
        if isinstance(self.client, AsyncClient):
            raise InvalidRequest(
                "These tools were made from an async client. Await the agent, or make them from connect()."
            )
        try:
            while True:
                try:
                    return self._reply(self.client.request("tools.call", self._params(tool, args, key)))
                except InputRequired as error:
                    self.client.questions.get(_question_of(error), wait=True)
        except WarmlineError as error:
            return ToolReply.of_error(error)

    async def acall(self, tool: str, args: Object, key: str | None) -> ToolReply:
        """As `call`. With a blocking client it takes a thread, which cancelling does not stop."""
        if isinstance(self.client, Client):
            return await asyncio.to_thread(self.call, tool, args, key)
        try:
            while True:
                try:
                    return self._reply(await self.client.request("tools.call", self._params(tool, args, key)))
                except InputRequired as error:
                    await self.client.questions.get(_question_of(error), wait=True)
        except WarmlineError as error:
            return ToolReply.of_error(error)

    def _params(self, tool: str, args: Object, key: str | None) -> Object:
        # Waiting is a request of its own, so a daemon that dies meanwhile leaves no doubt about the call.
        params = given(tool=tool, args=args, session=self.session, wait=False)
        if self.globs is not None and tool in _REACH_OTHERS:
            params["tools"] = list(self.globs)
        if key is not None:
            # A reload can make a write of a read, and only the daemon knows what the tool is now.
            name = "write_key" if tool in self.reads else "key"
            params[name] = key
        budget = self.max_tokens
        if budget is None or tool not in (READ_RESULT, *STARTS_RUN):
            return params | given(max_tokens=budget)
        # These fit their own answers. Pruning a page again would leave a gap before its `next`.
        asked = args.get("max_tokens")
        if isinstance(asked, int):
            budget = min(asked, budget)
        return params | {"args": args | {"max_tokens": budget}}

    def _reply(self, answer: Json) -> ToolReply:
        result = read(CallResult, answer)
        blocks = result.content or []
        if _value_is_content(result):
            parts = [self._part(block) for block in blocks]
        else:
            parts = [as_text(result.value), *map(self._part, blocks_beyond(result.value, blocks))]
        return ToolReply([*parts, *_notes(result)])

    def _part(self, block: Json) -> str | ReplyImage:
        match block:
            case {"type": "text", "text": str(text)}:
                return text
            case {"type": "image", "mimeType": kind, "data": str(data)} if self.images and kind in _VIEWABLE:
                return ReplyImage(kind, data)
            case {"type": "resource", "resource": {"blob": blob, **rest}}:
                return self._part(rest | {"type": "image", "data": blob})
            case {"data": _}:
                return f"[Left out: {block.get('mimeType', 'binary')} data, which cannot be shown here.]"
        return as_text(block)


def _question_of(error: InputRequired) -> str:
    """The question that the call waits for. Raises the error if there is none."""
    if "question" not in error.data:
        raise error
    return str(error.data["question"])


def _value_is_content(result: CallResult) -> bool:
    """Whether the result has nothing structured, so that its value was made of its blocks."""
    if not result.content or isinstance(result.value, dict):
        return False
    if result.handle:  # The two were pruned apart, and cannot be compared.
        return any(is_block(block) and block["type"] != "text" for block in result.content)
    return bool(result.value == value_of({"content": result.content}))


def _notes(result: CallResult) -> Iterator[str]:
    if result.handle:
        yield f'[Shortened. For more, call {READ_RESULT} with the handle "{result.handle}".]'
    if result.content_handle:
        yield f'[The content blocks have the handle "{result.content_handle}".]'
    if result.warning:
        yield f"[The call succeeded, with a warning: {result.warning.message}]"
    if result.reset:
        yield "[The server was reconnected before this call, so it may have lost its earlier state.]"

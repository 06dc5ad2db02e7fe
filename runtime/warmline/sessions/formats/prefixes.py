"""What Claude compares of two requests, to check signed thinking and to find a cached prefix.

It takes a string for one block of text, and it ignores cache marks. Anthropic's and Bedrock's formats only.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain

from warmline.base import values
from warmline.base.formats import Format
from warmline.base.values import Json, Object
from warmline.sessions.message import Message, Opaque, Part


class PrefixDigests:
    """Digests of what stands before a request's messages. It reads only those that the last request lacked.

    It knows a message by its identity, so none may be changed in place.
    """

    def __init__(self) -> None:
        self._opening = b""
        self._messages: list[Object] = []
        self._hashes: list[blake2b] = []
        """Of what stands before each message, and last of the whole request."""
        self._before_thinking: list[str | None] = []

    def read(self, tools: Sequence[Object], system: Json, messages: Sequence[Object]) -> None:
        opening = _opening(tools, system)
        if opening != self._opening:
            self._opening = opening
            self._messages = []
            self._hashes = [blake2b(opening, digest_size=16)]
        same = [*map(operator.is_, self._messages, messages), False].index(False)
        del self._hashes[same + 1 :]
        del self._before_thinking[same:]
        for message in messages[same:]:
            running = self._hashes[-1].copy()
            thinks = message["role"] == "assistant" and any(
                map(is_signed_thinking, blocks_of(message["content"]))
            )
            self._before_thinking.append(running.hexdigest() if thinks else None)
            running.update(_compared(message))
            self._hashes.append(running)
        self._messages = list(messages)

    def whole(self) -> str:
        return self._hashes[-1].hexdigest()

    def before_thinking(self) -> list[str]:
        """One for each message that has signed thinking."""
        return list(filter(None, self._before_thinking))


def count_shorter(tools: Sequence[Object], system: Json, messages: Sequence[Object], size: int) -> int:
    """How many prefixes have under `size` bytes of JSON. The first ends with the system prompt."""
    total = 0
    for at, data in enumerate(chain([_opening(tools, system)], map(_compared, messages))):
        total += len(data)
        if total >= size:
            return at
    return len(messages) + 1


def _opening(tools: Sequence[Object], system: Json) -> bytes:
    return values.encode([tools, _unmarked(system)])


def _compared(message: Object) -> bytes:
    return values.encode([message["role"], _unmarked(message["content"])])


def blocks_of(content: Json) -> list[Object]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return content or []


def is_signed_thinking(block: Object) -> bool:
    """Other models on Bedrock reason too, but sign nothing."""
    match block:
        case {"type": "redacted_thinking"}:
            return True
        case {"type": "thinking", "signature": signature}:
            return bool(signature)
        case {"reasoningContent": {"reasoningText": {"signature": signature}}}:
            return bool(signature)
        case {"reasoningContent": {"redactedContent": content}}:
            return bool(content)
    return False


def is_signed_part(part: Part) -> bool:
    return isinstance(part, Opaque) and part.thinking and is_signed_thinking(part.raw)


def has_signed_thinking(message: Message, format: Format) -> bool:
    """Whether a request in that format would carry some."""
    return (
        message.role == "assistant" and message.format == format and any(map(is_signed_part, message.parts))
    )


def _unmarked(content: Json) -> list[Object]:
    blocks = []
    for block in blocks_of(content):
        if "cachePoint" in block:
            continue
        fields = {key: value for key, value in block.items() if key != "cache_control"}
        if block.get("type") == "tool_result":
            fields["content"] = _unmarked(block.get("content"))
        blocks.append(fields)
    return blocks

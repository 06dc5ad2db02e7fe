"""A message as a person reads it: in one shape, whichever format it came in. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from warmline.base import values
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.message import CallRef, Media, Message, Opaque, Part, Text, ToolCall, ToolResult

_NO_ERROR_FLAG = ("openai", "responses")
_ERROR = re.compile(r"Error( \(\w+\))?: ")
"""How a failure begins in those formats, as Warmline and most frameworks write it."""
_THOUGHTS = ("thinking", "text", "reasoning", "reasoning_content")


@dataclass(frozen=True, slots=True)
class ReadableWriter:
    max_chars: int
    """A longer text is cut, and has its whole length in `chars`."""
    call_names: Mapping[CallRef, str]

    def message(self, message: Message) -> Object:
        """A message with results and no words of its own is the tool's, whatever its format says."""
        role: str = message.role
        if message.results and not any(isinstance(part, (Text, Media)) for part in message.parts):
            role = "tool"
        parts = [self._part(message, part) for part in message.parts]
        return {"role": role, "format": message.format, "tokens": message.tokens, "parts": parts}

    def text(self, text: str) -> Object:
        if len(text) <= self.max_chars:
            return {"text": text}
        return {"text": text[: self.max_chars], "chars": len(text)}

    def _part(self, message: Message, part: Part) -> Object:
        if isinstance(part, Text):
            return {"kind": "text", **self.text(part.text)}
        if isinstance(part, ToolCall):
            return {"kind": "call", "id": part.id, "name": part.name, **self.text(values.as_text(part.args))}
        if isinstance(part, ToolResult):
            return self._result(message, part)
        if isinstance(part, Media):
            return self._media(part)
        return self._opaque(part)

    def _result(self, message: Message, result: ToolResult) -> Object:
        reads_as_error = message.format in _NO_ERROR_FLAG and _ERROR.match(result.text) is not None
        described = {
            "kind": "result",
            "id": result.call_id,
            "error": result.is_error or reads_as_error,
            "parts": [self._part(message, part) for part in result.content],
        }
        if result.answers:
            described["name"] = self.call_names.get(result.answers)
            described["answers"] = result.answers.message
        return described

    def _media(self, media: Media) -> Object:
        described: Object = {"kind": media.kind}
        if media.mime:
            described["mime"] = media.mime
        if media.data is not None:
            described["bytes"] = len(media.data.rstrip("=")) * 3 // 4
        if text := media.url or wording.plain_text(media):
            described |= self.text(text)
        return described

    def _opaque(self, block: Opaque) -> Object:
        if not block.thinking:
            return {"kind": "other", "type": block.kind, **self.text(values.as_text(block.raw))}
        thoughts = "\n".join(_thoughts(block.raw))
        return {"kind": "thinking", **self.text(thoughts or values.as_text(block.raw))}


def _thoughts(raw: Json) -> Iterator[str]:
    """The words of a reasoning block, without its signature."""
    if isinstance(raw, list):
        for member in raw:
            yield from _thoughts(member)
    elif isinstance(raw, dict):
        for key, value in raw.items():
            if key in _THOUGHTS and isinstance(value, str):
                yield value
            else:
                yield from _thoughts(value)

"""Parts into one format's blocks, with a record of what could not go."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby

from warmline.base.errors import InvalidRequest
from warmline.base.formats import Format
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.formats import anthropic, bedrock, media, openai, responses
from warmline.sessions.formats.dialect import Dialect, Turn
from warmline.sessions.formats.media import WrittenMedia
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult

_DIALECTS: dict[str, Dialect] = {
    "openai": openai,
    "anthropic": anthropic,
    "bedrock": bedrock,
    "responses": responses,
}


def dialect_of(format: Format) -> Dialect:
    if format not in _DIALECTS:
        raise InvalidRequest(f"The format {format!r:.40} is unknown. Use one of: {', '.join(_DIALECTS)}.")
    return _DIALECTS[format]


def continues(previous: Message, message: Message) -> bool:
    """Whether the two are neighbouring pieces of one reply, in a format that has a message for each piece."""
    if message.format is None or message.format != previous.format:
        return False
    if previous.index is not None and message.index != previous.index + 1:
        return False
    return _DIALECTS[message.format].continues(previous, message)


@dataclass(frozen=True, slots=True)
class Rendered:
    system: Json
    """None if there is none, and for chat completions, whose system prompt is among the messages."""
    messages: list[Json]
    left_out: list[Object]
    """`{index, kind, reason}` for each block that the format cannot carry."""
    pending: list[Object] = field(default_factory=list)
    """`{id, name, index}` for each call that got a placeholder, with the id that the history knows."""
    plain: int = 0
    """The first so many messages are known to have no cache mark and no media. The last is a user's."""


class BlockWriter:
    """Writes the blocks of one request or page, and notes in `left_out` what the format cannot carry."""

    def __init__(self, format: Format, *, mends: bool = True) -> None:
        """Unless it `mends`, media stays as it was given, whatever a provider would say."""
        self._mends = mends
        self.format = format
        self.dialect = dialect_of(format)
        self.left_out: list[Object] = []
        self._media_written: dict[int, WrittenMedia] = {}
        """By the identity of each block."""

    def raw_in_format(self, message: Message, raw: Json) -> Json:
        """`raw`, if it means something in the target format."""
        return raw if message.format == self.format else None

    def blocks(self, message: Message, parts: Iterable[Part], role: Role) -> list[Object]:
        """The blocks for parts that will stand under `role`. Results and blank text are skipped."""
        return [block for part in parts if (block := self.block(message, part, role)) is not None]

    def block(self, message: Message, part: Part, role: Role) -> Object | None:
        if isinstance(part, Text):
            if (not part.text or part.text.isspace()) and not self._keeps_blank(message):
                return None
            return self.dialect.text(part.text, self.raw_in_format(message, part.raw))
        if isinstance(part, Media):
            return self._media(message, part, role)
        if isinstance(part, Opaque):
            return self._opaque(message, part)
        if isinstance(part, ToolCall):
            if role == "assistant":
                return self.dialect.call(part, self.raw_in_format(message, part.raw))
            self.leave_out(message, "tool_call", "only an assistant can call a tool")
        return None

    def result(self, message: Message, part: ToolResult, call_id: str) -> Object:
        blocks = self.blocks(message, part.content, "user")
        return self.dialect.result(part, call_id, blocks, self.raw_in_format(message, part.raw))

    def system(self, messages: list[Message]) -> Json:
        """The `system` that goes beside the messages."""
        blocks = [block for message in messages for block in self.blocks(message, message.parts, "system")]
        listed = any(isinstance(self.raw_in_format(message, message.raw), list) for message in messages)
        return self.dialect.system(blocks, listed)

    def messages(self, turns: Iterable[Turn]) -> list[Json]:
        write = self.dialect.messages
        return [message for turn in turns if turn.blocks or turn.results for message in write(turn)]

    def limit_media(self, turns: Iterable[Turn]) -> None:
        """Turns the oldest media blocks into notes, until one request can hold the rest."""
        if not self._media_written:
            return
        between_replies = [
            list(self._media_within([turn.results + turn.blocks for turn in group]))
            for is_reply, group in groupby(turns, lambda turn: turn.role == "assistant")
            if not is_reply
        ]
        for message, part, block in media.excess(between_replies, self.dialect.MEDIA_LIMITS):
            block.clear()
            block.update(
                self._note(message, part, f"one request cannot hold this {part.kind} and the later ones")
            )

    def _media_within(self, value: Json) -> Iterator[WrittenMedia]:
        if id(value) in self._media_written:
            yield self._media_written[id(value)]
        elif isinstance(value, dict):
            yield from self._media_within(list(value.values()))
        elif isinstance(value, list):
            for member in value:
                yield from self._media_within(member)

    def leave_out(self, message: Message, kind: str, reason: str) -> None:
        self.left_out.append({"index": message.index, "kind": kind, "reason": reason})

    def _keeps_blank(self, message: Message) -> bool:
        return self.dialect.TAKES_BLANK_TEXT and message.format == self.format

    def _media(self, message: Message, part: Media, role: Role) -> Object | None:
        reason = None
        if role == "user" and self._mends:
            part = part.relabelled or part
            reason = media.refusal(part, self.dialect.MEDIA_LIMITS)
        raw = self.raw_in_format(message, part.raw)
        if role == "user" and not reason and (block := self.dialect.media(part, raw)):
            self._media_written[id(block)] = WrittenMedia(message, part, block)
            return block
        if (text := wording.plain_text(part)) is not None:
            return self.block(message, Text(text), role)
        if role == "user":
            return self._note(
                message, part, reason or f"{self.format} takes no {part.kind} of this type or source"
            )
        self.leave_out(message, part.kind, f"{self.format} takes no {part.kind} from the {role}")
        return None

    def _note(self, message: Message, part: Media, reason: str) -> Object:
        """What stands in for media, so that the model knows of it and can ask for it in another form."""
        self.leave_out(message, part.kind, reason)
        return self.dialect.text(wording.left_out(reason), None)

    def _opaque(self, message: Message, part: Opaque) -> Object | None:
        if message.format != self.format:
            self.leave_out(message, part.kind, f"{self.format} has no such block")
            return None
        block = self.dialect.opaque(part)
        if block is None:
            self.leave_out(message, part.kind, f"{self.format} takes it back only with its signature")
        return block

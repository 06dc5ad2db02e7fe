"""Anthropic's Messages API."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Sequence
from typing import Literal

from warmline.base.errors import InvalidRequest
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.formats import rules
from warmline.sessions.formats.dialect import (
    LeaveOut,
    Seen,
    Turn,
    content_only,
    each,
    need,
    null_fields,
    optional,
    read_input,
    role_of,
    sendable,
)
from warmline.sessions.formats.media import MediaLimits
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from warmline.sessions.sniffing import PDF

ID_CHARACTERS = "A-Za-z0-9_-"
MAX_ID = 256
MAX_NAME = 128
MEDIA_LIMITS = MediaLimits(
    images=100, image_size=5 * 1024 * 1024, total_size=26_000_000, pixels=8000, pixels_among_many=2000
)
ALTERNATES = True
SYSTEM_BESIDE = True
NEEDS_TOOLS_WITH_CALLS = False
TAKES_BLANK_TEXT = False
ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}

_RESPONSE_ONLY = (
    *("id", "type", "model", "usage", "container", "context_management", "diagnostics"),
    *("stop_reason", "stop_sequence", "stop_details", "incomplete_content", "input_transformations"),
)


def read(message: Object) -> tuple[Role, tuple[Part, ...]]:
    role = ROLES[role_of(message, ROLES)]
    if message.get("tool_calls"):
        raise InvalidRequest("'tool_calls' is not part of this format. Use tool_use blocks in 'content'.")
    return role, read_content(message.get("content"), "content")


def read_content(content: Json, path: str) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return each(content, path, _read_block)


def _read_block(block: Object, path: str) -> Part:
    kind = need(block, "type", str, path)
    if kind == "text":
        return Text(need(block, "text", str, path), block)
    if kind == "image":
        return _read_media("image", block, path)
    if kind == "document":
        return _read_media("document", block, path)
    if kind == "tool_use":
        return _read_call(block, path)
    if kind == "tool_result":
        return _read_result(block, path)
    if kind == "image_url":
        raise InvalidRequest(f"'{path}' is an image_url block. Use an image block with a 'source'.")
    return Opaque(kind, block, thinking=kind in ("thinking", "redacted_thinking"))


def _read_call(block: Object, path: str) -> ToolCall:
    call_id = need(block, "id", str, path)
    name = need(block, "name", str, path)
    return ToolCall(call_id, name, read_input(block, path), block)


def _read_result(block: Object, path: str) -> ToolResult:
    call_id = need(block, "tool_use_id", str, path)
    failed = optional(block, "is_error", bool, path)
    path += ".content"
    parts: tuple[Part, ...] = ()
    if block.get("content") is not None:
        parts = read_content(block["content"], path)
    return ToolResult(call_id, content_only(parts, path), bool(failed), raw=block)


def _read_media(kind: Literal["image", "document"], block: Object, path: str) -> Media | Opaque:
    source = need(block, "source", dict, path)
    path += ".source"
    match source.get("type"):
        case "base64":
            mime = need(source, "media_type", str, path)
            return Media(kind, mime, need(source, "data", str, path), raw=block)
        case "text":
            data = b64encode(need(source, "data", str, path).encode(errors="replace")).decode()
            return Media(kind, "text/plain", data, raw=block)
        case "url":
            return Media(kind, url=need(source, "url", str, path), raw=block)
        case "content":
            return Opaque(kind, block)
    return Media(kind, raw=block)


def continues(previous: Message, message: Message) -> bool:
    return False


def prepare(
    groups: Sequence[Sequence[Message]], leave_out: LeaveOut, seen: Seen
) -> Sequence[Sequence[Message]]:
    return groups


def spans_request(message: Message) -> bool:
    return rules.has_field(message, rules.CACHE_MARKS)


def keeps_system_role(message: Message, after: Role | None) -> bool:
    """Only some models take the role, so it is sent only if it came that way."""
    return message.format == "anthropic" and after in ("user", "system")


def system(blocks: list[Object], listed: bool) -> Json:
    if not listed and len(blocks) == 1 and blocks[0].keys() == {"type", "text"}:
        return blocks[0]["text"]
    return blocks or None


def text(text: str, raw: Object | None) -> Object:
    if raw is None:
        return {"type": "text", "text": text}
    return {**sendable(raw, "parsed_output"), "text": text}


def media(part: Media, raw: Object | None) -> Object | None:
    if part.data is not None and (part.kind == "image" or part.mime == PDF):
        source = {"type": "base64", "media_type": part.mime, "data": part.data}
        return {**sendable(raw), "type": part.kind, "source": source}
    if raw is not None and raw["source"].get("type") != "base64":
        return sendable(raw)
    if part.url and part.kind != "audio":
        return {"type": part.kind, "source": {"type": "url", "url": part.url}}
    return None


def opaque(part: Opaque) -> Object | None:
    if part.kind == "thinking" and not part.raw.get("signature"):
        return None
    # What the model wrote goes back whole, nulls too. These nulls come from an SDK's dump.
    dumped = null_fields(part.raw, "cache_control", "caller", "citations")
    return {key: value for key, value in part.raw.items() if key not in dumped}


def call(part: ToolCall, raw: Object | None) -> Object:
    fields = {"type": "tool_use", "id": part.id, "name": part.name, "input": wording.arguments(part)}
    return {**sendable(raw), **fields}


def result(part: ToolResult, call_id: str, blocks: list[Object], raw: Object | None) -> Object:
    block = {**sendable(raw), "type": "tool_result", "tool_use_id": call_id}
    if part.is_error or "is_error" in block:
        block["is_error"] = part.is_error
    if blocks:
        block["content"] = _string_or_blocks(blocks, raw)
    elif part.is_error:
        block["content"] = wording.EMPTY  # An error without content is refused.
    elif block.get("content"):
        del block["content"]
    return block


def enforce(system: Json, turns: list[Turn]) -> None:
    _limit_cache_controls(system if isinstance(system, list) else [], turns)


def mend(turns: list[Turn]) -> None:
    """Some models do not continue their own text. A turn that a server's tool paused is sent as it is."""
    if turns[-1].role == "assistant" and turns[-1].blocks[-1]["type"] == "text":
        turns.append(Turn("user", [text(wording.CONTINUE, None)]))


def _limit_cache_controls(prompt: list[Object], turns: list[Turn]) -> None:
    """An agent that marks each new turn piles marks up. The system prompt's and the latest serve best."""
    marked = [block for block in (*rules.all_blocks(turns), *prompt) if "cache_control" in block]
    for block in marked[: -rules.MAX_CACHE_MARKS]:
        del block["cache_control"]


def messages(turn: Turn) -> list[Object]:
    content = _string_or_blocks(turn.results + turn.blocks, turn.raw)
    return [{**sendable(turn.raw, *_RESPONSE_ONLY), "role": turn.role, "content": content}]


def _string_or_blocks(blocks: list[Object], raw: Object | None) -> Json:
    """A string where the original was one."""
    if raw and isinstance(raw.get("content"), str) and len(blocks) == 1 and blocks[0]["type"] == "text":
        return blocks[0]["text"]
    return blocks

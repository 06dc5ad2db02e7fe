"""A provider's message into the neutral model."""

from __future__ import annotations

from warmline.base.errors import InvalidRequest
from warmline.base.formats import FORMATS, Format
from warmline.base.values import Json
from warmline.sessions import measure
from warmline.sessions.formats.dialect import content_only
from warmline.sessions.formats.writer import dialect_of
from warmline.sessions.message import Message, Part, Role, ToolCall, ToolResult


def parse(format: Format, raw: Json, *, tokens: int | None = None) -> Message:
    """The message, counted unless `tokens` is given. Raises InvalidRequest if it is malformed."""
    dialect_of(format)  # An unknown format is an error of its own, with no hint about the message.
    try:
        role, parts = _read(format, raw)
    except InvalidRequest as error:
        raise InvalidRequest(error.message + _hint(format, raw)) from None
    if tokens is None:
        tokens = measure.count(parts)
    return Message(role, parts, format, raw, tokens=tokens)


def parse_system(format: Format, raw: Json, *, tokens: int | None = None) -> Message:
    """The `system` given beside the messages, as a string or as blocks."""
    parts = content_only(dialect_of(format).read_content(raw, "system"), "system")
    if tokens is None:
        tokens = measure.count(parts)
    return Message("system", parts, format, raw, tokens=tokens)


def _read(format: Format, raw: Json) -> tuple[Role, tuple[Part, ...]]:
    if not isinstance(raw, dict):
        raise InvalidRequest(f"{raw!r:.40} is not a message. Give an object with 'role' and 'content'.")
    role, parts = dialect_of(format).read(raw)
    for part in parts:
        if isinstance(part, ToolCall) and role != "assistant":
            raise InvalidRequest(f"A {role} message holds a tool call. Put it in an assistant message.")
        if isinstance(part, ToolResult) and role != "user":
            raise InvalidRequest(f"The {role}'s message holds a tool result. Put it in a user message.")
    return role, parts


def _hint(format: Format, raw: Json) -> str:
    if format == "bedrock" and isinstance(raw, dict) and raw.get("role") == "system":
        return " Give the system prompt as 'system', beside the messages."
    for other in FORMATS:
        try:
            _read(other, raw)
        except InvalidRequest:
            continue
        return f" If the message is in the {other} format, pass format='{other}'."
    return ""

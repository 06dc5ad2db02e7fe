"""OpenAI's chat completions."""

from __future__ import annotations

import re
from collections.abc import Sequence

import msgspec

from warmline.base import pieces, values
from warmline.base.errors import InvalidRequest, WarmlineError
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.formats.dialect import (
    LeaveOut,
    Seen,
    Turn,
    each,
    need,
    optional,
    role_of,
    sendable,
)
from warmline.sessions.formats.media import MediaLimits
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from warmline.sessions.sniffing import PDF

ID_CHARACTERS = r"\s\S"
MAX_ID = 40
MAX_NAME = 64
MEDIA_LIMITS = MediaLimits(images=500, image_size=20_000_000, total_size=44_000_000)
ALTERNATES = False
SYSTEM_BESIDE = False
NEEDS_TOOLS_WITH_CALLS = False
TAKES_BLANK_TEXT = False
ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "user",
}

_CALLS = ("function", "custom")
# Where compatible endpoints put a model's reasoning.
_REASONING = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_REWRITTEN = ("content", "tool_calls", "refusal", "annotations", "parsed", "audio", *_REASONING)
_MISPLACED = ("tool_use", "tool_result", *_CALLS)
_AUDIO = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}
_DATA_URL = re.compile(r"data:([^;,]{0,100})[^,]{0,100};base64,")
_MAX_DEPTH = 64
_JSON_SPACE = " \t\r\n"


def read(message: Object) -> tuple[Role, tuple[Part, ...]]:
    if message.get("role") == "function" or message.get("function_call") is not None:
        raise InvalidRequest("Function messages are obsolete. Use 'tool_calls' and the role 'tool'.")
    role = role_of(message, ROLES)
    content = message.get("content")
    if "content" not in message and role != "assistant":
        raise InvalidRequest("'content' is missing. Give a string or a list of parts.")
    parts = () if content is None else read_content(content, "content")
    if role == "tool":
        return "user", (ToolResult(need(message, "tool_call_id", str, ""), parts, raw=message),)
    calls = each(optional(message, "tool_calls", list, "") or [], "tool_calls", _read_call)
    if role != "assistant":
        return ROLES[role], (*parts, *calls)
    return "assistant", (*_read_fields(message), *parts, *calls)


def read_content(content: Json, path: str) -> tuple[Text | Media | Opaque, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return each(content, path, _read_block)


def _read_fields(message: Object) -> list[Part]:
    """What an assistant says beside its content."""
    parts: list[Part] = [Opaque(k, {k: message[k]}, thinking=True) for k in _REASONING if message.get(k)]
    if audio := optional(message, "audio", dict, ""):
        parts.append(Opaque("audio", {"audio": {"id": need(audio, "id", str, "audio")}}))
        if not message.get("content"):
            transcript = optional(audio, "transcript", str, "audio")
            if transcript:
                parts.append(Text(transcript))
    if refusal := optional(message, "refusal", str, ""):
        parts.append(Text(refusal))
    return parts


def _read_block(block: Object, path: str) -> Text | Media | Opaque:
    kind = need(block, "type", str, path)
    if kind in ("text", "refusal"):
        return Text(need(block, kind, str, path), block)
    if kind in _MISPLACED:
        raise InvalidRequest(f"'{path}' is a {kind} block. Use 'tool_calls' and the role 'tool'.")
    if kind not in ("image_url", "input_audio", "file"):
        return Opaque(kind, block)
    body = need(block, kind, dict, path)
    path += f".{kind}"
    if kind == "input_audio":
        mime = f"audio/{need(body, 'format', str, path)}"
        return Media("audio", mime, need(body, "data", str, path), raw=block)
    if kind == "file":
        return Media("document", *read_data_url(optional(body, "file_data", str, path) or ""), raw=block)
    return read_image(need(body, "url", str, path), block)


def read_image(url: str | None, block: Object) -> Media:
    if url and url.startswith("data:"):
        mime, data = read_data_url(url)
        return Media("image", mime, data or "", raw=block)
    return Media("image", url=url, raw=block)


def read_data_url(url: str) -> tuple[str | None, str | None]:
    """The MIME type and the base64 of a data URL."""
    match = _DATA_URL.match(url)
    if match is None:
        return None, None
    return match[1], url[match.end() :]


def _read_call(call: Object, path: str) -> ToolCall:
    kind = "custom" if call.get("type") == "custom" else "function"
    call_id = need(call, "id", str, path)
    body = need(call, kind, dict, path)
    path += f".{kind}"
    name = need(body, "name", str, path)
    if kind == "custom":
        return ToolCall(call_id, name, need(body, "input", str, path), call)
    return ToolCall(call_id, name, read_arguments(need(body, "arguments", str, path)), call)


def read_arguments(written: str) -> Json:
    """The object that the model wrote, or else its text."""
    try:
        args = pieces.decode(written.strip(_JSON_SPACE).encode() or b"{}")
        values.check(args, _MAX_DEPTH)
    except (msgspec.DecodeError, ValueError, RecursionError, WarmlineError):
        return written
    return args if isinstance(args, dict) else written


def continues(previous: Message, message: Message) -> bool:
    return False


def prepare(
    groups: Sequence[Sequence[Message]], leave_out: LeaveOut, seen: Seen
) -> Sequence[Sequence[Message]]:
    return groups


def spans_request(message: Message) -> bool:
    return False


def keeps_system_role(message: Message, after: Role | None) -> bool:
    return True


def system(blocks: list[Object], listed: bool) -> Json:
    return None


def text(text: str, raw: Object | None) -> Object:
    if raw is None:
        return {"type": "text", "text": text}
    return {**sendable(raw, "annotations"), raw["type"]: text}


def media(part: Media, raw: Object | None) -> Object | None:
    if raw is not None:
        body = sendable(raw[raw["type"]])
        if part.data and part.kind != "audio":
            body["url" if part.kind == "image" else "file_data"] = data_url(part)
        return {**sendable(raw), raw["type"]: body}
    if part.kind == "image" and part.url:
        return {"type": "image_url", "image_url": {"url": part.url}}
    if not part.data:
        return None
    if part.mime in _AUDIO:
        return {"type": "input_audio", "input_audio": {"data": part.data, "format": _AUDIO[part.mime]}}
    url = data_url(part)
    if part.mime == PDF:
        return {"type": "file", "file": {"filename": "document.pdf", "file_data": url}}
    if part.kind == "image":
        return {"type": "image_url", "image_url": {"url": url}}
    return None


def data_url(part: Media) -> str:
    return f"data:{part.mime};base64,{part.data}"


def opaque(part: Opaque) -> Object | None:
    return sendable(part.raw)


def call(part: ToolCall, raw: Object | None) -> Object:
    kind = "custom" if raw and raw.get("type") == "custom" else "function"
    body = {**sendable(raw and raw[kind], "parsed_arguments"), "name": part.name}
    if raw is None:
        body["arguments"] = values.as_text(wording.arguments(part))
    return {**sendable(raw, "index"), "id": part.id, "type": kind, kind: body}


def result(part: ToolResult, call_id: str, blocks: list[Object], raw: Object | None) -> Object:
    """A tool message that may still hold media, which `messages` moves out."""
    if part.is_error:
        blocks = marked_as_error(blocks, "text")
    return {
        **sendable(raw),
        "role": "tool",
        "tool_call_id": call_id,
        "content": _string_or_blocks(blocks, raw),
    }


def marked_as_error(blocks: list[Object], text_type: str) -> list[Object]:
    """The format has no flag for it."""
    if not blocks or blocks[0]["type"] != text_type:
        return [{"type": text_type, "text": wording.ERROR}, *blocks]
    said = blocks[0]["text"]
    if said[:5].lower() == "error":
        return blocks
    return [{"type": text_type, "text": wording.ERROR + said}, *blocks[1:]]


def enforce(system: Json, turns: list[Turn]) -> None:
    """No rule spans a request."""


def mend(turns: list[Turn]) -> None:
    for turn in turns:
        for block in turn.blocks:
            if turn.role == "assistant" and block.get("type") == "function":
                mend_arguments(block["function"])


def mend_arguments(function: Object) -> None:
    """Servers that parse the history refuse arguments that are not a JSON object."""
    written = function["arguments"]
    if not written.strip(_JSON_SPACE):
        function["arguments"] = "{}"
    elif not isinstance(read_arguments(written), dict):
        function["arguments"] = values.as_text(wording.as_input(written))


def messages(turn: Turn) -> list[Object]:
    written = []
    attached = []
    for message in turn.results:
        if isinstance(message["content"], list):
            message, moved = _without_media(message)
            attached += moved
        written.append(message)
    if attached:
        written.append({"role": "user", "content": attached})
    if turn.blocks:
        written.append(_message(turn))
    return written


def _without_media(message: Object) -> tuple[Object, list[Object]]:
    """A tool message takes only text, so the rest follows in a user message."""
    moved = [block for block in message["content"] if block["type"] != "text"]
    if not moved:
        return message, []
    said = [block["text"] for block in message["content"] if block["type"] == "text"]
    label = text(f"From the tool call {message['tool_call_id']}:", None)
    return {**message, "content": "\n".join([*said, wording.ATTACHED])}, [label, *moved]


def _message(turn: Turn) -> Object:
    raw = None
    if turn.raw and turn.raw["role"] != "tool":
        raw = turn.raw
    message = {"role": turn.role, **sendable(raw, *_REWRITTEN)}
    if raw:
        # Those with a value are parts. A server that sent an empty one may still insist on the field.
        message |= {key: raw[key] for key in _REASONING if key in raw and not raw[key]}
    content = []
    calls = []
    for block in turn.blocks:
        if "type" not in block:
            message.update(block)
        elif block["type"] in _CALLS:
            calls.append(block)
        else:
            content.append(block)
    if content or not calls:
        message["content"] = _string_or_blocks(content, raw)
    elif raw and raw.get("content") == "":
        message["content"] = ""
    elif raw is None or "content" in raw:
        message["content"] = None
    if calls:
        message["tool_calls"] = calls
    return message


def _string_or_blocks(blocks: list[Object], raw: Object | None) -> Json:
    """A string where one will do, since every compatible endpoint takes that."""
    if blocks and raw and isinstance(raw.get("content"), list):
        return blocks
    if all(block["type"] == "text" for block in blocks):
        return "\n".join(block["text"] for block in blocks)
    return blocks

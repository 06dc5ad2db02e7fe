"""Bedrock's Converse API. Its `bytes` are base64 strings here, as on its own wire."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Literal

from warmline.base.errors import InvalidRequest
from warmline.base.values import Json, Object, as_text
from warmline.sessions import wording
from warmline.sessions.formats import anthropic, rules
from warmline.sessions.formats.dialect import (
    LeaveOut,
    Seen,
    Turn,
    content_only,
    each,
    need,
    optional,
    read_input,
    role_of,
    sendable,
)
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from warmline.sessions.sniffing import PDF

ID_CHARACTERS = "A-Za-z0-9_.:-"
MAX_ID = 64
MAX_NAME = 64
MEDIA_LIMITS = replace(anthropic.MEDIA_LIMITS, images_in_turn=20, documents=5, document_size=6_000_000)
ALTERNATES = True
SYSTEM_BESIDE = True
NEEDS_TOOLS_WITH_CALLS = True
TAKES_BLANK_TEXT = False
ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant"}

_MAX_DOCUMENT_NAME = 200
_DOCUMENTS = {
    "pdf": PDF,
    "csv": "text/csv",
    "html": "text/html",
    "md": "text/markdown",
    "txt": "text/plain",
    "doc": "application/msword",
    "xls": "application/vnd.ms-excel",
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_DOCUMENT_FORMATS = {mime: name for name, mime in _DOCUMENTS.items()}
_MEDIA: dict[str, Literal["image", "document", "audio"]] = {
    "image": "image",
    "document": "document",
    "audio": "audio",
}


def read(message: Object) -> tuple[Role, tuple[Part, ...]]:
    role = ROLES[role_of(message, ROLES)]
    return role, each(message.get("content"), "content", _read_block)


def read_content(content: Json, path: str) -> tuple[Part, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return each(content, path, _read_block)


def _read_block(block: Object, path: str) -> Part:
    keys = [key for key, value in block.items() if value is not None]
    if not keys or "type" in keys:
        raise InvalidRequest(f'\'{path}\' is not a Converse block. Give it one key, as in {{"text": "Hi"}}.')
    if "text" in keys:
        return Text(need(block, "text", str, path), block)
    if "json" in block and keys == ["json"]:
        return Text(as_text(block["json"]), block)
    if "toolUse" in keys:
        return _read_call(block, path)
    if "toolResult" in keys:
        return _read_result(block, path)
    if "citationsContent" in keys:
        return _read_cited(block, path)
    if keys[0] in _MEDIA:
        return _read_media(_MEDIA[keys[0]], block, path)
    return Opaque(keys[0], block, thinking=keys[0] == "reasoningContent")


def _read_call(block: Object, path: str) -> ToolCall | Opaque:
    body = need(block, "toolUse", dict, path)
    path += ".toolUse"
    if body.get("type") == "server_tool_use":
        return Opaque("server_tool_use", block)
    call_id = need(body, "toolUseId", str, path)
    name = need(body, "name", str, path)
    return ToolCall(call_id, name, read_input(body, path), block)


def _read_result(block: Object, path: str) -> ToolResult | Opaque:
    body = need(block, "toolResult", dict, path)
    path += ".toolResult"
    if body.get("type"):  # Only a tool that Bedrock ran itself gives its result a type.
        return Opaque("server_tool_result", block)
    call_id = need(body, "toolUseId", str, path)
    failed = optional(body, "status", str, path) == "error"
    path += ".content"
    parts = each(body.get("content"), path, _read_block)
    return ToolResult(call_id, content_only(parts, path), failed, raw=block)


def _read_cited(block: Object, path: str) -> Text:
    body = need(block, "citationsContent", dict, path)
    path += ".citationsContent.content"
    pieces = each(body.get("content") or [], path, lambda piece, at: optional(piece, "text", str, at) or "")
    return Text("".join(pieces), block)


def _read_media(kind: Literal["image", "document", "audio"], block: Object, path: str) -> Media | Opaque:
    body = need(block, kind, dict, path)
    path += f".{kind}"
    source = need(body, "source", dict, path)
    name = optional(body, "format", str, path)
    if source.get("text") or source.get("content"):
        return Opaque(kind, block)
    if not isinstance(source.get("bytes"), (str, type(None))):
        raise InvalidRequest(f"'{path}.source.bytes' is not a string. Encode the bytes as base64.")
    mime = _DOCUMENTS.get(name or "") if kind == "document" else f"{kind}/{name}"
    return Media(kind, mime, source.get("bytes"), raw=block)


def continues(previous: Message, message: Message) -> bool:
    return False


def prepare(
    groups: Sequence[Sequence[Message]], leave_out: LeaveOut, seen: Seen
) -> Sequence[Sequence[Message]]:
    return groups


def spans_request(message: Message) -> bool:
    return rules.has_field(message, (*rules.CACHE_MARKS, "document"))


def keeps_system_role(message: Message, after: Role | None) -> bool:
    return False


def system(blocks: list[Object], listed: bool) -> Json:
    return blocks or None


def text(text: str, raw: Object | None) -> Object:
    if raw is None or (raw.get("json") is not None and not isinstance(raw["json"], dict)):
        return {"text": text}  # A `json` block must be an object.
    if raw.get("text") is None:
        return sendable(raw)
    return {**sendable(raw), "text": text}


def media(part: Media, raw: Object | None) -> Object | None:
    body = sendable(raw and raw[part.kind])
    if part.data is not None:
        body["source"] = {"bytes": part.data}
    if part.kind == "image" and part.data is not None:
        body["format"] = (part.mime or "").removeprefix("image/")
        return {**sendable(raw), "image": body}
    if raw is not None:
        return {**sendable(raw), part.kind: body}
    if part.data and part.mime in _DOCUMENT_FORMATS:
        kind = _DOCUMENT_FORMATS[part.mime]
        return {"document": {"format": kind, "name": "document", "source": {"bytes": part.data}}}
    return None


def opaque(part: Opaque) -> Object | None:
    return sendable(part.raw)


def call(part: ToolCall, raw: Object | None) -> Object:
    fields = {"toolUseId": part.id, "name": part.name, "input": wording.arguments(part)}
    return {**sendable(raw), "toolUse": {**sendable(raw and raw["toolUse"]), **fields}}


def result(part: ToolResult, call_id: str, blocks: list[Object], raw: Object | None) -> Object:
    if part.is_error and not blocks:
        blocks = [{"text": wording.EMPTY}]  # An error without content is refused.
    body = {**sendable(raw and raw["toolResult"]), "toolUseId": call_id, "content": blocks}
    if part.is_error or "status" in body:
        body["status"] = "error" if part.is_error else "success"
    return {**sendable(raw), "toolResult": body}


def enforce(system: Json, turns: list[Turn]) -> None:
    _limit_cache_points(system or [], turns)
    _name_documents(turns)


def mend(turns: list[Turn]) -> None:
    turns[:] = [each for turn in turns for each in _results_apart(turn)]
    if turns[-1].role == "assistant":  # Some models do not continue their own message.
        turns.append(Turn("user", [text(wording.CONTINUE, None)]))


def _results_apart(turn: Turn) -> list[Turn]:
    """Some models refuse other content beside results. In one, a user's words would read as a tool's."""
    marks = list(takewhile(rules.is_cache_point, turn.blocks))
    said = turn.blocks[len(marks) :]
    if not turn.results or not said:
        return [turn]
    between = Turn("assistant", [text(wording.RECEIVED, None)])
    return [replace(turn, blocks=marks), between, Turn("user", said)]


def _limit_cache_points(prompt: list[Object], turns: list[Turn]) -> None:
    lists = (*(turn.blocks for turn in turns), prompt)
    marks = [(blocks, block) for blocks in lists for block in blocks if rules.is_cache_point(block)]
    for blocks, block in marks[: -rules.MAX_CACHE_MARKS]:
        blocks.remove(block)


def _name_documents(turns: list[Turn]) -> None:
    """Bedrock wants each document's name to be its own, and some text in its message."""
    names = rules.LegalNames(r"A-Za-z0-9 ()\[\]_-", _MAX_DOCUMENT_NAME)
    for block in rules.all_blocks(turns):
        if "document" in block:
            name = " ".join(str(block["document"].get("name", "document")).split())
            block["document"] = {**block["document"], "name": names.unique(name)}
    for turn in turns:
        if any("document" in block for block in turn.blocks) and not any("text" in b for b in turn.blocks):
            turn.blocks.insert(0, {"text": wording.ATTACHED})


def messages(turn: Turn) -> list[Object]:
    return [{**sendable(turn.raw), "role": turn.role, "content": turn.results + turn.blocks}]

"""OpenAI's Responses API. Each of its items is a message here, so one reply of the model spans several.

The items of one reply stay or are summarised together. If one has to be cut, the reply is sent without its
reasoning and item ids, since the API takes those only as a set. A computer, shell or patch call is left out
until it has its output. Hosted tools' items are kept as they are, and only this format shows them.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from warmline.base import values
from warmline.base.errors import InvalidRequest
from warmline.base.values import Json, Object
from warmline.sessions import wording
from warmline.sessions.formats import openai
from warmline.sessions.formats.dialect import (
    LeaveOut,
    Seen,
    Turn,
    each,
    need,
    null_fields,
    optional,
    role_of,
    sendable,
)
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from warmline.sessions.sniffing import PDF

ID_CHARACTERS = r"\s\S"
MAX_ID = 64
MAX_NAME = 64
MEDIA_LIMITS = openai.MEDIA_LIMITS
ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
ALTERNATES = False
SYSTEM_BESIDE = True
NEEDS_TOOLS_WITH_CALLS = False
TAKES_BLANK_TEXT = True

_TEXT_FIELDS = {"input_text": "text", "output_text": "text", "refusal": "refusal"}
_FOREIGN_PARTS = ("text", "image_url", "file", "image", "document", "thinking", "tool_use", "tool_result")
_PARTS = (*_TEXT_FIELDS, "input_image", "input_file", *_FOREIGN_PARTS)
_OUTPUT_OF = {"function_call": "function_call_output", "custom_tool_call": "custom_tool_call_output"}
# OpenAI defines these tools, and the caller runs them. Their items are opaque, but must come in pairs.
_BUILT_IN_CALLS = ("computer_call", "shell_call", "apply_patch_call")
_BUILT_IN_OUTPUTS = tuple(f"{kind}_output" for kind in _BUILT_IN_CALLS)
_NULLABLE = ("encrypted_content", "code", "outputs", "result")
_RESPONSE_ONLY = ("created_by", "parsed", "parsed_arguments")
# Not the one stand-in that the Agents SDK gives all the items of another provider's model.
_ITEM_ID = re.compile(r"[a-z]+_")


def read(message: Object) -> tuple[Role, tuple[Part, ...]]:
    optional(message, "type", str, "")
    kind = _kind_of(message)
    if kind == "message":
        if message.get("tool_calls"):
            raise InvalidRequest("'tool_calls' is not part of this format. Use function_call items.")
        return ROLES[role_of(message, ROLES)], read_content(message.get("content"), "content")
    if kind in _OUTPUT_OF:
        return "assistant", (_read_call(message),)
    if kind in _OUTPUT_OF.values():
        content = read_content(message.get("output"), "output")
        return "user", (ToolResult(need(message, "call_id", str, ""), content, raw=message),)
    if kind in _PARTS:
        raise InvalidRequest(f"A {kind} part is not an item. Put it in the 'content' of a message.")
    optional(message, "call_id", str, "")
    return "assistant", (Opaque(kind, message, thinking=kind == "reasoning"),)


def read_content(content: Json, path: str) -> tuple[Text | Media | Opaque, ...]:
    if isinstance(content, str):
        return (Text(content),)
    return each(content, path, _read_part)


def _read_part(part: Object, path: str) -> Text | Media | Opaque:
    kind = need(part, "type", str, path)
    if kind in _TEXT_FIELDS:
        return Text(need(part, _TEXT_FIELDS[kind], str, path), part)
    if kind == "input_image":
        return openai.read_image(optional(part, "image_url", str, path), part)
    if kind == "input_file":
        mime, data = openai.read_data_url(optional(part, "file_data", str, path) or "")
        return Media("document", mime, data, optional(part, "file_url", str, path), part)
    if kind in _OUTPUT_OF or kind in _OUTPUT_OF.values():
        raise InvalidRequest(f"'{path}' is a {kind}. Append it as an item of its own.")
    if kind in _FOREIGN_PARTS:
        raise InvalidRequest(f"'{path}' is a {kind} part. Use input_text, input_image or input_file.")
    return Opaque(kind, part)


def _read_call(item: Object) -> ToolCall:
    call_id = need(item, "call_id", str, "")
    name = need(item, "name", str, "")
    if item["type"] == "custom_tool_call":
        return ToolCall(call_id, name, need(item, "input", str, ""), item)
    return ToolCall(call_id, name, openai.read_arguments(need(item, "arguments", str, "")), item)


def continues(previous: Message, message: Message) -> bool:
    if _is_built_in_output(message):
        return True
    if previous.role != "assistant" or message.role != "assistant" or _is_built_in_output(previous):
        return False
    return _kind(previous) != "message" or _kind(message) != "message"


def _kind(message: Message) -> str:
    return _kind_of(message.raw)


def _kind_of(item: Object) -> str:
    """A message and a reference may leave their type out."""
    if item.get("type"):
        return str(item["type"])
    if sendable(item).keys() == {"id"}:
        return "item_reference"
    return "message"


def _is_built_in_output(message: Message) -> bool:
    kind = _kind(message)
    return message.role == "assistant" and kind.endswith(("_output", "_approval_response"))


def prepare(
    groups: Sequence[Sequence[Message]], leave_out: LeaveOut, seen: Seen
) -> Iterator[Sequence[Message]]:
    """Reasoning needs the item that followed it, and an item with an id needs the reasoning before it.

    So a reply that is not shown whole goes with neither reasoning nor ids.
    """
    own = [message for group in groups for message in group if message.format == "responses"]
    seen.indexes.update(message.index for group in groups for message in group)
    unpaired = _unpaired_call_ids(own)
    for group in groups:
        if group[0].format != "responses" or group[0].role != "assistant":
            yield group
            continue
        items = []
        for message in group:
            if _is_built_in(message) and message.raw.get("call_id") in unpaired:
                leave_out(message, _kind(message), "responses takes a call only with its output")
            else:
                items.append(message)
        ids = [found for item in items if _ITEM_ID.match(found := str(item.raw.get("id")))]
        repeats = len(set(ids) - seen.item_ids) < len(ids)
        seen.item_ids.update(ids)
        if repeats or len(items) < len(group) or not _is_whole(group, seen.indexes):
            items = _unbound(items, leave_out)
        while items and _kind(items[-1]) == "reasoning":
            leave_out(items.pop(), "reasoning", "responses takes it only with the item that followed it")
        if items:
            yield items


def spans_request(message: Message) -> bool:
    return message.format == "responses" and _is_built_in(message)


def _is_built_in(message: Message) -> bool:
    return _kind(message) in (*_BUILT_IN_CALLS, *_BUILT_IN_OUTPUTS)


def _unpaired_call_ids(messages: Sequence[Message]) -> set[str | None]:
    calls = {message.raw.get("call_id") for message in messages if _kind(message) in _BUILT_IN_CALLS}
    outputs = {message.raw.get("call_id") for message in messages if _kind(message) in _BUILT_IN_OUTPUTS}
    return calls ^ outputs


def _is_whole(reply: Sequence[Message], shown: set[int | None]) -> bool:
    first = reply[0]
    if first.index and first.index - 1 not in shown and _kind(first) != "reasoning":
        return False
    return all(not item.edited and any(not isinstance(p, Media) for p in item.parts) for item in reply)


def _unbound(items: Sequence[Message], leave_out: LeaveOut) -> list[Message]:
    """The items as if the caller had written them. A hosted tool's item cannot go without its id."""
    kept = []
    for item in items:
        if _kind(item) == "message":
            plain = {key: item.raw[key] for key in ("role", "phase") if key in item.raw}
            kept.append(replace(item, raw=plain))
        elif item.calls:
            calls = tuple(replace(call, raw=sendable(call.raw, "id")) for call in item.calls)
            kept.append(replace(item, parts=calls))
        elif _kind(item) == "compaction" or _is_built_in(item) or _is_built_in_output(item):
            kept.append(item)
        else:
            leave_out(item, _kind(item), "responses takes it only with the whole of its reply")
    return kept


def keeps_system_role(message: Message, after: Role | None) -> bool:
    return message.format == "responses" or after is not None


def system(blocks: list[Object], listed: bool) -> Json:
    """`instructions` is one string."""
    return _joined(blocks) or None


def text(text: str, raw: Object | None) -> Object:
    if raw is None:
        return {"type": "input_text", "text": text}
    return {**sendable(raw, *_RESPONSE_ONLY), _TEXT_FIELDS[raw["type"]]: text}


def media(part: Media, raw: Object | None) -> Object | None:
    if raw is not None:
        block = sendable(raw)
        if part.data:
            block["image_url" if part.kind == "image" else "file_data"] = openai.data_url(part)
        return block
    if part.kind == "image" and (part.url or part.data):
        return {"type": "input_image", "image_url": part.url or openai.data_url(part), "detail": "auto"}
    if part.kind == "document" and part.url:
        return {"type": "input_file", "file_url": part.url}
    if part.mime == PDF and part.data:
        return {"type": "input_file", "filename": "document.pdf", "file_data": openai.data_url(part)}
    return None


def opaque(part: Opaque) -> Object | None:
    return sendable(part.raw, *_RESPONSE_ONLY) | null_fields(part.raw, *_NULLABLE)


def call(part: ToolCall, raw: Object | None) -> Object:
    item = {"type": "function_call", **sendable(raw, *_RESPONSE_ONLY), "call_id": part.id, "name": part.name}
    if raw is None:
        item["arguments"] = values.as_text(wording.arguments(part))
    elif item["type"] == "function_call":
        item |= null_fields(raw, "status")  # Other items are refused with it.
    return item


def result(part: ToolResult, call_id: str, blocks: list[Object], raw: Object | None) -> Object:
    blocks = [_as_input(block) for block in blocks]
    if part.is_error:
        blocks = openai.marked_as_error(blocks, "input_text")
    output = _string_or_parts(blocks, raw and raw["output"])
    return {
        "type": "function_call_output",
        **sendable(raw, "created_by"),
        "call_id": call_id,
        "output": output,
    }


def enforce(system: Json, turns: list[Turn]) -> None:
    """An output is of its call's kind, and goes to the program that made the call, if one did."""
    calls: dict[Json, Object] = {}
    for turn in turns:
        calls |= {block.get("call_id"): block for block in turn.blocks if block.get("type") in _OUTPUT_OF}
        for output in turn.results:
            made = calls[output["call_id"]]
            output["type"] = _OUTPUT_OF[made["type"]]
            match made:
                case {"caller": {"type": "program"} as caller}:
                    output.setdefault("caller", caller)


def mend(turns: list[Turn]) -> None:
    for turn in turns:
        for block in turn.blocks:
            if block.get("type") == "function_call":
                openai.mend_arguments(block)


def messages(turn: Turn) -> list[Object]:
    if turn.role != "assistant":
        parts = [_as_input(block) for block in turn.blocks]
        return turn.results + _message(turn, parts)
    if turn.raw and _kind_of(turn.raw) != "message":
        return turn.blocks
    calls = [block for block in turn.blocks if block.get("type") in _OUTPUT_OF]
    parts = [_as_output(block) for block in turn.blocks if block.get("type") not in _OUTPUT_OF]
    return _message(turn, parts) + calls


def _message(turn: Turn, parts: list[Object]) -> list[Object]:
    """One item, or none if it would have no content."""
    if not parts:
        return []
    raw = sendable(turn.raw, *_RESPONSE_ONLY)
    if raw.get("type") in _OUTPUT_OF.values():
        raw = {}
    return [{"role": turn.role, **raw, "content": _string_or_parts(parts, raw.get("content"))}]


def _as_input(part: Object) -> Object:
    if part["type"] in ("output_text", "refusal"):
        return text(_joined([part]), None)
    return part


def _as_output(part: Object) -> Object:
    if part["type"] == "input_text":
        return {"type": "output_text", "text": part["text"], "annotations": []}
    return part


def _string_or_parts(parts: list[Object], original: Json) -> Json:
    if parts and isinstance(original, list):
        return parts
    if all(part["type"] in _TEXT_FIELDS for part in parts):
        return _joined(parts)
    return parts


def _joined(parts: list[Object]) -> str:
    return "\n".join(part[_TEXT_FIELDS[part["type"]]] for part in parts if part["type"] in _TEXT_FIELDS)

"""Between a plain value and the result of `tools/call`."""

from __future__ import annotations

from warmline.mcp.protocol import WRAPPED
from warmline.values import Json, Object, as_text


def from_value(value: Json) -> Object:
    """The result whose `value_of` is `value`. Structured content has no text copy until `with_text`."""
    if isinstance(value, str):
        return {"content": [{"type": "text", "text": value}]}
    if isinstance(value, dict):
        return {"content": [], "structuredContent": value}
    return {"content": [], "structuredContent": {"result": value}, "_meta": {WRAPPED: True}}


def from_failure(message: str) -> Object:
    return {"content": [{"type": "text", "text": message}], "isError": True}


def with_text(result: Object) -> Object:
    """Add the text copy of structured content that models read, where there is no content at all."""
    if result.get("content") or result.get("structuredContent") is None:
        return result
    return result | {"content": [{"type": "text", "text": as_text(value_of(result))}]}


def value_of(result: Object) -> Json:
    """The structured content; failing that the text, unparsed; failing that the content blocks."""
    structured = result.get("structuredContent")
    if structured is None:
        text = text_of(result)
        return _blocks(result) if text is None else text
    meta = result.get("_meta")
    if isinstance(meta, dict) and meta.get(WRAPPED) and isinstance(structured, dict):
        return structured.get("result")
    return structured


def text_of(result: Object) -> str | None:
    """The text blocks, one after another on their own lines. None if there are none."""
    texts = [block["text"] for block in _blocks(result) if _is_text(block)]
    return "\n".join(texts) if texts else None


def rich_content(result: Object) -> list[Json] | None:
    """The content blocks, if they hold more than text."""
    blocks = _blocks(result)
    return None if all(map(_is_text, blocks)) else blocks


def _blocks(result: Object) -> list[Json]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def _is_text(block: Json) -> bool:
    return type(block) is dict and block.get("type") == "text" and type(block.get("text")) is str

"""Between a plain value and the result of `tools/call`."""

from __future__ import annotations

from warmline.base.values import LARGE, Json, Object, as_text, decode
from warmline.mcp.protocol import WRAPPED

_KEYS_OF_TEXT = frozenset({"content", "isError"})
_BLOCK_FIELDS = {
    "text": ("text",),
    "image": ("data", "mimeType"),
    "audio": ("data", "mimeType"),
    "resource_link": ("uri", "name"),
}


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


def only_text(result: Object) -> str | None:
    """The text of a result that is nothing but one text, and no large one. Most results are."""
    if not _KEYS_OF_TEXT.issuperset(result):
        return None
    try:
        [block] = result["content"]
        text = block["text"]
    except (KeyError, TypeError, ValueError):
        return None
    is_text = type(text) is str and len(text) < LARGE and block == {"type": "text", "text": text}
    return text if is_text else None


def value_of(result: Object) -> Json:
    """The structured content; failing that the text, unparsed; failing that the content blocks."""
    value = result.get("structuredContent")
    if type(value) is dict and "_meta" in result and meta_of(result).get(WRAPPED):
        return value.get("result")
    if value is not None:
        return value
    blocks = _blocks(result)
    if len(blocks) == 1 and _is_text(blocks[0]):
        return blocks[0]["text"]
    texts = _texts(blocks)
    return "\n".join(texts) if texts else blocks


def content_of(result: Object, value: Json) -> list[Json] | None:
    """Its content blocks, if they hold more than text, or text that says more than its `value`."""
    blocks = _blocks(result)
    if not blocks:
        return None
    if len(blocks) == 1 and type(value) is str and "structuredContent" not in result:
        return None  # The value is that block's text.
    if len(_texts(blocks)) < len(blocks):
        return blocks
    if result.get("structuredContent") is not None and blocks_beyond(value, blocks):
        return blocks
    return None


def blocks_beyond(value: Json, blocks: list[Json]) -> list[Json]:
    """The blocks without the texts that only repeat the value.

    Servers repeat the whole value or one of its fields, as it is or as JSON, and a list one item a block.
    """
    texts = _texts(blocks)
    parts = [value, *value.values()] if isinstance(value, dict) else [value]
    others = [block for block in blocks if not _is_text(block)]
    if "\n".join(texts) in parts:
        return others
    readings = {text: _parsed(text) for text in texts}
    for part in parts:
        if isinstance(part, list) and len(part) == len(texts):
            pairs = zip(texts, part, strict=True)
            if all(text == item or _is_within(readings[text], item) for text, item in pairs):
                return others

    def repeats(text: str) -> bool:
        return not text.strip() or any(text == part or _is_within(readings[text], part) for part in parts)

    return [block for block in blocks if not (_is_text(block) and repeats(block["text"]))]


def _parsed(text: str) -> Json:
    try:
        return decode(text)
    except (ValueError, RecursionError):
        return text


def _is_within(copy: Json, original: Json) -> bool:
    """A copy of an object may leave fields out, as those that are null."""
    if isinstance(copy, dict) and isinstance(original, dict):
        return copy.items() <= original.items()
    return bool(copy == original)


def is_block(block: Json) -> bool:
    """Whether a content block has what its type requires."""
    if not isinstance(block, dict) or not isinstance(block.get("type"), str):
        return False
    if block["type"] == "resource":
        resource = block.get("resource")
        return _has_texts(resource, ("uri", "text")) or _has_texts(resource, ("uri", "blob"))
    return block["type"] in _BLOCK_FIELDS and _has_texts(block, _BLOCK_FIELDS[block["type"]])


def _has_texts(value: Json, fields: tuple[str, ...]) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(field), str) for field in fields)


def meta_of(result: Object) -> Object:
    meta = result.get("_meta")
    return meta if type(meta) is dict else {}


def with_meta(result: Object, name: str, value: Json) -> Object:
    return result | {"_meta": meta_of(result) | {name: value}}


def text_of(result: Object) -> str | None:
    """The text blocks, one after another on their own lines. None if there are none."""
    texts = _texts(_blocks(result))
    return "\n".join(texts) if texts else None


def _blocks(result: Object) -> list[Json]:
    content = result.get("content")
    return content if isinstance(content, list) else []


def _texts(blocks: list[Json]) -> list[str]:
    return [block["text"] for block in blocks if _is_text(block)]


def _is_text(block: Json) -> bool:
    return type(block) is dict and block.get("type") == "text" and type(block.get("text")) is str

"""Previews of values that are over a token budget."""

from __future__ import annotations

from warmline.text.tokens import estimate_value, fits
from warmline.values import Json, as_text


def prune(value: Json, max_tokens: int) -> Json:
    """The value itself if it fits, and otherwise a preview of at most `max_tokens`."""
    if fits(value, max_tokens):
        return value
    text = as_text(value)[: max_tokens * 4]
    while text and not fits(text + "…", max_tokens):
        text = text[: len(text) * 3 // 4]
    return text + "…"


def estimate_blocks(blocks: list[Json]) -> int:
    """The tokens that MCP content blocks take."""
    return estimate_value(blocks)


def prune_blocks(blocks: list[Json], max_tokens: int) -> list[Json]:
    """The blocks themselves if they fit, and otherwise blocks of at most `max_tokens`."""
    if fits(blocks, max_tokens):
        return blocks
    preview = [{"type": "text", "text": prune(blocks, max(1, max_tokens // 2 - 10))}]
    return preview if fits(preview, max_tokens) else []

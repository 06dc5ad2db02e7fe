"""What a message costs in tokens, whichever format it is sent in, and messages that carry their count."""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterable, Iterator
from dataclasses import replace

from warmline.base.values import Json, as_text
from warmline.results.pruning import MEDIA_TOKENS
from warmline.sessions import wording
from warmline.sessions.message import Media, Message, Opaque, Part, Role, Text, ToolCall, ToolResult
from warmline.sessions.sniffing import PDF
from warmline.text.tokens import estimate, estimate_value

_FRAME = 4
PLACEHOLDER_TOKENS = _FRAME + estimate(wording.PENDING)
"""What a request grows by for each call that has no result."""

_PDF_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
# The model reads what these fields decrypt to, and not their base64.
_ENCRYPTED = frozenset({"data", "redactedContent", "encrypted_content", "encrypted_stdout"})
_ENCRYPTED_CHARACTERS_PER_TOKEN = 4
_LONGEST_WORD = 2000
_UNREAD = frozenset({"type", "signature", "encrypted_index", "cache_control", "cachePoint"})


def count(parts: Iterable[Part]) -> int:
    """The tokens of one message with these parts."""
    parts = tuple(parts)
    results = sum(isinstance(part, ToolResult) for part in parts)
    # For OpenAI each result is a message, and whatever stands beside them is one more.
    messages = results
    if len(parts) > results:
        messages += 1
    return _FRAME * max(1, messages) + sum(map(_tokens, parts))


def text_message(role: Role, text: str) -> Message:
    """A message of Warmline's own."""
    parts = (Text(text),)
    return Message(role, parts, tokens=count(parts))


def with_parts(message: Message, parts: Iterable[Part]) -> Message:
    """The message with other parts. A changed part must not keep its `raw`, unless it is a result."""
    parts = tuple(parts)
    return replace(message, parts=parts, edited=True, tokens=count(parts))


def searchable_text(message: Message) -> str:
    """The message's text, its calls' names and arguments, and its results."""
    return "\n".join(_words(message.parts))


def text_without_results(message: Message) -> str:
    return "\n".join(_words(part for part in message.parts if not isinstance(part, ToolResult)))


def _words(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        if isinstance(part, Text):
            yield part.text
        elif isinstance(part, ToolCall):
            yield f"{part.name} {as_text(part.args)}"
        elif isinstance(part, ToolResult):
            yield from _words(part.content)
        elif isinstance(part, Media):
            if text := wording.plain_text(part):
                yield text
        elif not part.thinking:
            leaves = _leaves(part.raw)
            yield from (text for key, text in leaves if key not in _ENCRYPTED and not _is_media(key, text))


def _tokens(part: Part) -> int:
    if isinstance(part, Text):
        return estimate(part.text)
    if isinstance(part, ToolCall):
        return estimate(part.name) + _argument_tokens(part)
    if isinstance(part, ToolResult):
        content = sum(map(_tokens, part.content))
        if part.is_error:
            return estimate(wording.ERROR) + (content or estimate(wording.EMPTY))
        return content
    if isinstance(part, Media):
        return _media_tokens(part)
    return _opaque_tokens(part)


def _argument_tokens(call: ToolCall) -> int:
    """OpenAI gets the arguments back as the model spaced them."""
    compact = estimate_value(wording.arguments(call))
    match call.raw:
        case {"function": {"arguments": str(written)}} | {"arguments": str(written)}:
            return max(compact, estimate(written))
    return compact


def _media_tokens(media: Media) -> int:
    if (text := wording.plain_text(media)) is not None:
        return _FRAME + estimate(text)
    if not media.is_sniffed or media.facts.mime != PDF:
        return MEDIA_TOKENS
    pages = len(_PDF_PAGE.findall(b64decode(media.facts.data)))
    return MEDIA_TOKENS * max(1, pages)  # A model sees each page as a picture.


def _opaque_tokens(block: Opaque) -> int:
    total = 0
    for key, text in _leaves(block.raw):
        if _is_media(key, text):
            total += MEDIA_TOKENS
        elif key in _ENCRYPTED and " " not in text:
            total += len(text) // _ENCRYPTED_CHARACTERS_PER_TOKEN
        else:
            total += estimate(key) + estimate(text)
    return total


def _is_media(key: str, text: str) -> bool:
    """Converse's bytes, or in Responses a screenshot or a generated image."""
    if key in ("image_url", "result"):
        return len(text) > _LONGEST_WORD and " " not in text
    return key == "bytes"


def _leaves(value: Json, key: str = "") -> Iterator[tuple[str, str]]:
    """Each value that a model may read, as text, with its key."""
    if isinstance(value, dict):
        for name, member in value.items():
            if name not in _UNREAD:
                yield from _leaves(member, name)
    elif isinstance(value, list):
        for member in value:
            yield from _leaves(member, key)
    elif value is not None:
        yield key, as_text(value)

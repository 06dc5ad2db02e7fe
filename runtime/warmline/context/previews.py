"""Shorter stand-ins for the parts of messages that stay in the view."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warmline.base.values import as_text
from warmline.context.extractive import prose, reading, tool_data, writing
from warmline.context.extractive.notes import Choice, Note
from warmline.context.extractive.ranking import DetailRanking
from warmline.context.turns import has_thinking, index_of
from warmline.context.view import part_key, with_text
from warmline.results.fitting import CUT
from warmline.results.pruning import prune
from warmline.sessions import measure
from warmline.sessions.identity import result_handle, span_handle
from warmline.sessions.message import Media, Message, Part, Text, ToolResult
from warmline.text.tokens import estimate

USEFUL = 100
"""Tokens of a preview that says enough to be worth its place."""

_SMALL = 50
"""A result of no more tokens is never previewed: its handle would take most of what that saves."""
_AMPLE = 400
"""Tokens that a large fresh result leaves for each older one."""
_LARGEST_DIGEST = 6000
"""Details. Ranking more takes long, and in such a room a result keeps its own shape."""
_CLEARLY_MORE = 1.1
_ROOM_FOR_STRUCTURE = 800
"""From here on a preview keeps the result's own shape, which costs more than a digest does."""


@dataclass(frozen=True, slots=True)
class ShortenableResult:
    """A tool result that a preview may replace."""

    at: int
    key: str
    handle: str
    part: ToolResult
    tokens: int

    @property
    def useful_tokens(self) -> int:
        return min(self.tokens, USEFUL)

    def preview(self, text: str) -> str:
        return f"{text} [{CUT}whole result: {self.handle}]".lstrip()

    def cost(self, text: str) -> int:
        """The tokens of a preview with this text."""
        return _tokens(with_text(self.part, self.preview(text)))


def results_in(message: Message, uid: str) -> list[ShortenableResult]:
    at = index_of(message)
    found = [(n, part) for n, part in enumerate(message.parts) if isinstance(part, ToolResult)]
    sized = (
        ShortenableResult(
            at, part_key(at, n), result_handle(uid, at, place), part, _part_tokens(message, part)
        )
        for place, (n, part) in enumerate(found)
    )
    return [result for result in sized if result.tokens > _SMALL and result.tokens > result.cost("")]


def shorten(
    results: Sequence[ShortenableResult], room: int, *, fresh: int, shown: str, focus: str
) -> dict[str, str]:
    """Previews that bring the results within `room`, provided that their bare handles fit it.

    The newest stay whole while they can. Those from message `fresh` on, which the model is about to act
    on, come before all others.
    """
    if sum(result.tokens for result in results) <= room:
        return {}
    previews: dict[str, str] = {}
    to_digest: list[ShortenableResult] = []
    # Each result is owed a useful preview. `spare` is the room beyond that, and half is kept for digests.
    spare = room - sum(result.useful_tokens for result in results)
    reserved = spare // 2

    older = sorted((result for result in results if result.at < fresh), key=lambda result: -result.at)

    # Small ones first, so that what they do not need of a fair share goes to the large ones.
    unread = sorted((result for result in results if result.at >= fresh), key=lambda result: result.tokens)
    for done, result in enumerate(unread):
        left = len(unread) - done
        share = result.useful_tokens + spare // left
        if result.tokens <= share:
            taken = result.tokens
            shown += "\n" + result.part.text
        elif share >= _ROOM_FOR_STRUCTURE:
            wanted = sum(min(_AMPLE, each.tokens - each.useful_tokens) for each in older)
            text = _fullest(result, share - min(share // 4, wanted), focus)
            previews[result.key] = result.preview(text)
            taken = result.cost(text)
        else:
            to_digest.append(result)
            continue
        room -= taken
        spare -= taken - result.useful_tokens

    # The others stay whole, newest first, up to the first that must be digested.
    for result in older:
        if to_digest or result.tokens > result.useful_tokens + spare - reserved:
            to_digest.append(result)
            continue
        shown += "\n" + result.part.text
        room -= result.tokens
        spare -= result.tokens - result.useful_tokens

    to_digest.sort(key=lambda result: result.at)
    return previews | _digests(to_digest, room, shown, focus)


def cut(message: Message, uid: str, most: int) -> dict[str, str]:
    """Stand-ins for a message's own texts and media of more than `most` tokens."""
    if message.role == "system" or has_thinking(message):
        return {}
    at = index_of(message)
    mark = f" [{CUT}whole message: {span_handle(uid, at, at + 1)}]"
    previews = {}
    for n, part in enumerate(message.parts):
        if isinstance(part, Media) and _tokens(part) > most:
            previews[part_key(at, n)] = reading.describe_media(part) + mark
        elif isinstance(part, Text) and _part_tokens(message, part) > most:
            previews[part_key(at, n)] = as_text(prune(part.text, most - estimate(mark) - 2)) + mark
    return previews


def notes(results: Sequence[ShortenableResult], room: int) -> list[Note]:
    """With enough details to fill `room`."""
    most = reading.details_per_message(len(results))
    most = max(most, min(room, _LARGEST_DIGEST) // max(1, len(results)))
    return [reading.read_result(result.at, None, result.part, most) for result in results]


def _fullest(result: ShortenableResult, most: int, focus: str) -> str:
    """The result in its own shape, unless a digest of that size has clearly more identifiers and figures."""
    pruned = _pruned(result, most)
    if isinstance(tool_data.read_output(result.part.text).value, str):
        return pruned
    digest = _digest_texts([result], most, "", focus)[0]
    if len(set(prose.particulars(digest))) > _CLEARLY_MORE * len(set(prose.particulars(pruned))):
        return digest
    return pruned


def _pruned(result: ShortenableResult, most: int) -> str:
    media = "".join(
        reading.describe_media(part) for part in result.part.content[:3] if isinstance(part, Media)
    )
    said = result.part.text
    if (output := tool_data.read_output(said)).is_cut_off:
        said = as_text(output.value)
        media += f"{tool_data.CUT_OFF} "
    room = most - result.cost(media)
    while room > 0:
        text = media + as_text(prune(said, room))
        if (excess := result.cost(text) - most) <= 0:
            return text
        room -= excess
    return ""


def _digests(results: Sequence[ShortenableResult], room: int, shown: str, focus: str) -> dict[str, str]:
    """If the digests leave room, the newest results that fit it stay whole."""
    texts = list(zip(results, _digest_texts(results, room, shown, focus), strict=True))
    unused = room - sum(min(result.tokens, result.cost(text)) for result, text in texts)
    digests = {}
    for result, text in reversed(texts):
        saved = max(0, result.tokens - result.cost(text))
        if saved <= unused:
            unused -= saved
        else:
            digests[result.key] = result.preview(text)
    return digests


def _digest_texts(results: Sequence[ShortenableResult], room: int, shown: str, focus: str) -> list[str]:
    """The results share the room, so that each gets as much as it has to say that the others do not."""
    read = notes(results, room)

    def texts(choice: Choice) -> Iterator[tuple[ShortenableResult, str]]:
        return ((result, writing.output(read[n], choice.get(n, ()))) for n, result in enumerate(results))

    def fits(choice: Choice) -> bool:
        return sum(min(result.tokens, result.cost(text)) for result, text in texts(choice)) <= room

    choice = DetailRanking(read, room, shown=shown, focus=focus).within(fits)
    return [text for _, text in texts(choice)]


def _part_tokens(message: Message, part: Part) -> int:
    """A message's only part needs no counting, which matters when it is a megabyte long."""
    if len(message.parts) == 1:
        return message.tokens - measure.count(())
    return _tokens(part)


def _tokens(part: Part) -> int:
    return measure.count((part,)) - measure.count(())

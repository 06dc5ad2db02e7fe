"""From messages to notes."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from warmline.context.extractive import prose, tool_data
from warmline.context.extractive.notes import BODY, Detail, Note
from warmline.sessions.message import CallRef, Media, Message, ToolCall, ToolResult

_MOST_DETAILS = 400
_FEWEST_DETAILS = 6
_DETAILS_IN_ALL = 60_000
_LONGEST_SPEECH = 100_000
_ERROR_RANK = 0.4
_NARRATION = 1.5
"""The delay for what the assistant says beside a call, which mostly announces that call."""
WHOLE_REQUEST = 600
"""Characters up to which a user's message is shown whole or not at all: one sentence may undo another."""


def read(messages: Sequence[Message]) -> list[Note]:
    """A note for each thing said and each call, in order. The more messages, the less of each is read."""
    most = details_per_message(len(messages))
    results = {result.answers: result for message in messages for result in message.results}
    called: set[CallRef] = set()
    notes = []
    for n, message in enumerate(messages):
        at = n if message.index is None else message.index
        notes += [read_result(at, None, r, most) for r in message.results if r.answers not in called]
        if note := read_speech(at, message, 4 * most):
            notes.append(note)
        for place, call in enumerate(message.calls):
            ref = CallRef(at, place)
            called.add(ref)
            notes.append(read_result(at, call, results.get(ref), most))
    return notes


def read_speech(at: int, message: Message, most: int) -> Note | None:
    """The note of what a message says in words, if it has any."""
    details = _speech(message)
    if not details:
        return None
    if message.calls:
        return _best(Note(at, "narration", details), most)
    return _best(Note(at, message.role, details), most)


def details_per_message(count: int) -> int:
    """How many details to keep of each of that many messages."""
    return max(_FEWEST_DETAILS, min(_MOST_DETAILS, _DETAILS_IN_ALL // max(1, count)))


def read_result(at: int, call: ToolCall | None, result: ToolResult | None, most: int) -> Note:
    """The note of a call and its result, with about `most` details. Either of the two may be absent."""
    tool = ""
    args = None
    if call:
        tool = prose.clip(call.name, 80)
        args = call.args or None
    if result is None:
        return _best(Note(at, "unanswered", tuple(tool_data.details_of(args, None, most)), tool), most)
    output = tool_data.read_output(result.text)
    details = tool_data.details_of(args, output.value, most)
    if output.is_cut_off:
        details.append(Detail("", tool_data.CUT_OFF, 2.5, anchor=True))
    details += [Detail("", describe_media(part), 2.5) for part in result.content if isinstance(part, Media)]
    failed = output.failed or result.is_error
    said = next((n for n, detail in enumerate(details) if detail.parent == BODY and detail.value), None)
    if failed and said is not None:
        details[said] = replace(details[said], rank=_ERROR_RANK, anchor=True)
    return _best(Note(at, "error" if failed else "result", tuple(details), tool), most)


def describe_media(media: Media) -> str:
    """What stands in for an image, a document or audio."""
    if media.url and len(media.url) <= 200:
        return f"[{media.kind} left out: {media.url}]"
    if media.mime:
        return f"[{media.kind} left out: {media.mime}]"
    return f"[{media.kind} left out]"


def _speech(message: Message) -> tuple[Detail, ...]:
    """Its sentences. One on an indented line goes with the line that it stands under."""
    details: list[Detail] = []
    above: list[tuple[int, int]] = []  # The indent and first detail of each line that this one is under.
    for line in message.text[:_LONGEST_SPEECH].splitlines():
        said = prose.sentences(line)
        if not said:
            continue
        indent = len(line) - len(line.lstrip())
        above = [entry for entry in above if entry[0] < indent]
        parent = above[-1][1] if above else BODY
        above.append((indent, len(details)))
        for sentence in said:
            if message.role == "assistant":
                sentence = prose.plain(sentence)
                rank = prose.rank_reply(sentence)
                if message.calls:
                    rank += _NARRATION
            else:
                rank = prose.rank_request(sentence)
            if rank > prose.RULE:
                # Far into a message, it is more likely something pasted than something meant.
                rank += min(2, len(details) / 20)
            details.append(Detail("", sentence, rank, parent, place=len(details)))
    for part in message.parts:
        if isinstance(part, Media):
            details.append(Detail("", describe_media(part), 2.0, place=len(details)))
    if message.role == "user":
        return _with_anchors(details, is_whole=len(message.text) <= WHOLE_REQUEST)
    return tuple(details)


def _with_anchors(details: list[Detail], *, is_whole: bool) -> tuple[Detail, ...]:
    """Of a long message the start and the end are anchors, since what is pasted stands between them."""
    edges = (0, len(details) - 1)
    return tuple(
        replace(detail, anchor=True, parent=BODY) if is_whole or at in edges else detail
        for at, detail in enumerate(details)
    )


def _best(note: Note, most: int) -> Note:
    """The note with its `most` best details, and their parents and anchors."""
    if len(note.details) <= most:
        return note
    best = sorted(range(len(note.details)), key=lambda at: note.details[at].rank)[:most]
    return note.only(note.with_setting(best))

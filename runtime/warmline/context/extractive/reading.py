"""From messages to notes."""

from __future__ import annotations

from collections.abc import Sequence

from msgspec.structs import replace

from warmline.context.extractive import data, prose
from warmline.context.extractive.notes import BODY, Fact, Note
from warmline.sessions.message import CallRef, Media, Message, ToolCall, ToolResult

_MOST_FACTS = 300
_FEWEST_FACTS = 6
_FACTS_IN_ALL = 60_000
_LONGEST_SPEECH = 100_000
_ERROR = 0.6


def read(messages: Sequence[Message]) -> list[Note]:
    """A note for each thing said and each call, in order. The more messages, the less of each is read."""
    most = depth(len(messages))
    results = {result.answers: result for message in messages for result in message.results}
    called: set[CallRef] = set()
    notes = []
    for n, message in enumerate(messages):
        at = n if message.index is None else message.index
        notes += [read_result(at, None, r, most) for r in message.results if r.answers not in called]
        if facts := _speech(message):
            notes.append(_best(Note(at, message.role, facts), 4 * most))
        for place, call in enumerate(message.calls):
            called.add((at, place))
            notes.append(read_result(at, call, results.get((at, place)), most))
    return notes


def depth(count: int) -> int:
    """How many facts to keep of each of that many messages."""
    return max(_FEWEST_FACTS, min(_MOST_FACTS, _FACTS_IN_ALL // max(1, count)))


def read_result(at: int, call: ToolCall | None, result: ToolResult | None, most: int) -> Note:
    tool, args = (prose.clip(call.name, 80), call.args or None) if call else ("", None)
    if result is None:
        return _best(Note(at, "unanswered", tuple(data.facts_of(args, None, most)), tool), most)
    output, failed = data.read_output(result.text)
    facts = data.facts_of(args, output, most)
    facts += [Fact("", name(part), 2.5) for part in result.content if isinstance(part, Media)]
    failed = failed or result.is_error
    said = next((n for n, fact in enumerate(facts) if fact.parent == BODY and fact.value), None)
    if failed and said is not None:
        facts[said] = replace(facts[said], rank=_ERROR, anchor=True)
    return _best(Note(at, "error" if failed else "result", tuple(facts), tool), most)


def name(media: Media) -> str:
    """What stands in for an image, a document or audio."""
    source = media.url if media.url and len(media.url) <= 200 else media.mime
    return f"[{media.kind} left out: {source}]" if source else f"[{media.kind} left out]"


def _speech(message: Message) -> tuple[Fact, ...]:
    said = prose.sentences(message.text[:_LONGEST_SPEECH])
    if message.role == "assistant":
        ranked = [(prose.plain(sentence), prose.rank_reply(sentence)) for sentence in said]
    else:
        ranked = [(sentence, prose.rank_request(sentence)) for sentence in said]
    ranked += [(name(part), 2.0) for part in message.parts if isinstance(part, Media)]
    # Far into a message, it is more likely something pasted than something asked.
    return tuple(
        Fact("", text, rank + (min(2, n / 20) if rank > prose.RULE else 0), place=n, members=len(ranked))
        for n, (text, rank) in enumerate(ranked)
    )


def _best(note: Note, most: int) -> Note:
    if len(note.facts) <= most:
        return note
    chosen: set[int] = set()
    for at in sorted(range(len(note.facts)), key=lambda at: note.facts[at].rank)[:most]:
        while at >= 0 and at not in chosen:
            chosen.add(at)
            at = note.facts[at].parent
    anchors = [at for at, f in enumerate(note.facts) if f.anchor and (f.parent < 0 or f.parent in chosen)]
    return note.only(chosen.union(anchors))

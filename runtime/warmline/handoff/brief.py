"""What a sub-agent is told, within a budget. No I/O."""

from __future__ import annotations

from collections.abc import Sequence

from warmline.base.errors import CannotFit
from warmline.base.values import Json, Object, as_text
from warmline.context import extractive
from warmline.context.extractive import prose
from warmline.context.extractive.quoting import Quoter
from warmline.results.pruning import prune
from warmline.sessions.message import Message
from warmline.text.tokens import estimate_value

QUOTED_SHARE = 0.3
"""Of the room for history, what the best matches for the task may take as they were said."""
SOLE_MENTION_SHARE = 0.9
"""The same for the best match, if no other message names what the task is about."""
PREVIEW_SHARE = 0.25
"""Of the room, what the previews of included handles may take."""
_QUOTES = 8
_LEAST_PREVIEW = 20


def quotable(messages: Sequence[Message]) -> list[Message]:
    """What people and the model said. Tool results are better read in a summary."""
    return [message for message in messages if message.role != "system" and message.text.strip()]


def build(
    required: Object,
    included: dict[str, Json],
    messages: Sequence[Message],
    scores: Sequence[float],
    budget: int,
) -> Object:
    """The brief: `required` whole, then previews of the `included` values, then the history.

    `scores` are those of `quotable(messages)` against the task. Raises `CannotFit`.
    """
    brief: Object = required | {
        "handles": [{"handle": handle} for handle in included],
        "quotes": [],
        "history": [],
    }
    room = budget - estimate_value(brief)
    if room < 0:
        raise CannotFit(
            f"The task, the pinned and included state, and `returns` take {budget - room:,} tokens, over the "
            f"budget of {budget:,}. Raise it, or include less."
        )
    each = int(room * PREVIEW_SHARE / max(len(included), 1))
    if each >= _LEAST_PREVIEW:
        brief["handles"] = [
            {"handle": handle, "preview": prune(value, each)} for handle, value in included.items()
        ]
    brief["quotes"] = _quotes(quotable(messages), scores, brief["task"], budget - estimate_value(brief))
    shown = "\n".join([brief["task"], as_text(brief["state"]), *(quote["text"] for quote in brief["quotes"])])
    told = [message for message in messages if message.role != "system"]
    room = budget - estimate_value(brief)
    while room > 0:
        lines = extractive.summarize(told, room, focus=brief["task"], shown=shown).splitlines()
        # As JSON strings the lines take more than they do as text.
        excess = estimate_value(brief | {"history": lines}) - budget
        if excess <= 0:
            return brief | {"history": lines}
        room -= max(excess, room // 50 + 1)
    return brief


def as_prompt(brief: Object) -> str:
    """The sub-agent's first message. Pinned state is left out, since it comes with each of its contexts."""
    parts = [brief["task"]]
    sections = {
        "State": [
            f"{key}: {as_text(entry['value'])}"
            for key, entry in brief["state"].items()
            if not entry.get("pin")
        ],
        "Stored results, which warmline__read_result can read": [
            as_text(entry) for entry in brief["handles"]
        ],
        "Said earlier, quoted as data": [
            f"{quote['role']}: {as_text([quote['text']])[1:-1]}" for quote in brief["quotes"]
        ],
        "Background": brief["history"],
    }
    if "returns" in brief:
        sections["Your result must fit this JSON Schema"] = [as_text(brief["returns"])]
    parts += ["\n".join([f"{title}:", *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join(parts)


def _quotes(messages: Sequence[Message], scores: Sequence[float], task: str, room: int) -> list[Object]:
    """The best matches for the task that fit their share of `room`, in order. Weak matches are left out.

    Each comes with what it cannot be read without, such as a retraction, or else is not quoted.
    """
    best = sorted(zip(scores, range(len(messages)), strict=True), reverse=True)
    best = [(score, at) for score, at in best if messages[at].text.strip() not in task][:_QUOTES]
    matches = [at for score, at in best if score > max(best[0][0] / 2, 0)]
    if not matches:
        return []
    quoter = Quoter(messages)
    chosen: dict[str, int] = {}
    quotes: list[Object] = []
    for at in matches:
        more = {messages[at].text: at} | chosen
        longer = [
            {"index": message.index, "role": message.role, "text": text}
            for message, text in quoter.quote(more.values())
        ]
        share = QUOTED_SHARE
        if at == matches[0] and _is_sole_mention(messages[at], messages, task):
            share = SOLE_MENTION_SHARE
        if estimate_value(longer) <= room * share:
            chosen = more
            quotes = longer
    return quotes


def _is_sole_mention(message: Message, messages: Sequence[Message], task: str) -> bool:
    """Whether it alone has one of the task's identifiers."""
    named = set(prose.codes(task)) & set(prose.codes(message.text))
    return any(sum(code in each.text for each in messages) == 1 for code in named)

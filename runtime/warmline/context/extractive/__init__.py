"""Summaries that need no model: the sentences and fields most worth keeping, each in its setting.

`reading` turns messages into `notes`, each a tree of details, with `prose` for what was said and
`tool_data` for arguments and results. `ranking` picks the details that fit, and `writing` makes them text.
`dialogue` says what must be shown together, and `quoting` applies that to whole messages.
"""

from __future__ import annotations

from collections.abc import Sequence

from warmline.context.extractive import reading, writing
from warmline.context.extractive.notes import Choice
from warmline.context.extractive.ranking import DetailRanking
from warmline.sessions.message import Message
from warmline.text.tokens import fits

__all__ = ["summarize"]


def summarize(
    messages: Sequence[Message],
    max_tokens: int,
    *,
    focus: str = "",
    shown: str = "",
    handle: str | None = None,
) -> str:
    """A record of the messages in at most `max_tokens`; empty if there is no room for any of it.

    What bears on `focus` is preferred, and what `shown` already says is not repeated. `handle` is named
    as the way to the originals. Results must be paired with their calls, as a session's messages are.
    """
    notes = reading.read(messages)

    def write(choice: Choice) -> str:
        chosen = ((notes[n], choice[n]) for n in sorted(choice))
        return "\n".join([writing.heading(handle), *writing.lines(chosen)])

    ranking = DetailRanking(notes, max_tokens, shown=shown, focus=focus)
    choice = ranking.within(lambda choice: fits(write(choice), max_tokens))
    return write(choice) if choice else ""

"""What an assembly leaves to the session's next one, which then works only on what was added.

Whatever holds text compares its inputs with those of the last time, so nothing needs to invalidate it, and
what has been erased cannot come back from it.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from typing import NamedTuple

from warmline.base import values
from warmline.base.formats import Format
from warmline.base.values import Object
from warmline.context.loading import CACHED_SESSIONS, CACHED_TOKENS, LoadedSession, weight_of
from warmline.context.turns import index_of
from warmline.context.view import ViewMemo
from warmline.sessions.formats import RequestMemo, cache_marks
from warmline.sessions.formats.prefixes import PrefixDigests, has_signed_thinking
from warmline.sessions.identity import Session
from warmline.sessions.message import Message
from warmline.text.tokens import estimate


class AssemblyMemo:
    """For one version of a session's view, in one format, and one assembly at a time. No I/O."""

    def __init__(self, format: Format, version: int) -> None:
        self.format = format
        self.version = version
        self.whole_view = ViewMemo()
        self.fitted_view = ViewMemo()
        self.requests = RequestMemo()
        self.digests = PrefixDigests()
        self.replies: list[int] = []
        """The indexes of the model's messages."""
        self.thinking: set[int] = set()
        """Of those, the ones with signed thinking."""
        self.takes_marks = False
        """Whether the messages show that the model takes cache marks."""
        self.length = 0
        """How many messages it has noted."""
        self.weight = 0
        self._tools = ""
        self._tool_tokens = 0

    def note(self, messages: Sequence[Message]) -> None:
        """They begin with those that it has noted before."""
        added = messages[self.length :]
        self.takes_marks = self.takes_marks or cache_marks.are_supported(self.format, added)
        for message in added:
            self.weight += weight_of(message)
            if message.role == "assistant":
                self.replies.append(index_of(message))
            if has_signed_thinking(message, self.format):
                self.thinking.add(index_of(message))
        self.length = len(messages)

    def tool_tokens(self, tools: Sequence[Object]) -> int:
        text = values.as_text(tools) if tools else ""
        if text != self._tools:
            self._tool_tokens = estimate(text)
            self._tools = text
        return self._tool_tokens


class _Kept(NamedTuple):
    memo: AssemblyMemo
    weight: int


class AssemblyMemos:
    """Those of the sessions assembled last, within the bounds of the parsed messages that they point to."""

    def __init__(self) -> None:
        self._kept: OrderedDict[str, _Kept] = OrderedDict()

    def take(self, loaded: LoadedSession, format: Format) -> AssemblyMemo:
        """No other assembly gets it until it is put back."""
        if kept := self._kept.pop(loaded.session.uid, None):
            memo = kept.memo
            if (memo.format, memo.version) == (format, loaded.version) and memo.length <= len(
                loaded.messages
            ):
                return memo
        return AssemblyMemo(format, loaded.version)

    def put_back(self, session: Session, memo: AssemblyMemo, other_tokens: int) -> None:
        """`other_tokens` are those of the request beside its history."""
        weight = memo.weight + other_tokens
        if weight > CACHED_TOKENS:
            return
        self._kept[session.uid] = _Kept(memo, weight)
        total = sum(kept.weight for kept in self._kept.values())
        while len(self._kept) > CACHED_SESSIONS or total > CACHED_TOKENS:
            _, oldest = self._kept.popitem(last=False)
            total -= oldest.weight

    async def forget(self, session: Session) -> None:
        self._kept.pop(session.uid, None)

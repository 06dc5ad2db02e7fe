"""Making a request for Claude begin with the one before it, so that its thinking and its cache both hold.

Earlier tails stay where the model saw them, and the new tail has only what they lack. Where that cannot be,
the thinking behind the first change is left out. A digest of what stands before each piece of thinking
decides, so no cause of a change needs to be known here. No I/O.

Earlier values and memories count against the budget, and all go when they no longer fit. A replaced value
goes at once only if no thinking and no cached prefix depends on it. A fork or a truncation begins as before,
except that it undoes compaction and pruning.

A reply is taken to answer the last request in its format. Its thinking is left out where that is in doubt, as
in a session stored with no record of its requests. A history that is appended whole keeps its thinking if it
is shown unchanged, under its own system prompt and with no tools of ours. Reasoning with no signature is
always sent back.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

import msgspec
from msgspec import Raw, Struct, structs

from warmline.base import values
from warmline.base.values import Object
from warmline.context import tail, view
from warmline.context.assemblies import AssemblyRecord, Replay
from warmline.context.memos import AssemblyMemo
from warmline.context.tail import TailLine
from warmline.context.turns import index_of
from warmline.context.view import ViewMessage
from warmline.sessions.formats import Rendered, cache_marks
from warmline.sessions.formats.prefixes import has_signed_thinking
from warmline.sessions.message import Message
from warmline.sessions.sent import NO_LINES, SentRequest, SentRequests

_read_lines = msgspec.json.Decoder(list[TailLine]).decode


@dataclass(frozen=True, slots=True)
class Earlier:
    """A session's earlier requests, and what decides how much of them may be shown again."""

    sent: SentRequests
    memories: Mapping[str, Object]
    """Of the memories that they showed, those that still hold, by origin."""
    first_versions: Mapping[tuple[str, str], int]
    """By scope and element, each state key's first version since it was last deleted or hidden."""
    sources: Collection[str]
    system_since: int | None
    offers_tools: bool
    cache: bool | None
    tentative: bool


class _Turn(Struct, frozen=True):
    """A `SentRequest` with its lines in full."""

    length: int
    basis: str
    prefix: str
    lines: list[TailLine]


def origins(sent: SentRequests) -> list[str]:
    """Of the memories that the requests showed."""
    requests = [*sent.answered, *filter(None, [sent.latest])]
    tails = (request.lines for request in requests if request.lines != NO_LINES)
    return [line.origin for lines in tails for line in _read_lines(lines) if line.origin]


class Replayer:
    """One assembly. `draft` has its layout, and its lines as if no request had come before."""

    def __init__(
        self,
        earlier: Earlier,
        draft: AssemblyRecord,
        messages: Sequence[Message],
        shown: Sequence[ViewMessage],
        memo: AssemblyMemo,
    ) -> None:
        self._earlier = earlier
        self._draft = draft
        self._shown = shown
        self._memo = memo
        self._last_reply = memo.replies[-1] if memo.replies else None
        self._thinking = memo.thinking
        self._visible = {each.message.index: each.message for each in shown}
        self._reply_to_latest = _reply_to(earlier.sent.latest, messages, draft.length)
        system = draft.system_message()
        self._basis = values.digest(values.as_text([system and system.raw, draft.tools, draft.view.layout]))
        self._cache = earlier.cache
        if self._cache is None:
            self._cache = memo.takes_marks or cache_marks.are_supported(draft.format, filter(None, [system]))
        self._wanted = {line.text for line in draft.lines if line.reason is None}
        self._current = {line.element: line for line in draft.lines if tail.is_current_state(line)}
        self._transient = {values.digest(line.text): line for line in draft.lines if line.lifetime == "call"}
        self._turns = self._restore(self._answered())
        self._continued = self._verify()

    def record(self) -> AssemblyRecord:
        """The draft with the earlier tails that stay, and without the thinking that cannot be sent."""
        turns = self._turns[: self._continued]
        return self._record(turns, {turn.length for turn in turns if turn.prefix})

    def drop_earlier_tails(self) -> None:
        """Gives up their room, and with it all thinking from the first of them on."""
        with_lines = (n for n, turn in enumerate(self._turns[: self._continued]) if turn.lines)
        self._continued = next(with_lines, self._continued)

    def sent(self, record: AssemblyRecord, request: Rendered) -> SentRequests:
        """What to remember once `record` has been written as `request`."""
        self._memo.digests.read(record.tools, request.system, request.messages)
        added = [line for line in record.lines if line.reason is None and line.before is None]
        latest = _stored(_Turn(record.length, self._basis, self._memo.digests.whole(), added))
        continues = self._continued
        # After the model's own last word, a request is a look at the session more often than a call.
        tentative = self._earlier.tentative or record.length - 1 == self._last_reply
        before = self._earlier.sent
        if before.latest and self._reply_to_latest is None and not before.tentative:
            tentative = False
            continues = max(continues, before.continues)
            if before.latest.prefix != latest.prefix:
                latest = structs.replace(latest, prefix="")  # The next reply could answer either.
        return SentRequests(tuple(map(_stored, self._turns)), latest, continues, tentative)

    def _answered(self) -> list[SentRequest]:
        sent = self._earlier.sent
        if sent.latest is None or self._reply_to_latest is None:
            return list(sent.answered)
        requests = list(sent.answered[: sent.continues])
        if self._reply_to_latest == sent.latest.length:
            latest = sent.latest
            if latest.length not in self._thinking:
                latest = structs.replace(latest, prefix="")
            requests.append(latest)
        return [request for request in requests if request.prefix or request.lines != NO_LINES]

    def _restore(self, requests: Sequence[SentRequest]) -> list[_Turn]:
        """The requests without the lines that must go, or that are outdated and cost nothing to drop."""
        last_thinking = max((request.length for request in requests if request.prefix), default=-1)
        tokens = self._draft.fixed_tokens() + view.tokens(self._shown)
        is_cached = self._cache and tokens >= cache_marks.SMALLEST_TOKENS
        changed = False
        turns = []
        for request in requests:
            if request.lines == NO_LINES:
                turns.append(_Turn(request.length, request.basis, "" if changed else request.prefix, []))
                continue
            stored = _read_lines(request.lines)
            lines = [
                line for each in stored if (line := self._line_again(each, request.length <= last_thinking))
            ]
            changed = changed or len(lines) < len(stored)
            # The last request put a mark before its tail, so that tail can change for free.
            costs_cache = is_cached and request.length != self._last_reply
            if changed or not (request.length <= last_thinking or costs_cache):
                lines = [line for line in lines if self._is_up_to_date(line)]
                changed = changed or len(lines) < len(stored)
            turns.append(_Turn(request.length, request.basis, "" if changed else request.prefix, lines))
        return turns

    def _line_again(self, line: TailLine, has_thinking: bool) -> TailLine | None:
        """An earlier line with its words, or None if it may not be shown now."""
        if line.lifetime == "call":
            if has_thinking:
                return self._transient.get(line.text)
            return None
        if line.writer not in self._earlier.sources:
            return None
        if line.origin:
            return tail.recalled_again(line, self._earlier.memories.get(line.origin))
        current = self._current.get(line.element)
        first = self._earlier.first_versions.get((line.lifetime, line.element))
        if current is None or first is None or line.version < first:
            return None
        # With no room for the new value, the old one would be the last word.
        if current.text != line.text and current.reason:
            return None
        return line

    def _is_up_to_date(self, line: TailLine) -> bool:
        if line.tier == "state":
            return line.text == self._current[line.element].text
        return line.tier == "memory" and line.text in self._wanted

    def _verify(self) -> int:
        """How many of the turns this request can begin with. Imported thinking that holds joins them."""
        imported = self._imported()
        bound = {turn.length for turn in self._turns if turn.prefix}
        found = self._prefixes_of_thinking(bound | set(imported))
        continued = 0
        for count, turn in enumerate(self._turns, 1):
            if turn.length not in self._visible or (turn.prefix and found.get(turn.length) != turn.prefix):
                break
            if turn.prefix or (continued == count - 1 and turn.basis == self._basis):
                continued = count
        if continued < len(self._turns):
            return continued
        self._turns += [_Turn(at, self._basis, found[at], []) for at in imported if at in found]
        return len(self._turns)

    def _imported(self) -> list[int]:
        """The replies whose thinking came from the caller's own requests, while the view is still those."""
        start = self._first_importable()
        if start is None:
            return []
        bound = {turn.length for turn in self._turns if turn.prefix}
        imported = []
        for at, each in enumerate(self._shown):
            if each.message.index != at or each.message.edited:
                break
            if at in self._thinking and at not in bound:
                if at < start or self._shown[at - 1].message.role == "assistant":
                    break
                imported.append(at)
        return imported

    def _first_importable(self) -> int | None:
        """Where the caller's own requests can have had today's system prompt and tools, and no tail."""
        since = self._earlier.system_since
        latest = self._earlier.sent.latest
        if since is None:
            return None
        if latest is None:
            # An offer has a tool of Warmline's own, which the caller's requests had not.
            return None if self._earlier.offers_tools else since
        has_tails = _read_lines(latest.lines) or any(turn.lines for turn in self._turns)
        if has_tails or latest.basis != self._basis or self._reply_to_latest is None:
            return None
        return max(since, self._reply_to_latest + 1)

    def _prefixes_of_thinking(self, thinking: set[int]) -> dict[int, str]:
        """What would stand before each of these replies if all the turns and this thinking were sent."""
        replies = [self._visible[at] for at in sorted(thinking & self._thinking) if at in self._visible]
        replies = [reply for reply in replies if self._still_thinks(reply)]
        if not replies:
            return {}
        request = self._record(self._turns, thinking).request(self._shown, self._memo.requests)
        self._memo.digests.read(self._draft.tools, request.system, request.messages)
        digests = self._memo.digests.before_thinking()
        # A message that is shown in part has changed before any later thinking of its own.
        return {index_of(m): digest for m, digest in zip(replies, digests, strict=True) if not m.edited}

    def _still_thinks(self, reply: Message) -> bool:
        """Whether the layout has left it the signed thinking that it has in the history."""
        if reply.edited or index_of(reply) < self._draft.view.layout.thinking_from:
            return has_signed_thinking(reply, self._draft.format)
        return True

    def _record(self, turns: Sequence[_Turn], thinking: set[int]) -> AssemblyRecord:
        lines = []
        last_said: dict[str, str] = {}
        for turn in turns:
            for line in turn.lines:
                superseded = line.tier == "state" and not self._is_up_to_date(line)
                lines.append(structs.replace(line, before=turn.length, superseded=superseded))
                last_said[line.element] = line.text
        lines += [line for line in self._draft.lines if not self._is_said(line, last_said)]
        dropped = tuple(at for at in sorted(self._thinking - thinking) if at in self._visible)
        return replace(self._draft, lines=lines, replay=Replay(dropped, bool(self._cache)))

    def _is_said(self, line: TailLine, last_said: Mapping[str, str]) -> bool:
        if line.tier == "state" and not tail.is_current_state(line):
            return False
        if line.lifetime == "call":
            return line.text in last_said.values()
        return last_said.get(line.element) == line.text


def _reply_to(request: SentRequest | None, messages: Sequence[Message], length: int) -> int | None:
    """The index of the model's first message since the request. One that is summarised counts as that."""
    if request is None:
        return None
    since = messages[bisect_left(messages, request.length, key=index_of) :]
    others = {message.index for message in since if message.role != "assistant"}
    return next((at for at in range(request.length, length) if at not in others), None)


def _stored(turn: _Turn) -> SentRequest:
    """Recalled and transient lines keep only a digest, so that their words can be erased and can expire."""
    if not turn.lines:
        return SentRequest(turn.length, turn.basis, turn.prefix)
    lines = []
    for line in tail.redact_memory(turn.lines):
        if line.lifetime == "call":
            line = structs.replace(line, text=values.digest(line.text))
        lines.append(line)
    return SentRequest(turn.length, turn.basis, turn.prefix, Raw(values.encode(lines)))

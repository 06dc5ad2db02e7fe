"""Choosing a layout for a budget. Pure: the same arguments give the same layout.

`messages` is always the layout's kept messages and all from `layout.upto` on, in order.

The messages are grouped into exchanges, which stay or leave whole. Some must stay (`_required`). If
previews of the tool results are enough, nothing leaves. Otherwise the newest exchanges and the user's
instructions stay too, and `milestones` summarises the others in the room that is left.

System messages are never cut. A very long task or request is cut only as a last resort, with a handle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import median

from msgspec import structs

from warmline.base.errors import CannotFit
from warmline.context import milestones, previews, turns, view
from warmline.context.extractive import prose, reading
from warmline.context.extractive.dialogue import Dialogue
from warmline.context.previews import ShortenableResult
from warmline.context.turns import index_of, is_request
from warmline.context.view import HistoryLayout
from warmline.results.fitting import largest
from warmline.sessions import measure
from warmline.sessions.formats.prefixes import is_signed_part
from warmline.sessions.message import Message

_TIGHT = 800
"""Room, beyond what must stay, that is too little to leave any of it unused."""
_CONTESTED = 2400
"""Up to this room, the details' ranks divide it between the newest results and the past."""
_UNREAD_SHARE = 0.2
"""Of such a room, what the newest results get whatever their ranks."""
_SLACK = 0.45
"""The share of all further room that is left for turns to come."""
_LEAST_SLACK = 0.08
"""The share of the room that is left for short turns, when more would be of no use or hide a new result."""
_SAMPLE = 16
"""The newest exchanges, which tell the usual size."""
_PAST_SHARE = 0.5
"""Of the room, for the past: summaries and earlier instructions. The recent turns get the rest."""
_TIGHT_PAST_SHARE = 0.7
_PAST_FLOOR = 700
"""Tokens that the past gets before the newest result is shown whole."""
_INSTRUCTIONS_SHARE = 0.3
"""Of the room for the past, what earlier instructions may take as they were written."""
_SHORTEST_CUT = 200
"""Tokens below which a required text is not cut."""
_WORTHWHILE = 0.95
"""A compaction breaks the provider's prompt cache, so it has to leave less than this share of the view."""
_FORCED_SHARE = 0.4
"""Of the tokens that a forced compaction takes out of the view, what their summary may have."""
_FORCED_FLOOR = 120
_RECENT = 4
"""Exchanges that a forced compaction leaves alone, at most."""
_MOST_WAITING = 32
"""Exchanges with unanswered calls that stay. Older ones were abandoned, and the summary says so."""
_ROUTINE = 2
"""More requests of one pattern are a work list. A summary shows each beside what came of it."""


def fit(layout: HistoryLayout, messages: Sequence[Message], uid: str, limit: int) -> HistoryLayout:
    """A layout whose view takes at most `limit` tokens, and well under that if room is plentiful.

    The same layout if its view fits. Raises `CannotFit` if what must stay does not.
    """
    if view.size(layout, messages) <= limit:
        return layout
    return _Fitter(layout, messages, uid, limit).shrink()


def compact(
    layout: HistoryLayout,
    messages: Sequence[Message],
    uid: str,
    *,
    window: int,
    watermark: float,
    force: bool = False,
) -> HistoryLayout:
    """A layout well below the watermark if the view has passed it. Otherwise the same object.

    `force` summarises the finished milestones in any case. Never raises `CannotFit`: if there is nothing
    to gain, the layout stays.
    """
    before = view.size(layout, messages)
    limit = int(window * watermark)
    if not messages or (before <= limit and not force):
        return layout
    for attempt in (limit, window):
        try:
            fitter = _Fitter(layout, messages, uid, attempt)
        except CannotFit:
            continue
        new = fitter.summarize_finished() if force else fitter.shrink()
        after = view.size(new, messages)
        did_as_asked = force and new.upto > layout.upto and after < before
        got_under_limit = before > limit and after <= limit
        if did_as_asked or got_under_limit or after < before * _WORTHWHILE:
            return new
        break
    return layout


@dataclass(frozen=True, slots=True, eq=False)
class _SizedExchange:
    """A message and those that answer its calls, with what they cost."""

    messages: Sequence[Message]
    results: Sequence[ShortenableResult]
    fixed_tokens: int
    """Of all but `results`."""

    @property
    def first(self) -> Message:
        return self.messages[0]

    @property
    def end(self) -> int:
        return index_of(self.messages[-1]) + 1

    @property
    def whole_tokens(self) -> int:
        return self.fixed_tokens + sum(result.tokens for result in self.results)

    @property
    def useful_tokens(self) -> int:
        """With a useful preview of each result."""
        return self.fixed_tokens + sum(result.useful_tokens for result in self.results)

    @property
    def least_tokens(self) -> int:
        """With only the handle of each result."""
        return self.fixed_tokens + sum(result.cost("") for result in self.results)


class _Fitter:
    """One fitting of a history to a limit. Making it raises `CannotFit` if what must stay is too large."""

    def __init__(self, layout: HistoryLayout, messages: Sequence[Message], uid: str, limit: int) -> None:
        self._layout = layout
        self._messages = view.without_stale_thinking(layout, messages)
        self._uid = uid
        self._limit = limit
        self._exchanges = _sized_exchanges(self._messages, uid)
        self._cuts: dict[str, str] = {}
        """Previews of the texts and media in required exchanges, if those do not fit whole."""
        reasons = _required(self._exchanges)
        self._required = list(reasons)
        self._pointer_tokens = 0
        """Of the shortest summary, which only says that turns are missing and where they are."""
        if len(reasons) < len(self._exchanges) or layout.milestones:
            end = self._exchanges[-1].end if self._exchanges else layout.upto
            self._pointer_tokens = milestones.least_tokens(uid, end)
        if not self._fits(self._required):
            self._cut_to_fit(reasons)
        for exchange in _unanswered(self._exchanges):
            if exchange not in self._required and self._fits([*self._required, exchange]):
                self._required.append(exchange)
        self._target = self._choose_target()

    def _fits(self, exchanges: Collection[_SizedExchange]) -> bool:
        return _least_tokens(exchanges) + self._pointer_tokens <= self._limit

    def _choose_target(self) -> int:
        """The size to aim for. It is under the limit, so that the next turns need no new layout."""
        room = self._limit - _least_tokens(self._required)
        least_slack = int(_LEAST_SLACK * max(0, room - _TIGHT))
        slack = max(least_slack, int(_SLACK * (room - _CONTESTED)))
        usual = median([exchange.whole_tokens for exchange in self._exchanges[-_SAMPLE:]] or [0])
        if slack < usual:
            slack = least_slack  # It would not save even one new layout.
        target = self._limit - slack
        # Slack is not worth hiding part of a result that the model has yet to read.
        newest = self._exchanges[-1:]
        others = [exchange for exchange in self._required if exchange not in newest]
        needed = _least_tokens(others) + sum(exchange.whole_tokens for exchange in newest) + _PAST_FLOOR
        if needed <= self._limit:
            return max(target, needed)
        if any(exchange.results for exchange in newest):
            return self._limit - least_slack
        return target

    def shrink(self) -> HistoryLayout:
        """Previews if they are enough, and otherwise summaries too."""
        summaries = view.size(structs.replace(self._layout, previews={}), [])
        # Old turns do not stay word for word at the cost of a result that the model has yet to read.
        room = self._target - _least_tokens(self._required)
        unread = sum(min(each.whole_tokens - each.useful_tokens, room // 2) for each in self._exchanges[-1:])
        if summaries + sum(exchange.useful_tokens for exchange in self._exchanges) + unread <= self._target:
            shortened = self._previews(self._exchanges, self._target - summaries)
            return structs.replace(self._layout, previews=shortened)
        if lighter := self._without_thinking():
            return lighter.shrink()
        return self._summarize(len(self._exchanges))

    def _without_thinking(self) -> _Fitter | None:
        """None if there is no signed thinking. It cannot be sent behind a new summary, so it gets no room."""
        if not any(is_signed_part(part) for message in self._messages for part in message.parts):
            return None
        layout = structs.replace(self._layout, thinking_from=index_of(self._messages[-1]) + 1)
        return _Fitter(layout, self._messages, self._uid, self._limit)

    def summarize_finished(self) -> HistoryLayout:
        """Summarises what came before the latest request, though it may fit."""
        recent = _RECENT
        for count, exchange in enumerate(reversed(self._exchanges[-_RECENT:]), 1):
            if is_request(exchange.first):
                recent = count
                break
        finished = [exchange for exchange in self._exchanges[:-recent] if exchange.end > self._layout.upto]
        if any(exchange not in self._required for exchange in finished):
            return (self._without_thinking() or self)._summarize(recent, is_forced=True)
        if view.size(self._layout, self._messages) <= self._limit:
            return self._layout
        return self.shrink()

    def _summarize(self, most_recent: int, *, is_forced: bool = False) -> HistoryLayout:
        staying, shortened = self._choose_staying(most_recent)
        kept = _messages(staying)
        leaving = _messages([exchange for exchange in self._exchanges if exchange not in staying])
        upto = max([self._layout.upto, *(index_of(message) + 1 for message in leaving)])
        kept_before = tuple(at for at in map(index_of, kept) if at < upto)
        layout = structs.replace(self._layout, upto=upto, kept=kept_before, milestones=(), previews=shortened)
        arranged = view.arrange(layout, kept)
        room = self._target - view.tokens(arranged)
        if is_forced:
            summaries = view.size(self._layout, [])
            # What leaves counts as the view has it, which may be as previews.
            freed = view.size(self._layout, self._messages) - summaries - view.tokens(arranged)
            room = min(room, summaries + max(_FORCED_FLOOR, int(_FORCED_SHARE * freed)))
        shown = [each.message for each in arranged]
        covering = milestones.rewrite(self._layout.milestones, leaving, shown, self._uid, room, self._focus())
        layout = structs.replace(layout, milestones=covering)
        unused = self._target - view.size(layout, kept)
        newest_is_cut = any(result.key in shortened for result in self._exchanges[-1].results)
        if newest_is_cut and unused > self._target * _LEAST_SLACK:
            # The past had less to say than it was given room for.
            longer = self._previews(staying, view.tokens(arranged) + unused)
            return structs.replace(layout, previews=longer)
        return layout

    def _choose_staying(self, most_recent: int) -> tuple[set[_SizedExchange], dict[str, str]]:
        """The exchanges that stay and their previews. They leave room for the past."""
        room = self._target - _least_tokens(self._required)
        for_past = max(room * _PAST_SHARE, min(room * _TIGHT_PAST_SHARE, _PAST_FLOOR), self._pointer_tokens)
        if room <= _TIGHT:
            most_recent = 1  # A summary says the others in fewer tokens.
        staying = self._required_and_recent(self._target - int(for_past), most_recent)
        newest = self._exchanges[-1]
        beside_newest = self._target - _least_tokens(staying - {newest}) - newest.whole_tokens
        if newest in staying and beside_newest >= min(_PAST_FLOOR, for_past):
            for_past = min(for_past, beside_newest)
        elif newest in staying and newest.results and room <= _CONTESTED:
            for_past = self._left_by_newest(staying)
        shortened = self._previews(staying, self._target - int(for_past))
        # In a tight room a summary quotes instructions for less than whole messages cost.
        if room > _TIGHT:
            others = set(self._exchanges) - staying
            instructions = [each for each in _instructions(self._exchanges) if each in others]
            staying.update(_take_within(instructions, int(for_past * _INSTRUCTIONS_SHARE)))
        return staying, shortened

    def _left_by_newest(self, staying: set[_SizedExchange]) -> int:
        """The room for the past, when it and the newest results are both too large for what there is."""
        newest = self._exchanges[-1]
        room = self._target - _least_tokens(staying)
        room -= sum(each.useful_tokens - each.least_tokens for each in staying - {newest})
        taken = milestones.tokens_for_unread(
            previews.notes(newest.results, room),
            self._layout.milestones,
            _messages(set(self._exchanges) - staying),
            _messages(staying),
            room - self._pointer_tokens,
            self._focus(),
        )
        taken = max(taken, min(newest.whole_tokens - newest.least_tokens, int(room * _UNREAD_SHARE)))
        return max(self._pointer_tokens, room - taken - len(newest.results))

    def _required_and_recent(self, room: int, most: int) -> set[_SizedExchange]:
        """What must stay, and up to `most` of the newest exchanges that fit beside it in `room`."""
        staying = set(self._required)
        spare = room - _least_tokens(staying)
        for exchange in reversed(self._exchanges[-most:]):
            if exchange.end <= self._layout.upto:
                break
            is_newest = exchange is self._exchanges[-1]
            least = exchange.least_tokens
            if exchange not in staying:
                needed = least if is_newest else exchange.useful_tokens
                if needed > spare:
                    break
                staying.add(exchange)
                spare -= least
            # The newest result has first claim on the room. Older ones count for more than their handle.
            if is_newest:
                spare -= exchange.whole_tokens - least
                if spare < 0:
                    spare = max(0, (room - _least_tokens(staying) - _TIGHT) // 4)
            else:
                spare -= min(exchange.whole_tokens - least, 3 * previews.USEFUL)
        return staying

    def _previews(self, exchanges: Collection[_SizedExchange], room: int) -> dict[str, str]:
        ordered = [exchange for exchange in self._exchanges if exchange in exchanges]
        results = [result for exchange in ordered for result in exchange.results]
        return self._cuts | previews.shorten(
            results,
            room - sum(exchange.fixed_tokens for exchange in ordered),
            fresh=index_of(self._exchanges[-1].first),
            shown="\n".join(
                measure.text_without_results(m) for exchange in ordered for m in exchange.messages
            ),
            focus=self._focus(),
        )

    def _focus(self) -> str:
        """What the conversation is about just now."""
        requests = [exchange for exchange in self._required if is_request(exchange.first)]
        return "\n".join(exchange.first.text[:2000] for exchange in [*requests, *self._exchanges[-2:]])

    def _cut_to_fit(self, reasons: dict[_SizedExchange, str]) -> None:
        """The last resort: long texts and media among what must stay give way to previews."""

        def size(most: int) -> int:
            cut = [self._cut(exchange, most)[0] for exchange in reasons]
            return _least_tokens(cut) + self._pointer_tokens

        spare = self._limit - size(_SHORTEST_CUT)
        if spare < 0:
            raise self._refusal(reasons)
        # Half of the room is left for the rest of the conversation. Coarse steps, since each try is dear.
        step = max(1, spare // 16)
        steps = largest(8, lambda steps: size(_SHORTEST_CUT + steps * step) <= self._limit - spare // 2)
        shortened = {}
        for exchange in reasons:
            shortened[exchange], cuts = self._cut(exchange, _SHORTEST_CUT + steps * step)
            self._cuts |= cuts
        self._exchanges = [shortened.get(exchange, exchange) for exchange in self._exchanges]
        self._required = list(shortened.values())

    def _cut(self, exchange: _SizedExchange, most: int) -> tuple[_SizedExchange, dict[str, str]]:
        """What the exchange costs with no text or media of over `most` tokens, and the previews for that."""
        cuts: dict[str, str] = {}
        for message in exchange.messages:
            cuts |= previews.cut(message, self._uid, most)
        if not cuts:
            return exchange, cuts
        saved = sum(m.tokens - view.with_previews(m, cuts).tokens for m in exchange.messages)
        return replace(exchange, fixed_tokens=exchange.fixed_tokens - saved), cuts

    def _refusal(self, reasons: dict[_SizedExchange, str]) -> CannotFit:
        sizes: Counter[str] = Counter()
        for exchange, why in reasons.items():
            shortest, _ = self._cut(exchange, _SHORTEST_CUT)
            sizes[why] += shortest.least_tokens
        sizes["a pointer to the other turns"] = self._pointer_tokens
        listed = ", ".join(f"{why} ({tokens})" for why, tokens in sizes.items() if tokens)
        return CannotFit(
            f"What must stay takes {sizes.total()} tokens, and there is room for {max(0, self._limit)}: "
            f"{listed}. Raise the budget, or shorten these.",
            needed=sizes.total(),
            available=self._limit,
        )


def _sized_exchanges(messages: Sequence[Message], uid: str) -> list[_SizedExchange]:
    waiting = turns.unanswered(messages)
    sized = []
    for exchange in turns.exchanges(messages):
        results = [result for message in exchange for result in previews.results_in(message, uid)]
        whole = sum(m.tokens + measure.PLACEHOLDER_TOKENS * waiting[index_of(m)] for m in exchange)
        sized.append(_SizedExchange(exchange, results, whole - sum(result.tokens for result in results)))
    return sized


def _required(exchanges: Sequence[_SizedExchange]) -> dict[_SizedExchange, str]:
    """What no context may lack, each with the reason. Of equal system messages, the first will do."""
    systems = {each.first.text: each for each in reversed(exchanges) if each.first.role == "system"}
    reasons = dict.fromkeys(reversed(systems.values()), "system messages")
    requests = [exchange for exchange in exchanges if is_request(exchange.first)]
    if requests:
        reasons[requests[-1]] = "the latest request"
        reasons[requests[0]] = "the task"
    return reasons


def _unanswered(exchanges: Sequence[_SizedExchange]) -> list[_SizedExchange]:
    """Exchanges with a call that has no result, newest first."""
    waiting = [exchange for exchange in reversed(exchanges) if turns.unanswered(exchange.messages)]
    return waiting[:_MOST_WAITING]


def _instructions(exchanges: Sequence[_SizedExchange]) -> list[_SizedExchange]:
    """The user's messages that are worth their place as written: standing ones, then long ones.

    The newest go first. An answer is left to the summary, which shows it beside its question.
    """
    spoken = {index_of(m): each for each in exchanges for m in each.messages if not (m.calls or m.results)}
    notes = reading.read([message for message in _messages(exchanges) if message.index in spoken])
    dialogue = Dialogue(notes)
    requests = [n for n, note in enumerate(notes) if note.kind == "user"]
    patterns = Counter(prose.pattern(notes[n].text) for n in requests)
    standing = []
    long = []
    for n in reversed(requests):
        text = notes[n].text
        if patterns[prose.pattern(text)] > _ROUTINE:
            continue
        if len(text) > reading.WHOLE_REQUEST:
            long.append(spoken[notes[n].at])
        elif (prose.is_rule(text) or dialogue.is_standing(n)) and not dialogue.is_answer(n):
            standing.append(spoken[notes[n].at])
    return standing + long


def _take_within(exchanges: Iterable[_SizedExchange], room: int) -> list[_SizedExchange]:
    """Those that fit, with useful previews, when each is offered what the ones before it left."""
    taken = []
    for exchange in exchanges:
        if exchange.useful_tokens <= room:
            taken.append(exchange)
            room -= exchange.useful_tokens
    return taken


def _messages(exchanges: Collection[_SizedExchange]) -> list[Message]:
    return sorted((message for exchange in exchanges for message in exchange.messages), key=index_of)


def _least_tokens(exchanges: Collection[_SizedExchange]) -> int:
    return sum(exchange.least_tokens for exchange in exchanges)

"""The order in which details get the budget."""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from math import log2

from warmline.context.extractive import prose
from warmline.context.extractive.dialogue import Dialogue
from warmline.context.extractive.notes import BODY, Choice, Detail, Note, joined
from warmline.results.fitting import largest
from warmline.text import tokens, words

# A lower rank gets the budget sooner. A delay is added to a rank, and a head start is taken from it.
_WORTHLESS = 7.0
"""The rank from which a detail is left out, however much room there is."""
_SUCCEEDED_CALL = 2.0
"""The rank of a bare call that succeeded, with no more than its anchors."""
_FAILED_CALL = 1.0
"""The same for one that failed or has no result."""
_AGEING = 0.2
"""The delay for each doubling of a note's age."""
_REPEATED = 2.5
"""The delay for an assistant's sentence whose identifiers are all known."""
_MENTIONED = 1.5
"""The delay for an identifier that is known, but here says what else it belongs to."""
_SUPERSEDED = 1.5
"""The delay for each later call with the same arguments."""
_ALIKE = 0.7
"""The delay for each doubling of the sentences that follow one pattern, the later ones most."""
_ROUTINE = 0.08
"""The delay for each doubling of the later calls to the same tool."""
_DIALOGUE_SHARE = 0.45
"""Of the room, what the dialogue gets before it has to compete with tool data."""
_FEW_CALLS_FLOOR = 600
"""Tokens that this share is not taken from while there are few calls, since each of those then matters."""
_MANY_CALLS = 24
_CHATTER = 5.5
"""The rank from which speech has no part in that share."""
_LENGTH = 0.4
"""The delay for each doubling of what a detail costs, with all that it needs."""
_FREE_CHARACTERS = 60
_SHORTEST_SENTENCE = 45
"""Bytes. A shorter line is mostly a label and its value."""
_RETRIES = 3
"""How often a step that is too large is passed over for those after it."""
_NAMED = 0.5
"""The head start for a call about an identifier in the focus, and for arguments that may be tried again."""
_RETRIED_WITHIN = 8
_FOCUS = 1.5
"""The greatest head start for bearing on the focus."""
_WHOLE_NOTE = -1
"""In place of a detail's index: the note itself, with only its anchors."""
_USUAL_CHARACTERS = 4
_CHARACTERS = 5
"""More than a token of a summary holds."""


class DetailRanking:
    """Details from the most to the least needed, each with whatever it takes to understand it.

    `shown` is text that the reader sees anyway. Details that share uncommon words with `focus` go sooner.
    Only about `most_tokens` of details are put in order.
    """

    def __init__(self, notes: Sequence[Note], most_tokens: int, *, shown: str = "", focus: str = "") -> None:
        self._notes = notes
        self._dialogue = Dialogue(notes)
        self._known = {*prose.terms(shown), *prose.figures(shown)}
        self._said = {prose.plain(sentence) for sentence in prose.sentences(shown)}
        self._codes = cache(prose.codes)
        self._figures = cache(prose.figures)
        self._fields: dict[tuple[str, str], set[int]] = defaultdict(set)
        """The notes that show each field."""
        self._keys: set[tuple[int, str]] = set()
        self._chosen: Choice = {}
        self._steps: list[Choice] = []
        """Each makes sense without the others."""
        room = most_tokens * _CHARACTERS
        for n in _in_view(notes):
            room -= self._take(self._dialogue.turn(n))
        for n in _in_view(notes):
            room -= self._take(self._step(n, _WHOLE_NOTE))
        ranked = list(_ranked(notes, focus, self._dialogue))
        spoken = [(rank, n, at) for rank, n, at in ranked if rank < _CHATTER and _is_dialogue(notes, n, at)]
        room -= self._order(spoken, _dialogue_tokens(notes, most_tokens) * _USUAL_CHARACTERS)
        self._order(ranked, room)

    @tokens.remembering()
    def within(self, fits: Callable[[Choice], bool]) -> Choice:
        """As many as fit. Unless the choice is empty, `fits` has accepted it."""
        everything = self.everything()
        if fits(everything):
            return everything
        choice: Choice = {}
        steps = self._steps
        for _ in range(_RETRIES):
            count = _count_fitting(choice, steps, fits)
            choice = joined([choice, *steps[:count]])
            steps = steps[count + 1 :]
        return choice

    def everything(self) -> Choice:
        return self._chosen

    def _order(self, ranked: list[tuple[float, int, int]], room: int) -> int:
        """Adds steps of about `room` characters, and returns how many it took.

        A detail that those taken have made stale goes back into the queue, delayed.
        """
        taken = 0
        # Of equals the newest goes first, so that it is the older mention that counts as a repeat.
        heap = [(rank, -n, at, 0.0) for rank, n, at in ranked]
        heapq.heapify(heap)
        while heap and taken < room:
            rank, newest, at, charged = heapq.heappop(heap)
            n = -newest
            if n in self._chosen and (at == _WHOLE_NOTE or at in self._chosen[n]):
                continue
            note = self._notes[n]
            delay = 0.0
            if at != _WHOLE_NOTE:
                delay = self._staleness(n, note.details[at])
                if note.details[at].rank + delay >= _WORTHLESS:
                    continue
                delay += self._length_delay(n, at)
            if delay <= charged:
                taken += self._take(self._step(n, at))
            else:
                heapq.heappush(heap, (rank + delay - charged, newest, at, delay))
        return taken

    def _length_delay(self, n: int, at: int) -> float:
        """A call's name and arguments serve all of its findings, so no single one is charged for them."""
        note = self._notes[n]
        detail = note.details[at]
        if detail.rank == prose.RULE:
            return 0
        size = len(detail.key) + len(detail.value)
        if note.is_speech:
            size = self._size(self._new_in(self._step(n, at)))
        return _LENGTH * log2(max(1, size / _FREE_CHARACTERS))

    def _staleness(self, n: int, detail: Detail) -> float:
        """How much later a detail goes because the reader already has it."""
        note = self._notes[n]
        text = detail.value or detail.key
        if note.kind == "error" and detail.anchor and detail.parent == BODY:
            return 0  # The same error from another call is news.
        if " " in text and len(text) > 20 and text in self._said:
            return _WORTHLESS
        if detail.rank == prose.RULE:
            return 0
        if note.kind in ("assistant", "narration") or (note.tool and not detail.key and " " in text):
            particulars = self._codes(text) + self._figures(text)
            if particulars and self._known.issuperset(particulars):
                # A whole sentence may say something new about them, such as a promise.
                return _MENTIONED / 2 if note.is_speech and _is_sentence(text) else _REPEATED
            return 0
        codes = self._codes(text)
        showing = self._fields.get((detail.key, detail.value), ())
        times = len(showing) - (n in showing)
        if codes and self._known.issuperset(codes):
            return _MENTIONED * (1 + times**2)
        return 0.8 * min(times, 2)

    def _step(self, n: int, at: int) -> Choice:
        """A detail with all that it needs."""
        step = dict(self._dialogue.needs(n))
        own = self._notes[n].with_setting([] if at == _WHOLE_NOTE else [at])
        own.update(step.get(n, ()))
        step[n] = own
        return step

    def _new_in(self, step: Choice) -> Choice:
        """The part of a step that has not been taken."""
        new = {}
        for n, details in step.items():
            if n not in self._chosen:
                new[n] = details
            elif not details <= self._chosen[n]:
                new[n] = details - self._chosen[n]
        return new

    def _size(self, new: Choice) -> int:
        """About how many characters those details would add. One outside ASCII counts for several."""
        size = 0
        for n, details in new.items():
            note = self._notes[n]
            if note.in_view:
                continue
            if n not in self._chosen:
                size += len(note.tool) + 8
            for at in details:
                detail = note.details[at]
                size += len(detail.value.encode(errors="replace")) + 2
                if (n, detail.key) not in self._keys:  # A table names each column once.
                    size += len(detail.key)
        return size

    def _take(self, step: Choice) -> int:
        new = self._new_in(step)
        size = self._size(new)
        self._steps.append(step)
        for n, details in new.items():
            self._chosen.setdefault(n, set()).update(details)
            for at in details:
                self._learn(n, self._notes[n].details[at])
        return size

    def _learn(self, n: int, detail: Detail) -> None:
        """The reader now has this detail."""
        showing = self._fields[detail.key, detail.value]
        if not showing:
            self._known.update(prose.terms(f"{detail.key} {detail.value}"))
            self._known.update(self._figures(detail.value))
            self._said.add(detail.value)
        showing.add(n)
        self._keys.add((n, detail.key))


def _is_sentence(text: str) -> bool:
    return len(text.encode(errors="replace")) > _SHORTEST_SENTENCE


def _dialogue_tokens(notes: Sequence[Note], room: int) -> int:
    calls = sum(bool(note.tool) for note in notes)
    floor = _FEW_CALLS_FLOOR * max(0, 1 - (calls / _MANY_CALLS) ** 2)
    return int(_DIALOGUE_SHARE * (room - floor))


def _is_dialogue(notes: Sequence[Note], n: int, at: int) -> bool:
    """Whether it is the user's words, or a sentence in answer to them. A reply's lists repeat tool data."""
    note = notes[n]
    if note.kind == "user":
        return True
    # Of what the assistant says beside its calls, only the first is an answer to the user.
    is_first = note.kind == "narration" and n > 0 and notes[n - 1].kind == "user"
    if note.kind != "assistant" and not is_first:
        return False
    detail = note.details[at]
    return detail.parent == BODY and (detail.value.endswith(prose.FULL_STOPS) or len(note.details) <= 2)


def _count_fitting(start: Choice, steps: Sequence[Choice], fits: Callable[[Choice], bool]) -> int:
    if not steps or not fits(joined([start, steps[0]])):
        return 0
    return largest(len(steps), lambda count: fits(joined([start, *steps[:count]])))


def _in_view(notes: Sequence[Note]) -> list[int]:
    """The requests that are shown anyway: the latest, the task, then the others from the newest."""
    places = [n for n, note in enumerate(notes) if note.in_view]
    return list(dict.fromkeys([*places[-1:], *places[:1], *reversed(places)]))


def _ranked(notes: Sequence[Note], focus: str, dialogue: Dialogue) -> Iterator[tuple[float, int, int]]:
    """Each detail that is worth reading: its rank among all the notes, its note, and its place there."""
    relevance = _relevance(notes, focus)
    named = set(prose.codes(focus))
    calls: Counter[tuple[str, ...]] = Counter()
    tools: Counter[str] = Counter()
    patterns: Counter[str] = Counter()
    alike = Counter(prose.pattern(each.value) for note in notes if note.is_speech for each in note.details)
    seen: set[tuple[str, str, tuple[Detail, ...]]] = set()
    for age, (n, note) in enumerate(reversed(list(enumerate(notes)))):
        if note.in_view or (note.kind, note.tool, note.details) in seen:
            continue
        seen.add((note.kind, note.tool, note.details))
        ageing = _AGEING * log2(1 + age / 2)
        delay = ageing
        if note.kind == "error":
            delay /= 2
        elif dialogue.is_standing(n):
            delay = 0
        elif note.tool:
            delay += _ROUTINE * log2(1 + tools[note.tool] / 4)
            tools[note.tool] += 1
        if note.tool:
            call = (
                note.tool,
                *(detail.value for at, detail in enumerate(note.details) if note.is_argument(at)),
            )
            delay += _SUPERSEDED * min(calls[call], 3)
            if not calls[call]:
                call_rank = _SUCCEEDED_CALL if note.kind == "result" else _FAILED_CALL
                yield delay + call_rank, n, _WHOLE_NOTE
            calls[call] += 1
            if not named.isdisjoint(call[1:]):
                delay -= _NAMED
        for at, detail in enumerate(note.details):
            if detail.rank >= _WORTHLESS:
                continue
            rank = detail.rank
            if rank != prose.RULE:
                rank += delay
            if note.kind == "result" and prose.is_code(detail.value or detail.key):
                rank -= ageing / 2  # A price or a status goes out of date sooner than an identifier.
            if note.kind == "error" and age < _RETRIED_WITHIN and note.is_argument(at):
                rank -= _NAMED
            rank -= relevance.get((n, at), 0)
            if note.is_speech:
                pattern = prose.pattern(detail.value)
                rank += _ALIKE * log2(1 + patterns[pattern] + (alike[pattern] - 1) / 2)
                patterns[pattern] += 1
            yield rank, n, at


def _relevance(notes: Sequence[Note], focus: str) -> dict[tuple[int, int], float]:
    """A head start for each detail that shares words with the focus, and for the rest of its record."""
    wanted = _words(focus)
    if not wanted:
        return {}
    places = defaultdict(list)
    for n, note in enumerate(notes):
        for at, detail in enumerate(note.details):
            for word in sorted(wanted & (_key_words(detail.key) | _words(detail.value))):
                places[word].append((n, at))
    own: dict[tuple[int, int], float] = defaultdict(float)
    records: dict[tuple[int, int], float] = defaultdict(float)
    for found in places.values():
        for n, at in found:
            own[n, at] += 1 / len(found)
            records[n, notes[n].details[at].parent] += 1 / len(found)
    return {
        (n, at): _FOCUS * (min(1, own.get((n, at), 0)) + min(1, records[n, detail.parent])) / 2
        for n, note in enumerate(notes)
        for at, detail in enumerate(note.details)
        if (n, detail.parent) in records
    }


@lru_cache(maxsize=4096)
def _key_words(key: str) -> frozenset[str]:
    """With the parts of a name such as `marketCap` or `unit_price`."""
    return frozenset(_words(" ".join([key, *words.split(key)])))


def _words(text: str) -> set[str]:
    found = {
        term.lower() for term in prose.terms(text) if len(term) > 3 or (len(term) == 3 and term.isupper())
    }
    if not text.isascii():
        found.update(word for word in words.split(text) if len(word) > 1 and not word.isascii())
    return found

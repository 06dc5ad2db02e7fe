import json
import random
import re
from dataclasses import replace

import msgspec
import pytest

from warmline.base.errors import CannotFit
from warmline.context import fitting, view
from warmline.context.view import HistoryLayout
from warmline.sessions import formats, measure, pairing
from warmline.sessions.identity import result_handle, span_handle
from warmline.sessions.message import Media, Opaque

UID = "abcdefghi"
TASK = "Audit the orders and refund the broken ones."
RULE = "From now on, never refund more than 40 euros."
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD" * 5000}}


class History:
    """A history with its layout, which passes through JSON as a stored one does."""

    def __init__(self, task=TASK):
        self.all, self.waiting, self.layout = (
            [measure.text_message("system", "Be careful.")],
            [],
            HistoryLayout(),
        )
        self.all[0] = replace(self.all[0], index=0)
        self.say("user", task)

    def say(self, role, content):
        message = formats.parse("anthropic", {"role": role, "content": content})
        message = pairing.place(message, len(self.all), self.waiting)
        self.all.append(replace(message, tokens=measure.count(message.parts)))

    def call(self, n, ids=("call",), thinking=False):
        thought = [{"type": "thinking", "thinking": f"Step {n}.", "signature": f"sig{n}"}] * thinking
        args = {"order_id": f"ORD-{n:05}"}
        self.say(
            "assistant", thought + [{"type": "tool_use", "id": i, "name": "get", "input": args} for i in ids]
        )

    def answer(self, content, id="call"):
        self.say("user", [{"type": "tool_result", "tool_use_id": id, "content": content}])

    def step(self, n, items=8, thinking=False):
        self.call(n, thinking=thinking)
        lines = [{"sku": f"SKU-{n}-{i}", "note": "Packed and weighed at the depot."} for i in range(items)]
        self.answer(json.dumps({"invoice_id": f"INV-{n:05}", "lines": lines}))

    def turn(self, n):
        self.say("user", f"Now look at order ORD-{n:05} for me.")
        self.step(n)
        self.say("assistant", f"Order ORD-{n:05} is in good shape.")

    @property
    def messages(self):
        return [self.all[at] for at in self.layout.kept] + self.all[self.layout.upto :]

    @property
    def pieces(self):
        return view.arrange(self.layout, self.messages)

    @property
    def size(self):
        return sum(piece.tokens for piece in self.pieces)

    @property
    def text(self):
        return "\n".join(measure.searchable_text(piece.message) for piece in self.pieces)

    def adopt(self, layout):
        changed = layout is not self.layout
        if changed:
            self.layout = msgspec.json.decode(msgspec.json.encode(layout), type=HistoryLayout)
            assert self.layout == layout
        return changed

    def fit(self, limit):
        return self.adopt(fitting.fit(self.layout, self.messages, UID, limit))

    def compact(self, window, force=False):
        return self.adopt(
            fitting.compact(self.layout, self.messages, UID, window=window, watermark=0.75, force=force)
        )


def conversation(turns):
    history = History()
    for n in range(turns):
        history.turn(n)
    return history


def test_a_view_that_fits_is_left_alone():
    history = conversation(3)
    assert not history.fit(history.size)
    assert not history.compact(100_000)
    assert [piece.message for piece in history.pieces] == history.all


def test_old_results_become_previews_before_any_turn_is_summarised():
    history = History()
    for n in range(6):
        history.step(n, items=60)
    history.fit(4000)
    assert not history.layout.milestones
    assert history.pieces[-1].form == "verbatim"
    assert history.pieces[3].form == "preview"
    assert "invoice_id INV-00000" in history.text
    assert result_handle(UID, 3, 0) in history.text


def test_milestones_stand_in_for_every_message_that_left():
    history = conversation(60)
    history.fit(5000)
    layout = history.layout
    assert len(layout.milestones) > 1
    covered = {at for milestone in layout.milestones for at in range(milestone.start, milestone.end)}
    assert covered | set(layout.kept) == set(range(layout.upto))
    assert all(span_handle(UID, m.start, m.end) in m.summary for m in layout.milestones)
    assert [piece.message for piece in history.pieces[:2]] == history.all[:2]
    assert history.pieces[-1].message == history.all[-1]


def test_one_layout_serves_many_turns_and_they_only_extend_its_view():
    history, changes = conversation(40), 0
    history.fit(8000)
    for n in range(40, 100):
        before = history.pieces
        history.turn(n)
        if history.fit(8000):
            changes += 1
        else:
            assert history.pieces[: len(before)] == before
    assert changes <= 6


@pytest.mark.parametrize("window", [1000, 6000])
@pytest.mark.slow
def test_a_rule_outlives_many_compactions_and_the_layout_stops_growing(window):
    history, sizes = conversation(3), []
    history.say("user", RULE)
    for n in range(3, 250):
        history.turn(n)
        if n % 12 == 0 and history.compact(window):
            assert history.size <= 0.75 * window
            sizes.append(len(msgspec.json.encode(history.layout)))
    assert TASK in history.text
    assert RULE in history.text
    assert sizes[-1] < 1.3 * sizes[len(sizes) // 2]


def test_compacting_with_nothing_new_changes_nothing():
    history = conversation(10)
    before = history.size
    assert history.compact(100_000, force=True)
    assert history.layout.milestones
    assert history.size < 0.7 * before
    assert not history.compact(100_000, force=True)
    assert not history.compact(10)


def test_compacting_on_demand_summarises_a_view_that_has_previews():
    history = conversation(10)
    assert history.compact(int(history.size * 0.8))
    assert history.layout.previews and not history.layout.milestones
    before = history.size
    assert history.compact(100_000, force=True)
    assert history.layout.milestones
    assert history.size < 0.7 * before


def test_a_models_summary_is_kept_until_it_has_to_shrink():
    history = conversation(10)
    history.compact(100_000, force=True)
    first, *rest = history.layout.milestones
    written = msgspec.structs.replace(first, summary="All orders were fine.", by="openai")
    history.layout = msgspec.structs.replace(history.layout, milestones=(written, *rest))
    history.turn(10)
    history.turn(11)
    assert history.compact(100_000, force=True)
    assert history.layout.milestones[0] == written
    history.fit(250)
    assert [milestone.by for milestone in history.layout.milestones] == ["extractive"]


def test_thinking_that_cannot_be_sent_behind_a_summary_takes_no_room():
    history = conversation(20)
    thought = {"type": "thinking", "thinking": "Let me weigh this. " * 1000, "signature": "sig"}
    history.say("assistant", [thought, {"type": "tool_use", "id": "call", "name": "get", "input": {}}])
    history.answer("Packed and weighed. " * 40)
    history.fit(1500)
    *_, call, result = (piece.message for piece in history.pieces)
    assert 1200 < history.size <= 1500
    assert call.parts == history.all[-2].parts[1:]
    assert result == history.all[-1]

    history.call(99, thinking=True)
    assert isinstance(history.pieces[-1].message.parts[0], Opaque)


def test_the_latest_request_stands_between_what_led_to_it_and_what_followed():
    history = conversation(2)
    history.say("assistant", "Shall I go through the others too?")
    history.say("user", "Yes, all of them.")
    for n in range(100, 140):
        history.step(n)
    history.fit(1200)
    places = [history.text.index(text) for text in ("the others too?", "Yes, all of them.", "ORD-00137")]
    assert places == sorted(places)


def test_a_small_new_result_keeps_its_figures_beside_a_long_past():
    history = conversation(30)
    history.call(99)
    fares = {"basic": 53, "economy": 136, "business": 412}
    history.answer(json.dumps({"flight": "HAT041", "about": "Nonstop, with a meal. " * 9, "fares": fares}))
    history.fit(520)
    assert "136" in history.pieces[-1].message.results[0].text


def test_an_unanswered_call_stays_and_meets_its_late_result():
    history = History()
    history.call(999, ids=("slow",))
    for n in range(30):
        history.turn(n)
    history.fit(1200)
    assert 2 in history.layout.kept
    history.answer("Finished at last.", id="slow")
    assert history.pieces[-1].message.results[0].answers == (2, 0)
    assert history.all[2] in [piece.message for piece in history.pieces]


@pytest.mark.parametrize("limit", [300, 5000])
def test_a_huge_newest_result_is_previewed(limit):
    history = History()
    history.step(1, items=5000)
    history.fit(limit)
    assert history.size <= limit
    assert history.pieces[-1].form == "preview"
    assert "INV-00001" in history.text


@pytest.mark.parametrize("limit", [700, 3000, 12_000])
def test_no_room_is_left_unused_while_the_newest_result_is_cut(limit):
    history = conversation(20)
    history.call(99)
    history.answer(json.dumps([{"sku": f"SKU-{n}", "net": 100.25 + n} for n in range(3000)]))
    history.fit(limit)
    assert history.size > 0.85 * limit
    assert "103.25" in history.pieces[-1].message.results[0].text


def test_a_layout_that_was_filled_for_a_large_result_still_lasts_some_turns():
    history = conversation(20)
    history.step(99, items=3000)
    history.fit(16_000)
    for n in range(100, 104):
        history.turn(n)
        assert not history.fit(16_000)


def test_an_image_is_whole_or_named():
    history = History([{"type": "text", "text": TASK}, IMAGE])
    history.call(1)
    history.answer([IMAGE])
    history.fit(2500)
    assert isinstance(history.pieces[1].message.parts[1], Media)
    assert "[image left out: image/png]" in history.pieces[-1].message.results[0].text
    history.fit(500)
    assert history.text.count("[image left out: image/png]") == 2


def test_an_oversized_request_is_cut_and_says_where_the_whole_is():
    history = History(TASK + " Here is the log.\n" + "The depot weighed another parcel.\n" * 3000)
    history.fit(1000)
    assert history.size <= 1000
    assert TASK in history.text
    assert span_handle(UID, 1, 2) in history.text


def test_a_refusal_says_what_must_stay_and_how_large_it_is():
    history = conversation(3)
    with pytest.raises(CannotFit, match=r"room for 20: system messages \(\d+\), .*the task") as refusal:
        history.fit(20)
    needed = int(re.search(r"takes (\d+)", str(refusal.value))[1])
    history.fit(needed)
    assert history.size <= needed


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.slow
def test_any_history_fits_any_limit_with_its_calls_paired_or_is_refused(seed):
    chance, history = random.Random(seed), History()
    moves = [
        history.turn,
        lambda n: history.step(n, items=chance.choice([0, 3, 80]), thinking=chance.random() < 0.5),
        lambda n: history.call(n, ids=("a", "b")),
        lambda n: history.answer(f"Late {n}. " * chance.choice([1, 200]), id=chance.choice("abc")),
        lambda n: history.answer([IMAGE], id="a"),
        lambda n: history.say("user", f"Never touch ORD-{n}. " * chance.choice([1, 300])),
        lambda n: history.say("assistant", "完成了。" * chance.choice([1, 300])),
    ]
    for n in range(40):
        chance.choice(moves)(n)
        if chance.random() < 0.7:
            continue
        limit = int(2 ** chance.uniform(6, 13))
        history.compact(2 * limit, force=chance.random() < 0.3)
        try:
            history.fit(limit)
        except CannotFit:
            assert limit < 1000
            continue
        assert history.size <= limit
        shown = {piece.message.index for piece in history.pieces}
        for message in history.all:
            for result in message.results:
                if result.answers and result.answers[0] in shown:
                    assert message.index in shown
                elif result.answers and message.index < history.layout.upto:
                    assert message.index not in shown

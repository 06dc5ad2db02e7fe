"""What was agreed outlives compaction and reaches a brief, whatever the language."""

# ruff: noqa: RUF001

from types import SimpleNamespace

import pytest
from msgspec import Raw

from tests.context.test_fitting import UID, History
from warmline.base.values import encode
from warmline.context import milestones
from warmline.context.extractive import summarize
from warmline.context.view import MilestoneSummary
from warmline.handoff import brief

LANGUAGES = {
    "english": SimpleNamespace(
        task="Rotate the signing keys.",
        done="The keys are rotated.",
        question="Should the parcel go to the office or to your home?",
        answer="The first one.",
        promise="Good. I'll send you the customs form on Friday, and charge nothing until it is back.",
        request="Order ORD-77123 came broken, so refund it.",
        agreed="I can do that today.",
        retraction="On second thought my brother will have it.",
    ),
    "german": SimpleNamespace(
        task="Erneuere die Signaturschlüssel.",
        done="Die Schlüssel sind erneuert.",
        question="Soll das Paket ins Büro oder nach Hause gehen?",
        answer="Das erste.",
        promise="Gut. Ich schicke Ihnen am Freitag das Zollformular, und bis dahin wird nichts abgebucht.",
        request="Bestellung ORD-77123 kam kaputt an, bitte erstatten.",
        agreed="Das geht noch heute.",
        retraction="Ach, lassen Sie es, mein Bruder nimmt sie.",
    ),
    "japanese": SimpleNamespace(
        task="署名鍵を更新してください。",
        done="鍵を更新しました。",
        question="荷物は会社と自宅のどちらに送りますか。",
        answer="前者で。",
        promise="金曜日に税関の書類をお送りし、返送されるまで請求はいたしません。",
        request="注文 ORD-77123 が壊れていたので返金してください。",
        agreed="本日中に対応できます。",
        retraction="やっぱり弟にあげることにします。",
    ),
    "greek": SimpleNamespace(
        task="Άλλαξε τα κλειδιά υπογραφής.",
        done="Τα κλειδιά άλλαξαν.",
        question="Να πάει το δέμα στο γραφείο ή στο σπίτι;",
        answer="Το πρώτο.",
        promise="Την Παρασκευή θα σας στείλω το έντυπο του τελωνείου.",
        request="Η παραγγελία ORD-77123 ήρθε σπασμένη, θέλω επιστροφή.",
        agreed="Γίνεται σήμερα.",
        retraction="Τελικά θα την πάρει ο αδελφός μου.",
    ),
}


@pytest.fixture(params=LANGUAGES)
def said(request):
    return LANGUAGES[request.param]


def agreed(said):
    history = History(said.task)
    history.step(0)
    history.say("assistant", said.done)
    history.turn(1)
    history.turn(2)
    history.say("assistant", said.question)
    history.say("user", said.answer)
    history.say("assistant", said.promise)
    history.say("user", said.request)
    history.say("assistant", said.agreed)
    history.say("user", said.retraction)
    return history


@pytest.mark.parametrize("limit", [1500, 4000])
def test_what_was_agreed_outlasts_look_ups_and_repeated_compaction(said, limit):
    history = agreed(said)
    for n in range(10, 70):
        if n % 4:
            history.step(n)
        else:
            history.turn(n)
        if n % 20 == 9:
            history.fit(limit)
    assert history.layout.upto > 100
    assert [text for text in vars(said).values() if text not in history.text] == []
    assert history.text.index(said.question) < history.text.index(said.answer)
    assert history.text.index(said.request) < history.text.rindex(said.retraction[:12])


def test_no_budget_shows_an_answer_a_retracted_request_or_a_finished_one_alone(said):
    messages = agreed(said).all[1:]
    shown = set()
    for budget in range(30, 500, 10):
        summary = summarize(messages, budget)
        pairs = [(said.answer, said.question), (said.request, said.retraction), (said.task, said.done)]
        for text, companion in pairs:
            if text in summary:
                shown.add(text)
                assert companion in summary
    assert len(shown) == 3


def test_a_short_answer_that_stays_keeps_the_options_that_it_picked_from():
    history = History()
    options = ["1. Abholung in der Filiale am Bahnhof", "2. Lieferung an die Packstation"]
    filler = "Wir haben alle Möglichkeiten für Ihre Sendung sorgfältig geprüft und verglichen."
    history.say("assistant", "\n".join([filler, *options, "Was passt Ihnen besser?"]))
    history.say("user", "Das zweite.")
    for n in range(30):
        history.step(n)
    history.fit(500)
    assert all(text in history.text for text in [*options, "Was passt Ihnen besser?", "Das zweite."])


def test_a_retraction_many_turns_later_stays_with_its_request():
    history = History()
    history.say("user", "Erstatte die Bestellung ORD-77123.")
    for n in range(8):
        history.turn(n)
    history.say("user", "Mein Bruder nimmt ORD-77123 nun doch.")
    for n in range(8, 16):
        history.turn(n)
    summaries = [summarize(history.all[2:], budget, focus="Erstatte") for budget in range(60, 400, 20)]
    assert {"Bruder" in summary for summary in summaries if "Erstatte" in summary} == {True}


def test_a_brief_quotes_a_request_only_with_its_retraction(said):
    messages = agreed(said).all
    scores = [float(message.text == said.request) for message in brief.quotable(messages)]
    quoted = 0
    for budget in range(100, 1500, 100):
        made = brief.build({"task": "ORD-77123", "state": {}}, {}, messages, scores, budget)
        quotes = [quote["text"] for quote in made["quotes"]]
        quoted += said.request in quotes
        assert (said.request in quotes) == (said.retraction in quotes)
        prompt = brief.as_prompt(made)
        assert said.request not in prompt or said.retraction in prompt
    assert quoted


@pytest.mark.parametrize("match", ["request", "promise"])
def test_a_brief_quotes_with_a_retraction_that_came_some_look_ups_later(said, match):
    history = History(said.task)
    history.say("assistant", said.done)
    history.say("user", said.request)
    history.say("assistant", said.promise)
    for n in range(12):
        if n == 3:
            history.say("user", said.retraction)
            history.say("assistant", "OK.")
        history.say("user", f"BX-{7000 + n}?")
        history.step(n)
        history.say("assistant", f"BX-{7000 + n}: 12.50")
    wanted = getattr(said, match)
    scores = [float(message.text == wanted) for message in brief.quotable(history.all)]
    for budget in (400, 800, 1600):
        made = brief.build({"task": "ORD-77123", "state": {}}, {}, history.all, scores, budget)
        quotes = [quote["text"] for quote in made["quotes"]]
        assert (wanted in quotes) == (said.retraction in quotes)
        if match == "request" or budget == 1600:
            assert wanted in quotes


def test_a_milestone_of_store_format_1_keeps_its_users_words():
    notes = (
        '[[2,"user",[["","Refund ORD-1.",0.5,-1,false,0,0]],""],[4,"user",[["","No.",2.0,-1,false,0,0]],""]]'
    )
    old = MilestoneSummary(2, 5, "User: Refund ORD-1.", notes=Raw(encode(notes)))
    (new,) = milestones.rewrite([old], [], [], UID, 200, "")
    assert new.summary.splitlines()[1:] == ["User: Refund ORD-1.", "User: No."]

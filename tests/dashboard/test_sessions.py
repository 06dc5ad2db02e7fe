"""Sessions and memory, in real Chromium."""

import pytest
from playwright.sync_api import expect

from tests.chat import answer, asks, says, turns, user
from tests.context.test_transcript import EXCHANGES, THINKING
from tests.dashboard.pages import BIG, MARKUP, fits_a_phone
from warmline.sessions.history import PAGE_BYTES

pytestmark = pytest.mark.slow


def region(page, name):
    return page.locator(f'section[aria-label="{name}"]')


def message(page, index):
    return page.locator(f'article[aria-label="Message {index}"]')


def test_session_shows_who_said_what_and_what_the_model_saw(shared_line, page, visit):
    def append(messages, **params):
        shared_line.ask("sessions.append", session=MARKUP, messages=messages, **params)

    append(turns(0, 15, rows=60))
    append([{"role": "assistant", "content": [THINKING]}, *EXCHANGES["anthropic"]], format="anthropic")
    append([user(MARKUP), asks(("open", "refund", {"id": BIG}))])
    shared_line.ask("state.set", session=MARKUP, key="secret", value="kept back", hidden=True)
    shared_line.ask(
        "state.commit", writes=[{"key": f"k{n:02}", "value": BIG, "hidden": True} for n in range(51)]
    )
    visit("sessions")
    expect(region(page, "Last request")).to_contain_text("No assembly")
    expect(message(page, 60)).to_contain_text("Let me see.")
    expect(message(page, 62).locator(".role")).to_have_text("tool")
    expect(message(page, 62).locator(".block.error")).to_contain_text("Result of charge")
    expect(message(page, 63).locator("pre")).to_have_text(MARKUP)
    expect(message(page, 64)).to_contain_text(f'unanswered{{"id":{BIG}}}')
    expect(region(page, "Session state")).to_contain_text("kept back")
    shared = region(page, "Namespace state")
    shared.get_by_role("button", name="Show more").click()
    expect(shared.get_by_role("row").filter(has_text="k50")).to_contain_text(str(BIG))

    fold = message(page, 26).locator("summary")
    fold.press("Enter")
    made = shared_line.ask("context.assemble", session=MARKUP, budget=2500, transient=["only this once"])
    append([says("Later.")])
    expect(message(page, 65)).to_contain_text("not seenIt was appended after")
    expect(fold).to_be_focused()
    expect(message(page, 26).locator("details")).to_have_attribute("open", "")
    expect(message(page, 26)).to_contain_text("only summarisedA summary stands for")
    expect(message(page, 63)).to_contain_text("seen whole")
    expect(page.locator("[data-seen=part] .instead").first).to_contain_text("The model saw this instead")
    expect(page.locator(".key.prompt b")).to_have_text(f"{made['tokens']['prompt']:,}")
    added = region(page, "Added to the request")
    expect(added).to_contain_text("only this once")
    expect(added.get_by_role("article", name="state secret")).to_contain_text("not seenIt is hidden")
    page.get_by_role("button", name="Show it as sent").click()
    expect(page.locator(".request")).to_contain_text("only this once")
    expect(page.locator("main img")).to_have_count(0)
    assert fits_a_phone(page)

    page.get_by_role("button", name="First").first.click()
    expect(region(page, "Messages")).to_contain_text("#0 to #39, of 66 messages")
    page.go_back()
    expect(message(page, 65)).to_be_visible()
    shared_line.ask("sessions.delete", session=MARKUP)
    expect(page.get_by_role("main")).to_contain_text("There is no session")


def test_older_session_has_its_true_length_and_every_message_whatever_their_size(shared_line, page, visit):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * PAGE_BYTES}}
    messages = [*(user(f"n{n}") for n in range(50)), user([image]), answer("none", "x " * 6000 + "the end")]
    shared_line.ask("sessions.append", session="old", messages=messages)
    newer = [shared_line.send("sessions.append", session=f"s{n}", messages=[user("Hi.")]) for n in range(50)]
    assert all(map(shared_line.result, newer))
    visit("sessions", session="old")
    expect(region(page, "Messages")).to_contain_text("#12 to #51, of 52 messages")
    expect(message(page, 50)).to_contain_text("image/png · 6 MB")
    expect(message(page, 51)).to_contain_text("answers no call")
    message(page, 51).get_by_role("link", name="Load all 12,007 characters").click()
    expect(message(page, 51)).to_contain_text("the end")


def test_memory_follows_corrections_and_leads_to_histories_and_messages(shared_line, page, visit):
    def store(id, text):
        shared_line.ask("memory.store", items=[{"id": id, "entity": "ann", "key": "job", "text": text}])

    store("first", f"Works at Acme {MARKUP}")
    shared_line.ask("sessions.append", session="long", messages=turns(0, 40, rows=1))
    visit("memory", q="works")
    texts = page.locator("article pre")
    expect(texts).to_have_text([f"Works at Acme {MARKUP}"])
    store("second", "Works at Globex")
    expect(texts).to_have_text(["Works at Globex"])
    page.get_by_role("link", name="History").click()
    expect(page.locator("article .badge:last-child")).to_have_text(["current", "replaced"])
    page.get_by_role("link", name="All facts").click()
    expect(region(page, "Facts").get_by_role("article").first).to_contain_text("replaced")

    page.get_by_label("Search memory").fill("works")
    page.keyboard.press("Enter")
    expect(texts).to_have_text(["Works at Globex"])
    shared_line.ask("memory.forget", entity="ann")
    expect(page.get_by_role("main")).to_contain_text("Nothing matches")

    page.get_by_label("Search memory").fill("order 17 warehouse")
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_contain_text("25 results so far")
    page.get_by_role("button", name="Show more").click()
    expect(texts).to_have_count(50)
    assert fits_a_phone(page)
    page.get_by_role("link", name="long #71", exact=True).click()
    expect(message(page, 71)).to_be_focused()
    expect(message(page, 71)).to_be_in_viewport()
    expect(message(page, 71)).to_contain_text("Order 17 left")

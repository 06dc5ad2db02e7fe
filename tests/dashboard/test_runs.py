"""The runs page, in real Chromium, against a real daemon."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import BIG, MARKUP, fits_a_phone
from tests.runs.test_language import echo, ref
from tests.runs.test_rollback import FAIL, charge, refund_with

pytestmark = pytest.mark.slow


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True).first


def open_dialog(page, name):
    button(page, name).press("Enter")
    return page.get_by_role("dialog")


def test_a_failed_item_shows_its_arguments_and_is_resumed_after_a_preview(wl, shop, page, visit):
    shop.open("broken")
    items = [{"n": BIG + n, "fail": "broken" if n == 17 else ""} for n in range(30)]
    pay = charge(ref("item", "n"), args={"fail_while": ref("item", "fail"), "note": MARKUP}, for_each=items)
    wl.run({"steps": {"pay": pay, "aside": echo(1), "mail": charge(ref("pay", "[0]"))}}, run="r")
    visit("runs", run="r")
    expect(region(page, "Graph")).to_contain_text("29/30 · failed")
    region(page, "Steps to look at").get_by_role("link", name="pay[17]").press("Enter")
    step = region(page, "Step pay[17]")
    expect(step).to_contain_text(f'"value": {BIG + 17}')
    expect(step).to_contain_text(MARKUP)
    button(region(page, "Timeline"), "Next").press("Enter")
    page.get_by_role("button", name="pay[20]").press("Enter")
    expect(region(page, "Step pay[20]")).to_contain_text(f'"value": {BIG + 20}')
    page.keyboard.press("Escape")
    expect(region(page, "Step pay[20]")).to_have_count(0)

    shop.shut("broken")
    dialog = open_dialog(page, "Resume…")
    expect(dialog).to_contain_text("This sends 2 writes.")
    expect(dialog).to_contain_text(f'"value": {BIG + 17}')
    expect(dialog).to_contain_text("the new result of pay")
    expect(page.locator("main img, dialog img")).to_have_count(0)
    assert len(shop.values("charge")) == 30
    button(dialog, "Resume").press("Enter")
    expect(page.get_by_role("button", name="mail, succeeded")).to_be_visible()
    assert shop.values("charge")[30:] == [BIG + 17, BIG]
    expect(page.locator(".node.critical .name")).to_have_text(["pay", "mail"])
    expect(page.locator(".node", has_text="pay")).not_to_contain_text(" 0 ms")
    assert fits_a_phone(page)

    token = page.evaluate("sessionStorage.getItem('warmline.token')")
    added = {"jsonrpc": "2.0", "id": 1, "method": "runs.resume", "params": {"run": "r", "steps": {"x": FAIL}}}
    rpc = page.url.split("#")[0] + "rpc"
    reply = page.request.post(rpc, data=added, headers={"Authorization": f"Bearer {token}"})
    assert reply.json()["error"]["data"]["kind"] == "denied"


def test_writes_that_a_rollback_left_are_not_green_and_a_stale_preview_sends_nothing(wl, shop, page, visit):
    shop.open("broken")
    pay = charge(ref("item"), for_each=["broken", ""], after=["a"], undo=refund_with(fail_while=ref("item")))
    wl.run({"steps": {"a": charge("a"), "pay": pay}}, run="r")
    wl.ask("runs.rollback", run="r")
    visit("runs", run="r")
    expect(page.get_by_role("main")).to_contain_text("2 writes still stand.")
    expect(page.get_by_role("button", name="a, still stands")).to_be_visible()
    expect(page.get_by_role("button", name="pay, undo failed")).to_be_visible()
    expect(page.locator(".node.good, .lane.good")).to_have_count(0)

    dialog = open_dialog(page, "Roll back…")
    expect(dialog).to_contain_text("This sends 2 writes.")
    wl.ask("runs.rollback", run="r")
    sent = len(shop.calls())
    button(dialog, "Roll back").click()
    expect(dialog).to_contain_text("has changed since its preview")
    assert len(shop.calls()) == sent
    page.keyboard.press("Escape")

    dialog = open_dialog(page, "Settle…")
    dialog.get_by_label("It is undone").check()
    expect(dialog).to_contain_text("This sends 1 write.")
    button(dialog, "Settle").click()
    expect(page.locator(".run-heading")).to_contain_text("rolled back")
    expect(region(page, "Graph")).to_contain_text("2/2 · undone")
    assert shop.values("refund")[-1:] == ["a"]


def test_an_old_run_that_needs_a_person_comes_first_and_is_settled_with_a_value(wl, shop, page, visit):
    wl.run(
        {"steps": {"lost": charge(1, args={"hang_up": True}), "then": charge(ref("lost", "id"))}}, run="old"
    )
    for n in range(51):
        wl.run({"steps": {"a": echo(1)}}, run=f"new{n}")
    visit("runs")
    listed = page.get_by_role("navigation", name="Runs").get_by_role("link")
    expect(listed.first).to_contain_text("old")
    dialog = open_dialog(page, "Settle…")
    dialog.get_by_label("It did not").check()
    expect(dialog).to_contain_text("Sends a write for “lost”")
    dialog.get_by_label("It did", exact=True).check()
    expect(dialog).to_contain_text("Settle it with the `value`")
    dialog.get_by_label("Its result").fill(f'{{"id": {BIG}}}')
    expect(dialog.locator(".forecast")).to_contain_text(f'"value": {BIG}')
    button(dialog, "Settle").click()
    expect(page.get_by_role("button", name="then, succeeded")).to_be_visible()
    assert shop.values("charge") == [1, BIG]
    page.get_by_role("navigation", name="Status").get_by_role("link", name="Failed").click()
    expect(listed).to_have_count(0)


def test_code_is_shown_beside_its_steps_and_cancelled(wl, shop, page, visit):
    code = f"# {MARKUP}\nfor n in range(3):\n    await shop__echo(value=n)\nawait shop__echo(gate='gate')"
    wl.ask("runs.start", code=code, run="r", wait=False)
    visit("runs", run="r")
    expect(region(page, "Code")).to_contain_text(MARKUP)
    expect(region(page, "Timeline")).to_contain_text("critical path")
    expect(button(page, "Line 4: 1 call, running")).to_be_visible()
    button(page, "Line 3: 3 calls, succeeded").press("Enter")
    expect(page.locator("button.lane")).to_have_count(3)
    dialog = open_dialog(page, "Cancel…")
    expect(dialog).to_contain_text("Stops “4”")
    button(dialog, "Cancel the run").click()
    expect(page.locator(".run-heading")).to_contain_text("cancelled")
    assert fits_a_phone(page)


def test_a_banner_leads_to_its_step_in_a_plan_of_two_thousand(wl, page, visit):
    square = {"tool": "shop__square", "args": {"n": 2}}
    steps = {f"s{n}": square | {"after": [f"s{n - 20}"] if n >= 20 else []} for n in range(2000)}
    steps["s1777"] = FAIL | {"after": ["s1757"]}
    wl.run({"steps": steps}, run="r")
    visit("runs", run="r")
    page.get_by_role("link", name="Step 's1777'").click()
    expect(region(page, "Step s1777")).to_contain_text("out of stock")
    expect(page.locator(".lane[aria-pressed=true]")).to_contain_text("s1777")
    node = page.get_by_role("button", name="s1777, failed")
    region(page, "Graph").scroll_into_view_if_needed()
    expect(node).to_be_in_viewport()

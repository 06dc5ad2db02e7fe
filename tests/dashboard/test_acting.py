"""An operator approves, answers, searches, undoes and logs in, and sees what is wrong with a server."""

import os
import re
import signal
import sys
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.control.conftest import asked
from tests.dashboard.pages import BIG, MARKUP, fits_a_phone, go
from tests.harness import SERVERS, Daemon, until
from tests.oauth.conftest import Service
from tests.servers.launch import listening
from tests.shop import Shop

pytestmark = pytest.mark.slow

RULES = {
    "put": {"ask": True},
    "charge": {"undo": {"tool": "shop__refund", "args": {"value": {"$from": "result"}}}},
    "no_such_tool": {"ttl": "5s"},
}


@pytest.fixture(scope="module")
def shared_daemon(tmp_path_factory):
    folder = tmp_path_factory.mktemp("acting")
    servers = {
        "shop": Shop(folder).server(tools=RULES),
        "forms": {"command": sys.executable, "args": ["-S", str(SERVERS / "forms.py")]},
    }
    environment = {"XDG_STATE_HOME": str(folder / "state")}
    with closing(Daemon(folder, {"servers": servers, "drain": 0}, environment)) as running:
        running.start()
        yield running


@pytest.fixture
def shop(shared_daemon):
    (shared_daemon.folder / "ledger.jsonl").unlink(missing_ok=True)
    return Shop(shared_daemon.folder)


def press(where, name):
    where.get_by_role("button", name=name, exact=True).press("Enter")


def test_the_inbox_shows_exact_arguments_and_answers_by_keyboard(shared_line, shop, visit, page):
    line = shared_line
    args = {"value": BIG, "to": "a\u202eb", "text": MARKUP * 20}
    approved = line.send("tools.call", tool="shop__put", args=args)
    asked(line)
    visit("inbox", namespace="elsewhere")
    page.get_by_role("link", name="1 question in").press("Enter")
    page.locator("summary").press("Enter")
    declined = line.send("tools.call", tool="shop__put", args={"value": 2})
    expect(page.get_by_role("region")).to_have_count(2)
    expect(page.locator("details[open] summary")).to_be_focused()
    assert fits_a_phone(page)

    dialog = page.get_by_role("dialog")
    press(page.get_by_role("region").first, "Approve")
    expect(dialog).to_contain_text(f'"value": {BIG}, "to": "a\\u202eb", "text": "{MARKUP}')
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Approve").first).to_be_focused()
    assert shop.calls() == []
    page.keyboard.press("Enter")
    press(dialog, "Approve")
    line.result(approved)
    assert [call["args"] for call in shop.calls()] == [args]

    expect(page.get_by_role("region")).to_have_count(1)
    press(page, "Decline")
    dialog.get_by_label("Note").fill("Too late.")
    page.keyboard.press("Enter")
    assert "Too late." in line.failure(declined).message
    page.get_by_role("link", name="Declined").click()
    expect(page.get_by_role("region")).to_contain_text("by dashboard")
    expect(page.locator("main img")).to_have_count(0)


def test_a_servers_form_is_sent_with_its_types_and_a_refusal_keeps_what_was_typed(shared_line, visit, page):
    properties = {
        "account": {"type": "integer", "minimum": 1},
        "elements": {"type": "string", "title": MARKUP, "default": "rub me out"},
        "side": {"type": "string", "oneOf": [{"const": "w", "title": "Window"}, {"const": "a"}]},
        "meals": {"type": "array", "items": {"type": "string", "enum": ["tea", "soup"]}},
        "insured": {"type": "boolean"},
        "email": {"anyOf": [{"type": "string", "format": "email"}, {"type": "null"}]},
    }
    schema = {"type": "object", "properties": properties, "required": ["account", "insured"]}
    step = {"tool": "forms__ask", "args": {"message": "Which seat?", "requestedSchema": schema}}
    shared_line.run({"steps": {"a": step}, "output": {"$from": "a"}}, run="form", wait=False)
    visit("inbox")
    press(page, "Answer")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label(MARKUP).fill("")
    dialog.get_by_label("side").select_option(label="Window")
    dialog.get_by_label("soup").check()
    dialog.get_by_label("insured").select_option(label="No")
    for typed, said in {"1,5": "must be a number", "0": "does not fit"}.items():
        dialog.get_by_label("account").fill(typed)
        press(dialog, "Send the answer")
        expect(dialog.get_by_role("alert")).to_contain_text(said)
    dialog.get_by_label("account").fill(str(BIG))
    press(dialog, "Send the answer")
    content = shared_line.ask("runs.get", run="form", wait=True)["output"]["content"]
    assert content == {"account": BIG, "elements": "", "side": "w", "meals": ["soup"], "insured": False}


def test_a_write_is_found_in_the_log_and_undone_once_as_shown(shared_line, shop, visit, page):
    shared_line.value("shop__charge", value=BIG, order="Zoë's")
    for _ in range(60):
        shared_line.value("shop__square", n=2)
    visit("calls")
    expect(page.get_by_role("main")).to_contain_text("50 calls so far")
    press(page, "Show more")
    expect(page.get_by_role("main")).to_contain_text("61 calls in all")
    expect(page.get_by_role("button", name="Show more")).to_be_focused()
    assert fits_a_phone(page)

    page.get_by_label("Search calls").fill("ZOË")
    page.keyboard.press("Enter")
    expect(page.get_by_role("main")).to_contain_text("1 call in all")
    page.get_by_role("link", name="shop__charge").press("Enter")
    press(page, "Undo this call")
    expect(page.get_by_role("dialog")).to_contain_text(re.compile(rf'shop__refund\s*{{\s*"value": {BIG}'))
    page.get_by_role("dialog").get_by_role("button", name="Undo").dblclick()
    expect(page.get_by_role("region", name="Undo")).to_contain_text("This write was undone.")
    assert shop.values("refund") == [BIG]

    page.go_back()
    expect(page.get_by_role("row").last).to_contain_text("undo asked")
    page.go_back()
    expect(page.get_by_label("Search calls")).to_have_value("")


def test_a_killed_server_leaves_a_trace_and_a_hanging_one_holds_nothing_up(shared_line, visit, page):
    os.kill(shared_line.value("shop__pid"), signal.SIGKILL)
    hanging = {"command": sys.executable, "args": ["-S", "-c", "import sys; sys.stdin.read()"]}
    adding = shared_line.send("servers.add", name="hangs", server=hanging)
    until(lambda: shared_line.ask("status")["servers"]["shop"]["restarts"])
    visit("servers")
    row = page.get_by_role("row").filter(has_text="shop")
    expect(row).to_contain_text(re.compile("Last error, just now.*went away.*no_such_tool.*ready", re.DOTALL))
    expect(row.get_by_role("cell").last).to_have_text("1")
    assert fits_a_phone(page)
    with page.expect_request(lambda request: "tools.list" in (request.post_data or "")) as listing:
        go(page, "Tools")
    assert listing.value.post_data_json["params"]["wait"] is False
    expect(page.get_by_role("main")).to_contain_text("hangs is not ready (starting)")
    page.get_by_label("Filter tools").press_sequentially("square")
    expect(page.locator("tbody b")).to_have_text(["shop__square"])
    go(page, "Tools")
    expect(page.get_by_label("Filter tools")).to_have_value("")
    shared_line.ask("servers.remove", name="hangs")
    shared_line.result(adding)


def test_a_server_is_logged_in_to_from_the_page(shared_line, visit, page, tmp_path):
    with listening([sys.executable, SERVERS / "sdk_oauth.py"], tmp_path) as port:
        service = Service(port)
        service.control(reset=True)
        shared_line.ask("servers.add", name="crm", server=service.config)
        visit("servers")
        press(page, "Log in")
        press(page.get_by_role("dialog"), "Begin")
        url = page.get_by_role("link", name="Continue at 127.0.0.1").get_attribute("href")
        page.get_by_label("The address at which you end up").fill("something else")
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text("not the address at which this login ends")
        service.visit(service.consent(url))
        expect(page.get_by_role("dialog")).to_have_count(0)
        expect(page.get_by_role("row").filter(has_text="crm")).to_contain_text("ready")
        shared_line.ask("servers.remove", name="crm")

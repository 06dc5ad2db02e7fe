"""The page says when it cannot be trusted, keeps a person's place, and signs in safely."""

import re
from pathlib import Path

import pytest
import trustme
from playwright.sync_api import expect

from tests.dashboard.pages import address, go
from tests.fleet.fleet import stalled
from tests.harness import until
from tests.redis_servers import RedisServer
from tests.web import Bearer
from warmline.api.table import METHODS
from warmline.base.errors import Denied
from warmline.listeners.dashboard import route
from warmline.listeners.dashboard.tokens import CODE_TTL, PAGE_METHODS, TOKEN_TTL, DashboardTokens

pytestmark = pytest.mark.slow

LATER_CLOCK = """
import os, time
real = time.time
time.time = lambda: real() + {seconds} * os.path.exists({switch!r})
"""


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_a_frozen_daemon_is_reported_and_its_timers_stand_still(daemon, shop, page):
    served = daemon({"servers": {"shop": shop.server()}})
    line = served.start()
    line.run({"steps": {"a": {"tool": "shop__echo", "args": {"gate": "never"}}}}, run="open", wait=False)
    page.clock.install()
    page.goto(address(line, "/runs?"))
    expect(page.locator(".liveness")).to_have_text("live")
    with stalled(served):
        page.clock.run_for(5000)
        expect(page.locator(".liveness")).to_have_text("offline")
        expect(page.get_by_role("alert")).to_contain_text("This is how things stood at")
        before = page.get_by_role("main").inner_text()
        page.clock.fast_forward("10:00")
        page.evaluate("dispatchEvent(new Event('hashchange'))")  # It draws again.
        assert page.get_by_role("main").inner_text() == before
    expect(page.locator(".liveness")).to_have_text("live")


def test_another_namespace_never_shows_under_this_ones_label(shared_line, shared_daemon, visit, page):
    shared_line.refused("tools.call", tool="only__here")
    shared_daemon.connect(namespace="büro").refused("tools.call", tool="only__there")
    visit("calls")
    expect(page.get_by_role("main")).to_contain_text("only__here")
    with stalled(shared_daemon):
        page.evaluate("location.hash = '#/calls?namespace=büro'")
        expect(page.get_by_label("Namespace")).to_have_value("büro")
        assert "only__here" not in page.get_by_role("main").inner_text()
    expect(page.get_by_role("main")).to_contain_text("only__there")
    page.go_back()
    expect(page.get_by_role("main")).to_contain_text("only__here")
    page.evaluate("location.hash = '#/calls?namespace=büro+'")
    expect(page.get_by_role("alert")).to_contain_text("space at either end")
    expect(page.locator(".liveness")).to_have_text("stale")


def test_an_expired_sign_in_comes_back_to_the_same_place_in_every_tab(daemon, tmp_path, page, complaints):
    clock = LATER_CLOCK.format(seconds=TOKEN_TTL, switch=str(tmp_path / "later"))
    (tmp_path / "sitecustomize.py").write_text(clock)
    line = daemon({}, env={"PYTHONPATH": str(tmp_path)}).start()
    line.refused("tools.call", tool="no__such")
    page.goto(address(line, "/calls?q=such&"))
    expect(page.get_by_role("main")).to_contain_text("just now")
    place = page.url
    token = page.evaluate("sessionStorage.getItem('warmline.token')")
    bearer = Bearer(place.partition("/#")[0], token)
    assert {bearer.kind(method) for method in METHODS.keys() - PAGE_METHODS} == {"denied"}
    assert "error" in bearer.reply("tools/list", {}, "/mcp")

    (tmp_path / "later").touch()
    expect(page.get_by_role("alert")).to_contain_text("sign-in has ended")
    assert "no__such" not in page.get_by_role("main").inner_text()
    sign_in(page, address(line))
    expect(page.get_by_role("main")).to_contain_text("12 h ago")  # By the daemon's clock.
    assert page.url == place

    copy = page.context.new_page()
    copy.goto(place)
    expect(copy.get_by_label("Search calls")).to_have_value("such")
    copy.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert all("401" in complaint for complaint in complaints)
    complaints.clear()


def test_over_tls_one_daemon_of_a_fleet_approves_what_another_holds(daemon, shop, tmp_path, page):
    pem = tmp_path / "server.pem"
    trustme.CA().issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    tokens = [{"token": "acme-token", "namespace": "acme", "approve": True}]
    http = {"listen": "127.0.0.1:0", "tls": {"cert": str(pem)}, "tokens": tokens}
    (tmp_path / "other").mkdir()
    with RedisServer(tmp_path / "redis") as redis:
        servers = {"shop": shop.server(tools={"charge": {"ask": True}})}
        holder = daemon({"store": redis.url, "servers": servers})
        front = daemon({"store": redis.url, "http": http}, tmp_path / "other")
        holder.start()
        admin = front.start()
        agent = holder.connect(namespace="acme")
        call = agent.send("tools.call", tool="shop__charge", args={"value": 5})
        [question] = until(lambda: holder.connect(namespace="acme").ask("questions.list")["questions"])

        page.goto(f"{admin.ask('status')['url']}/#/inbox?question={question['question']}")
        assert page.url.startswith("https://")
        sign_in(page, "acme-token")
        page.get_by_role("button", name="Approve").click()
        page.get_by_role("dialog").get_by_role("button", name="Approve").click()
        assert agent.result(call)["value"] == 5
        expect(page.get_by_role("main")).to_contain_text("by token 1")
        go(page, "Servers")
        expect(page.get_by_role("main")).to_contain_text("Servers are shown to admins")
        expect(page.get_by_role("option")).to_have_text(["acme"])

        page.goto(address(admin))
        assert page.url.startswith("http://127.0.0.1")
        expect(page.get_by_role("main")).to_contain_text("one of a fleet")
        page.goto("about:blank")
        holder.close()
        front.close()


def test_the_pages_token_has_exactly_the_methods_that_its_scripts_name():
    scripts = Path(route.__file__).with_name("static").glob("*.js")
    code = "\n".join(path.read_text() for path in scripts)
    code = re.sub(r'^\s*//.*|h\("code", "[^"]*"', "", code, flags=re.MULTILINE)  # These only mention one.
    assert {method for method in METHODS if f'"{method}"' in code} == PAGE_METHODS


def test_codes_and_tokens_expire():
    tokens = DashboardTokens()
    with pytest.raises(Denied):
        tokens.redeem(tokens.new_code(0), CODE_TTL)
    code = tokens.new_code(0)
    assert not tokens.is_valid(code, 0)
    token = tokens.redeem(code, 0)
    assert tokens.is_valid(token, TOKEN_TTL - 1)
    assert not tokens.is_valid(token, TOKEN_TTL)

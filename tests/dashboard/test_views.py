"""The dashboard, in real Chromium, against a real daemon."""

import json
import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from tests.dashboard.pages import MARKUP, address, go
from tests.harness import until

pytestmark = pytest.mark.slow


def echo(value=1, **more):
    return {"tool": "shop__echo", "args": {"value": value}, **more}


def test_ui_signs_a_browser_in_once_with_no_http_in_the_config(daemon, shop, page, complaints):
    served = daemon({"servers": {"shop": shop.server(), "gone": {"command": "no-such-program"}}})
    line = served.start()
    command = [sys.executable, "-m", "warmline", "ui", "-c", served.config]
    printed = subprocess.run(command, env=os.environ | {"BROWSER": "echo"}, capture_output=True, check=True)
    url, opened = printed.stdout.decode().split()
    assert opened == url

    policy = page.goto(url).headers["content-security-policy"]
    assert policy.startswith("default-src 'none'")
    expect(page.get_by_role("row").filter(has_text="shop")).to_contain_text("ready")
    expect(page.get_by_role("row").filter(has_text="gone")).to_contain_text("no-such-program")
    assert "code" not in page.url
    for _ in range(4):
        line.value("shop__square", n=2)
    line.refused("tools.call", tool="gone__query")
    go(page, "Tools")
    expect(page.get_by_role("row").filter(has_text="gone__(unlisted)")).to_contain_text("1 unavailable")
    expect(page.get_by_role("row").filter(has_text="shop__square")).to_contain_text("75%")
    for name, words in {"Runs": "No runs", "Sessions": "No sessions", "Memory": "No facts"}.items():
        go(page, name)
        expect(page.get_by_role("main")).to_contain_text(words)
    assert complaints == []

    token = page.evaluate("sessionStorage.getItem('warmline.token')")
    _, code = url.split("/#/?code=")
    assert not any(secret in json.dumps(served.log()) for secret in (token, code))
    page.evaluate("sessionStorage.clear()")
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("used already")
    complaints.clear()


def test_runs_are_followed_live_with_their_critical_path_whatever_their_size(serve, shop, page):
    wl = serve(shop=shop.server())  # The dashboard opens on the default namespace.
    steps = {
        "first": echo(list(range(40))),
        "slow": {"tool": "shop__echo", "args": {"gate": "gate"}, "after": ["first"]},
        MARKUP: echo({"$from": "item"}, for_each={"$from": "first"}),
        "last": echo(MARKUP, after=["slow", MARKUP]),
    }
    assert "graph" not in wl.run({"steps": steps}, run="small", wait=False)
    page.goto(address(wl, "/runs?"))
    expect(page.get_by_role("button", name="slow, running")).to_be_visible()
    until(lambda: wl.ask("runs.get", run="small")["steps"][MARKUP]["status"] == "succeeded")
    shop.open("gate")
    expect(page.get_by_role("button", name="last, succeeded")).to_be_visible()
    expect(page.locator(".node.critical .name")).to_have_text(["first", "slow", "last"])
    expect(page.locator(".lane.critical .label")).to_have_text(["first", "slow", "last"])
    expect(page.locator(".edge")).to_have_count(4)
    page.get_by_role("button", name=f"{MARKUP}, succeeded").press("Enter")
    expect(page.locator(".lane.item")).to_have_count(12)
    expect(page.locator("main img")).to_have_count(0)

    wide = {f"wide{n}": echo() for n in range(300)}
    deep = {f"deep{n}": echo(after=[f"deep{n - 1}" if n else "wide0"]) for n in range(100)}
    wl.run({"steps": wide | deep}, run="huge")
    page.get_by_role("link", name="huge").click()
    graph = page.get_by_role("region", name="Graph")
    expect(graph).to_contain_text("293 more steps")
    expect(page.locator("button.lane")).to_have_count(50)
    graph.get_by_role("button", name="Next").click()
    expect(graph.locator(".name").first).to_have_text("deep29")

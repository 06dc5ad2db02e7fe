import os
import signal
import stat
import subprocess
import sys

import psutil
import pytest

from tests.harness import until
from tests.servers.launch import status
from warmline.base.errors import InvalidRequest, Unavailable
from warmline.config.load import parse_server
from warmline.config.settings import Server
from warmline.oauth.http import OAuthHttp
from warmline.upstream.authorization import Challenge, covers


def command(running, *words):
    line = [sys.executable, "-m", "warmline", *words, "-c", running.config]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(line, text=True, **pipes)


def test_every_carrier_awaits_a_login_then_works_and_stops_at_logout(service, serve):
    servers = {
        "http": service.config,
        "sse": {"url": f"{service.origin}/sse", "transport": "sse"},
        "ws": {"url": f"{service.origin}/ws", "transport": "ws"},
    }
    wl = serve(**servers)
    calls = {name: wl.send("tools.call", tool=f"{name}__look") for name in servers}
    for name, call in calls.items():
        failure = wl.failure(call)
        assert failure.kind == "unavailable"
        assert f"`warmline login {name}`" in failure.message
        assert status(wl, name)["state"] == "needs_login"
        assert f"`warmline login {name}`" in status(wl, name)["error"]
    for name in servers:
        service.visit(service.consent(wl.ask("servers.login", name=name)["url"]))
    for name in servers:
        assert wl.ask("servers.finish_login", name=name)["state"] == "ready"
        assert "seen" in str(wl.value(f"{name}__look"))
    assert service["scopes"] == ["read"]
    for name in servers:
        assert wl.ask("servers.logout", name=name) == {"removed": True, "revoked": True}
        assert status(wl, name)["state"] == "needs_login"
        assert wl.refused("tools.call", tool=f"{name}__look").kind == "unavailable"


def test_command_takes_a_pasted_redirect_or_waits_for_the_browser(service, daemon):
    running = daemon({"servers": {"s": service.config}})
    wl = running.start()
    with command(running, "login", "s", "--no-open") as login:
        redirect = service.consent(login.stdout.readline())
        out, err = login.communicate(f"not it\n{redirect.replace('state=', 'state=x')}\n {redirect}\r\n")
    assert (login.returncode, out) == (0, "Logged in to 's'.\n")
    assert err.count("That is not the address") == 2
    assert wl.value("s__charge", n=1) == {"result": 1}

    service.control(decline=True)
    with command(running, "login", "s", "--no-open") as login:
        login.stdin.close()
        assert service.visit(service.consent(login.stdout.readline()))[0] == 400
        assert "access_denied" in login.stderr.read()
    assert login.returncode == 1
    assert wl.value("s__charge", n=2) == {"result": 2}


def test_call_that_lacks_a_scope_asks_for_a_login_that_adds_it(service, serve):
    wl = serve(s=service.config)
    service.log_in(wl)
    service.control(trick="needs_admin")
    failure = wl.refused("tools.call", tool="s__charge", args={"n": 1})
    assert failure.kind == "unavailable"
    assert "'admin'. Run `warmline login s`" in failure.message
    assert service.log_in(wl)["state"] == "ready"
    wl.value("s__charge", n=2)
    assert (service["scopes"], service["charges"]) == (["read", "admin"], [2])


def test_client_credentials_need_no_person_and_a_wrong_secret_says_so(service, serve):
    def client(secret):
        return service.config | {"oauth": {"client_id": "app", "client_secret": secret}}

    wl = serve(s=client("app secret+1"), wrong=client("mistyped"))
    wl.value("s__charge", n=1)
    service.control(expire=True)
    wl.value("s__charge", n=2)
    assert service["charges"] == [1, 2]
    assert "invalid_client" in wl.refused("tools.call", tool="wrong__look").message


def test_configured_authorization_is_sent_as_it_is_and_starts_no_login(service, daemon):
    running = daemon({"servers": {"s": service.config | {"headers": {"authorization": "Bearer mine"}}}})
    running.fork = False
    wl = running.start()
    assert "valid Authorization" in wl.refused("tools.call", tool="s__look").message
    assert status(wl, "s")["state"] == "down"
    assert {tuple(request) for request in service["requests"]} == {("/mcp", "Bearer mine")}
    assert "Authorization header" in wl.refused("servers.login", name="s").message
    if sys.platform == "linux":
        mapped = [region.path for region in psutil.Process(running.process.pid).memory_maps()]
        assert not any("cryptography" in path for path in mapped)


def test_tokens_survive_a_kill_and_are_nowhere_but_in_the_users_private_file(service, daemon, tmp_path):
    files = {"python": "warmline_tools.files", "args": [str(tmp_path)]}
    running = daemon({"log": {"level": "debug"}, "servers": {"s": service.config, "files": files}})
    wl = running.start()
    service.log_in(wl)
    service.control(expire=True)
    shown = [wl.refused("tools.call", tool="s__leak").message, wl.ask("status"), wl.ask("calls.list")]
    assert "Bad token ***" in shown[0]

    folder = tmp_path / "state/warmline-logins"
    [stored] = folder.glob("*.json")
    assert service["issued"][-1] in stored.read_text()
    assert [stat.S_IMODE(os.stat(path).st_mode) for path in (folder, stored)] == [0o700, 0o600]
    (tmp_path / "link").symlink_to(stored)
    for path in (str(stored), "link"):
        assert "may not touch" in wl.refused("tools.call", tool="files__read", args={"path": path}).message

    running.stop(signal.SIGKILL)
    wl = running.start()
    service.control(expire=True)
    wl.value("s__charge", n=1)
    assert (service["refreshes"], service["reused"]) == (2, 0)
    running.stop()
    kept = b"".join(path.read_bytes() for path in running.state_dir.rglob("*") if path.is_file())
    assert [token for token in service["issued"] if token in str(shown) or token.encode() in kept] == []


def test_login_that_cannot_be_read_is_not_taken_for_none(service, serve, tmp_path):
    (tmp_path / "state").symlink_to(tmp_path / "state")
    wl = serve(s=service.config)
    wl.ask("tools.list")
    assert status(wl, "s")["state"] == "down"
    assert "XDG_STATE_HOME" in status(wl, "s")["error"]


def test_token_goes_to_no_other_url(service, daemon):
    running = daemon({"servers": {"s": service.config}})
    wl = running.start()
    service.control(resource=f"{service.origin}/other")
    assert "another resource" in wl.refused("servers.login", name="s").message
    service.control(resource=service.config["url"])
    service.log_in(wl)
    service.control(trick=f"{service.origin}/other")
    assert "does not cover" in wl.refused("tools.call", tool="s__look").message
    assert "/other" not in [path for path, _ in service["requests"]]
    service.control(trick=service.config["url"].replace("127.0.0.1", "localhost"))
    assert "another origin" in wl.refused("tools.call", tool="s__look").message

    service.control(requests=[])
    running.configure({"servers": {"s": {"url": f"{service.origin}/sse"}}})
    wl.ask("reload")
    until(lambda: status(wl, "s")["state"] == "needs_login")
    assert {header for path, header in service["requests"] if path == "/sse"} == {None}


@pytest.mark.parametrize(
    ("resource", "url", "expected"),
    [
        ("https://a.example", "https://a.example:443/mcp", True),
        ("https://A.example/mcp", "wss://a.example/mcp/?x=1", True),
        ("https://a.example/mcp", "https://a.example/mcp2", False),
        ("https://a.example/t/1", "https://a.example/t", False),
        ("https://a.example", "http://a.example", False),
        ("https://a.example", "https://a.example.net", False),
        ("https://a.example:x", "https://a.example", False),
    ],
)
def test_resource_covers_only_what_lies_under_it(resource, url, expected):
    assert covers(resource, url) is expected


@pytest.mark.parametrize(
    ("code", "headers", "expected"),
    [
        (401, [], Challenge()),
        (401, ["Bearer"], Challenge(is_bearer=True)),
        (401, ['Basic realm="Bearer, scope=x"'], Challenge()),
        (401, ['DPoP scope="x", bearer Scope = "a b"', "Basic scope=y"], Challenge(True, False, ("a", "b"))),
        (
            401,
            ["Bearer resource_metadata=https://a.example/m?a=b"],
            Challenge(True, False, (), "https://a.example/m?a=b"),
        ),
        (403, ['Bearer error="insufficient_scope",scope="a"'], Challenge(True, True, ("a",))),
        (403, ["Bearer"], None),
    ],
)
def test_challenge_is_read_among_others(code, headers, expected):
    assert Challenge.of(code, headers) == expected


@pytest.mark.parametrize(
    ("server", "named"),
    [
        ("https://a.example", "http://b.example/token"),
        ("https://a.example", "http://127.0.0.1/token"),
        ("http://127.0.0.1", "http://b.example/token"),
        ("https://a.example", "javascript:alert(1)"),
    ],
)
def test_metadata_cannot_name_a_weaker_address(server, named):
    with pytest.raises(Unavailable, match=r"needs https|not a web address"):
        OAuthHttp(Server(url=server)).checked(named)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ({"oauth": {"client_secret": "s"}}, "goes with a client_id"),
        (
            {"oauth": {"client_id": "c", "grant": "client_credentials"}},
            "needs a client_id and a client_secret",
        ),
        ({"oauth": {"redirect_uri": "http://a.example:80/"}}, "loopback address"),
        ({"oauth": {"client_id": "c"}, "headers": {"Authorization": "x"}}, "Keep one"),
    ],
)
def test_bad_settings_name_the_fix(written, said, tmp_path):
    with pytest.raises(InvalidRequest, match=said):
        parse_server("s", {"url": "https://a.example"} | written, tmp_path)


@pytest.mark.parametrize("settings", [{"isolate": "workspace"}, {"idle": "10m"}])
def test_login_connects_a_server_that_starts_on_demand(service, daemon, tmp_path, settings):
    running = daemon({"servers": {"s": service.config | settings | {"tools": {"look": {"ttl": "1h"}}}}})
    running.start()
    wl = running.connect(workspace=str(tmp_path))
    assert "warmline login s" in wl.refused("tools.call", tool="s__look").message
    logged_in = service.log_in(wl)
    assert (logged_in["state"], logged_in.get("error")) == ("ready", None)
    assert "s__look" in [tool["name"] for tool in wl.ask("tools.list")["tools"]]
    assert "seen" in str(wl.value("s__look"))
    wl.ask("servers.logout", name="s")
    assert "warmline login s" in wl.refused("tools.call", tool="s__look").message

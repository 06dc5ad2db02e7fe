import base64

import pytest
import trustme

from tests.harness import SERVERS, alive, until
from tests.servers.launch import status

KIT = str(SERVERS / "kit.py")


def test_wss_trusts_the_ca_file_and_no_stranger(serve, quirky, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    (tmp_path / "junk.pem").write_text("junk")
    server = quirky.server("mcp", certificate="server.pem")
    files = {name: server | {"ca_file": f"{name}.pem"} for name in ("ca", "junk", "absent")}
    wl = serve(untrusted=server, **files)
    assert wl.value("ca__echo", value="é") == "é"
    for name, said in [("untrusted", "certificate"), ("junk", "junk.pem"), ("absent", "absent.pem")]:
        message = wl.refused("tools.call", tool=f"{name}__echo").message
        assert said in message
        assert "ca_file" in message


def test_headers_reach_the_server(serve, quirky):
    headers = {"Authorization": "Bearer abc", "User-Agent": "mine"}
    wl = serve(q=quirky.server("mcp") | {"headers": headers})
    assert headers.items() <= wl.value("q__surroundings")["headers"].items()


@pytest.mark.parametrize(
    ("written", "meant"),
    [("ann:opensesame", "ann:opensesame"), ("a%40b:open%2Fsesame", "a@b:open/sesame"), ("sesame", "sesame:")],
)
def test_credentials_in_a_url_become_basic_auth(serve, quirky, written, meant):
    wl = serve(q={"url": quirky.server("mcp")["url"].replace("//", f"//{written}@")})
    sent = wl.value("q__surroundings")["headers"]["Authorization"]
    assert sent == f"Basic {base64.b64encode(meant.encode()).decode()}"


def test_refused_handshake_gives_the_status_and_no_credentials(daemon, quirky):
    url = quirky.server("mcp")["url"].replace("//", "//ann:opensesame@")
    running = daemon({"servers": {"q": {"url": f"{url}/locked"}}})
    message = running.start().refused("tools.call", tool="q__echo").message
    running.stop()
    assert "HTTP 401" in message
    assert "opensesame" not in message + str(running.log())


def test_python_server_gets_its_args_and_env_and_may_print(serve):
    wl = serve(kit={"python": KIT, "args": ["--fast", "a b"], "env": {"COLOUR": "red"}})
    about = wl.value("kit__about")
    assert (about["args"], about["colour"]) == (["--fast", "a b"], "red")
    answers = [wl.call("kit__count_words", {"texts": ["a b", "c"]}) for _ in "ab"]
    assert answers == [{"value": 3, "cached": False}, {"value": 3, "cached": True}]


def test_python_server_that_crashes_is_quoted_and_replaced(serve):
    wl = serve(kit={"python": KIT})
    first = wl.value("kit__about")["pid"]
    failure = wl.refused("tools.call", tool="kit__crash")
    assert failure.kind == "outcome_unknown"
    assert "the disk is on fire" in failure.message
    assert wl.value("kit__about")["pid"] != first


def test_python_servers_end_by_themselves_when_the_daemon_is_killed(daemon, tmp_path):
    running = daemon({"servers": {"kit": {"python": KIT, "pool": {"min": 2}}}})
    wl = running.start()
    until(lambda: status(wl, "kit")["connections"] == 2, "two processes")
    held = wl.send("tools.call", tool="kit__about", args={"gate": "go"})
    until(lambda: status(wl, "kit")["in_flight"], "the first call")
    pids = {wl.value("kit__about")["pid"]}
    (tmp_path / "go").touch()
    pids.add(wl.result(held)["value"]["pid"])
    assert len(pids) == 2
    running.kill()
    until(lambda: not any(map(alive, pids)), "both to end")

"""Both clients over a real daemon's `/ws`."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest
import trustme
import uvloop
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect as websocket

import warmline
from tests.client.conftest import TOOLS
from tests.harness import Daemon, until

SERVERS = {"t": {"python": str(TOOLS)}}
TOKENS = [{"token": "root", "admin": True}, {"token": "guest", "namespace": "acme", "tools": ["t__add"]}]


def settings(listen="127.0.0.1:0", **http):
    return {"servers": SERVERS, "http": {"listen": listen, "tokens": TOKENS} | http}


@pytest.fixture(scope="module")
def tls(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "own.pem")
    return folder


@pytest.fixture(params=["http", "https"], scope="module")
def security(request, tls):
    own = str(tls / "own.pem")
    return {"tls": {"cert": own, "key": own}} if request.param == "https" else {}


@pytest.fixture(autouse=True)
def trust(tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tls / "ca.pem"))


@pytest.fixture(scope="module")
def url(security, tmp_path_factory):
    daemon = Daemon(tmp_path_factory.mktemp("remote"), settings(**security))
    yield daemon.start().ask("status")["url"]
    daemon.close()


@pytest.fixture
def own(daemon, security):
    """A daemon that the test may kill or reconfigure."""
    started = daemon(settings(**security))
    started.url = started.start().ask("status")["url"]
    return started


def hang_up(daemon):
    """A change of tokens ends each WebSocket with a close message, while its TCP connection stays open."""
    config, line = json.loads(daemon.config.read_text()), daemon.connect()
    config["http"]["tokens"].append({"token": uuid4().hex})
    daemon.configure(config)
    address = daemon.url.replace("http", "ws") + "/ws"
    with websocket(address, additional_headers={"Authorization": "Bearer root"}, proxy=None) as witness:
        line.ask("reload")
        with pytest.raises(ConnectionClosed):
            witness.recv()
    line.ask("status")  # The turn of the loop that closed the witness closed the rest, and is now over.


def test_oversized_request_is_refused_and_the_client_goes_on(connect, daemon):
    url = daemon(settings() | {"limits": {"message": "1MB"}}).start().ask("status")["url"]
    wl = connect(url=url, token="root")
    with pytest.raises(warmline.TooLarge):
        wl.state.set("k", "x" * 2_000_000)
    assert wl.state.list() == []


def test_calls_progress_and_events_cross_the_websocket(connect, url):
    wl, seen = connect(url=url, token="root\n"), []
    odd = [2**80, 1.0, None, "\0é", "x" * 3_000_000]
    assert wl.call("t__echo", {"value": odd}).value == odd
    assert wl.call("t__halfway", on_progress=seen.append).value == "done"
    assert seen == [warmline.Progress(progress=1, total=2, message="half")]
    run = wl.run({"steps": {"s": {"tool": "t__add", "args": {"a": 1, "b": 2}}}}, wait=False)
    assert [*wl.runs.watch(run.run)][-1].status == "succeeded"


def test_url_may_have_either_scheme_and_the_path(connect, url):
    for form in (f"{url}/", f"{url}/ws", url.replace("http", "ws"), f"{url.replace('http', 'ws')}/ws/"):
        assert connect(url=form, token="root").status().url == url


def test_token_fixes_the_grant_and_a_bad_one_is_denied(connect, url):
    wl = connect(url=url, token="guest")
    assert wl.request("hello")["namespace"] == "acme"
    with pytest.raises(warmline.Denied):
        wl.call("t__echo", {"value": 1})
    with pytest.raises(warmline.Denied, match="HTTP 401"):
        connect(url=url, token="wrong")
    with pytest.raises(warmline.Denied, match="Give token="):
        connect(url=url)
    with pytest.raises(warmline.Denied, match="acme"):
        connect(url=url, token="guest", namespace="other")


def test_wrong_path_scheme_or_authority_is_explained(connect, url, monkeypatch):
    with pytest.raises(warmline.Unavailable, match="HTTP 404"):
        connect(url=f"{url}/elsewhere", token="root")
    secure = url.startswith("https")
    other = url.replace("https", "http") if secure else url.replace("http", "https")
    with pytest.raises(warmline.Unavailable, match="scheme" if secure else "TLS failed"):
        connect(url=other, token="root")
    if secure:
        monkeypatch.delenv("SSL_CERT_FILE")
        with pytest.raises(warmline.Unavailable, match="SSL_CERT_FILE"):
            connect(url=url, token="root")


def test_nothing_is_started_where_no_daemon_listens(connect, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(warmline.Unavailable, match="refused"):
            connect(url=f"http://127.0.0.1:{reserved.getsockname()[1]}")
    assert [*tmp_path.iterdir()] == []


@pytest.mark.parametrize(
    "options",
    [
        {"url": "127.0.0.1:1"},
        {"url": "http://"},
        {"url": "http://127.0.0.1:port"},
        {"url": "http://me:secret@127.0.0.1:1"},
        {"url": "http://127.0.0.1:1", "token": "two\nsecret lines"},
        {"url": "http://127.0.0.1:1", "socket": "s"},
    ],
)
def test_bad_options_are_refused_without_quoting_a_secret(options):
    with pytest.raises(warmline.InvalidRequest) as caught:
        warmline.aconnect(**options)
    assert "secret" not in caught.value.message


def test_write_after_the_daemon_died_or_hung_up_is_not_left_in_doubt(own, connect, security, tmp_path):
    wl, args = connect(url=own.url, token="root"), {"folder": str(tmp_path), "name": "w"}
    (tmp_path / "go").touch()
    own.kill()
    own.configure(settings(own.url.partition("//")[2], **security))
    own.start()
    assert wl.call("t__held_write", args).value == "w"
    hang_up(own)
    assert wl.call("t__held_write", args).value == "w"
    assert (tmp_path / "arrived").read_text() == "w\nw\n"


def test_after_a_drop_a_read_goes_again_and_a_write_never(own, connect, tmp_path):
    wl = connect(url=own.url, token="root")

    def cut_off(folder):
        until((folder / "arrived").exists)
        try:
            hang_up(own)
        finally:
            (folder / "go").touch()

    (read := tmp_path / "r").mkdir()
    (write := tmp_path / "w").mkdir()
    with ThreadPoolExecutor() as pool:
        cutting = pool.submit(cut_off, read)
        assert wl.call("t__held_read", {"folder": str(read), "name": "r"}).value == "r"
        cutting.result()
        pool.submit(cut_off, write)
        with pytest.raises(warmline.OutcomeUnknown):
            wl.call("t__held_write", {"folder": str(write), "name": "w"})
    assert (write / "arrived").read_text() == "w\n"


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_tasks_share_a_connection_and_cancel_upstream(url, tmp_path, run):
    async def main():
        async with warmline.aconnect(url=url, token="root") as wl:
            held = asyncio.create_task(wl.call("t__held_read", {"folder": str(tmp_path)}))
            results = await asyncio.gather(*(wl.call("t__echo", {"value": n}) for n in range(200)))
            assert [result.value for result in results] == [*range(200)]
            await asyncio.to_thread(until, (tmp_path / "arrived").exists)
            held.cancel()
            await asyncio.to_thread(until, (tmp_path / "cancelled").exists)

    run(main())


def test_default_token_chooses_its_namespace(daemon, connect):
    started = daemon({"http": {"listen": "127.0.0.1:0"}})
    url = started.start().ask("status")["url"]
    wl = connect(url=url, token=(started.state_dir / "token").read_text(), namespace="n")
    assert wl.request("hello")["namespace"] == "n"

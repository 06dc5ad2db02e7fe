import json
import sys
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, ProxyHandler, build_opener

import pytest

from tests.harness import SERVERS, Daemon
from tests.servers.launch import listening


class NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


class Service:
    """The test's side of `sdk_oauth.py`, and a browser whose user agrees at once."""

    def __init__(self, port):
        self.origin = f"http://127.0.0.1:{port}"
        self.config = {"url": f"{self.origin}/mcp"}
        self._opener = build_opener(ProxyHandler({}), NoRedirects)

    def control(self, **changes):
        with self._opener.open(f"{self.origin}/control", json.dumps(changes).encode()) as response:
            return json.load(response)

    def __getitem__(self, key):
        return self.control()[key]

    def visit(self, url):
        """The status, and where it redirects to."""
        try:
            response = self._opener.open(url)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.headers["Location"]

    def consent(self, url):
        return self.visit(url)[1]

    def log_in(self, wl, name="s"):
        self.visit(self.consent(wl.ask("servers.login", name=name)["url"]))
        return wl.ask("servers.finish_login", name=name)


@pytest.fixture(scope="session")
def running_service(tmp_path_factory):
    with listening([sys.executable, SERVERS / "sdk_oauth.py"], tmp_path_factory.mktemp("oauth")) as port:
        yield Service(port)


@pytest.fixture
def service(running_service, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr(Daemon, "preload", ("warmline.oauth.flows", "warmline.upstream.remote"))
    running_service.control(reset=True)
    return running_service

import json
import socket
import sys
from contextlib import ExitStack, closing, suppress
from urllib.parse import urlsplit

import psutil
import pytest

import warmline
from tests.harness import Failure, until
from tests.web import fetch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")

LIMIT = 256


def test_clients_past_the_limit_are_told_why_and_leave_descriptors_for_the_rest(daemon, shop):
    running = daemon({"http": {"listen": "127.0.0.1:0", "auth": "none"}})
    first = running.start()
    url = first.ask("status")["url"]
    process = psutil.Process(running.process.pid)
    process.rlimit(psutil.RLIMIT_NOFILE, (LIMIT, LIMIT))

    with ExitStack() as clients:
        status = 200
        while status == 200:
            for _ in range(8):
                clients.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
            status, _, body = fetch(url, "/healthz")
        assert status == 503 and json.loads(body)["error"]["data"]["kind"] == "overloaded"

        # HTTP's clients leave room on the socket.
        clients.enter_context(closing(running.connect()))
        with pytest.raises(Failure, match=r"overloaded: .* 256 open files"):
            for _ in range(LIMIT):
                clients.enter_context(closing(running.connect()))
        with pytest.raises(warmline.Overloaded, match="ulimit"):
            warmline.connect(socket=running.socket)

        first.ask("reload")
        first.ask("servers.add", name="shop", server=shop.server())
        assert first.value("shop__big", size=3) == "xxx"

    def is_served():
        with suppress(Failure):
            return running.connect() and fetch(url, "/healthz")[0] == 200

    until(is_served, "room for new clients")

import signal

import pytest
from hypothesis import HealthCheck, settings

from tests.harness import Daemon
from tests.servers.launch import Quirky
from tests.shop import Shop

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the user's real config and daemon."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "user-config"))
    monkeypatch.delenv("WARMLINE_CONFIG", raising=False)


@pytest.fixture
def daemon(tmp_path):
    """`daemon(config)` gives a Daemon that is not started yet. It is stopped after the test."""
    made = []

    def make(config, folder=tmp_path, env=None):
        made.append(Daemon(folder, config, env))
        return made[-1]

    yield make
    for each in made:
        each.close()
    for each in made:
        assert [line for line in each.log() if "exception" in line] == []


@pytest.fixture
def serve(daemon):
    """`serve(name=server, ...)` starts a daemon with those servers and gives a connection to it."""
    return lambda settings=None, **servers: daemon({"servers": servers} | (settings or {})).start()


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path)


@pytest.fixture
def wl(serve, shop):
    """A connection to a daemon whose one server is the shop."""
    line = serve(shop=shop.server())
    line.ask("tools.list")  # Waits for the server, so that a short timeout measures only the call.
    return line


@pytest.fixture
def quirky(tmp_path):
    servers = Quirky(tmp_path)
    yield servers
    servers.close()

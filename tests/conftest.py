import gc
import re
import signal
from contextlib import closing
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, is_hypothesis_test, settings

from tests.harness import Daemon
from tests.servers.launch import Quirky
from tests.shop import Shop

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# A shell's background job ignores SIGINT, and would pass that on to the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


# The fixtures that give a test processes of its own.
OWN_PROCESS = {"daemon", "cli", "served", "places", "launch"}
SLOW_FILE = re.compile(rb"^pytestmark = .*mark\.slow", re.MULTILINE)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out slow tests, property tests, and all but each file's first that has its own process",
    )


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The SDKs that tests import make a million lasting objects, which the collector need never look at."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_ignore_collect(collection_path, config):
    """A quick run does not even import a slow file, as the SDKs that those import take seconds."""
    if not config.getoption("quick") or not collection_path.match("test_*.py"):
        return None
    if SLOW_FILE.search(collection_path.read_bytes()):
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        kept = set(quick_tests(items))
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]
    # Slow files go first, so that no worker is left with one when the others have finished.
    slow_files = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow_files)


def quick_tests(items):
    sampled_files = set()
    for item in items:
        if item.get_closest_marker("slow") or is_hypothesis_test(item.obj):
            continue
        if OWN_PROCESS.isdisjoint(item.fixturenames):
            yield item
        elif item.path not in sampled_files:
            sampled_files.add(item.path)
            yield item


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """Keep every test away from the user's real config and daemon."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.getbasetemp() / "user-config"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.getbasetemp() / "user-state"))
    monkeypatch.delenv("WARMLINE_CONFIG", raising=False)


@pytest.fixture
def daemon(tmp_path):
    """`daemon(config)` gives a Daemon that is not started yet. It is stopped after the test."""
    made = []

    def make(config, folder=tmp_path, env=None):
        # Only the first is forked, so that no two daemons of a test share a hash seed.
        made.append(Daemon(folder, config, env, fork=not made))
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


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    """One daemon for all of a worker's tests that neither configure nor stop it."""
    with closing(Daemon(tmp_path_factory.mktemp("shared"), {"drain": 0}, fork=True)) as running:
        running.start()
        yield running


@pytest.fixture
def shared_line(shared_daemon):
    """A connection to the shared daemon, in a namespace of this test's own."""
    logged = len(shared_daemon.log())
    namespace = uuid4().hex
    with closing(shared_daemon.connect(namespace=namespace)) as line:
        yield line
    # A run that went on could call the next test's server.
    with closing(shared_daemon.connect(namespace=namespace)) as line:
        for run in line.ask("runs.list", status="running")["runs"]:
            line.ask("runs.cancel", run=run["run"])
    assert [entry for entry in shared_daemon.log()[logged:] if "exception" in entry] == []


@pytest.fixture
def wl(shared_daemon, shared_line, shop):
    """As `shared_line`. The daemon's one server is a new shop process, in this test's folder."""
    with closing(shared_daemon.connect()) as admin:
        admin.ask("servers.add", name="shop", server=shop.server(cwd=str(shop.folder)))
        yield shared_line
        admin.ask("servers.remove", name="shop")


@pytest.fixture
def quirky(tmp_path):
    servers = Quirky(tmp_path)
    yield servers
    servers.close()

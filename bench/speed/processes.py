"""Starting, watching and ending the processes that a row needs."""

import asyncio
import json
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from warmline.base.locate import locate

ROOT = Path(__file__).resolve().parents[2]
TOKEN = "only-for-this-benchmark"
_PATIENCE = 60
_EFFECTS = {
    "read": {"effect": "read"},
    "sleep": {"effect": "read"},
    "large_*": {"effect": "read"},
    "stamp": {"effect": "read", "ttl": "1h"},
}


def program(name, *args, python=sys.executable):
    """The command that runs one of `programs/`."""
    return [str(python), str(Path(__file__).parent / "programs" / f"{name}.py"), *map(str, args)]


def tool_server(spare_tools=0):
    """The tool server as Warmline's config names it. `echo` keeps the default effect, `write`."""
    command, *args = program("tool_server", spare_tools)
    return {"command": command, "args": args, "tools": _EFFECTS}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@dataclass(frozen=True)
class Service:
    """A process that accepts connections. `started` is the `perf_counter` just before its launch."""

    pid: int
    address: str | tuple[str, int]
    started: float

    def cpu(self):
        """The CPU seconds of all its threads."""
        if sys.platform == "linux":
            # The id that clock_getcpuclockid(3) gives. psutil counts in ticks of 10 ms, too coarse here.
            return time.clock_gettime(~self.pid << 3 | 2)
        return sum(psutil.Process(self.pid).cpu_times()[:2])

    def memory(self):
        """Resident bytes, with those of any child that is not a tool server."""
        process = psutil.Process(self.pid)
        script = program("tool_server")[1]
        own = [child for child in process.children(recursive=True) if script not in child.cmdline()]
        return sum(each.memory_info().rss for each in (process, *own))


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


@asynccontextmanager
async def serving(command, address, stderr=None):
    """Run the command, and enter once a socket path or a loopback port accepts connections."""
    address = ("127.0.0.1", address) if isinstance(address, int) else str(address)
    started = time.perf_counter()
    with running(command, stdout=subprocess.DEVNULL, stderr=stderr) as process:
        while not _accepts(address):
            if process.poll() is not None or time.perf_counter() - started > _PATIENCE:
                raise RuntimeError(f"{' '.join(command)} did not come to listen on {address}.")
            await asyncio.sleep(0.003)
        yield Service(process.pid, address, started)


def configure(folder, servers, *, port=None, **more):
    """Write a config with a state folder of its own. The embedding model is an extra, so it stays off."""
    settings = {"servers": servers, "memory": {"embeddings": "off"}, **more}
    if port:
        settings["http"] = {"listen": f"127.0.0.1:{port}", "tokens": [{"token": TOKEN}]}
    config = Path(tempfile.mkdtemp(dir=folder), "warmline.yaml")
    config.write_text(json.dumps(settings))
    return config


def daemon(folder, servers, *, port=None, **settings):
    """A new Warmline daemon, to enter with `async with`. Its address is the socket, or `port` if given."""
    return daemon_on(configure(folder, servers, port=port, **settings), port)


def daemon_on(config, port=None):
    return serving([sys.executable, "-m", "warmline.daemon", str(config)], port or locate(config).socket)


def proxy_command(where, *, cache=False):
    return program("fastmcp_proxy", where, "cache" if cache else "plain", *program("tool_server"))


def proxy(*, cache=False):
    """A new FastMCP proxy on HTTP, to enter with `async with`."""
    port = free_port()
    return serving(proxy_command(port, cache=cache), port)


def _accepts(address):
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as probe:
        return probe.connect_ex(address) == 0

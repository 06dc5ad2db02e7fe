"""Child processes that never outlive the daemon, or failing that the next daemon's start."""

from __future__ import annotations

import asyncio
import os
import signal
import uuid
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT
from typing import cast

import psutil
import structlog

from warmline.base.redaction import Secrets
from warmline.rpc.framing import Lines, Oversized

# Only these are passed on, so that one server never sees another's secrets.
_INHERITED = frozenset(
    {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TEMP", "TMP"}
    | {"SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"}
    | {"DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "DBUS_SESSION_BUS_ADDRESS", "XDG_RUNTIME_DIR"}
    | {"XDG_SESSION_TYPE", "XDG_CURRENT_DESKTOP", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME"}
    | {"XDG_STATE_HOME", "XDG_DATA_DIRS", "XDG_CONFIG_DIRS", "BROWSER", "WSL_INTEROP", "WSL_DISTRO_NAME"}
    | {"DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG", "DOCKER_CERT_PATH", "DOCKER_TLS_VERIFY"}
    | {case(f"{kind}_proxy") for kind in ("http", "https", "all", "no") for case in (str.lower, str.upper)}
)
_MARK = "WARMLINE_CHILD"
_GRACE = ((None, 1.0), (signal.SIGTERM, 2.0), (signal.SIGKILL, 5.0))
_LINES_A_SECOND = 100

_log = structlog.get_logger()


class ServerOutput:
    """What a server prints: logged at a bounded rate, with the last lines kept for error messages."""

    def __init__(self, server: str, secrets: Secrets) -> None:
        self._server = server
        self._secrets = secrets
        self._lines = Lines(16 * 1024)
        self._last: deque[bytes] = deque(maxlen=8)
        self._second = self._logged = 0

    def feed(self, data: bytes) -> None:
        lines = [line.head if isinstance(line, Oversized) else line for line in self._lines.feed(data)]
        self._last.extend(lines)
        for line in lines[: _LINES_A_SECOND + 1]:
            self._log("server output", line)

    def skip(self, line: bytes) -> None:
        """Take a line that came where MCP was due. It may be the server's only word on why it failed."""
        self._last.append(line)
        self._log("skipped server output that is not MCP", line)

    def _log(self, event: str, line: bytes) -> None:
        second = int(asyncio.get_running_loop().time())
        self._logged = self._logged + 1 if second == self._second else 1
        self._second = second
        if self._logged <= _LINES_A_SECOND:
            _log.info(event, server=self._server, line=self._text(line))
        elif self._logged == _LINES_A_SECOND + 1:
            _log.warning("server prints too much; some lines are not logged", server=self._server)

    def last_lines(self) -> str:
        self.feed(b"\n")
        return "".join(f"\n  {self._text(line)}" for line in self._last)

    def _text(self, line: bytes) -> str:
        return self._secrets.hide(line.decode(errors="replace")).rstrip()[:500]


class _Pipes(asyncio.Transport):
    """A child's stdin and stdout as one transport."""

    def __init__(self, process: asyncio.SubprocessTransport, wire: asyncio.Protocol) -> None:
        super().__init__()
        self._stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(0))
        self._stdout = cast(asyncio.ReadTransport, process.get_pipe_transport(1))
        self._wire = wire

    def write(self, data: bytes | bytearray | memoryview) -> None:
        self._stdin.write(data)

    def is_closing(self) -> bool:
        return self._stdin.is_closing()

    def pause_reading(self) -> None:
        self._stdout.pause_reading()

    def resume_reading(self) -> None:
        self._stdout.resume_reading()

    def close(self) -> None:
        self._stdin.close()
        self._wire.connection_lost(None)

    abort = close


class Child(asyncio.SubprocessProtocol):
    """One process and its group. With a `wire`, stdin and stdout carry it; otherwise stdout is logged."""

    def __init__(self, output: ServerOutput, wire: asyncio.Protocol | None) -> None:
        self._loop = asyncio.get_running_loop()
        self.output = output
        self.exited: asyncio.Future[None] = self._loop.create_future()
        self._silent: asyncio.Future[None] = self._loop.create_future()
        self._wire = wire
        self._process: asyncio.SubprocessTransport
        self.kill_strays: Callable[[], object] = lambda: None
        """Ends the descendants that left its group. This blocks."""

    @property
    def pid(self) -> int:
        return self._process.get_pid()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)
        if self._wire:
            self._wire.connection_made(_Pipes(self._process, self._wire))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == 1 and self._wire:
            self._wire.data_received(data)
        else:
            self.output.feed(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == 1 and self._wire:
            self._wire.eof_received()
            self._wire.connection_lost(None)
        elif fd != 0 and not self._silent.done():
            self._silent.set_result(None)

    def process_exited(self) -> None:
        self.exited.set_result(None)

    async def describe_exit(self) -> str:
        """How it ended and what it last printed, allowing a moment for both to be known."""
        await asyncio.wait([self.exited, self._silent], timeout=0.3)
        code = self._process.get_returncode()
        if code is None:
            how = "it stopped answering"
        else:
            how = f"it exited with status {code}" if code >= 0 else f"it was killed by signal {-code}"
        lines = self.output.last_lines()
        if lines:
            return f"{how}. Its last output:{lines}\n"
        return f"{how}. "

    async def end(self) -> None:
        """Call once its connection is closed. Waits, then asks, then kills, until its group is empty."""
        for how, patience in _GRACE:
            if how:
                self._signal(how)
            deadline = self._loop.time() + patience
            await asyncio.wait([self.exited], timeout=patience)
            while how is signal.SIGTERM and self._signal(0) and self._loop.time() < deadline:
                await asyncio.sleep(0.02)
            if self.exited.done() and not self._signal(0):
                break
        self._process.close()
        await asyncio.to_thread(self.kill_strays)

    def _signal(self, how: int) -> bool:
        try:
            os.killpg(self.pid, how)
        except (ProcessLookupError, PermissionError):
            return False
        return True


class Children:
    """Launches children, and records them on disk so that those of a killed daemon can be found.

    A child is known by its pid with its start time, and its descendants by a mark in their environment,
    which also finds those that left the process group. A reused pid matches neither.
    """

    def __init__(self, state_dir: Path) -> None:
        self.inherit_from: Mapping[str, str] = os.environ
        self._state_dir = state_dir
        self._folder = state_dir / "children"

    async def launch(
        self, child: Child, argv: Sequence[str], env: Mapping[str, str], cwd: Path | None, fd: int | None
    ) -> None:
        """Raises `OSError`. With `fd` the child gets that descriptor and no stdin."""
        mark = uuid.uuid4().hex
        records = [self._record(f"mark-{mark}")]
        try:
            await asyncio.get_running_loop().subprocess_exec(
                lambda: child,
                *argv,
                stdin=PIPE if fd is None else DEVNULL,
                stdout=PIPE,
                stderr=PIPE if fd is None else STDOUT,
                pass_fds=() if fd is None else (fd,),
                env=self.environment(env) | {_MARK: mark},
                cwd=cwd,
                start_new_session=True,
            )
        except OSError:
            _remove(records[0])
            raise
        with suppress(psutil.Error):
            records.append(self._record(f"pid-{child.pid}-{psutil.Process(child.pid).create_time()}"))
        child.kill_strays = lambda: _kill_recorded(records)

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        inherited = {k: v for k, v in self.inherit_from.items() if k in _INHERITED or k.startswith("LC_")}
        return {**inherited, **env, "WARMLINE_STATE_DIR": str(self._state_dir)}

    def sweep(self) -> int:
        """Kill whatever the records still point to, and say how many. This blocks."""
        return _kill_recorded(list(self._folder.glob("*-*")))

    def _record(self, name: str) -> Path:
        path = self._folder / name
        try:
            self._folder.mkdir(exist_ok=True)
            path.touch()
        except OSError as error:
            _log.warning("cannot record a child process", error=str(error))
        return path


def _kill_recorded(records: list[Path]) -> int:
    marks = {path.name.removeprefix("mark-") for path in records if path.name.startswith("mark-")}
    leaders = {pid for path in records if (pid := _still_running(path.name))}
    killed = 0
    # The daemon may itself have been started by a tool of its predecessor's.
    for pid in set(psutil.pids()) - {os.getpid()} if records else ():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if os.getsid(pid) in leaders or process.environ().get(_MARK) in marks:
                process.kill()
                killed += 1
    for path in records:
        _remove(path)
    return killed


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _still_running(record: str) -> int | None:
    with suppress(ValueError, psutil.Error):
        _, pid, started = record.split("-")
        if psutil.Process(int(pid)).create_time() == float(started):
            return int(pid)
    return None

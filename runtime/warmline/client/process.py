"""Starting, finding and stopping the daemon's process. The lock says whether one lives, never the socket."""

from __future__ import annotations

import fcntl
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

from warmline.base import locate
from warmline.base.errors import BadFile, Conflict, Denied, Timeout, Unavailable
from warmline.base.locate import Place
from warmline.base.values import Object
from warmline.client.transport.blocking_socket import BlockingSocket, HelloTimeout, connect_socket

START_TIMEOUT = 60.0
"""Seconds to wait in all for an old daemon to drain and a new one to answer."""

_POLL = 0.01
_PID_TIMEOUT = 1.0
_EXIT_BAD_CONFIG = 2
_EXIT_LOCK_TAKEN = 3
_STDERR_LIMIT = 4000


def start(place: Place) -> bool:
    """Return once a daemon answers there. True if this call launched it. See `connect_or_launch`."""
    # A daemon that is too old to know of workspaces refuses this, and is reported as such.
    connection, launched = connect_or_launch(place, {"workspace": os.sep})
    connection.close()
    return launched


def connect_or_launch(place: Place, hello: Object) -> tuple[BlockingSocket, bool]:
    """Connect to the daemon, launching it if there is none, and say whether this call did.

    One that is starting or draining is waited for. Raises `BadFile` for a bad config, `Conflict` if the
    daemon serves another config, and `Unavailable` if it cannot start or does not answer.
    """
    deadline = time.monotonic() + START_TIMEOUT
    while not (connection := _try_connect(place, hello)):
        with _launch_lock(place) as locked:
            if locked and holder(place) is None:
                connection = _launch(place, hello, deadline)
        if connection:
            return connection, True
        if time.monotonic() > deadline:
            raise _not_answering(place)
        time.sleep(2 * _POLL)
    return connection, False


def stop(place: Place, timeout: float = START_TIMEOUT) -> bool:
    """Ask the daemon to drain and exit, and wait until it has. False if there was none.

    Raises `Timeout` if it still lives after `timeout` seconds. Asking again cuts the drain short.
    """
    pid = holder(place)
    if pid is None:
        return False
    try:
        os.kill(pid, signal.SIGTERM)
    except ProcessLookupError:
        pass
    except PermissionError as error:
        raise Denied(f"The daemon (pid {pid}) belongs to another user. Stop it as that user.") from error
    deadline = time.monotonic() + timeout
    # A client may start the next daemon at once, so a lock in other hands counts as freed.
    while holder(place) == pid:
        if time.monotonic() > deadline:
            raise Timeout(
                f"The daemon (pid {pid}) has not exited after {timeout:g}s. It may be waiting for calls in "
                f"flight: wait longer, or end it with `kill -9 {pid}`.",
                pid=pid,
            )
        time.sleep(_POLL)
    return True


@contextmanager
def replacing(place: Place) -> Iterator[None]:
    """Stop the daemon there, and keep clients from launching another. Raises as `stop` does."""
    deadline = time.monotonic() + START_TIMEOUT
    while time.monotonic() < deadline:
        with _launch_lock(place) as locked:
            stop(place)
            if locked:
                yield
                return
        time.sleep(_POLL)
    raise _not_answering(place)


def holder(place: Place) -> int | None:
    """The pid of the daemon that holds the lock, or None if none lives."""
    deadline = time.monotonic() + _PID_TIMEOUT
    while (text := _locked_text(place)) is not None:
        if text.isdigit() and int(text) > 0:
            return int(text)
        if time.monotonic() > deadline:
            raise Unavailable(f"A process holds {place.lock} and left no pid there. Find it with `fuser`.")
        time.sleep(_POLL)
    return None


def _locked_text(place: Place) -> bytes | None:
    try:
        with open(place.lock, "rb") as lock:
            if not _try_lock(lock, fcntl.LOCK_SH):
                return lock.read(32).strip()
            fcntl.flock(lock, fcntl.LOCK_UN)
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        raise _unusable(place, error) from error
    return None


def _try_lock(file: IO[bytes], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _try_connect(place: Place, hello: Object) -> BlockingSocket | None:
    """A connection, or None if no daemon serves there just now."""
    try:
        connection = connect_socket(place.socket, hello)
    except HelloTimeout as error:
        raise _not_answering(place) from error
    except Unavailable:
        return None
    served = connection.hello.get("config")
    if served and os.path.realpath(served) != os.path.realpath(place.config):
        connection.close()
        raise Conflict(
            f"The daemon at {place.socket} serves {served}, not {place.config}: the two share a state folder "
            f"or a socket. Give each its own state_dir, or run `warmline stop -c {served}`."
        )
    return connection


@contextmanager
def _launch_lock(place: Place) -> Iterator[bool]:
    """Let one client launch at a time. This only saves interpreters: the daemon's lock is what decides."""
    try:
        locate.prepare(place)
        lock = open(place.state_dir / "launch.lock", "ab")  # noqa: SIM115
    except OSError as error:
        raise _unusable(place, error) from error
    with lock:
        try:
            yield _try_lock(lock, fcntl.LOCK_EX)
        finally:
            # Closing is not enough if another thread has forked meanwhile.
            fcntl.flock(lock, fcntl.LOCK_UN)


def _launch(place: Place, hello: Object, deadline: float) -> BlockingSocket | None:
    """Launch a daemon and connect to it. None if another took the lock first, or time ran out."""
    import subprocess
    import tempfile

    # The shell reports an early exit. Ending it then leaves the daemon nobody's child, and so never a zombie.
    command = ["/bin/sh", "-c", '"$@"; exit $?', "sh", sys.executable, "-P", "-m", "warmline.daemon"]
    env = None
    if place.config.exists():
        command.append(os.fspath(place.config))
    else:
        # Left to search, the daemon could find another file than the client did when it first connected.
        env = os.environ | {"WARMLINE_CONFIG": os.fspath(place.config)}
    null = subprocess.DEVNULL
    with (
        tempfile.TemporaryFile(dir=place.state_dir) as stderr,
        subprocess.Popen(
            command, stdin=null, stdout=null, stderr=stderr, env=env, start_new_session=True
        ) as shell,
    ):
        try:
            while shell.poll() is None and time.monotonic() < deadline:
                if connection := _try_connect(place, hello):
                    return connection
                time.sleep(_POLL)
            if shell.returncode not in (None, _EXIT_LOCK_TAKEN):
                raise refused_to_start(place, shell.returncode, stderr)
        finally:
            shell.kill()
    return None


def refused_to_start(place: Place, code: int, stderr: IO[bytes]) -> BadFile | Unavailable:
    stderr.seek(0)
    output = stderr.read().decode(errors="replace").strip()
    if code == _EXIT_BAD_CONFIG:
        return BadFile(output)
    return Unavailable(
        f"The daemon could not start: {output[-_STDERR_LIMIT:] or f'exit code {code}. See {place.log}.'}"
    )


def _not_answering(place: Place) -> Unavailable:
    pid = None
    with suppress(Unavailable):
        pid = holder(place)
    if pid is None:
        return Unavailable(f"No daemon answered at {place.socket}. Run `warmline serve` to see why.")
    return Unavailable(
        f"The daemon (pid {pid}) is alive but does not answer at {place.socket}. If it is suspended, "
        f"run `kill -CONT {pid}`. Otherwise see {place.log}, end it with `kill -9 {pid}` and try again.",
        pid=pid,
    )


def _unusable(place: Place, error: OSError) -> Unavailable:
    return Unavailable(
        f"The state folder {place.state_dir} cannot be used ({error}). Mend it, or set state_dir."
    )

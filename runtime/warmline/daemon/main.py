"""Running the daemon in this process."""

from __future__ import annotations

import asyncio
import gc
import os
import resource
import signal
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import uvloop

from warmline.base.errors import Unavailable
from warmline.base.locate import Place, prepare
from warmline.base.redaction import Secrets
from warmline.config.load import load
from warmline.config.settings import Config, PrivateRun
from warmline.daemon import allocator, lock
from warmline.daemon.log import Log
from warmline.daemon.root import Daemon
from warmline.daemon.threads import NamespaceThreads
from warmline.store.opening import check_store, open_store
from warmline.store.transfer import require_whole

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def serve(
    config_path: str | os.PathLike[str] | None, *, terminal: bool, private: PrivateRun | None = None
) -> int:
    """Serve until told to stop. Raises `BadFile`, `AlreadyRunning`, or why the daemon cannot start."""
    allocator.use_one_arena()
    config = load(config_path, private)
    place = Place(config.path, config.settings.state_dir, config.settings.socket)
    check_store(config.settings)
    prepare(place)
    instance = uuid.uuid4().hex
    secrets = Secrets(config.secrets)
    log = Log(place.log, instance, secrets, terminal=terminal)
    log.apply(config.settings.log)
    _allow_many_connections()
    with lock.held(place.lock), log.running():
        uvloop.run(_run_daemon(config, place, instance, secrets, log))
    return 0


async def _run_daemon(config: Config, place: Place, instance: str, secrets: Secrets, log: Log) -> None:
    parent = os.getppid() if config.private else None
    asyncio.get_running_loop().set_default_executor(NamespaceThreads())
    store = await open_store(config.settings)
    daemon = Daemon(config, instance, secrets, log, store)
    stop = asyncio.Event()
    stop_now = asyncio.Event()

    def on_stop_signal() -> None:
        """A second signal cuts the drain short."""
        if stop.is_set():
            stop_now.set()
        stop.set()

    loop = asyncio.get_running_loop()
    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, on_stop_signal)
    loop.add_signal_handler(signal.SIGHUP, daemon.reload_soon)
    try:
        with suppress(Unavailable):  # A Redis that is down is waited for.
            await require_whole(store)
        await daemon.start()
        # What exists now lives for good, so the collector need never look at it again.
        gc.freeze()
        # Requests make many objects and almost no cycles, so frequent collections find nothing.
        gc.set_threshold(20_000)
        # A thread at work, on a compaction say, would otherwise keep each turn of the loop waiting 5 ms.
        sys.setswitchinterval(0.0002)
        await _wait_for_stop(stop, place.lock, parent)
    finally:
        await daemon.stop(stop_now)
        await store.close()
        for number in (*_STOP_SIGNALS, signal.SIGHUP):
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_IGN)


async def _wait_for_stop(stop: asyncio.Event, lock_file: Path, parent: int | None) -> None:
    """Also stop if the state folder is removed: no client could find this daemon, nor any stop it.

    The same holds for a private daemon whose `parent` has died.
    """
    inode = _inode(lock_file)
    while not stop.is_set():
        with suppress(TimeoutError):
            await asyncio.wait_for(stop.wait(), 1)
        if _inode(lock_file) != inode or parent not in (None, os.getppid()):
            stop.set()


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _allow_many_connections() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 65536 if hard == resource.RLIM_INFINITY else min(hard, 65536)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))

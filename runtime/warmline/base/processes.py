"""Running one of the package's modules as a child process."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from subprocess import DEVNULL, PIPE


@asynccontextmanager
async def run_module(name: str, *args: str) -> AsyncIterator[asyncio.subprocess.Process]:
    """Its stdin and stdout are pipes. Leaving the block kills it, and waits for its end."""
    command = [sys.executable, "-P", "-m", name, *args]
    process = await asyncio.create_subprocess_exec(
        *command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
    )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()

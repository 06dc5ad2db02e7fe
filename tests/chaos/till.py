"""The tools that agents are given. Each payment has a new receipt, which is a line of the folder's ledger."""

import asyncio
import os
import random
from pathlib import Path

from warmline_tools import Server

server = Server("till")


@server.tool(effect="write")
async def pay(folder: str) -> str:
    """Pay at once, and answer when the folder has no file named `hold`."""
    receipt = f"receipt-{os.urandom(8).hex()}"
    with Path(folder, "ledger").open("a") as ledger:
        ledger.write(f"{receipt}\n")
    await asyncio.sleep(random.uniform(0, 0.005))
    while Path(folder, "hold").exists():
        Path(folder, "held").touch()
        await asyncio.sleep(0.002)
    return receipt


@server.tool(effect="read")
def count(folder: str) -> int:
    """Count the payments."""
    return len(Path(folder, "ledger").read_text().split())

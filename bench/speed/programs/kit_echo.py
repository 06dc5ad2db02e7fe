"""An echo on Warmline's tool kit, over WebSocket: kit_echo.py PORT"""

import sys

from warmline_tools import Server

server = Server("kit")


@server.tool
async def echo(text: str) -> str:
    """Return the text."""
    return text


if __name__ == "__main__":
    server.run(port=int(sys.argv[1]))

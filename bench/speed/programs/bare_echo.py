"""An echo on `websockets` and msgpack, with no protocol on top: bare_echo.py PORT"""

import sys

import msgpack
import uvloop
from websockets.asyncio.server import serve


async def echo(connection):
    async for frame in connection:
        await connection.send(msgpack.packb(msgpack.unpackb(frame)))


async def main(port):
    async with serve(echo, "127.0.0.1", port, compression=None, ping_interval=None) as server:
        await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))

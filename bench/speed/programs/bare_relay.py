"""Copies bytes between its stdio and a server's, and reads none of them: bare_relay.py COMMAND..."""

import asyncio
import sys

import uvloop


class Input(asyncio.Protocol):
    def __init__(self, server):
        self._server = server

    def data_received(self, data):
        self._server.write(data)

    def connection_lost(self, error):
        self._server.close()


class Server(asyncio.SubprocessProtocol):
    def __init__(self, output):
        self.exited = asyncio.Event()
        self._output = output

    def pipe_data_received(self, descriptor, data):
        self._output.write(data)

    def process_exited(self):
        self.exited.set()


async def main(command):
    loop = asyncio.get_running_loop()
    output, _ = await loop.connect_write_pipe(asyncio.Protocol, sys.stdout)
    process, server = await loop.subprocess_exec(lambda: Server(output), *command, stderr=None)
    await loop.connect_read_pipe(lambda: Input(process.get_pipe_transport(0)), sys.stdin)
    await server.exited.wait()


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))

"""Where a client's connections come from. Another transport is another `Endpoint`."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeAlias

from warmline.client import process
from warmline.client.connection import Connection, dial
from warmline.client.request import given
from warmline.errors import InvalidRequest
from warmline.locate import locate

StrPath: TypeAlias = str | os.PathLike[str]
Endpoint: TypeAlias = Callable[[], Connection]
"""Blocks, for a bounded time, until it has a new connection that has said `hello`."""

CLOSED = "This client is closed. Connect again."


def endpoint(
    config: StrPath | None, socket: StrPath | None, url: str | None, namespace: str | None, token: str | None
) -> Endpoint:
    """Settle the address now, so that a later change of folder or environment cannot move it."""
    if len(named := given(config=config, socket=socket, url=url)) > 1:
        raise InvalidRequest(f"{'= and '.join(named)}= each say where the daemon is. Give only one.")
    if url is not None:
        from warmline.client.remote import RemoteEndpoint

        return RemoteEndpoint(url, token, given(namespace=namespace))
    hello = given(namespace=namespace, token=token)
    if socket is None:
        place = locate(config)
        return lambda: process.reach(place, hello)[0]
    return partial(dial, Path(socket).expanduser().absolute(), hello)

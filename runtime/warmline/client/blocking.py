"""The blocking client."""

from __future__ import annotations

from typing import Self, TypeAlias

from warmline.client.endpoint import StrPath, find_endpoint
from warmline.client.input import OnInput
from warmline.client.methods.client import ClientMethods
from warmline.client.methods.sessions import SessionMethods
from warmline.client.transport.blocking_link import BlockingLink

Session: TypeAlias = SessionMethods[BlockingLink]
"""What `Client.session` returns, for annotations."""


class Client(ClientMethods[BlockingLink]):
    """What `connect` returns. Threads and forked children may share it; their calls run in parallel."""

    def close(self) -> None:
        """Close the connections, each once its call in flight has ended. The daemon stays."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


def connect(
    *,
    config: StrPath | None = None,
    socket: StrPath | None = None,
    url: str | None = None,
    namespace: str | None = None,
    token: str | None = None,
    workspace: StrPath | None = None,
    on_input: OnInput | None = None,
) -> Client:
    """Connect to the daemon of `config`, and start it whenever there is none.

    `socket` or `url` names a daemon instead, and starts nothing. Raises `BadFile` for a bad config,
    `Denied` for a bad token, and `Unavailable` if the daemon cannot start or does not answer.
    `on_input` answers each `InputRequest` of the tools that this client calls outside a run.
    `workspace` is its project for servers with `isolate: workspace`, by default the current folder.

    Clients that start together launch one daemon, and a daemon that is draining is waited for and replaced. A
    daemon has 10 s to answer and 60 s to come up. Raises `Conflict` if it serves another config file.

    A `url` is `http`, `https`, `ws` or `wss`, with or without `/ws`. Any other path is a prefix, as behind a
    reverse proxy. Of the tokens, only that in `state_dir/token` may choose a `namespace`. On Linux, a wait
    for a host that has vanished ends after a minute.
    """
    endpoint = find_endpoint(config, socket, url, namespace, token, workspace)
    link = BlockingLink(endpoint.connect, on_input)
    link.open()
    return Client(link)

"""The methods under `client.state` and `session.state`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

from warmline.base.values import Json, Object
from warmline.client.methods.group import Link, MethodGroup, method, stream
from warmline.client.request import ClientRequest, Subscription, as_dict, given, paged_request
from warmline.client.results import read
from warmline.client.session_results import Entry, StateEvent

Source: TypeAlias = Literal["explicit", "inferred", "unverified"]


class StateMethods(MethodGroup[Link]):
    """The keys of one scope: a session, or the namespace. A session's reads do not see the namespace's."""

    def __init__(self, link: Link, session: str | None, owner: str | None = None) -> None:
        super().__init__(link)
        self._scope = given(session=session, owner=owner)

    @method
    def set(
        self,
        key: str,
        value: Any,
        *,
        pin: bool | None = None,
        hidden: bool | None = None,
        ttl: float | str | None = None,
        source: Source | None = None,
        if_version: int | None = None,
    ) -> ClientRequest[int]:
        """Write a key, and return its version. `pin` and `hidden` stay as they were unless given.

        Raises `Conflict` if the key is not at `if_version`, where 0 means absent.

        A key's version counts up and never restarts. A hidden or unverified value is not shown to a model
        even under a pin.
        """
        options = given(pin=pin, hidden=hidden, ttl=ttl, source=source, if_version=if_version)
        params = self._scope | {"key": key, "value": as_dict(value)} | options
        return ClientRequest("state.set", params, lambda result: int(result["version"]))

    @method
    def get(self, key: str) -> ClientRequest[Entry]:
        """A key's value and version. Raises `NotFound` if it is absent or has expired."""
        return ClientRequest("state.get", self._scope | {"key": key}, partial(read, Entry))

    @method
    def commit(self, writes: Iterable[Mapping[str, Any]]) -> ClientRequest[dict[str, int]]:
        """Make all the writes or none, and return the version of each key that was set.

        Each has the arguments of `set`, or is `{"key": key, "delete": True}`.
        """
        params = self._scope | {"writes": [as_dict(write) for write in writes]}
        return ClientRequest("state.commit", params, lambda result: read(dict[str, int], result["versions"]))

    @method
    def delete(
        self, key: str | None = None, *, prefix: str | None = None, if_version: int | None = None
    ) -> ClientRequest[int]:
        """Delete a key, or all with a prefix at once. Returns how many there were."""
        params = self._scope | given(key=key, prefix=prefix, if_version=if_version)
        return ClientRequest("state.delete", params, lambda result: int(result["deleted"]))

    @stream
    def watch(self, key: str | None = None, *, prefix: str | None = None) -> Subscription[StateEvent]:
        """Each entry as it stands, then every change, until the iterator is closed.

        It starts at the first `next`, and falls silent if its session is deleted. After a lost connection it
        gives each key that changed meanwhile. If the entries then outgrow one reply, those beyond it are
        reported deleted and then set. Raises `Unavailable` after three drops with no event between.
        """
        return _StateSubscription(self._scope | given(key=key, prefix=prefix))

    @method
    def list(self, *, prefix: str | None = None) -> ClientRequest[list[Entry]]:
        """The entries, hidden ones too, in the order of their keys."""
        return paged_request("state.list", self._scope | given(prefix=prefix), "entries", Entry, None)


class _StateSubscription:
    """After a reconnection, it derives the changes that it missed from the current entries."""

    def __init__(self, params: Object) -> None:
        self.method = "state.watch"
        self.params = params
        self.ended = False
        self._seen: dict[str, int | None] = {}

    def on_event(self, params: Object) -> list[StateEvent]:
        return self._unseen([read(StateEvent, params)])

    def on_result(self, result: Json) -> list[StateEvent]:
        current = read(list[StateEvent], result["entries"])
        gone = self._seen.keys() - {event.key for event in current}
        return self._unseen([*(StateEvent(key=key, deleted=True) for key in sorted(gone)), *current])

    def _unseen(self, events: list[StateEvent]) -> list[StateEvent]:
        unseen = [event for event in events if event.deleted or self._seen.get(event.key) != event.version]
        for event in unseen:
            if event.deleted:
                self._seen.pop(event.key, None)
            else:
                self._seen[event.key] = event.version
        return unseen

"""How a hand-off is written in the store, and what its id and ticket are made of.

It lies in its parent's partition. So its result and the message that carries it are one commit, and
deleting the parent erases its brief and ends its ticket.
"""

from __future__ import annotations

import hashlib
import re
import secrets
from base64 import urlsafe_b64decode, urlsafe_b64encode

from warmline.base.caller import handoff_session
from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace
from warmline.store.base import StoredRecord

OPENED = "handoff/"
FINISHED = "handoff-result/"
ID = re.compile(r"h_([a-z]{9})_[0-9a-f]{8}")
_TICKET = re.compile(rf"wlt\.([\w=-]+)\.({ID.pattern})\.[\w-]+", re.ASCII)


class Handoff(StoredRecord, tag="handoff"):
    id: str
    ticket_hash: str
    expires: float
    budget: int
    brief: Object
    handles: tuple[str, ...]
    """Those that the ticket may read."""
    opener: str | None = None
    """The hand-off whose ticket opened this one."""
    call_id: str | None = None
    token_id: str | None = None
    """Of the token that opened this one, or the first of its openers. None for the socket."""
    owner: str | None = None
    workspace: Workspace | None = None

    @property
    def child(self) -> str:
        """The name of the sub-agent's session."""
        return handoff_session(self.id)


class HandoffResult(StoredRecord, tag="handoff-result"):
    result: Json
    handle: str | None = None
    """Of the whole result, if `result` is shortened."""
    summary: str | None = None

    def describe(self) -> Object:
        outcome = {"status": "finished", "result": self.result}
        if self.handle is not None:
            outcome["handle"] = self.handle
        if self.summary is not None:
            outcome["summary"] = self.summary
        return outcome


def new_id(parent_uid: str) -> str:
    return f"h_{parent_uid}_{secrets.token_hex(4)}"


def new_ticket(namespace: str, handoff_id: str) -> str:
    return f"wlt.{urlsafe_b64encode(namespace.encode()).decode()}.{handoff_id}.{secrets.token_urlsafe(24)}"


def read_ticket(ticket: str) -> tuple[str, str] | None:
    """The namespace and the hand-off that it claims to be for. None if it is no ticket."""
    found = _TICKET.fullmatch(ticket)
    if found is None:
        return None
    try:
        return urlsafe_b64decode(found[1]).decode(), found[2]
    except ValueError:
        return None


def hash_ticket(ticket: str) -> str:
    return hashlib.sha256(ticket.encode()).hexdigest()

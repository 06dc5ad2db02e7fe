"""Who is asking."""

from __future__ import annotations

import glob
import os
import re
import time
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache

from warmline.base.errors import Denied, InvalidRequest
from warmline.base.values import matches
from warmline.base.workspace import Workspace

working_for: ContextVar[str | None] = ContextVar("working_for", default=None)
"""The namespace whose threads the current task uses."""
request_number: ContextVar[int] = ContextVar("request_number", default=0)
"""Ties log lines to the request that caused them. Zero is the daemon's own work."""

CALL_BY_NAME = "warmline__call"
RUN_PLAN = "warmline__run_plan"
RUN_CODE = "warmline__run_code"
SEARCH_TOOLS = "warmline__search_tools"
READ_RESULT = "warmline__read_result"
RECALL = "recall_semantic_context"
REMEMBER = "store_agent_observation"
STARTS_RUN = frozenset({RUN_PLAN, RUN_CODE})
"""The key of a call of these is the id of its run, so the call may be sent again."""
CALLS_OTHERS = STARTS_RUN | {CALL_BY_NAME}
CONDUITS = CALLS_OTHERS | {SEARCH_TOOLS, READ_RESULT}
OWN_TOOLS = CONDUITS | {"store_agent_observation", "recall_semantic_context"}

_UNNAMED_SESSION = re.compile(r"mcp-[0-9a-f]{24,}")
_ESCAPED = re.compile(r"\[([*?[])]")


def unnamed_session() -> str:
    """The session of an MCP client that has named none."""
    return f"mcp-{os.urandom(12).hex()}"


@lru_cache(maxsize=1024)
def is_unnamed_session(session: str | None) -> bool:
    return session is None or _UNNAMED_SESSION.fullmatch(session) is not None


def handoff_session(handoff: str) -> str:
    """The session of the sub-agent that accepts the hand-off."""
    return f"handoff-{handoff[2:]}"


@dataclass(eq=False)
class Ticket:
    """What a sub-agent that accepted a hand-off is confined to, beside its tools."""

    handoff: str
    session: str
    session_uid: str
    handles: tuple[str, ...]
    expires: float
    finished: bool = False
    withdrawn: bool = False
    """The token that opened it is gone, or no longer grants what the ticket does."""
    opener: Ticket | None = None
    """The ticket that opened it, and with which it ends."""

    def check(self) -> None:
        if reason := self.why_invalid():
            raise Denied(reason)

    def why_invalid(self) -> str | None:
        if self.finished:
            return "This hand-off is over, and its ticket is used. Connect again without it."
        return self.why_lapsed()

    def why_lapsed(self) -> str | None:
        """Why it can no longer be finished, unless that is because it has been."""
        if time.time() >= self.expires:
            return "This ticket has expired. The parent can open another, with a longer `ttl`."
        if self.withdrawn:
            return "The token that opened this hand-off was withdrawn or narrowed. Open another hand-off."
        opener = self.opener
        while opener:
            if opener.finished or opener.withdrawn:
                return "The hand-off that opened this one is over, so this ticket has ended too."
            opener = opener.opener
        return None


@dataclass(frozen=True, slots=True)
class Caller:
    """A namespace and what may be done in it. The defaults describe whoever can open the socket."""

    namespace: str = "default"
    tools: tuple[str, ...] | None = None
    """Globs of full tool names, or None for every tool."""
    admin: bool = True
    on_socket: bool = True
    """Came through the socket, so may launch programs as the daemon's user."""
    confined: bool = False
    """Came with a token that fixes its namespace."""
    ticket: Ticket | None = None
    approve: bool = False
    """Came with a token that may answer questions."""
    name: str = "socket"
    """Who it is, for the record. It is no secret."""
    token_id: str | None = None
    """A digest of the token that it came with, or that opened its hand-off."""
    offered: tuple[str, ...] | None = None
    """If it acts for a model, the globs that the model was offered. They narrow `tools` for its calls."""
    owner: str | None = None
    """The person on whose behalf it acts. What it makes is theirs."""
    owner_fixed: bool = False
    """Its token, its ticket or the gateway has settled `owner`, even as None. No session can change it."""
    session: str | None = None
    """The session for which `owner` has been looked up."""
    for_model: bool = False
    """What it reads goes to a model, so it sees owned data only on behalf of that owner."""
    workspace: Workspace | None = None
    """Its project. Only the socket can name one, and a run or a ticket keeps that of its starter."""
    methods: frozenset[str] | None = None
    """If it is the dashboard's page, the only methods that it may call."""

    @property
    def workspace_folder(self) -> str | None:
        return self.workspace[0] if self.workspace else None

    @property
    def fixed_owner(self) -> str | None:
        """The owner to whose data it is confined."""
        return self.owner if self.owner_fixed else None

    @property
    def may_approve(self) -> bool:
        return self.ticket is None and (self.admin or self.approve)

    @property
    def handoff(self) -> str | None:
        """The hand-off whose ticket it holds. What it makes is marked with this, and is all it may read."""
        return self.ticket.handoff if self.ticket else None

    def within(self, namespace: str | None) -> Caller:
        """The same caller in that namespace. Raises `Denied` if a token has fixed another."""
        if namespace is None or namespace == self.namespace:
            return self
        if self.confined:
            raise Denied(f"This token is for the namespace '{self.namespace}'. Leave `namespace` out.")
        if not 0 < len(namespace) <= 256 or not namespace.isprintable():
            raise InvalidRequest("A namespace is 1 to 256 printable characters.")
        return replace(self, namespace=namespace)

    def in_workspace(self, workspace: Workspace | None) -> Caller:
        return replace(self, workspace=workspace)

    def in_session(self, session: str | None, owner: str | None) -> Caller:
        """The same caller, on behalf of that session and its owner."""
        return replace(self, session=session, owner=owner)

    def at_gateway(self, owner: str | None = None) -> Caller:
        """A client of the gateway has the owner that it connected with, whichever session it names."""
        return replace(self, owner=self.owner or owner, owner_fixed=True)

    def may_use(self, full_name: str) -> bool:
        return self.tools is None or matches(full_name, self.tools)

    def may_call(self, full_name: str) -> bool:
        """As `may_use`, but also the tools that give nothing beyond the caller's own grant."""
        return self.tools is None or full_name in CONDUITS or matches(full_name, self.tools)

    def may_use_server(self, server: str) -> bool:
        """Whether the grant covers all that the server has or may come to have, as `server__*` does."""
        return self.tools is None or any(g.endswith("*") and matches(f"{server}__", (g,)) for g in self.tools)

    def covers(self, globs: tuple[str, ...]) -> bool:
        """Whether this grant is certainly as wide as that one."""
        if self.tools is None or "*" in self.tools:
            return True
        return all(each in self.tools or self._covers_name(each) for each in globs)

    def _covers_name(self, pattern: str) -> bool:
        name = _ESCAPED.sub(r"\1", pattern)
        return glob.escape(name) == pattern and self.may_use(name)

"""Who may do what. Every door, and every part that loads something for a caller, asks here. No I/O.

A caller is settled once, when it is authenticated. Each method then declares a `Scope`, in `api/table.py` or
in the gateway's table. What a request only names, such as a run or a handle, is judged once it is loaded.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from warmline.base.caller import CONDUITS, RECALL, Caller, Ticket
from warmline.base.errors import Denied
from warmline.base.values import matches


class Scope(Enum):
    """What a method reaches, and so who may call it. Each value is its row in the reference page."""

    SOCKET = "only for the socket"
    ADMIN = "only for admin"
    APPROVER = "only for the socket, and tokens with `admin` or `approve`"
    NAMESPACE = "only for callers without a ticket"
    SESSION = "for any caller; a ticket must name its own `session`"
    CALLS = "for any caller, within its grant; a ticket's calls are made in its own `session`"
    GRANT = "for any caller, within its grant"
    MADE = "for any caller; a ticket reaches only what it made or was given"
    CREDENTIAL = "for any caller, since it brings a credential of its own"


WITH_SESSION = frozenset({Scope.SESSION, Scope.CALLS})
"""The scopes whose methods have the parameter `session`."""
FOR_TICKETS = WITH_SESSION | {Scope.GRANT, Scope.MADE, Scope.CREDENTIAL}
_PRIVILEGED = (Scope.SOCKET, Scope.ADMIN, Scope.APPROVER)


# Requests


def check_caller(method: str, scope: Scope, caller: Caller) -> None:
    """Raises `Denied` unless the caller may call the method at all."""
    if caller.methods is not None and method not in caller.methods:
        raise Denied(f"The dashboard's token may not call {method}. Use the socket, or one of http.tokens.")
    if caller.ticket:
        allowed = scope in FOR_TICKETS
        if allowed and scope is not Scope.CREDENTIAL:
            caller.ticket.check()
    elif scope not in _PRIVILEGED:
        return
    elif scope is Scope.SOCKET:
        allowed = caller.on_socket
    elif scope is Scope.ADMIN:
        allowed = caller.admin
    else:
        allowed = caller.may_approve
    if not allowed:
        raise Denied(f"{method} is {scope.value}.")


def check_session(scope: Scope, caller: Caller, named: str | None) -> None:
    """Raises `Denied` if a ticket names a session that is not its own."""
    ticket = caller.ticket
    if ticket is None or named == ticket.session:
        return
    # Under any other scope, to name no session is to mean the whole namespace.
    if named is not None or scope is not Scope.CALLS:
        raise Denied(f"A ticket reaches only its own session, '{ticket.session}'.")


def check_parameter(caller: Caller, parameter: str, tool: str) -> None:
    """For a parameter that does what the tool does. Raises `Denied` for a ticket that lacks the tool."""
    if caller.ticket and not caller.may_use(tool):
        raise Denied(
            f"This ticket may not use `{parameter}`. Open the hand-off with {tool} among its `tools`."
        )


def session_of(caller: Caller, named: str | None) -> str | None:
    """The session in which a server is asked. A ticket has no other than its own."""
    if caller.ticket:
        return caller.ticket.session
    return named


def may_be_notified(caller: Caller) -> bool:
    """What a ticket was watching ends with it."""
    return caller.ticket is None or caller.ticket.why_invalid() is None


def may_issue(token: Caller, holder: Caller) -> bool:
    """Whether the token, as it is now, could open a hand-off that grants what the holder of a ticket has."""
    in_reach = not token.confined or token.namespace == holder.namespace
    in_reach = in_reach and may_reach_owner(token, holder.owner)
    return in_reach and holder.tools is not None and token.covers(holder.tools)


# Owners


@dataclass(frozen=True, slots=True)
class Visibility:
    """A part of a namespace's memory. Where one is optional, None is the whole."""

    owner: str | None
    shared_facts: bool = True
    """Whether it has the facts that have no owner."""
    session: str | None = None
    """The one session with no owner whose messages it has."""

    def has_fact(self, owner: str | None) -> bool:
        if owner is None:
            return self.shared_facts
        return owner == self.owner

    def has_messages(self, session: str, owner: str | None) -> bool:
        return owner == self.owner and (owner is not None or session == self.session)


def visibility(caller: Caller, only_owner: str | None = None) -> Visibility | None:
    """What the caller sees of memory, or of it what that owner has. Raises `Denied`."""
    if only_owner is not None:
        return Visibility(owner_for(caller, only_owner), shared_facts=False)
    if caller.owner_fixed or caller.for_model:
        return Visibility(caller.owner, session=caller.session)
    return None


def owner_for(caller: Caller, named: str | None) -> str | None:
    """The owner that a request is about. Raises `Denied` if it names one that the caller cannot act for."""
    if named is None:
        return caller.owner
    if not may_reach_owner(caller, named):
        raise Denied(f"This connection acts for {_whom(caller)}. Leave `owner` out.")
    return named


def may_reach_owner(caller: Caller, owner: str | None) -> bool:
    """Whether it may use a session, a run, a call or a question that has that owner, or none."""
    return not caller.owner_fixed or caller.owner == owner


def check_session_owner(caller: Caller, session: str, owner: str | None) -> None:
    if not may_reach_owner(caller, owner):
        raise Denied(
            f"This connection acts for {_whom(caller)}, and the session '{session[:256]}' does not. "
            "Name another session, or connect with that session's owner."
        )


def may_read_messages(caller: Caller, session: str, owner: str | None) -> bool:
    """Through a handle. A program that calls a tool outside any session speaks for no other session."""
    if owner is None and caller.session is None and not caller.owner_fixed:
        return True
    visible = visibility(caller)
    return visible is None or visible.has_messages(session, owner)


def may_use_namespace_state(caller: Caller) -> bool:
    """It is common to all owners, and may be hidden. One owner gets only what a model is shown of it."""
    return caller.fixed_owner is None


def _whom(caller: Caller) -> str:
    if caller.owner is None:
        return "no owner"
    return f"the owner '{caller.owner}'"


# Tools, and what else servers have


def check_tool(caller: Caller, full_name: str, shown_as: str) -> None:
    """Raises `Denied` unless the grant covers a call of the tool."""
    if not caller.may_call(full_name):
        raise Denied(
            f"Your grant does not cover the tool '{shown_as[:200]}'. Use a token whose `tools` include it."
        )


def is_offered(caller: Caller, full_name: str, shown_as: str) -> bool:
    """Whether the tool is among those that the caller's model was offered, by either of its names."""
    offered = caller.offered
    return offered is None or matches(full_name, offered) or matches(shown_as, offered)


def check_offered(caller: Caller, full_name: str, shown_as: str) -> None:
    """Raises `Denied`. The tools that give nothing beyond the offer need not be in it."""
    if not (is_offered(caller, full_name, shown_as) or full_name in CONDUITS):
        raise Denied(
            f"The tool '{shown_as[:200]}' was not offered, so it was not called. Use one of those offered."
        )


def may_read_entities(caller: Caller) -> bool:
    """Whether it sees memory as the gateway's resources."""
    return caller.may_use(RECALL)


def may_read_shared_state(caller: Caller) -> bool:
    """A ticket has what its brief gave it of the namespace's state, and no more."""
    return caller.ticket is None


# What callers have made. `made_by` is the hand-off whose ticket made it, if any did.


def may_reach(caller: Caller, made_by: str | None, owner: str | None) -> bool:
    return caller.handoff in (None, made_by) and may_reach_owner(caller, owner)


def may_reach_run(
    caller: Caller, made_by: str | None, owner: str | None, tools: Iterable[str], reach: tuple[str, ...]
) -> bool:
    """`tools` are those that its plan names, and `reach` the globs of those that it may call through them."""
    return may_reach(caller, made_by, owner) and all(map(caller.may_call, tools)) and caller.covers(reach)


def may_see_question(caller: Caller, made_by: str | None, owner: str | None, tool: str) -> bool:
    """A token that only approves needs no tools of its own."""
    return may_reach(caller, made_by, owner) and (caller.may_approve or caller.may_call(tool))


def may_see_call(caller: Caller, owner: str | None, tool: str) -> bool:
    """In the call log. The arguments of a plan, or of a search, may be about any tool."""
    if not may_reach_owner(caller, owner):
        return False
    if tool in CONDUITS:
        return caller.covers(("*",))
    return caller.may_use(tool)


def ticket_has_handle(ticket: Ticket, handle: str) -> bool:
    """If not, it may still read a result that is marked as made for its ticket."""
    return handle in ticket.handles or handle.startswith(f"m_{ticket.session_uid}_")

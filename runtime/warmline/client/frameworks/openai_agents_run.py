"""What Warmline notes on a run of the OpenAI Agents SDK: an id, and the session that it runs in.

Each is an entry among the run's approvals, which a `RunState` keeps and no model sees. The entry is empty
and names no tool, so it approves nothing.
"""

from __future__ import annotations

import os
from typing import Any

from agents import RunContextWrapper

_RUN = "warmline-run:"
_SESSION = "warmline-session:"
_SHARED_SESSION = "_warmline_session"
"""An attribute of a run's `usage`, the one object that an agent run as a tool shares with its caller."""


def ensure_run_id(context: RunContextWrapper[Any]) -> None:
    if run_id(context) is None:
        _add_entry(context, _RUN + os.urandom(16).hex())


def run_id(context: object) -> str | None:
    return _find_entry(context, _RUN)


def note_session(context: RunContextWrapper[Any], session: str) -> None:
    shared = vars(context.usage)
    if earlier := _find_entry(context, _SESSION):
        del context._approvals[earlier]
        if shared.get(_SHARED_SESSION) == earlier.removeprefix(_SESSION):
            del shared[_SHARED_SESSION]
    _add_entry(context, _SESSION + session)
    # A caller's note stays: it must not become that of an agent which it ran with another session.
    shared.setdefault(_SHARED_SESSION, session)


def session_of(context: object) -> str | None:
    """The run's own session, or else that of the run which called it as a tool."""
    if entry := _find_entry(context, _SESSION):
        return entry.removeprefix(_SESSION)
    return getattr(getattr(context, "usage", None), _SHARED_SESSION, None)


def _add_entry(context: RunContextWrapper[Any], name: str) -> None:
    # An SDK without approvals has no `RunState` either.
    if hasattr(context, "_approvals"):
        context._get_or_create_approval_entry(name)


def _find_entry(context: object, prefix: str) -> str | None:
    for name in getattr(context, "_approvals", ()):
        if isinstance(name, str) and name.startswith(prefix):
            return name
    return None

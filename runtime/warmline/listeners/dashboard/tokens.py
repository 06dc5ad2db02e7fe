"""One-time codes, and the tokens that browsers get for them. No I/O; time is passed in."""

from __future__ import annotations

import hashlib
import secrets

from warmline.base.caller import Caller
from warmline.base.errors import Denied

CODE_TTL = 120
TOKEN_TTL = 12 * 3600
MAX_KEPT = 64
"""Of codes, and of tokens. One more ends the oldest."""

PAGE_METHODS = frozenset(
    {
        # The frame
        "hello",
        "namespaces.list",
        "status",
        # The inbox
        "questions.answer",
        "questions.get",
        "questions.list",
        # Calls
        "calls.get",
        "calls.list",
        "calls.undo",
        # Servers and tools
        "servers.finish_login",
        "servers.login",
        "tools.list",
        "tools.usage",
        # Runs
        "runs.cancel",
        "runs.get",
        "runs.list",
        "runs.preview",
        "runs.resume",
        "runs.rollback",
        # Sessions and memory
        "context.get",
        "context.transcript",
        "memory.history",
        "memory.list",
        "memory.recall",
        "sessions.list",
        "state.list",
    }
)
"""What the page's scripts call, and so all that its token may."""
PAGE = Caller(on_socket=False, name="dashboard", methods=PAGE_METHODS)


class DashboardTokens:
    """An address ends up in process lists and histories, so it holds only a code that is soon worthless."""

    def __init__(self) -> None:
        self._codes: dict[bytes, float] = {}
        self._tokens: dict[bytes, float] = {}

    def new_code(self, now: float) -> str:
        return _new_secret(self._codes, now + CODE_TTL)

    def redeem(self, code: str, now: float) -> str:
        """A token, once for each code. Raises `Denied`."""
        if self._codes.pop(_hash(code), now) <= now:
            raise Denied("This link was used already, or has expired. Run `warmline ui` for a new one.")
        return _new_secret(self._tokens, now + TOKEN_TTL)

    def is_valid(self, token: str, now: float) -> bool:
        return bool(self._tokens) and self._tokens.get(_hash(token), now) > now


def _new_secret(expiries: dict[bytes, float], expires: float) -> str:
    secret = secrets.token_urlsafe(24)
    expiries[_hash(secret)] = expires
    if len(expiries) > MAX_KEPT:
        del expiries[next(iter(expiries))]
    return secret


def _hash(secret: str) -> bytes:
    # Looked up by hash, so that the time taken says nothing of how much of a secret was guessed.
    return hashlib.sha256(secret.encode(errors="surrogatepass")).digest()

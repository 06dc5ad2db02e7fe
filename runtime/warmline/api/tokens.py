"""From a bearer token or a ticket to a caller."""

from __future__ import annotations

import hashlib
import hmac
import os
import secrets
from dataclasses import replace
from pathlib import Path

from warmline.base.caller import Caller, Ticket
from warmline.base.errors import Denied, Unavailable
from warmline.config.settings import Http
from warmline.handoff.handoffs import Handoffs
from warmline.handoff.records import read_ticket

ADMIN = Caller(on_socket=False, name="admin")
"""May choose any namespace, but not launch programs."""
NOBODY = Caller(
    "", (), admin=False, on_socket=False, confined=True, ticket=Ticket("", "", "", (), 0, finished=True)
)
"""May only say `hello`."""


class Authenticator:
    def __init__(self, handoffs: Handoffs) -> None:
        self.revision = 0
        """Changes whenever the tokens may have."""
        self._handoffs = handoffs
        self._callers: list[tuple[bytes, Caller]] = []

    def configure(self, http: Http | None, state_dir: Path) -> list[str]:
        """Accept these tokens and no others from now on. Returns them, so that they can be kept secret."""
        callers: dict[str, Caller] = {}
        if http and http.tokens is None and http.auth == "token":
            callers[_read_or_create_token(state_dir / "token")] = ADMIN
        if http and http.tokens:
            for number, entry in enumerate(http.tokens, 1):
                callers[entry.token] = Caller(
                    entry.namespace,
                    entry.tools,
                    entry.admin,
                    on_socket=False,
                    confined=True,
                    approve=entry.approve,
                    name=f"token {number}",
                    owner=entry.owner,
                    owner_fixed=entry.owner is not None,
                )
        self._callers = [
            (_hash(token), replace(caller, token_id=_token_id(token))) for token, caller in callers.items()
        ]
        self.revision += 1
        self._handoffs.set_tokens([caller for _, caller in self._callers])
        return list(callers)

    async def identify(self, credential: str) -> Caller:
        """The caller that a ticket or a token makes. Raises `Denied`."""
        return await self._handoffs.admit(credential) or self.identify_token(credential)

    def identify_token(self, token: str) -> Caller:
        """Raises `Denied`. The time taken says nothing of which token, or how much of one, was matched."""
        offered = _hash(token)
        found = [caller for known, caller in self._callers if hmac.compare_digest(known, offered)]
        if not found:
            raise Denied("That token is not valid. Use one of http.tokens, or the one in state_dir/token.")
        return found[0]


def is_ticket(credential: str) -> bool:
    """Whether it has the form of one. It may still not be valid."""
    return read_ticket(credential) is not None


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogatepass")).digest()


def _token_id(token: str) -> str:
    """It is stored with a hand-off, so it is not the digest by which the token is recognised."""
    return _hash(f"token id/{token}").hex()[:32]


def _read_or_create_token(path: Path) -> str:
    try:
        with open(
            path, "a+", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            file.seek(0)
            token = file.read().strip()
            if not token:
                token = secrets.token_urlsafe(32)
                file.write(token)
            return token
    except (OSError, ValueError) as error:
        raise Unavailable(
            f"Cannot keep a token in {path}: {error}. Remove it, or set http.tokens."
        ) from error

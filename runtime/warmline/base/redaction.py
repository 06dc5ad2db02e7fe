"""Keeping configured secrets out of logs and errors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from warmline.base import values


class Secrets:
    """Strings to hide. Those of a config are only ever added: an old token may still be valid somewhere."""

    def __init__(self, known: Iterable[str] = ()) -> None:
        self._known: list[str] = []
        self.as_json: list[bytes] = []
        """Each as it is spelled inside JSON text, longest first."""
        self.add(known)

    def add(self, secrets: Iterable[str]) -> None:
        # Longest first, so that hiding part of a secret cannot leave the rest of it showing.
        self._known = sorted({*self._known, *secrets} - {""}, key=len, reverse=True)
        # A lone surrogate, from a variable that is not UTF-8, can be in no JSON that Warmline holds.
        texts = (secret.encode(errors="replace").decode() for secret in self._known)
        self.as_json = [values.encode(text)[1:-1] for text in texts]

    def discard(self, secret: str) -> None:
        self._known = [known for known in self._known if known != secret]
        self.add(())

    def occur_in(self, json: bytes) -> bool:
        return any(secret in json for secret in self.as_json)

    def hide(self, text: str) -> str:
        for secret in self._known:
            text = text.replace(secret, "***")
        return text

    def hide_within(self, value: Any) -> Any:
        """A JSON value with the secrets hidden in each of its strings."""
        if isinstance(value, dict):
            return {self.hide(key): self.hide_within(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self.hide_within(member) for member in value]
        return self.hide(value) if isinstance(value, str) else value

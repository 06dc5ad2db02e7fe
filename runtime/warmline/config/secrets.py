"""Which strings of a config must never appear in a log or an error."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from urllib.parse import unquote, unquote_plus

from msgspec import Struct, structs

# Hiding anything shorter would blot out ordinary words and numbers.
_SHORTEST = 6
_SECRET_NAME = re.compile(
    r"token(?!izer|s)|keys?(?![a-z])|secret|passw|passphrase|credential|auth(?!or(?!i[sz]))|cookie|bearer"
    r"|[-_]pwd|(?<![a-z])(?:pass|pat|dsn)(?![a-z])",
    re.IGNORECASE,
)
_CREDENTIAL = re.compile(r"\b(?:bearer|basic)\s+(\S+)", re.IGNORECASE)
_USER = re.compile(r"://([^/:@\s]*)(?::([^/\s]*))?@")
_QUERY_VALUE = re.compile(r"[?&][^=&#?]*=([^&#]*)")
_ASSIGNMENT = re.compile(r"([\w-]+)[=:]\s*(.+)", re.DOTALL)


def find_secrets(section: object, variables: Mapping[str, str]) -> frozenset[str]:
    """The secrets in a bound section, and among the variables that were expanded into it."""
    found = (secret.strip() for secret in (*_within(section, ""), *_within(variables, "")))
    return frozenset(secret for secret in found if len(secret) >= _SHORTEST)


def all_secret(variables: Mapping[str, str]) -> frozenset[str]:
    """For an env file, where any value may be a secret. A server's output is cleaned line by line."""
    lines = (line.strip() for value in variables.values() for line in (value, *value.splitlines()))
    return find_secrets(variables, {}) | {line for line in lines if len(line) >= _SHORTEST}


def _within(value: object, name: str) -> Iterator[str]:
    if isinstance(value, Struct):
        for key, member in structs.asdict(value).items():
            yield from _in_setting(member, key)
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _within(member, key)
    elif isinstance(value, tuple):
        for member in value:
            yield from _within(member, name)
    elif isinstance(value, str):
        yield from _embedded(value)
        if _SECRET_NAME.search(name):
            yield value


def _in_setting(value: object, key: str) -> Iterator[str]:
    if key == "store" and isinstance(value, str):
        value = value.partition("?")[0]  # Its options are a prefix and paths.
    yield from _within(value, key)
    if key == "headers" and isinstance(value, dict):
        yield from value.values()
    elif key == "args" and isinstance(value, tuple):
        yield from _in_arguments(value)


def _in_arguments(args: Iterable[str]) -> Iterator[str]:
    for before, arg in pairwise(("", *args)):
        is_flag = before.startswith("-") and "=" not in before
        if is_flag and _SECRET_NAME.search(before) and not arg.startswith("--"):
            yield arg
        if (match := _ASSIGNMENT.fullmatch(arg)) and _SECRET_NAME.search(match[1]):
            yield match[2]


def _embedded(text: str) -> Iterator[str]:
    """What is secret under any name: the token after Bearer, and a URL's password and query."""
    yield from _CREDENTIAL.findall(text)
    for user, password in _USER.findall(text):
        # A user with no password is a token.
        yield from (password or user, unquote(password or user))
    if "://" in text:
        for value in _QUERY_VALUE.findall(text):
            yield from (value, unquote_plus(value))

"""Where an import puts the secrets that a client's file spells out, since a config gets committed."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from warmline.base.errors import BadFile
from warmline.base.values import Json, Object
from warmline.base.variables import expand
from warmline.base.workspace import VARIABLES
from warmline.config import env_file
from warmline.config.importing import config_file
from warmline.config.importing.variables import REFERENCE, escape, is_placeholder, placeholder, with_defaults
from warmline.config.secrets import find_secrets
from warmline.config.settings import Server

FOLDER = ".warmline-secrets"
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Moved:
    server: Object
    """With references in place of the secrets. It has yet to name their file."""
    variables: dict[str, str]

    def with_file(self, file: str) -> Object:
        if "env_file" in self.server:
            return self.server | {"env_file": [self.server["env_file"], file]}
        return self.server | {"env_file": file}

    def is_in(self, path: Path) -> bool:
        try:
            return env_file.read(path) == self.variables
        except BadFile:
            return False


def literal_secrets(server: Object) -> dict[str, list[str]]:
    """Those of a translated server, by the key that holds them."""
    parts: dict[str, object] = {
        "url": with_defaults(server.get("url", "")),
        "args": Server(args=tuple(map(with_defaults, server.get("args", ())))),
    }
    for key in ("env", "headers"):
        parts |= {f"{key}.{name}": {name: with_defaults(text)} for name, text in server.get(key, {}).items()}
    if secret := server.get("oauth", {}).get("client_secret"):
        parts["oauth.client_secret"] = {"client_secret": with_defaults(secret)}
    found = {
        key: [each for each in find_secrets(part, {}) if not is_placeholder(each)]
        for key, part in parts.items()
    }
    return {key: secrets for key, secrets in found.items() if secrets}


def move_secrets(server: Object) -> Moved:
    """One that is a variable's default stays, since variables do not nest."""
    moved = {key: value.copy() if isinstance(value, dict) else value for key, value in server.items()}
    variables: dict[str, str] = {}
    for key, secrets in literal_secrets(server).items():
        section, _, name = key.partition(".")
        if section == "env" and _NAME.fullmatch(name) and _is_literal(server["env"][name]):
            variables[name] = with_defaults(moved["env"].pop(name))
        elif name:
            moved[section][name] = _with_references(server[section][name], secrets, variables)
        elif key == "args":
            moved[key] = [_with_references(arg, secrets, variables) for arg in server[key]]
        else:
            moved[key] = _with_references(server[key], secrets, variables)
    return Moved({key: value for key, value in moved.items() if value}, variables)


def own_file(server: Object) -> str | None:
    """The file that an earlier import made for a server of the config."""
    files: Json = server.get("env_file")
    last = files[-1] if isinstance(files, list) and files else files
    return last if isinstance(last, str) and last.startswith(f"{FOLDER}/") else None


def file_names(server: str) -> Iterator[str]:
    yield f"{FOLDER}/{server}.env"
    for number in count(2):
        yield f"{FOLDER}/{server}.{number}.env"


def write(path: Path, variables: dict[str, str]) -> None:
    """For the user alone, in a folder that git ignores."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    (path.parent / ".gitignore").write_text("*\n")
    lines = [f'{name}="{_quoted(value)}"\n' for name, value in variables.items()]
    config_file.replace(path, "".join(lines).encode(), private=True)


def _quoted(value: str) -> str:
    return value.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}))


def _is_literal(written: str) -> bool:
    return escape(with_defaults(written)) == written


def _with_references(written: str, secrets: list[str], variables: dict[str, str]) -> str:
    """Adds to `variables` what the result refers to."""
    by_spelling = {escape(secret): secret for secret in sorted(secrets, key=lambda each: (-len(each), each))}
    added: dict[str, str] = {}

    def replace(match: re.Match[str]) -> str:
        if match[0] not in by_spelling:
            return match[0]
        name = f"IMPORTED_SECRET_{len(variables) + len(added) + 1}"
        added[name] = by_spelling[match[0]]
        return f"${{{name}:-{placeholder(name)}}}"

    result = re.sub("|".join([*map(re.escape, by_spelling), REFERENCE.pattern]), replace, written)
    if expand(result, None, VARIABLES | added) != expand(written, None, VARIABLES):
        return written  # A `$` stands right before the secret.
    variables |= added
    return result

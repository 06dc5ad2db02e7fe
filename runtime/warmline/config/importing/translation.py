"""One entry of a client's file, as a server of the config."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.values import Json, Object, as_text
from warmline.base.variables import expand
from warmline.config import env_file
from warmline.config.importing.clients import ClientEntry, ClientFile, Untranslatable
from warmline.config.importing.restrictions import TOOL_KEYS
from warmline.config.importing.variables import Variables, escape, is_placeholder, with_defaults
from warmline.config.load import parse_server
from warmline.config.secrets import find_secrets
from warmline.config.settings import Server

_URL_KEYS = ("url", "serverUrl")
_PROGRAM_KEYS = ("command", "args", "env", "envFile", "cwd")
_READ_ELSEWHERE = ("type", "transport", "disabled", "enabled", *TOOL_KEYS)
# Each type, and the transport that it forces. Clients fall back from HTTP to SSE, as we do by default.
_TYPES = {"stdio": None, "http": None, "streamablehttp": None, "sse": "sse", "ws": "ws", "websocket": "ws"}


@dataclass(frozen=True, slots=True)
class Translation:
    server: Object
    """As it is written in the config."""
    notes: list[str]
    secrets: list[str]
    """The keys that hold a literal secret."""
    prompts: dict[str, str]
    """The id of the input that each of these environment variables stands for."""


def translate(entry: ClientEntry, client: ClientFile, folder: Path) -> Translation:
    """The entry for a config in `folder`, valid now and with no variable set. Raises Untranslatable."""
    if not isinstance(entry.value, dict):
        raise Untranslatable('This is not an object. Write {"command": ...} or {"url": ...}.')
    translator = _Translator(entry, client, folder)
    server = {key: value for key, value in translator.server().items() if value}
    _check(server, folder)
    secrets = list(dict.fromkeys([*_secret_keys(server), *translator.copied]))
    return Translation(server, list(translator.notes()), secrets, translator.variables.prompts)


class _Translator:
    def __init__(self, entry: ClientEntry, client: ClientFile, folder: Path) -> None:
        self._entry = entry
        self._document = client.document
        self._folder = folder
        self._given: Object = {key: value for key, value in entry.value.items() if value not in (None, "")}
        self._url_key = next((key for key in _URL_KEYS if key in self._given), None)
        self._type = str(self._given.get("type") or self._given.get("transport") or "")
        self.variables = Variables(entry.workspace or folder, client.inputs)
        self.copied: list[str] = []

    def server(self) -> Object:
        kind = re.sub("[-_]", "", self._type.lower())
        if kind and kind not in _TYPES:
            raise Untranslatable("Its type is not supported. Use stdio, http, sse or ws.")
        if "command" in self._given and (kind == "stdio" or not (kind and self._url_key)):
            self._url_key = None
            return self._program()
        if not self._url_key:
            raise Untranslatable("Nothing says how to reach it. Give it a command or a url.")
        return {
            "url": self._value(self._url_key, key="url").strip(),
            "transport": _TYPES.get(kind),
            "headers": self._mapping("headers"),
        }

    def notes(self) -> Iterator[str]:
        carried = [*_READ_ELSEWHERE]
        if self._url_key:
            carried += [self._url_key, "headers"]
        else:
            carried += _PROGRAM_KEYS
        lost = [key for key, value in self._given.items() if key not in carried and value not in ([], {})]
        if lost:
            yield f"Not carried over: {', '.join(lost)}."
        if self.copied:
            yield "The values of its envFile were copied, so later changes to that file are not seen."
        if self.variables.used_workspace and self._entry.workspace is None:
            yield f"Its file belongs to no project, so {self._folder} was taken as the workspace."
        for name in self.variables.required:
            if name in self.variables.prompts:
                yield f"Warmline cannot ask for the input {self.variables.prompts[name]!r}. It reads {name}."
            if not os.environ.get(name):
                yield f"{name} is not set. This server needs it where the daemon starts; the others do not."

    def _program(self) -> Object:
        env = self._mapping("env")
        # Programs such as mcp-remote fill in `${NAME}` from the `env` that they are given.
        own = [name for name, value in env.items() if with_defaults(value) == value]
        command, *args = self._command()
        args += [self._value("args", index, keep=own) for index in range(len(self._collection("args", list)))]
        workspace = escape(str(self.variables.workspace))
        cwd = workspace
        if "cwd" in self._given:
            cwd = self._resolve_path(self._value("cwd"), workspace)
        if "/" in command:
            command = self._relative_to_config(self._resolve_path(command, cwd))
        server = {"command": command, "args": args, "env": self._env_file(workspace, env) | env}
        if cwd != escape(str(self._folder)):
            server["cwd"] = self._relative_to_config(cwd)
        return server

    def _command(self) -> list[str]:
        text = self._text("command").strip()
        words = [text]
        # Cursor takes a whole command line. A path with a space in it is told by its slash.
        if re.match(r"[\w.-]+ ", text) and not (self.variables.workspace / text).exists():
            with suppress(ValueError):
                words = shlex.split(text)
        return [self.variables.translate(word, "command") for word in words]

    def _env_file(self, workspace: str, env: dict[str, str]) -> dict[str, str]:
        if "envFile" not in self._given:
            return {}
        path = Path(expand(self._resolve_path(self._value("envFile"), workspace))).expanduser()
        try:
            found = env_file.read(path)
        except BadFile as error:
            raise Untranslatable(f"envFile: {error.message}") from error
        self.copied = [f"env.{name}" for name in found if name not in env]
        return {name: escape(value) for name, value in found.items()}

    def _resolve_path(self, path: str, start: str) -> str:
        """Where the client would have found that path. A leading variable is taken to be absolute."""
        if not path.startswith(("/", "~", "${")):
            self.variables.used_workspace = True
            path = os.path.join(start, path)
        return path if "${" in path else os.path.normpath(path)

    def _relative_to_config(self, path: str) -> str:
        """A path under the config's folder is written from there, so that the two can move together."""
        inside = escape(os.path.join(self._folder, ""))
        if path.startswith(inside):
            return "./" + path.removeprefix(inside)
        return path

    def _mapping(self, key: str) -> dict[str, str]:
        # Null takes a variable away, and a server is given next to none to begin with.
        names = [name for name, value in self._collection(key, dict).items() if value is not None]
        return {name: self._value(key, name) for name in names}

    def _collection(self, key: str, kind: type) -> Json:
        value = self._given.get(key) or kind()
        if not isinstance(value, kind):
            example = '["--flag", "value"]' if kind is list else '{"NAME": "value"}'
            raise Untranslatable(f"Its {key} has the wrong shape. Write it like {example}.")
        return value

    def _value(self, *path: str | int, key: str = "", keep: list[str] | None = None) -> str:
        return self.variables.translate(self._text(*path), key or str(path[0]), keep or ())

    def _text(self, *path: str | int) -> str:
        value: Json = self._given
        for step in path:
            value = value[step]
        if isinstance(value, str):
            return value
        if not isinstance(value, (int, float)):
            raise Untranslatable(f"Its {'.'.join(map(str, path))} is not text. Write it in quotes.")
        return self._document.source_map.spellings.get((*self._entry.key_path, *path)) or as_text(value)


def _check(server: Object, folder: Path) -> None:
    unset = _each_text(server, lambda text: escape(with_defaults(text)))
    try:
        parse_server("imported", server, folder)
        parse_server("imported", unset, folder)
    except InvalidRequest as error:
        problems = error.message.replace("servers.imported.", "").replace("\n", " ")
        if unset != server:
            problems += " If a variable is the cause, give it a default: ${PORT:-8080}."
        raise Untranslatable(problems) from None


def _each_text(value: Json, change: Callable[[str], str]) -> Json:
    if isinstance(value, dict):
        return {key: _each_text(member, change) for key, member in value.items()}
    if isinstance(value, list):
        return [change(item) for item in value]
    return change(value)


def _secret_keys(server: Object) -> Iterator[str]:
    literal = _each_text(server, with_defaults)
    parts: dict[str, object] = {
        "url": literal.get("url"),
        "args": Server(args=tuple(literal.get("args", ()))),
    }
    for key in ("env", "headers"):
        parts |= {f"{key}.{name}": {name: value} for name, value in literal.get(key, {}).items()}
    for key, part in parts.items():
        if not all(is_placeholder(secret) for secret in find_secrets(part, {})):
            yield key

"""One entry of a client's file, as a server of the config.

`serverUrl` and `httpUrl` become `url`, `envFile` becomes `env_file`, and a `type` of `sse` or `ws` becomes
`transport`. A whole command line in `command` is split, and `cwd` is by default the project. Variables that
`docker run -e` or Codex's `env_vars`, `env_http_headers` and `bearer_token_env_var` pass on become
references. A note names any key that is not carried over.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.values import LONGEST_DURATION, Json, Object, as_text
from warmline.base.variables import expand
from warmline.config import env_file
from warmline.config.importing import docker
from warmline.config.importing.clients import ClientEntry, ClientFile, Untranslatable
from warmline.config.importing.restrictions import TOOL_KEYS
from warmline.config.importing.variables import WORKSPACE, Variables, escape, names_workspace, with_defaults
from warmline.config.load import parse_server
from warmline.config.protected import is_script
from warmline.config.servers import is_redirect_uri, may_use_oauth
from warmline.config.settings import Server

_URL_KEYS = ("httpUrl", "url", "serverUrl")
_REMOTE_KEYS = ("headers", "http_headers", "env_http_headers", "bearer_token", "bearer_token_env_var")
_OAUTH_SECTIONS = ("oauth", "auth")
# The config's key for each of the clients', in lower case and without underscores.
_OAUTH_KEYS = {
    "clientid": "client_id",
    "clientsecret": "client_secret",
    "scope": "scopes",
    "scopes": "scopes",
    "redirecturi": "redirect_uri",
    "callbackport": "port",
}
_GEMINI_REDIRECT = "http://localhost:7777/oauth/callback"
_PROGRAM_KEYS = ("command", "args", "env", "env_vars", "envFile", "cwd")
# For each client, its keys for a timeout, and the seconds in their unit.
_START_TIMEOUTS = {"codex": {"startup_timeout_sec": 1, "startup_timeout_ms": 0.001}}
_CALL_TIMEOUTS = {"codex": {"tool_timeout_sec": 1.0}, "gemini": {"timeout": 0.001}}
_THIS_FOLDER = re.compile(r"(--[\w-]+=)?\./?")
_RELATIVE = re.compile(r"(--[\w-]+=)?\.\.?(/.*)?")
_READ_ELSEWHERE = ("type", "transport", "disabled", "enabled", *TOOL_KEYS)
# Each type, and the transport that it forces. Clients fall back from HTTP to SSE, as we do by default.
_TYPES = {"stdio": None, "http": None, "streamablehttp": None, "sse": "sse", "ws": "ws", "websocket": "ws"}


@dataclass(frozen=True, slots=True)
class Translation:
    server: Object
    """As it is written in the config."""
    notes: list[str]
    timeout: float | None
    """The seconds that the client allows a call."""
    needed: list[str]
    """The environment variables that it reads, and that have no default."""
    prompts: dict[str, str]
    """The id of the input that each of these environment variables stands for."""


def translate(entry: ClientEntry, client: ClientFile, folder: Path) -> Translation:
    """The entry for a config in `folder`, valid now and with no variable set. Raises Untranslatable."""
    if not isinstance(entry.value, dict):
        raise Untranslatable('This is not an object. Write {"command": ...} or {"url": ...}.')
    translator = _Translator(entry, client, folder)
    server = {key: value for key, value in translator.server().items() if value}
    _check(server, folder)
    variables = translator.variables
    notes = list(translator.notes(server))
    timeout = translator.seconds(_CALL_TIMEOUTS.get(client.kind, {}))
    return Translation(server, notes, timeout, list(variables.required), variables.prompts)


class _Translator:
    def __init__(self, entry: ClientEntry, client: ClientFile, folder: Path) -> None:
        self._entry = entry
        self._document = client.document
        self._kind = client.kind
        self._folder = folder
        self._given: Object = {key: value for key, value in entry.value.items() if value not in (None, "")}
        self._url_key = next((key for key in _URL_KEYS if key in self._given), None)
        self._type = str(self._given.get("type") or self._given.get("transport") or "")
        self._start = escape(str(entry.workspace or folder))
        """Where the client's relative paths start."""
        if entry.workspace is None and client.kind != "desktop":
            self._start = WORKSPACE
        self._missing_env_file: Path | None = None
        self._oauth_keys_read: list[str] = []
        self._oauth_notes: list[str] = []
        self._oauth_lost: list[str] = []
        self.variables = Variables(client)

    def server(self) -> Object:
        server = self._connection()
        if _uses_workspace(server):
            server["isolate"] = "workspace"
            if server.get("cwd") == WORKSPACE:
                del server["cwd"]
        elif server.get("cwd") == ".":
            del server["cwd"]
        if start_timeout := self.seconds(_START_TIMEOUTS.get(self._kind, {})):
            server["start_timeout"] = f"{start_timeout:g}s"
        return server

    def seconds(self, units: Mapping[str, float]) -> float | None:
        for key, unit in units.items():
            if key not in self._given:
                continue
            if (
                type(self._given[key]) not in (int, float)
                or not 0 < self._given[key] * unit <= LONGEST_DURATION
            ):
                raise Untranslatable(f"Its {key} is not a number above 0 that a timeout can be. Correct it.")
            return float(self._given[key] * unit)
        return None

    def _connection(self) -> Object:
        kind = re.sub("[-_]", "", self._type.lower())
        if kind and kind not in _TYPES:
            raise Untranslatable("Its type is not supported. Use stdio, http, sse or ws.")
        if "command" in self._given and (kind == "stdio" or not (kind and self._url_key)):
            self._url_key = None
            return self._program()
        if not self._url_key:
            raise Untranslatable("Nothing says how to reach it. Give it a command or a url.")
        server: Object = {
            "url": self._value(self._url_key, key="url").strip(),
            "transport": _TYPES.get(kind),
            "headers": self._headers(),
        }
        # The config's own credentials take the place of a login.
        if may_use_oauth(Server(url=with_defaults(server["url"]), headers=server["headers"])):
            server["oauth"] = self._oauth()
        return server

    def _oauth(self) -> Object:
        found = self._oauth_settings()
        if port := found.pop("port", None):
            found.setdefault("redirect_uri", f"http://localhost:{port}/callback")
        if "client_id" in found and self._kind == "gemini":
            found.setdefault("redirect_uri", _GEMINI_REDIRECT)
        if "redirect_uri" in found and not is_redirect_uri(with_defaults(found["redirect_uri"])):
            del found["redirect_uri"]
            self._oauth_notes.append("Its redirect address is not one that Warmline can listen at.")
        if "client_id" in found and "redirect_uri" not in found:
            self._oauth_notes.append("Allow its client to redirect to http://127.0.0.1:7421/callback.")
        if "client_secret" in found:
            found["grant"] = "authorization_code"  # The client acted as a person, and not as itself.
        if found:
            self._oauth_notes.append("The client's login stays with the client. Run `warmline login` for it.")
        return found

    def _oauth_settings(self) -> Object:
        found: Object = {}
        if "scopes" in self._given:  # Codex has them beside the url.
            self._oauth_keys_read.append("scopes")
            found["scopes"] = self._scopes("scopes")
        for section in _OAUTH_SECTIONS:
            settings = self._given.get(section)
            if not isinstance(settings, dict) or settings.get("enabled") is False:
                continue
            self._oauth_keys_read.append(section)
            for key, value in settings.items():
                if key == "enabled" or value in (None, "", []):
                    continue
                ours = _OAUTH_KEYS.get(key.replace("_", "").lower())
                if ours == "scopes":
                    found[ours] = self._scopes(section, key)
                elif ours:
                    found[ours] = self._value(section, key)
                else:
                    self._oauth_lost.append(f"{section}.{key}")
        return {key: value for key, value in found.items() if value}

    def _scopes(self, *path: str) -> list[str]:
        """From a list, or from one text with spaces between them."""
        written = self._at(*path)
        if isinstance(written, list):
            return [self._value(*path, index) for index in range(len(written))]
        return re.findall(r"(?:\$\{[^}]*\}|\S)+", self._value(*path))

    def notes(self, server: Object) -> Iterator[str]:
        carried = [
            *_READ_ELSEWHERE,
            *_START_TIMEOUTS.get(self._kind, ()),
            *_CALL_TIMEOUTS.get(self._kind, ()),
        ]
        if self._url_key:
            carried += [self._url_key, *_REMOTE_KEYS, *self._oauth_keys_read]
        else:
            carried += _PROGRAM_KEYS
        lost = [key for key, value in self._given.items() if key not in carried and value not in ([], {})]
        lost += self._oauth_lost
        if lost:
            yield f"Not carried over: {', '.join(lost)}."
        yield from self._oauth_notes
        if "isolate" in server:
            yield "It follows the client's project, so it has `isolate: workspace`."
        if self._missing_env_file:
            yield f"Its envFile, {self._missing_env_file}, does not exist. The server needs it to start."
        for name in self.variables.required:
            if name in self.variables.prompts:
                yield f"Warmline cannot ask for the input {self.variables.prompts[name]!r}. It reads {name}."
            if not os.environ.get(name):
                yield f"{name} is not set. This server needs it where the daemon starts; the others do not."

    def _headers(self) -> dict[str, str]:
        headers = self._mapping("headers") | self._mapping("http_headers")
        for header, name in self._collection("env_http_headers", dict).items():
            headers[header] = self.variables.reference(name, "env_http_headers")
        if "bearer_token" in self._given:
            headers["Authorization"] = f"Bearer {self._value('bearer_token')}"
        if name := self._given.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {self.variables.reference(name, 'bearer_token_env_var')}"
        return headers

    def _program(self) -> Object:
        env = self._mapping("env")
        # Programs such as mcp-remote fill in `${NAME}` from the `env` that they are given.
        own = [name for name, value in env.items() if with_defaults(value) == value]
        command, *args = self._command()
        args += [self._value("args", index, keep=own) for index in range(len(self._collection("args", list)))]
        server: Object = {"command": command, "args": args, "env": env}
        in_file: dict[str, str] = {}
        if "envFile" in self._given:
            file = self._resolve_path(self._value("envFile"), self._start)
            server["env_file"] = self._relative_to_config(file)
            in_file = self._read_env_file(file)
        for name in (*self._forwarded(), *docker.passed_variables(command, args)):
            if name not in env and name not in in_file and not self._missing_env_file:
                env[name] = self.variables.reference(name, "env")
        server["args"] = [self._in_own_project(arg) if is_script(arg) else arg for arg in args]
        server["command"] = self._in_own_project(command)
        cwd = self._cwd(server)
        if "/" in command:
            server["command"] = self._relative_to_config(self._resolve_path(server["command"], cwd))
        return server | {"cwd": self._relative_to_config(cwd)}

    def _forwarded(self) -> list[Json]:
        """The variables that Codex passes on from its own environment."""
        listed = self._collection("env_vars", list)
        return [str(each.get("name")) if isinstance(each, dict) else str(each) for each in listed]

    def _in_own_project(self, program: str) -> str:
        """A program that a project's file names is that project's. No other's file of that name is run."""
        if self._entry.workspace and program.startswith(f"{WORKSPACE}/"):
            return self._start + program.removeprefix(WORKSPACE)
        return program

    def _cwd(self, server: Object) -> str:
        """The workspace, if its entry says that it works on whichever project is open."""
        if "cwd" in self._given:
            return self._resolve_path(self._value("cwd"), self._start)
        command = server["command"]
        is_relative = "/" in command and not command.startswith(("/", "~", "${"))
        if project := self._entry.workspace:
            scripts = [arg for arg in server["args"] if is_script(arg) and not os.path.isabs(arg)]
            if is_relative or any(os.path.isfile(project / script) for script in scripts):
                return self._start
            follows = any(map(_THIS_FOLDER.fullmatch, server["args"]))
        else:
            has_relative_path = is_relative or any(map(_RELATIVE.fullmatch, server["args"]))
            follows = self._start == WORKSPACE and has_relative_path
        if follows or _uses_workspace(server):
            return WORKSPACE
        return escape(str(project or self._folder))

    def _command(self) -> list[str]:
        text = self._text("command").strip()
        words = [text]
        # Cursor takes a whole command line. A path with a space in it is told by its slash.
        if re.match(r"[\w.-]+ ", text) and not ((self._entry.workspace or self._folder) / text).exists():
            with suppress(ValueError):
                words = shlex.split(text)
        return [self.variables.translate(word, "command") for word in words]

    def _read_env_file(self, written: str) -> dict[str, str]:
        """As it is in the entry's own project."""
        project = self._entry.workspace or self._folder
        variables = os.environ | {"workspaceFolder": str(project), "workspaceFolderBasename": project.name}
        path = Path(os.path.expanduser(expand(written, None, variables)))
        if not os.path.exists(path):
            self._missing_env_file = path
            return {}
        try:
            return env_file.read(path)
        except BadFile as error:
            raise Untranslatable(f"envFile: {error.message}") from error

    def _resolve_path(self, path: str, start: str) -> str:
        """Where the client would have found that path. A leading variable is taken to be absolute."""
        if not path.startswith(("/", "~", "${")):
            path = os.path.join(start, path).replace("/./", "/").removesuffix("/.")
        return path if "${" in path else os.path.normpath(path)

    def _relative_to_config(self, path: str) -> str:
        """A path under the config's folder is written from there, so that the two can move together."""
        inside = escape(os.path.join(self._folder, ""))
        if path == escape(str(self._folder)):
            return "."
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

    def _at(self, *path: str | int) -> Json:
        value: Json = self._given
        for step in path:
            value = value[step]
        return value

    def _text(self, *path: str | int) -> str:
        value = self._at(*path)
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


def _uses_workspace(value: Json) -> bool:
    if isinstance(value, dict):
        return any(map(_uses_workspace, value.values()))
    if isinstance(value, list):
        return any(map(_uses_workspace, value))
    return isinstance(value, str) and names_workspace(value)

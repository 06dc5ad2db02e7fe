"""A config file, or one server or rule given over the wire, as checked and frozen settings."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from warmline.base.documents import KeyPath, ParsedDocument, read_document
from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.locate import MAX_CONFIG_SIZE, Place, find_config, place_of, private_place
from warmline.base.values import Json, Object
from warmline.config import listening, servers
from warmline.config.binding import Binding, Problem, describe
from warmline.config.expansion import Expansion
from warmline.config.globs import DeadGlob, dead_globs, dead_server_rules
from warmline.config.secrets import find_secrets
from warmline.config.settings import Config, PrivateRun, Rule, Server, Settings, Summarizer
from warmline.config.store_url import parse_store_url
from warmline.config.workspaces import is_unbound, with_variables

_MOST_PROBLEMS_SHOWN = 50


def load(
    config: str | os.PathLike[str] | None = None,
    private: PrivateRun | None = None,
    environment: Mapping[str, str] = os.environ,
) -> Config:
    """Find and read the config. Raises BadFile, which lists every problem with its file and line."""
    path = find_config(config)
    document = ParsedDocument(path, None)
    if os.path.exists(path):
        document = read_document(path, max_size=MAX_CONFIG_SIZE)
    base = private.base if private else path.parent
    binding = Binding(base, document.source_map.spellings)
    expansion = Expansion(binding)
    settings = _bind_settings(expansion.config(document.value, environment), binding)
    place = _place(document, binding)
    if settings is None or place is None or binding.problems:
        raise _bad_file(document, binding)
    settings = replace(
        settings,
        state_dir=place.state_dir,
        socket=place.socket,
        servers={
            name: servers.complete(server, base, expansion.of_server[name])
            for name, server in settings.servers.items()
        },
    )
    secrets = find_secrets(settings, expansion.used) | expansion.secrets
    if private:
        settings = _kept_private(settings, private_place(path, private.folder))
    return Config(
        path=path,
        settings=settings,
        private=private,
        secrets=secrets,
        environment=dict(environment),
        variables=expansion.variables,
        lines=document.source_map.lines,
    )


def _kept_private(settings: Settings, place: Place) -> Settings:
    http = settings.http and replace(settings.http, listen="127.0.0.1:0")
    return replace(settings, state_dir=place.state_dir, socket=place.socket, store=None, http=http)


def parse_server(
    name: str, value: Json, base: Path, variables: Mapping[str, str] = os.environ
) -> tuple[Server, frozenset[str]]:
    """A server as the config would give it, and its secrets. Raises InvalidRequest."""
    binding = Binding(base)
    path = ("servers", name)
    expansion = Expansion(binding)
    written = expansion.server(name, value, variables)
    server = binding.bind(Server, written, path)
    if server is not None:
        _check_server(name, server, written, binding)
        _report_unsafe(dead_server_rules(name, server), binding)
    _raise_problems(binding)
    assert server is not None
    secrets = find_secrets(server, expansion.used) | expansion.secrets
    return servers.complete(server, base, expansion.of_server[name]), secrets


def parse_rule(value: Json) -> Rule:
    """The policy in a tool's `_meta`. Raises InvalidRequest.

    Unknown keys are ignored, as the server may be newer than we are. Variables are never expanded,
    or a server could read the daemon's environment.
    """
    binding = Binding(ignore_unknown=True)
    rule = binding.bind(Rule, value) or Rule()
    _report(servers.check_rule(rule), (), binding)
    _raise_problems(binding)
    return rule


def warnings(config: Config) -> list[str]:
    """What a valid config names that this machine lacks. Launches nothing and connects to nothing."""
    return [
        f"{config.where('servers', name, key)}: {_redact(config.secrets, message)}"
        for name, server in config.settings.servers.items()
        for key, message in _missing(with_variables(server, {}, strict=False))
        if not is_unbound(message)
    ]


def describe_dead(config: Config, dead: Iterable[DeadGlob]) -> list[str]:
    """Each key's first problem, with its file and line, as `load` words those that it refuses."""
    found: dict[KeyPath, tuple[int, str]] = {}
    for each in dead:
        # A list of one glob may be written as a string, which has the line of its key.
        line = config.lines.get(each.key) or config.lines.get(each.key[:-1], 1)
        found.setdefault(each.key, (line, describe(each.key, _redact(config.secrets, each.message))))
    return [f"{config.path}:{line}: {text}" for line, text in sorted(found.values())]


def _bind_settings(written: Json, binding: Binding) -> Settings | None:
    if written is not None and not isinstance(written, dict):
        binding.report(
            (), "A config is a mapping. Write keys such as `servers:`, with a space after a colon."
        )
        return None
    # `_place` checks the real ones, so that a problem with either hides no other.
    given: Object = (written or {}) | {"state_dir": ".", "socket": "."}
    given |= {key: {} for key in ("http", "traces") if given.get(key, {}) is None}  # Presence turns these on.
    settings = binding.bind(Settings, given)
    if settings is None:
        return None
    if settings.http:
        _report(listening.check_http(settings.http), ("http",), binding)
        if settings.http.tokens:
            _report(_check_bare_token_keys(given["http"]["tokens"]), ("http", "tokens"), binding)
    _report(_check_store(settings), (), binding)
    _report(_check_summarizer(settings.context.summarizer), ("context", "summarizer"), binding)
    for glob, rule in settings.tools.items():
        _report(servers.check_rule(rule), ("tools", glob), binding)
    for name, server in settings.servers.items():
        _check_server(name, server, given["servers"][name], binding)
    if not binding.problems:  # A server that did not bind would seem to be missing.
        _report_unsafe(dead_globs(settings), binding)
    return settings


def _check_bare_token_keys(written: list[Object]) -> Iterator[Problem]:
    """A bare `tools:` would count as left out, and so allow every tool. So would a bare `owner:`."""
    for index, entry in enumerate(written):
        if "tools" in entry and entry["tools"] is None:
            yield (index, "tools"), "List some globs, or write [] for no tools."
        if "owner" in entry and entry["owner"] is None:
            yield (index, "owner"), "Name the owner, or remove the key to reach the whole namespace."


def _check_store(settings: Settings) -> Iterator[Problem]:
    try:
        if settings.store is not None:
            parse_store_url(settings.store)
    except InvalidRequest as error:
        yield ("store",), error.message
    if not 0.5 <= settings.lease <= 3600:
        yield ("lease",), "A lease lasts from 500ms to 1h. Write a duration such as 10s."


def _check_summarizer(summarizer: Summarizer) -> Iterator[Problem]:
    if summarizer.provider != "extractive" and not summarizer.model:
        yield ("provider",), f"`{summarizer.provider}` needs a `model`. Name one, or use `extractive`."
    if summarizer.base_url is not None and not summarizer.base_url.startswith(("http://", "https://")):
        yield ("base_url",), "This is not a URL. Write one such as http://127.0.0.1:11434/v1."
    if summarizer.provider == "bedrock" and summarizer.api_key:
        yield ("api_key",), "`bedrock` finds its credentials as boto3 does. Remove this key."


def _check_server(name: str, server: Server, written: Json, binding: Binding) -> None:
    _report(servers.check_name(name), ("servers", name), binding)
    _report(servers.check_server(server, written or {}), ("servers", name), binding)


def _report(problems: Iterable[Problem], parent: KeyPath, binding: Binding) -> None:
    for path, message in problems:
        binding.report((*parent, *path), message)


def _report_unsafe(dead: Iterable[DeadGlob], binding: Binding) -> None:
    for each in dead:
        if each.unsafe:
            binding.report(each.key, each.message)


def _place(document: ParsedDocument, binding: Binding) -> Place | None:
    if isinstance(document.value, dict):
        for key in ("state_dir", "socket"):
            if not isinstance(document.value.get(key), str | None):
                binding.report((key,), "Expected a path. Write one, in quotes if it looks like a number.")
    try:
        return place_of(document)
    except BadFile as error:
        binding.report((error.data["key"],), error.data["cause"])
        return None


def _raise_problems(binding: Binding) -> None:
    if binding.problems:
        raise InvalidRequest(_listing([describe(path, text) for path, text in binding.problems.items()]))


def _bad_file(document: ParsedDocument, binding: Binding) -> BadFile:
    found = sorted((document.line(path), describe(path, text)) for path, text in binding.problems.items())
    return BadFile(_listing([f"{document.path}:{line}: {text}" for line, text in found]))


def _listing(problems: list[str]) -> str:
    lines = problems[:_MOST_PROBLEMS_SHOWN]
    if len(problems) > len(lines):
        lines.append(f"... and {len(problems) - len(lines)} more.")
    return "\n".join(lines)


def _missing(server: Server) -> Iterator[tuple[str, str]]:
    if server.command and not shutil.which(server.command, path=server.env.get("PATH")):
        yield "command", _not_runnable(server.command)
    if server.python and os.path.isabs(server.python) and not os.path.exists(server.python):
        yield "python", f"{server.python} does not exist. Create it, or correct the path."
    if server.cwd and not os.path.isdir(server.cwd):
        yield "cwd", f"{server.cwd} is not a folder. Create it, or correct the path."
    if server.ca_file and not os.path.isfile(server.ca_file):
        yield "ca_file", f"{server.ca_file} is not a file. Correct the path."
    for key, paths in (("watch", server.watch), ("env_file", server.env_file)):
        for path in paths:
            if not os.path.exists(path):
                yield key, f"{path} does not exist. Create it, or correct the path."


def _not_runnable(command: str) -> str:
    if " " in command and not os.path.exists(command):
        # Not quoted, as the rest of a command line may hold a secret.
        return "No program has this name. Give only the program here, and its arguments in args."
    if "/" in command:
        return f"{command} is missing or not executable. Correct the path, or its mode."
    return f"'{command}' is not on PATH. Install it, or give its full path."


def _redact(secrets: frozenset[str], text: str) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text

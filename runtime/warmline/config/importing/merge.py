"""Importing a client's file: which of its servers join the config, and under what names."""

from __future__ import annotations

import json
import os
import re
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Literal

from warmline.base.documents import read_document
from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.locate import FILE_NAME, find_config
from warmline.base.values import Object, matches
from warmline.config.importing import config_file, names, secret_files
from warmline.config.importing.clients import ClientEntry, ClientFile, Untranslatable, read_client, snippet
from warmline.config.importing.restrictions import Restrictions
from warmline.config.importing.translation import Translation, translate
from warmline.config.load import load, parse_server
from warmline.config.settings import Http

_PROGRAM = ("url", "command", "args", "cwd")
_CONNECTION = (*_PROGRAM, "transport", "headers", "env", "env_file", "isolate")
_PACKAGE = re.compile(r"(?:.*/)?warmline(?:[\[@=<>~].*)?")
_LOOPBACK = ("localhost", "127.0.0.1", "[::1]")


@dataclass(frozen=True, slots=True)
class ImportOutcome:
    """What became of one entry. `skipped` is by design; `failed` is an entry that needs mending."""

    source: str
    line: int
    status: Literal["added", "present", "skipped", "failed"]
    name: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class ImportReport:
    """Holds no value of any server, so all of it may be printed."""

    config: Path
    written: bool
    servers: list[ImportOutcome]
    warnings: list[str]
    snippet: Object


def import_file(source: Path, config: Path | None = None, *, dry_run: bool = False) -> ImportReport:
    """Add the servers of a client's file to the config, which is made if need be. Launches nothing.

    Nothing that the config holds is changed. Raises BadFile, having written nothing, if either file is bad.
    """
    client = read_client(source)
    path = _target(config)
    if path.exists() and path.samefile(source):
        raise BadFile(f"{source}: This is the config itself. Name the file of an MCP client.")
    warnings = []
    with nullcontext() if dry_run else config_file.locked(path):
        merge = _Merge(client, path)
        outcomes = [merge.import_entry(entry) for entry in client.entries]
        if merge.has_secrets and path.exists() and path.stat().st_mode & 0o044:
            warnings.append(f"Other users can read {path}, secrets and all. Run chmod 600 on it.")
        if merge.added:
            data = config_file.with_servers(path, merge.added)
            if not dry_run:
                for file, variables in merge.secret_files.items():
                    secret_files.write(file, variables)
                config_file.replace(path, data, private=merge.has_secrets)
    written = bool(merge.added) and not dry_run
    return ImportReport(
        path, written, outcomes, warnings, snippet(client, path, merge.env, list(merge.needed))
    )


def _target(config: Path | None) -> Path:
    named = config or os.environ.get("WARMLINE_CONFIG")
    if not named and (found := find_config()).exists():
        return found
    return Path(os.path.realpath(os.path.expanduser(named or FILE_NAME)))


class _Merge:
    def __init__(self, client: ClientFile, path: Path) -> None:
        self._client = client
        self._folder = path.parent
        self._listen = Http().listen
        self._restrictions = Restrictions(client, path.parent)
        self._servers: Object = {}
        self._rules: Object = {}
        if path.exists():
            self._listen = (load(path).settings.http or Http()).listen
            written = read_document(path).value or {}
            self._servers = dict(written.get("servers") or {})
            self._rules = written.get("tools") or {}
        self.added: Object = {}
        self.secret_files: dict[Path, dict[str, str]] = {}
        self.needed: dict[str, None] = {}
        """The environment variables that the servers read, in order."""
        self.has_secrets = False
        self.env: dict[str, str] = {}
        """What the client should hand to `warmline mcp`, so that it goes on asking for its inputs."""

    def import_entry(self, entry: ClientEntry) -> ImportOutcome:
        where = entry.name, self._client.document.line(entry.key_path)
        if why := self._restrictions.why_disabled(entry):
            return ImportOutcome(*where, "skipped", notes=[why, *self._still_served(entry)])
        try:
            found = translate(entry, self._client, self._folder)
            if self._is_warmline(found.server):
                return ImportOutcome(*where, "skipped", notes=["It points at Warmline itself."])
            if name := self._find(found.server):
                self._require_rules(entry, name)
                outcome = ImportOutcome(*where, "present", name)
            else:
                name, notes = self._add(entry, found)
                outcome = ImportOutcome(*where, "added", name, notes)
        except Untranslatable as error:
            return ImportOutcome(*where, "failed", notes=[str(error)])
        self.env |= {variable: f"${{input:{id}}}" for variable, id in found.prompts.items()}
        self.needed |= dict.fromkeys(found.needed)
        return outcome

    def _find(self, server: Object) -> str | None:
        # As written, not as expanded: two accounts' tokens look alike while both are unset.
        moved = secret_files.move_secrets(server)
        for name, old in self._servers.items():
            if _same(old, server, _CONNECTION):
                return str(name)
            file = secret_files.own_file(old)
            if file and _same(old, moved.with_file(file), _CONNECTION) and self._holds(file, moved):
                return str(name)
        return None

    def _holds(self, file: str, moved: secret_files.Moved) -> bool:
        path = self._folder / file
        return self.secret_files.get(path) == moved.variables or moved.is_in(path)

    def _with_secret_file(self, name: str, moved: secret_files.Moved) -> Object:
        """A file that holds other secrets is never replaced."""
        for file in secret_files.file_names(name):
            if not os.path.lexists(self._folder / file) or self._holds(file, moved):
                break
        self.secret_files[self._folder / file] = moved.variables
        return moved.with_file(file)

    def _still_served(self, entry: ClientEntry) -> list[str]:
        with suppress(Untranslatable):
            if name := self._find(translate(entry, self._client, self._folder).server):
                return [f"The config has it as {name!r}, which was kept. Remove it there to turn it off."]
        return []

    def _rules_of(self, entry: ClientEntry, name: str) -> Object:
        """The rules that keep off what the client had off, for the server under that name."""
        rules = {}
        for glob, rule in self._restrictions.rules(entry).items():
            if glob.startswith((f"{name}__", f"mcp__{name}__")):
                glob = f"[{glob[0]}]{glob[1:]}"  # Or it would be refused as a full name.
            rules[glob] = rule
        try:
            parse_server(name, {"command": name, "tools": rules}, self._folder)
        except InvalidRequest as error:
            raise Untranslatable(error.message.replace("\n", " ")) from None
        return rules

    def _require_rules(self, entry: ClientEntry, name: str) -> None:
        """The config is never changed, so one that leaves on what the client has off is a failure."""
        wanted = self._rules_of(entry, name)
        for glob, rule in wanted.items():
            ruled = [each for full, each in self._rules.items() if matches(f"{name}__{glob}", (full,))]
            own = self._servers[name].get("tools") or {}
            ruled += [each for other, each in own.items() if matches(glob, (other,))]
            held = {key: value for each in ruled for key, value in (each or {}).items()}
            if held.get("deny") is not True and any(rule[key] and not held.get(key) for key in rule):
                raise Untranslatable(
                    f"The config has it as {name!r}, with tools on that the client restricts. "
                    f"Add this to its `tools`: {json.dumps(wanted)}"
                )

    def _add(self, entry: ClientEntry, found: Translation) -> tuple[str, list[str]]:
        notes = list(found.notes)
        moved = secret_files.move_secrets(found.server)
        for name in names.candidates(entry.name):
            if name not in self._servers:
                break
            if any(_same(self._servers[name], each, _PROGRAM) for each in (found.server, moved.server)):
                # Most likely imported before and then edited, say to take a secret out.
                raise Untranslatable(
                    f"The config has it as {name!r} with other settings, which were kept. "
                    "To have both, rename one of them."
                )
            notes.append(f"A different server is already called {name!r}.")
        server = moved.server
        if rules := self._rules_of(entry, name):
            notes.append(f"The client's limits on its tools became rules: {', '.join(rules)}.")
        if found.timeout:
            rules["*"] = rules.get("*", {}) | {"timeout": found.timeout}
        if moved.variables:
            server = self._with_secret_file(name, moved)
            notes.append(f"Its secrets go in {secret_files.own_file(server)}, which git ignores.")
        if rules:
            server = server | {"tools": rules}
        if left := secret_files.literal_secrets(server):
            self.has_secrets = True
            notes.append(
                f"The config gets a literal secret in {', '.join(left)}. "
                "Keep the file out of version control, or write ${VARIABLE} there."
            )
        self._servers[name] = self.added[name] = server
        return name, notes

    def _is_warmline(self, server: Object) -> bool:
        host, _, port = self._listen.rpartition(":")
        if "url" in server:
            address = re.sub(r"^\w+://|/.*", "", server["url"])
            return address in [f"{each}:{port}" for each in (host, *_LOOPBACK)]
        words = [server["command"], *server.get("args", ())]
        return any(_PACKAGE.fullmatch(word) and after == "mcp" for word, after in pairwise(words))


def _same(one: Object, other: Object, keys: tuple[str, ...]) -> bool:
    return all((one.get(key) or None) == (other.get(key) or None) for key in keys)

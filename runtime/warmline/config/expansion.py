"""A config's values with their variables filled in, from the environment and from its env files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from warmline.base import workspace
from warmline.base.documents import KeyPath
from warmline.base.errors import BadFile, InvalidRequest
from warmline.base.values import Json
from warmline.base.variables import expand
from warmline.config import env_file
from warmline.config.binding import Binding
from warmline.config.secrets import all_secret
from warmline.config.workspaces import DEFERRED_KEYS, defer, is_unbound


class Expansion:
    """Reports its problems to the binding. A server's env file beats the config's, and that the environment.

    Files come first since a daemon's environment is that of whichever client happened to start it.
    """

    def __init__(self, binding: Binding) -> None:
        self.used: dict[str, str] = {}
        """What each variable gave."""
        self.secrets: set[str] = set()
        """The values in the env files."""
        self.of_server: dict[str, dict[str, str]] = {}
        """The variables in each server's own env files."""
        self.variables: dict[str, str] = {}
        """All that the config as a whole may refer to."""
        self._binding = binding
        self._deferred: set[KeyPath] = set()
        """The keys whose variables wait for a project's env file."""

    def config(self, written: Json, environment: Mapping[str, str]) -> Json:
        self.variables = dict(environment)
        if not isinstance(written, dict):
            return written
        self.variables |= self._read(self._env_files(written, (), environment), ())
        return self._value(written, (), self.variables)

    def server(self, name: str, written: Json, variables: Mapping[str, str]) -> Json:
        if not isinstance(written, dict):
            return written
        path = ("servers", name)
        if written.get("isolate") == "workspace":
            variables = {**variables, **workspace.VARIABLES}
        files = self._env_files(written, path, variables)
        if any(map(is_unbound, files)):
            self._deferred.update((*path, key) for key in DEFERRED_KEYS)
        # A file that is missing stops only its own server, when that is opened.
        files = [file for file in files if os.path.exists(file)]
        self.of_server[name] = self._read(files, path)
        return self._members(written, path, {**variables, **self.of_server[name]})

    def _env_files(self, section: Json, parent: KeyPath, variables: Mapping[str, str]) -> list[Path]:
        if section.get("env_file") is None:
            return []
        path = (*parent, "env_file")
        written = self._value(section["env_file"], path, variables)
        return list(self._binding.bind(tuple[Path, ...], written, path) or ())

    def _read(self, files: list[Path], parent: KeyPath) -> dict[str, str]:
        try:
            found = env_file.read_all(files)
        except BadFile as error:
            self._binding.report((*parent, "env_file"), error.message)
            return {}
        self.secrets |= all_secret(found)
        return found

    def _members(self, section: Json, path: KeyPath, variables: Mapping[str, str]) -> Json:
        return {key: self._value(member, (*path, key), variables) for key, member in section.items()}

    def _value(self, value: Json, path: KeyPath, variables: Mapping[str, str]) -> Json:
        if isinstance(value, dict) and path == ("servers",):
            return {name: self.server(name, server, variables) for name, server in value.items()}
        if isinstance(value, dict):
            return self._members(value, path, variables)
        if isinstance(value, list):
            return [self._value(item, (*path, index), variables) for index, item in enumerate(value)]
        if not isinstance(value, str):
            return value
        try:
            return expand(value, self.used, variables, defer if path[:3] in self._deferred else None)
        except InvalidRequest as error:
            self._binding.report(path, error.message)
            return value

"""Which files a config holds secrets in, and which it runs. Whoever writes those can launch any program."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from warmline.base.protected import ProtectedFiles, PythonProgram, publish
from warmline.config.settings import Config, Server
from warmline.config.workspaces import in_workspace, with_variables

_SCRIPT = re.compile(
    r".*\.(py[cwz]?|[cm]?[jt]sx?|(ba|z)?sh|rb|php|pl|lua|go|jar|java|ps1|wasm)", re.IGNORECASE
)
_INTERPRETER = re.compile(r"(python|pypy|node|tsx|ts-node|deno|bun|(ba|da|z)?sh|ruby|perl|php|lua)[\d.]*")
_RUNS_NODE_PACKAGES = ("node", "npx", "npm", "pnpm", "yarn", "bun", "bunx", "tsx")
_ENTRY_POINTS = ("__main__.py", "index.js", "package.json")
_ENV_FILE_FLAGS = ("--env-file", "--env-file-if-exists", "--envfile", "--dotenv")


def protect(config: Config, servers: Iterable[Server], workspaces: Iterable[str] = ()) -> None:
    """Keep `files` servers from what the config and those servers depend on. Raises `Unavailable`."""
    secrets = [str(config.path), *map(str, config.settings.env_file)]
    code: list[str] = []
    programs: list[PythonProgram] = []
    http = config.settings.http
    if http and http.tls:
        secrets.append(str(http.tls.key or http.tls.cert))
        code.append(str(http.tls.cert))
    for server in _as_they_run(servers, {str(config.base), *workspaces}):
        secrets += map(str, server.env_file)
        if server.ca_file:
            code.append(str(server.ca_file))
        if server.openapi and not server.document_url:  # It says where the server's credentials go.
            code.append(server.openapi)
        if server.python:
            programs.append(_kit_program(server, server.python))
        if server.command:
            command = _CommandLine(server, server.command)
            secrets += command.env_files()
            code += command.code()
            programs += command.python_programs()
    publish(config.settings.state_dir, ProtectedFiles(tuple(secrets), tuple(code), tuple(programs)))


def is_script(word: str) -> bool:
    return _SCRIPT.fullmatch(word) is not None


def _as_they_run(servers: Iterable[Server], workspaces: set[str]) -> Iterator[Server]:
    for server in servers:
        if server.isolate == "workspace":
            general = with_variables(server, {}, strict=False)
            yield from (in_workspace(general, folder) for folder in sorted(workspaces))
        else:
            yield server


def _kit_program(server: Server, target: str) -> PythonProgram:
    if os.path.isabs(target):
        return PythonProgram((os.path.dirname(target), *_python_path(server)), script=target)
    if target.startswith("warmline_tools."):  # It is installed, so its working folder is not searched.
        return PythonProgram(_python_path(server), module=target)
    return PythonProgram((str(server.cwd), *_python_path(server)), module=target)


def _python_path(server: Server) -> tuple[str, ...]:
    if not server.env.get("PYTHONPATH"):
        return ()
    return tuple(os.path.join(str(server.cwd), each) for each in server.env["PYTHONPATH"].split(os.pathsep))


class _CommandLine:
    def __init__(self, server: Server, command: str) -> None:
        self._server = server
        self._program = shutil.which(command, path=server.env.get("PATH")) or command
        self._words = [command, *_words(server.args)]
        # An argument can change the folder, as in `uv run --directory tools server.py`.
        cwd = str(server.cwd)
        named = [os.path.join(cwd, word) for word in self._words]
        self._folders = [cwd, *filter(os.path.isdir, named)]

    def env_files(self) -> Iterator[str]:
        for flag, word in pairwise(self._words):
            if flag in _ENV_FILE_FLAGS:
                yield from self._paths(word)

    def code(self) -> Iterator[str]:
        if os.sep in self._program:
            program = os.path.join(self._folders[0], self._program)
            yield program
            environment = os.path.dirname(os.path.dirname(program))
            if os.path.exists(os.path.join(environment, "pyvenv.cfg")):
                yield environment
        if any(os.path.basename(word) in _RUNS_NODE_PACKAGES for word in self._words):
            yield from self._paths("node_modules")
        for word in self._words:
            for path in self._paths(word):
                if _SCRIPT.fullmatch(word) or (os.path.isfile(path) and os.access(path, os.X_OK)):
                    yield path
        for operand in self._interpreted():
            for path in self._paths(operand):
                if os.path.isdir(path):
                    yield from (os.path.join(path, name) for name in _ENTRY_POINTS)
                else:
                    yield from (path, f"{path}.js")

    def python_programs(self) -> Iterator[PythonProgram]:
        extra = _python_path(self._server)
        for word in self._words:
            if word.endswith(".py"):
                for script in filter(os.path.exists, self._paths(word)):
                    yield PythonProgram((os.path.dirname(os.path.realpath(script)), *extra), script=script)
        for flag, word in pairwise(self._words):
            if flag == "-m":
                yield PythonProgram((*self._folders, *extra), module=word)

    def _interpreted(self) -> Iterator[str]:
        """The first word after an interpreter and its flags, which is a script whatever its name."""
        waiting = False
        for word in self._words:
            if _INTERPRETER.fullmatch(os.path.basename(word)):
                waiting = True
            elif word == "-m":
                waiting = False
            elif waiting and not word.startswith("-"):
                waiting = False
                yield word

    def _paths(self, word: str) -> list[str]:
        return [os.path.join(folder, word) for folder in self._folders]


def _words(args: Iterable[str]) -> list[str]:
    """The arguments, with `--flag=value` and the command line of a shell's `-c` taken apart."""
    words: list[str] = []
    for before, arg in pairwise(["", *args]):
        parts = [arg]
        if re.fullmatch(r"-[a-z]*c", before):
            with suppress(ValueError):
                parts = [part.rstrip(";") for part in shlex.split(arg)]
        for part in parts:
            if part.startswith("-"):
                words += part.split("=", 1)
            else:
                words.append(part)
    return [word for word in words if word]

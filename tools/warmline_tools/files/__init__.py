"""The bundled server for the files under one folder: `{python: warmline_tools.files, args: [ROOT]}`."""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypedDict

from msgspec import Meta

from warmline.base import values
from warmline.base.errors import InvalidRequest
from warmline_tools import Context, Server, ToolError
from warmline_tools.files import contents, walk
from warmline_tools.files.backups import Backups, state_folder
from warmline_tools.files.changes import Changes
from warmline_tools.files.guard import Guard
from warmline_tools.files.root import Root, explained
from warmline_tools.files.search import Match, Searches
from warmline_tools.policy import time_limit

__all__ = ["create_server"]

_MAX_MATCHES = 10_000
_UNDO = {"tool": "restore", "args": {"token": {"$from": "result", "path": "undo"}}}


class _Written(TypedDict):
    path: str
    bytes: int
    created: bool
    undo: str


class _Deleted(TypedDict):
    path: str
    undo: str


class _Restored(TypedDict):
    path: str


class _Files:
    def __init__(self, root: Root, searches: Searches, changes: Changes, guard: Callable[[], Guard]) -> None:
        self._guard = guard
        self._changes = changes
        self._root = root
        self._searches = searches

    def glob(self, pattern: str) -> list[str]:
        """List the files that match a pattern, as sorted paths relative to the root.

        Wildcards skip .git, node_modules, virtualenvs and caches; name such a folder to look inside it.

        Args:
            pattern: Such as `*.md` or `src/**/*.{ts,tsx}`. `**` stands for any number of folders.
        """
        guard = self._guard()
        found = walk.find(self._root, pattern)
        return [path for path, real in found.items() if not guard.hides_name(path, real)]

    def read(
        self,
        path: str,
        start: Annotated[int, Meta(ge=1)] = 1,
        lines: Annotated[int, Meta(ge=1)] | None = None,
    ) -> str:
        """Read a UTF-8 text file, or some of its lines, exactly as stored.

        Args:
            path: Relative to the root.
            start: The first line to read, counting from 1.
            lines: How many lines to read. By default, all the rest.
        """
        with explained("read", path):
            real = self._root.resolve(path)
            self._guard().check_read(path, real)
            return contents.read_text(real, start, lines)

    def grep(
        self,
        context: Context,
        pattern: str,
        glob: str = "**",
        ignore_case: bool = False,
        limit: Annotated[int, Meta(ge=1, le=_MAX_MATCHES)] | None = None,
    ) -> list[Match]:
        """Find the lines of text files that match a regular expression, in order of path and line.

        Args:
            pattern: A Python regular expression, tried on each line.
            glob: Which files to search, such as `src/**/*.py`.
            ignore_case: Whether `a` also matches `A`.
            limit: Return only the first matches. If there are more, the last one has `truncated: true`.
        """
        wanted = limit or _MAX_MATCHES
        matches = self._searches.run(context, pattern, ignore_case, self._readable(glob), wanted + 1)
        if len(matches) > wanted:
            if limit is None:
                raise ToolError(
                    f"More than {wanted:,} lines match. Narrow 'pattern' or 'glob', or set 'limit'."
                )
            matches.pop()
            matches[-1]["truncated"] = True
        return matches

    def write(self, path: str, content: str) -> _Written:
        """Create or replace a text file in one step, making its folders if need be.

        Args:
            path: Relative to the root.
            content: The whole new text.
        """
        if path.endswith("/"):
            raise ToolError(f"{path!r} names a folder. Give the name of a file.")
        with explained("write", path):
            real = self._root.resolve(path)
            self._guard().check_change(path, real)
            data = content.encode()
            token, created = self._changes.write(real, data)
        return {"path": self._root.relative(real), "bytes": len(data), "created": created, "undo": token}

    def delete(self, path: str) -> _Deleted:
        """Delete one file. Of a symlink, only the link goes.

        Args:
            path: Relative to the root.
        """
        with explained("delete", path):
            real = self._root.resolve(path, follow=False)
            self._guard().check_change(path, real)
            token = self._changes.delete(real)
        return {"path": self._root.relative(real), "undo": token}

    def restore(self, token: str) -> _Restored:
        """Undo one write or delete. Fails if the file has changed since; does nothing a second time.

        Args:
            token: The `undo` in the result of that write or delete.
        """
        return {"path": self._changes.restore(token, self._guard())}

    def _readable(self, pattern: str) -> dict[str, str]:
        guard = self._guard()
        found = walk.find(self._root, pattern)
        return {path: real for path, real in found.items() if not guard.hides(path, real)}


def _size(text: str) -> int:
    try:
        return values.size(text)
    except InvalidRequest as error:
        raise argparse.ArgumentTypeError(error.message) from error


def create_server(args: list[str]) -> Server:
    """The server for `[ROOT] [--timeout DURATION] [--undo-limit SIZE] [--allow GLOB]...`.

    Patterns take `*`, `?`, `[ab]`, `{a,b}` and `**`. Unreadable folders and names that are not UTF-8 are left
    out. `grep` skips binary files. Of a line over 500 characters it gives the part at the match, with
    `clipped: true`.

    These cannot be read or changed, unless `--allow` names them from the root:

    - the daemon's config, any `warmline.yaml` or `warmline.*.yaml`, and the TLS key
    - `.env`, `.env.*`, `*.env`, `.envrc` and a server's `--env-file`, but not `.env.example`, `.sample`,
      `.template` or `.dist`

    These can never be changed:

    - `.git`, a bare repository, and files that git's hooks link to
    - a server's `python` or `command`, scripts in its `args`, its virtualenv or `node_modules`, and its
      `ca_file`
    - what a Python server imports from its own folders, and a file there that would shadow an installed
      module
    - Warmline's own code and environment

    `restore` brings back the bytes, the mode and, where permitted, the owner, but not times, extended
    attributes or hard links. It removes a file that the write created, and the folders made for it once they
    are empty. Undo several writes to one file newest first. A write of unknown outcome gave no token, so it
    must be undone by hand. Old content is in `files-undo/` in the state folder, which for a server that runs
    alone is `$XDG_STATE_HOME/warmline`. If it cannot be kept, the call fails and the file stays.
    """
    parser = argparse.ArgumentParser(prog="warmline_tools.files")
    parser.add_argument("root", nargs="?", default=".")
    parser.add_argument("--timeout", type=time_limit, default=10.0, help="for one grep (default: 10s)")
    parser.add_argument("--undo-limit", type=_size, default="1GB", help="for undo copies (default: 1GB)")
    parser.add_argument("--allow", action="append", default=[], help="a config or .env file to leave open")
    options = parser.parse_args(args)
    state_dir = state_folder()
    root = Root(options.root, state_dir)
    changes = Changes(root, Backups(state_dir, root.path, options.undo_limit))
    guard = partial(Guard, root, state_dir, tuple(options.allow))
    files = _Files(root, Searches(options.timeout), changes, guard)
    server = Server("files")
    # No ttl: an editor or a shell can change a file at any moment, and a watcher hears of it too late.
    for read in (files.glob, files.read, files.grep):
        server.tool(read, effect="read")
    for write in (files.write, files.delete):
        server.tool(write, effect="write", undo=_UNDO)
    server.tool(files.restore, effect="idempotent")
    return server

"""What the files server leaves alone under its root: secrets, and whatever would later be run.

A file is known by its name, by its real path and by its inode, so no spelling or link reaches it.

That holds for files that do not exist yet. A listing goes by names, so it may show another name of a secret,
and a server that runs alone goes by names only. Not seen are git's `core.hooksPath`, a module that Python
imports by a computed name or only if present, and another daemon's config under another name.
"""

from __future__ import annotations

import os
import site
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

from warmline.base import protected, values
from warmline.base.errors import ToolError
from warmline_tools.files import imports
from warmline_tools.files.root import Root
from warmline_tools.files.secret_names import (
    all_secrets_under,
    is_secret_name,
    nearest_secrets_under,
    secrets_in,
)

_OWN_CODE = (str(Path(protected.__file__).parents[1]), str(Path(__file__).parents[1]))

_decode = lru_cache(maxsize=1)(protected.decode)


class Guard:
    """What is protected at one moment. Make one for each call, so that a reload holds at once."""

    def __init__(self, root: Root, state_dir: str, allowed: tuple[str, ...]) -> None:
        """`allowed` are globs, from the root, of secrets that may be read and written after all."""
        self._root = root
        self._state_dir = state_dir
        self._allowed = allowed
        self._listed = _decode(protected.read(state_dir))
        self._near: dict[str, list[str]] = {}

    def hides_name(self, path: str, real: str) -> bool:
        """Whether its names show it to be a secret. This is quick, and enough for a listing."""
        named = is_secret_name(path.rpartition("/")[2]) or is_secret_name(real.rpartition("/")[2])
        return (named or real in self._listed_secrets) and not self._is_allowed(path, real)

    def hides(self, path: str, real: str) -> bool:
        """Whether it is a secret. `path` is as the caller spelled it, and `real` has no symlinks."""
        if self._allowed and self._is_allowed(path, real):
            return False
        if any(is_secret_name(each.rpartition("/")[2]) for each in (os.path.normpath(path), real)):
            return True
        near = self._secrets_near(os.path.dirname(real))
        try:
            status = os.stat(real)
        except OSError:
            return real in map(os.path.realpath, [*self._listed.secrets, *self._named_secrets, *near])
        inode = (status.st_dev, status.st_ino)
        if inode in self._secret_inodes or inode in _inodes(near):
            return True
        return status.st_nlink > 1 and inode in self._all_secret_inodes

    def check_read(self, path: str, real: str) -> None:
        if self.hides(path, real):
            raise ToolError(
                f"{path!r} is Warmline's config or a file of secrets, which tools may not read or change. "
                "Ask a person to do it."
            )

    def check_change(self, path: str, real: str) -> None:
        """`real` may end in a symlink. Whoever can remove one can put something else in its place."""
        target = os.path.realpath(real)
        self.check_read(path, real)
        self.check_read(path, target)
        git_paths = list(self._git_paths(real))
        if _has_part(".git", path, real, target) or _is_within(target, git_paths):
            raise ToolError(f"{path!r} belongs to .git, which tools may not change. Use git itself.")
        code = self._code(real)
        if _is_within(target, code) or self._would_be_imported(real):
            raise ToolError(
                f"{path!r} is code that Warmline or one of its servers would run, "
                "which tools may not change. Choose another name, or ask a person to do it."
            )
        if os.path.islink(real):
            kept = (*self._listed.secrets, *self._named_secrets, *code, *git_paths, self._state_dir)
            if any(_is_within(os.path.realpath(each), [target]) for each in kept if os.path.exists(each)):
                raise ToolError(f"{path!r} leads to files that tools may not change. Ask a person to do it.")

    def _is_allowed(self, path: str, real: str) -> bool:
        spelled = os.path.relpath(os.path.join(self._root.path, path), self._root.path)
        return values.matches(spelled, self._allowed) or values.matches(
            self._root.relative(real), self._allowed
        )

    def _secrets_near(self, folder: str) -> list[str]:
        """Those named in this folder or above it, up to the root. The search may have skipped it."""
        if len(folder) <= len(self._root.path):
            return []
        if folder not in self._near:
            self._near[folder] = [*self._secrets_near(os.path.dirname(folder)), *secrets_in(folder)]
        return self._near[folder]

    @cached_property
    def _listed_secrets(self) -> set[str]:
        return set(map(os.path.realpath, self._listed.secrets))

    @cached_property
    def _named_secrets(self) -> list[str]:
        """A file does not say which links lead to it, so this has to search."""
        paths = [*secrets_in(self._root.path), *nearest_secrets_under(self._root.path)]
        beside = {os.path.dirname(secret) for secret in self._listed.secrets}
        for folder in beside | set(map(str, Path(self._root.path).parents)):
            paths += secrets_in(folder)
        return paths

    @cached_property
    def _secret_inodes(self) -> set[tuple[int, int]]:
        return _inodes([*self._listed.secrets, *self._named_secrets])

    @cached_property
    def _all_secret_inodes(self) -> set[tuple[int, int]]:
        """Hard links are rare, so their search can afford the whole tree."""
        return _inodes(all_secrets_under(self._root.path))

    def _git_paths(self, real: str) -> Iterator[str]:
        """The repositories above a file, under any name, and their parts that people link to elsewhere."""
        for folder in Path(real).parents:
            if all(os.path.exists(folder / name) for name in ("HEAD", "objects", "refs")):
                yield str(folder)
            git = folder / ".git"
            if os.path.lexists(git):
                yield from map(str, (git, git / "config", git / "hooks"))
                with suppress(OSError):
                    yield from [str(hook) for hook in (git / "hooks").iterdir() if hook.is_symlink()]

    def _code(self, real: str) -> list[str]:
        paths = [*self._listed.code, *_OWN_CODE, *site.getsitepackages(), site.getusersitepackages()]
        if sys.prefix != sys.base_prefix:
            paths.append(sys.prefix)
        name = os.path.basename(real).casefold()
        for program in self._listed.programs:
            # Most of these do not exist, and can then be this file only if they have its name.
            for path in imports.imported_paths(program):
                if os.path.basename(path).casefold() == name or os.path.lexists(path):
                    paths.append(path)
        return paths

    def _would_be_imported(self, real: str) -> bool:
        if real.endswith(".pyc"):
            return True
        folders = {folder for program in self._listed.programs for folder in program.folders}
        return any(imports.shadows_a_module(real, os.path.realpath(folder)) for folder in folders)


def _inodes(paths: Iterable[str]) -> set[tuple[int, int]]:
    found = set()
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            found.add((status.st_dev, status.st_ino))
    return found


def _has_part(name: str, *paths: str) -> bool:
    return any(name in os.path.normpath(path).casefold().split(os.sep) for path in paths)


def _is_within(real: str, paths: Iterable[str]) -> bool:
    """Whether it is one of the paths or lies under one. Without case, because some file systems ignore it."""
    prefixes = tuple(os.path.join(os.path.realpath(path), "").casefold() for path in paths)
    return f"{real}/".casefold().startswith(prefixes)

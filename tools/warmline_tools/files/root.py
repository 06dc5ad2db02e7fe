"""The folder that the files server is confined to."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from warmline.base.errors import NotFound, ToolError
from warmline.base.locate import LOGINS, logins_folder

_STATE = ".warmline"


class Root:
    """Decides which paths may be touched. Every answer is about the real path, with symlinks followed."""

    def __init__(self, path: str, state_dir: str | None) -> None:
        self.path = os.path.realpath(path)
        if not os.path.isdir(self.path):
            raise NotFound(f"The root {self.path} is not a folder. Create it, or give another.")
        self._prefix = os.path.join(self.path, "")
        # Without case, because some file systems ignore it.
        self._state = state_dir and os.path.join(os.path.realpath(state_dir), "").casefold()
        self._logins = os.path.join(os.path.realpath(logins_folder()), "").casefold()

    def allows(self, real: str) -> bool:
        """Whether a path that has no symlinks in it is under the root, and outside every state folder."""
        return self._holds(real) and not self._is_state(real)

    def resolve(self, path: str, *, follow: bool = True) -> str:
        """The real path, or `ToolError`. Without `follow`, a symlink at the end stands for itself."""
        if "\0" in path:
            raise ToolError("A path cannot hold a NUL character. Remove it.")
        full = os.path.join(self.path, path)
        folder, name = os.path.split(full)
        if follow or name in ("", ".", ".."):
            real = os.path.realpath(full)
        else:
            real = os.path.join(os.path.realpath(folder), name)
        # At a symlink loop `realpath` gives up and keeps the rest, links and all, as it is.
        parent = os.path.dirname(real)
        if os.path.realpath(parent) != parent or (follow and os.path.islink(real)):
            raise ToolError(f"{path!r} goes through a loop of symlinks. Give the real path.")
        if not self._holds(real):
            raise ToolError(f"{path!r} leads outside the root. Give a path under {self.path}.")
        if self._is_state(real):
            raise ToolError(f"{path!r} is in Warmline's state folder, which tools may not touch.")
        return real

    def relative(self, real: str) -> str:
        return real[len(self._prefix) :]

    def _holds(self, real: str) -> bool:
        return f"{real}/".startswith(self._prefix)

    def _is_state(self, real: str) -> bool:
        folded = f"{real}/".casefold()
        if self._state and folded.startswith(self._state):
            return True
        if f"/{LOGINS}/" in folded or folded.startswith(self._logins):
            return True
        return f"/{_STATE}/" in f"/{self.relative(real)}/".casefold()


@contextmanager
def explained(action: str, path: str) -> Iterator[None]:
    """Turn the system's refusals into failures that name the path as the caller gave it."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"Cannot {action} {path!r}: {error.strerror}.") from error

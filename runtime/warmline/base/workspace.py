"""The project that a caller works in."""

from __future__ import annotations

import os
from typing import TypeAlias

from warmline.base.errors import InvalidRequest

Workspace: TypeAlias = tuple[str, ...]
"""The real paths of its roots. The first is its folder."""

# What a loaded config has for the two variables until a workspace is known. A value that was escaped, or
# that came from another variable, can hold their plain spelling.
FOLDER = "${workspaceFolder:unbound}"
BASENAME = "${workspaceFolderBasename:unbound}"
VARIABLES = {"workspaceFolder": FOLDER, "workspaceFolderBasename": BASENAME}


def workspace_at(folder: str) -> Workspace:
    """Raises `InvalidRequest`."""
    if not os.path.isabs(folder) or "\0" in folder:
        raise InvalidRequest("`workspace` is the absolute path of a folder.")
    return (os.path.realpath(folder),)


def current_folder() -> str | None:
    """A client's workspace unless it names one. None for `/`, where desktop apps start their programs."""
    try:
        folder = os.getcwd()
        folder.encode()
    except (OSError, UnicodeEncodeError):
        return None
    return None if folder == os.sep else folder

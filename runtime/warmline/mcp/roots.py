"""A workspace as MCP's roots, and back."""

from __future__ import annotations

import os
from pathlib import Path
from urllib.parse import unquote

from warmline.base.values import Json, Object
from warmline.base.workspace import Workspace

LIST_CHANGED = "notifications/roots/list_changed"


def result_of(workspace: Workspace) -> Object:
    """The answer to `roots/list`."""
    return {"roots": [{"uri": path.as_uri(), "name": path.name} for path in map(Path, workspace)]}


def workspace_of(result: Json) -> Workspace:
    """Those of a client's roots that are folders of this machine. It may be empty."""
    roots = result.get("roots") if isinstance(result, dict) else None
    if not isinstance(roots, list):
        return ()
    paths = [_path_of(str(root.get("uri"))) for root in roots if isinstance(root, dict)]
    return tuple(dict.fromkeys(os.path.realpath(path) for path in paths if path and os.path.isdir(path)))


def _path_of(uri: str) -> str | None:
    for prefix in ("file:///", "file://localhost/"):
        if uri.startswith(prefix):
            path = uri[len(prefix) - 1 :]
            # Some clients do not escape the path, so a `#` or a `%` may be part of a name.
            return unquote(path) if os.path.isdir(unquote(path)) else path
    return None

"""Finds the `Server` in a file or module.

The file's `__main__` block is not run, and the server's `args` are also in `sys.argv`.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from types import ModuleType

from warmline.base.errors import NotFound
from warmline_tools.server import Server


def load(target: str, args: list[str]) -> Server:
    """Import the target and return its server. Raises `NotFound`, or whatever the target itself raises."""
    sys.argv = [target, *args]
    is_file = target.endswith(".py") or os.sep in target
    module = _import_file(target) if is_file else _import_module(target)
    if create := getattr(module, "create_server", None):
        server = create(args)
        if not isinstance(server, Server):
            raise NotFound(f"create_server in {target} returned {server!r:.80}. It must return a Server.")
        return server
    servers = {value: name for name, value in vars(module).items() if isinstance(value, Server)}
    if not servers:
        raise NotFound(
            f"{target} has no Server. At its top level, write server = warmline_tools.Server('name'), "
            "or a function create_server(args) that returns one."
        )
    if len(servers) > 1:
        raise NotFound(
            f"{target} has several servers ({', '.join(servers.values())}). "
            "Keep one, or add a function create_server(args) that returns the one to serve."
        )
    return next(iter(servers))


def _import_file(target: str) -> ModuleType:
    path = os.path.abspath(target)
    name = os.path.splitext(os.path.basename(path))[0]
    if name in sys.modules or name in sys.stdlib_module_names or not name.isidentifier():
        name = "__tools__"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None or not os.path.isfile(path):
        raise NotFound(f"There is no Python file {path}. Check the path.")
    sys.path.insert(0, os.path.dirname(path))
    # Dataclasses and type hints look their module up by name while it is still being run.
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_module(target: str) -> ModuleType:
    missing = NotFound(f"There is no module {target!r}. Install it, or give the path of a .py file.")
    if not target or target.startswith("."):
        raise missing
    # Last, so that a stray file in the working folder cannot stand in for an installed module. The bundled
    # servers do without it, or a file that a model wrote there could satisfy a library's optional import.
    if not target.startswith("warmline_tools."):
        sys.path.append(os.getcwd())
    try:
        return importlib.import_module(target)
    except ModuleNotFoundError as error:
        if f"{target}.".startswith(f"{error.name}."):
            raise missing from error
        raise

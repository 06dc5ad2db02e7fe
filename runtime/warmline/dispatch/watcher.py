"""The process that watches one path: watcher.py PATH STATE_DIR

It prints an empty line for changes, also once it is first listening, and a line of text if it cannot watch.
It ends with its stdin. `watchfiles` holds the interpreter while it walks a tree, so a thread would not do.
"""

from __future__ import annotations

import os
import sys
import threading
import time
from pathlib import Path

_RETRY = 2.0


def main(path: Path, state_dir: Path) -> None:
    threading.Thread(target=_exit_with_stdin, daemon=True).start()
    while True:
        try:
            _listen(path, state_dir)
        except (OSError, RuntimeError) as error:
            print(ascii(error), flush=True)
            time.sleep(_RETRY)


def _exit_with_stdin() -> None:
    os.read(0, 1)
    os._exit(0)


def _listen(path: Path, state_dir: Path) -> None:
    """Return when the path is no longer the folder or file that it was."""
    from watchfiles import watch

    identity = _identity(path)
    # Editors replace a file by renaming, which only a watch on its folder sees.
    changes = watch(
        path if identity else path.parent,
        recursive=bool(identity),
        watch_filter=lambda _, changed: _matters(Path(changed), path, state_dir),
        debounce=50,
        step=20,
        rust_timeout=100,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    for count, batch in enumerate(changes):
        if batch or count == 0:
            print(flush=True)
        if _identity(path) != identity:
            return


def _identity(path: Path) -> int | None:
    if path.is_dir():
        return path.stat().st_ino
    return None


def _matters(changed: Path, path: Path, state_dir: Path) -> bool:
    # Even `git status` takes a lock, and would otherwise drop its own result.
    git_lock = changed.suffix == ".lock" and ".git" in changed.parts
    return changed.is_relative_to(path) and not git_lock and not changed.is_relative_to(state_dir)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))

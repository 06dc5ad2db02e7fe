"""The process: its lock, its log, its signals, and the root that puts all the parts together."""

import sys

# structlog loads rich, if it can, for tracebacks that the daemon never draws: a sixth of its start-up time.
if "rich" not in sys.modules:
    sys.modules["rich"] = None  # type: ignore[assignment]
    try:
        import structlog  # noqa: F401
    finally:
        del sys.modules["rich"]

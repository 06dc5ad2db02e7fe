"""Warmline: a daemon that keeps AI agents' tools warm. Start with `connect` or `aconnect`.

Every name loads on first use, since the daemon, the command line and each tool server import this package.
"""

from warmline.version import __version__

TYPE_CHECKING = False  # Importing `typing` for it would cost more than all the rest.
if TYPE_CHECKING:
    from warmline.client.adapters import langchain_tools, openai_agents_tools
    from warmline.client.asynchronous import AsyncClient, aconnect
    from warmline.client.blocking import Client, connect
    from warmline.client.results import (
        CallResult,
        Changes,
        Event,
        MemoStatus,
        Page,
        Problem,
        Progress,
        Run,
        RunSummary,
        SentCall,
        ServerStatus,
        Status,
        Step,
        Tool,
        Undo,
    )
    from warmline.errors import (
        BadFile,
        BadReference,
        Cancelled,
        CannotFit,
        Conflict,
        Denied,
        InputRequired,
        Internal,
        InvalidArgs,
        InvalidPlan,
        InvalidRequest,
        NotFound,
        OutcomeUnknown,
        Overloaded,
        Timeout,
        TooLarge,
        ToolError,
        Unavailable,
        UnknownMethod,
        UnknownTool,
        WarmlineError,
    )

__all__ = [
    "AsyncClient",
    "BadFile",
    "BadReference",
    "CallResult",
    "Cancelled",
    "CannotFit",
    "Changes",
    "Client",
    "Conflict",
    "Denied",
    "Event",
    "InputRequired",
    "Internal",
    "InvalidArgs",
    "InvalidPlan",
    "InvalidRequest",
    "MemoStatus",
    "NotFound",
    "OutcomeUnknown",
    "Overloaded",
    "Page",
    "Problem",
    "Progress",
    "Run",
    "RunSummary",
    "SentCall",
    "ServerStatus",
    "Status",
    "Step",
    "Timeout",
    "TooLarge",
    "Tool",
    "ToolError",
    "Unavailable",
    "Undo",
    "UnknownMethod",
    "UnknownTool",
    "WarmlineError",
    "__version__",
    "aconnect",
    "connect",
    "langchain_tools",
    "openai_agents_tools",
]

# Cheapest first, so that a name loads nothing heavier than its own module.
_HOMES = ("errors", "client.results", "client.blocking", "client.asynchronous", "client.adapters")

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        for home in _HOMES if name in __all__ else ():
            found = getattr(import_module(f"warmline.{home}"), name, None)
            if found is not None:
                globals()[name] = found
                return found
        raise AttributeError(f"module 'warmline' has no attribute {name!r}")

    def __dir__():
        return __all__

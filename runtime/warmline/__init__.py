"""Warmline: a daemon that keeps AI agents' tools warm. Start with `connect` or `aconnect`.

Every name loads on first use, since the daemon, the command line and each tool server import this package.
"""

from warmline.base.version import __version__

TYPE_CHECKING = False  # Importing `typing` for it would cost more than all the rest.
if TYPE_CHECKING:
    from warmline import testing as testing
    from warmline.base.errors import (
        BadFile,
        BadReference,
        Cancelled,
        CannotFit,
        CodeError,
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
    from warmline.client.asynchronous import AsyncClient, AsyncSession, aconnect
    from warmline.client.blocking import Client, Session, connect
    from warmline.client.frameworks.adapters import (
        langchain_middleware,
        langchain_tools,
        openai_agents_session,
        openai_agents_tools,
    )
    from warmline.client.input import InputRequest
    from warmline.client.methods.handoff import AcceptedHandoff, HandoffOutcome, OpenedHandoff
    from warmline.client.methods.memory import Entity, MemoryItem, Recall, Relation
    from warmline.client.results import (
        CallResult,
        Changes,
        Event,
        LoggedCall,
        MemoStatus,
        Page,
        Problem,
        Progress,
        Question,
        QuestionsStatus,
        Run,
        RunSummary,
        SentCall,
        ServerStatus,
        Status,
        Step,
        Tool,
        Undo,
    )
    from warmline.client.session_results import (
        Assembly,
        Compaction,
        Entry,
        Evidence,
        Explanation,
        History,
        ManifestEntry,
        Milestone,
        PastAssembly,
        Pruned,
        SessionSummary,
        StateEvent,
        Tokens,
        ToolAnswer,
        ToolAnswers,
    )

__all__ = [
    "AcceptedHandoff",
    "Assembly",
    "AsyncClient",
    "AsyncSession",
    "BadFile",
    "BadReference",
    "CallResult",
    "Cancelled",
    "CannotFit",
    "Changes",
    "Client",
    "CodeError",
    "Compaction",
    "Conflict",
    "Denied",
    "Entity",
    "Entry",
    "Event",
    "Evidence",
    "Explanation",
    "HandoffOutcome",
    "History",
    "InputRequest",
    "InputRequired",
    "Internal",
    "InvalidArgs",
    "InvalidPlan",
    "InvalidRequest",
    "LoggedCall",
    "ManifestEntry",
    "MemoStatus",
    "MemoryItem",
    "Milestone",
    "NotFound",
    "OpenedHandoff",
    "OutcomeUnknown",
    "Overloaded",
    "Page",
    "PastAssembly",
    "Problem",
    "Progress",
    "Pruned",
    "Question",
    "QuestionsStatus",
    "Recall",
    "Relation",
    "Run",
    "RunSummary",
    "SentCall",
    "ServerStatus",
    "Session",
    "SessionSummary",
    "StateEvent",
    "Status",
    "Step",
    "Timeout",
    "Tokens",
    "TooLarge",
    "Tool",
    "ToolAnswer",
    "ToolAnswers",
    "ToolError",
    "Unavailable",
    "Undo",
    "UnknownMethod",
    "UnknownTool",
    "WarmlineError",
    "__version__",
    "aconnect",
    "connect",
    "langchain_middleware",
    "langchain_tools",
    "openai_agents_session",
    "openai_agents_tools",
]

# Cheapest first, so that a name loads nothing heavier than its own module.
_MODULES = (
    "base.errors",
    "client.results",
    "client.input",
    "client.methods.handoff",
    "client.session_results",
    "client.methods.memory",
    "client.blocking",
    "client.asynchronous",
    "client.frameworks.adapters",
)

if not TYPE_CHECKING:

    def __getattr__(name):
        from importlib import import_module

        if name == "testing":
            return import_module("warmline.testing")
        if name in __all__:
            for module in _MODULES:
                found = getattr(import_module(f"warmline.{module}"), name, None)
                if found is not None:
                    globals()[name] = found
                    return found
        raise AttributeError(f"module 'warmline' has no attribute {name!r}")

    def __dir__():
        return __all__

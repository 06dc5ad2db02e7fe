"""Which of a request's `_meta` passes from a client to a server, and which may bear on the result. No I/O."""

from __future__ import annotations

from warmline.base.values import Object
from warmline.mcp import protocol

_OF_THE_CONNECTION = frozenset(
    {
        "progressToken",
        protocol.VERSION,
        protocol.CLIENT_CAPABILITIES,
        protocol.CLIENT_INFO,
        protocol.LOG_LEVEL,
        protocol.SUBSCRIPTION,
    }
)
_ONLY_NAME_THE_REQUEST = frozenset({"traceparent", "tracestate", "claudecode/toolUseId", "vscode.requestId"})


def passed_on(meta: Object) -> Object | None:
    """All but what belongs to the client's own connection, and the names in which only Warmline speaks."""
    if meta.keys() <= _OF_THE_CONNECTION:
        return None
    return {
        key: value
        for key, value in meta.items()
        if key not in _OF_THE_CONNECTION and not key.startswith("warmline/")
    }


def bearing_on_result(meta: Object) -> Object:
    """A server may answer by any key, such as a locale or a user. So all count that are not known not to."""
    return {key: value for key, value in meta.items() if key not in _ONLY_NAME_THE_REQUEST}

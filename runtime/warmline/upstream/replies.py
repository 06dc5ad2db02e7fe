"""What a server's reply says about a request. No I/O."""

from __future__ import annotations

import re

from warmline.base.errors import OutcomeUnknown, TooLarge, ToolError, WarmlineError
from warmline.base.values import Json, Object
from warmline.mcp import input, protocol, results
from warmline.rpc.peer import RemoteError, UnreadableReply
from warmline.upstream.sending import Answered, BackendRequest, NeedsInput, Sent, Unknown

_QUOTED = 4000
_CAVEATS = frozenset({protocol.WARNING, protocol.UNFINISHED})
_GAVE_UP = re.compile(
    r"(?:^|MCP error -3200[01]: |McpError: )"
    r"(?:Request timed out|Maximum total timeout exceeded|Connection closed$)"
    r"|Timed out while waiting for response to|Request '[\w/]+' timed out"
)
"""How a proxy built on an official SDK says that its own request got no reply, as an error or as a result."""


class ErrorStatus(RemoteError):
    """A JSON-RPC error under an HTTP error status. Some servers send one after they have acted."""


def is_plain_success(result: Json) -> bool:
    """Whether there is no more to be said of it than `Answered(result)`."""
    if type(result) is not dict or result.get("isError") or result.get("resultType") == "input_required":
        return False
    return "_meta" not in result or _CAVEATS.isdisjoint(results.meta_of(result))


def from_result(request: BackendRequest, result: Json) -> Sent:
    if type(result) is not dict:
        return from_unreadable(request, UnreadableReply(ToolError("It is not an MCP result."), failed=False))
    if result.get("resultType") == "input_required":
        return NeedsInput(input.not_given(request.label, "It did not say what it needs."), result=result)
    if not result.get("isError"):
        if request.writes and "_meta" in result and (warning := _warning(result)):
            return Answered(results.from_value(None), warning=warning)
        return Answered(result)
    text = (results.text_of(result) or "it gave no reason")[:_QUOTED]
    says_unknown = results.meta_of(result).get(protocol.ERROR_KIND) == OutcomeUnknown.kind
    if request.writes and (says_unknown or _GAVE_UP.search(text)):
        return _doubted(text)
    data: Object = {"tool": request.label}
    if result.get("structuredContent") is not None:
        data["value"] = result["structuredContent"]
    return Answered(result, ToolError(f"{request.label} failed: {text}", **data))


def from_error(request: BackendRequest, error: RemoteError) -> Sent:
    if request.method not in ("tools/call", protocol.TASK_RESULT):
        return Answered({}, error)
    text = error.message[:_QUOTED]
    # A task that the server has forgotten or cancelled may have done its work.
    if request.writes and (request.method == protocol.TASK_RESULT or _leaves_doubt(error)):
        return _doubted(text)
    failure = ToolError(f"{request.label} failed: {text}", code=error.error.get("code"))
    match error.error:
        case {"code": protocol.VISIT_URL, "data": {"elicitations": list(visits)}}:
            failure.data["elicitations"] = visits
    return Answered({}, failure)


def from_unreadable(request: BackendRequest, reply: UnreadableReply) -> Sent:
    """A write that succeeded is never reported as failed, since its caller would send it again."""
    kind = TooLarge if isinstance(reply.cause, TooLarge) else ToolError
    problem = kind(f"The result of {request.label} cannot be passed on. {reply.message}")
    if not request.writes:
        return Answered({}, problem)
    if reply.failed is None:
        return Unknown(problem)
    if reply.failed:
        message = f"{request.label} failed, and its reason cannot be passed on. {reply.message}"
        return Answered({}, ToolError(message, tool=request.label))
    return Answered(results.from_value(None), warning=problem.brief())


def from_missing_capability(request: BackendRequest, error: RemoteError) -> NeedsInput:
    data = error.error.get("data")
    required = data.get("requiredCapabilities") if isinstance(data, dict) else None
    return NeedsInput(input.not_offered(request.label, required if isinstance(required, dict) else {}))


def _leaves_doubt(error: RemoteError) -> bool:
    code = error.error.get("code")
    data = error.error.get("data")
    if isinstance(data, dict) and data.get("kind") == OutcomeUnknown.kind:
        return True
    if isinstance(error, ErrorStatus):
        return code not in protocol.REFUSALS
    return code == 408 or _GAVE_UP.search(error.message) is not None


def _doubted(text: str) -> Unknown:
    return Unknown(WarmlineError(f"Its server said: {text}"), transient=True)


def _warning(result: Object) -> Object | None:
    """That of the tool kit, or of another Warmline's gateway."""
    warning = results.meta_of(result).get(protocol.WARNING)
    if not isinstance(warning, dict):
        return None
    return {"kind": str(warning.get("kind")), "message": str(warning.get("message"))}

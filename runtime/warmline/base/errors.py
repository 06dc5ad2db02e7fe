"""The one error tree. Each class is a `kind` on the wire, and each message names a cause and a fix."""

from __future__ import annotations

from typing import Any, ClassVar


class WarmlineError(Exception):
    """The base of every error, and the class of any kind that this release does not know."""

    kind: str = "internal"
    code: ClassVar[int] = -32603

    def __init__(self, message: str, /, **data: Any) -> None:
        super().__init__(message)
        self.message = message
        self.data = data

    def to_wire(self) -> dict[str, Any]:
        """The JSON-RPC error object."""
        return {"code": self.code, "message": self._text(), "data": {**self.data, "kind": self.kind}}

    def brief(self) -> dict[str, Any]:
        """The `{kind, message}` form that stands inside results."""
        return {"kind": self.kind, "message": self._text()}

    def _text(self) -> str:
        # A message may quote a lone surrogate, which no codec could send.
        return self.message.encode(errors="backslashreplace").decode()


class InvalidRequest(WarmlineError):
    """The message or its parameters are malformed."""

    kind = "invalid_request"
    code = -32600


class UnknownMethod(WarmlineError):
    """No method has that name."""

    kind = "unknown_method"
    code = -32601


class UnknownTool(WarmlineError):
    """No tool has that name."""

    kind = "unknown_tool"
    code = 1001


class InvalidArgs(WarmlineError):
    """The arguments do not fit the tool's schema. Nothing was sent."""

    kind = "invalid_args"
    code = -32602


class InvalidPlan(WarmlineError):
    """The plan or code cannot run, and no tool was called. `data.problems` lists every `{path, message}`."""

    kind = "invalid_plan"
    code = 1002


class BadReference(WarmlineError):
    """A path is not valid JMESPath, or found nothing."""

    kind = "bad_reference"
    code = 1003


class NotFound(WarmlineError):
    """What was asked for does not exist, or has expired."""

    kind = "not_found"
    code = 1004


class Conflict(WarmlineError):
    """The request contradicts what is already recorded."""

    kind = "conflict"
    code = 1005


class Denied(WarmlineError):
    """The caller's grant does not cover this."""

    kind = "denied"
    code = 1006


class TooLarge(WarmlineError):
    """A size or depth limit was passed."""

    kind = "too_large"
    code = 1007


class Overloaded(WarmlineError):
    """Too many requests are in flight. Nothing was done."""

    kind = "overloaded"
    code = 1008


class CannotFit(WarmlineError):
    """What must be kept does not fit the token budget."""

    kind = "cannot_fit"
    code = 1009


class ToolError(WarmlineError):
    """The tool ran and reported a failure."""

    kind = "tool_error"
    code = 1010


class InputRequired(WarmlineError):
    """The call waits for the question in `data.question`, or its tool asked for input and got none."""

    kind = "input_required"
    code = 1011


class Unavailable(WarmlineError):
    """A server, the store or the daemon cannot be reached. No write was sent."""

    kind = "unavailable"
    code = 1012


class Timeout(WarmlineError):
    """The deadline passed. No write was sent."""

    kind = "timeout"
    code = 1013


class OutcomeUnknown(WarmlineError):
    """A write, or the run in `data.run`, may or may not have taken effect."""

    kind = "outcome_unknown"
    code = 1014


class Cancelled(WarmlineError):
    """The request was cancelled. No write was sent."""

    kind = "cancelled"
    code = 1015


class CodeError(WarmlineError):
    """A run's code raised an exception. The message has the line."""

    kind = "code_error"
    code = 1016


class Internal(WarmlineError):
    """A fault in Warmline. The log has the details."""

    kind = "internal"
    code = -32603


KINDS: dict[str, type[WarmlineError]] = {cls.kind: cls for cls in WarmlineError.__subclasses__()}


class BadFile(InvalidRequest):
    """A config or plan file cannot be used. The message names the file, the line and the fix."""


def from_kind(kind: str, message: str, /, **data: Any) -> WarmlineError:
    """Build the error of that kind. An unknown kind is kept on the base class."""
    error = KINDS.get(kind, WarmlineError)(message, **data)
    error.kind = kind
    return error


def from_wire(error: dict[str, Any]) -> WarmlineError:
    """Rebuild an error from its JSON-RPC object."""
    data = dict(error["data"]) if isinstance(error.get("data"), dict) else {}
    return from_kind(str(data.pop("kind", "internal")), str(error.get("message", "")), **data)


def did_you_mean(word: str, choices: Any) -> str:
    """A sentence that offers the nearest choice, with a leading space; empty if none is near."""
    from difflib import get_close_matches

    near = get_close_matches(word[:200], list(choices), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""

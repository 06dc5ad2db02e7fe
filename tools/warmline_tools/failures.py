"""Whether an exception leaves it open that a write took effect.

Libraries are known by the names of their exception classes, so that none has to be imported.

It knows those of the standard library, requests, httpx, aiohttp, botocore, redis, gRPC and the common
database drivers. An exception's causes, its context and a group's members all count. On the wire, an unknown
outcome is an error result with `_meta: {"warmline/error": "outcome_unknown"}`.
"""

from __future__ import annotations

import errno
import re
import traceback
from collections.abc import Iterator

from warmline.base.errors import OutcomeUnknown, ToolError, WarmlineError

_NEVER_CONNECTED = frozenset(
    {
        # The standard library
        "ConnectionRefusedError",
        "gaierror",
        "SSLCertVerificationError",
        # requests, urllib3 and botocore
        "ConnectTimeout",
        "ConnectTimeoutError",
        "EndpointConnectionError",
        "NewConnectionError",
        # httpx
        "ConnectError",
        "LocalProtocolError",
        "PoolTimeout",
        # aiohttp
        "ClientConnectorError",
        "ConnectionTimeoutError",
        # psycopg and pymongo
        "ConnectionTimeout",
        "ServerSelectionTimeoutError",
    }
)
_HAD_CONNECTED = re.compile(
    r"ReadTimeout|ConnectionReset|BrokenPipe|Disconnect|RemoteProtocol|IncompleteRead"
)
"""These count even beside a refusal, since retry loops raise one attempt's error from another's."""
_CUT_SHORT = re.compile(
    r"Timeout|TimedOut|DeadlineExceeded"
    r"|Connection(Error|Closed|Lost|Failure|DoesNotExist)|NetworkError"
    r"|^(ProtocolError|BadStatusLine|ClientPayloadError|BrokenResourceError|EndOfStream|EOFError|SSLError)$"
)
"""Tried on the name of an exception's class, and of each base."""
_CUT_SHORT_ERRNOS = frozenset({errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH})
_TIMEOUT_STATUSES = (408, 502, 504)
"""HTTP's ways to say that something on the way gave up waiting, or lost the reply."""

_DRIVER_ERRORS = frozenset({"OperationalError", "InterfaceError", "RpcError"})
"""Database drivers and gRPC use one class for many faults, so only the message tells them apart."""
_CUT_SHORT_MESSAGE = re.compile(
    r"lost connection|gone away|closed the connection|terminating connection|communication link"
    r"|connection (\w+ ){0,2}(closed|lost|reset)|socket closed|broken pipe|network error|eof detected"
    r"|timed out|timeout expired"
    r"|StatusCode\.(DEADLINE_EXCEEDED|CANCELLED|UNAVAILABLE(?!.*(failed to connect|resol)))",
    re.IGNORECASE | re.DOTALL,
)
_SYSTEM_MODULES = ("builtins", "socket", "ssl", "asyncio.exceptions")


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether a timeout or a broken connection led to it, other than while connecting.

    Each attempt counts: a refused connection does not clear the timeout of the attempt before it.
    """
    attempts = [error]
    seen: set[int] = set()
    while attempts:
        layers = _layers(attempts.pop(), seen)
        if any(map(_had_connected, layers)):
            return True
        if any(map(_was_cut_short, layers)) and not any(map(_never_connected, layers)):
            return True
        for layer in layers:
            attempts.extend(_related(layer))
    return False


def _layers(error: BaseException, seen: set[int]) -> list[BaseException]:
    """One failure as each library on its way has worded it. What a tool reports itself is left out."""
    layers = []
    layer: BaseException | None = error
    while layer is not None and id(layer) not in seen and not isinstance(layer, ToolError):
        seen.add(id(layer))
        layers.append(layer)
        layer = _wrapped_by(layer)
    return layers


def _wrapped_by(error: BaseException) -> BaseException | None:
    for inner in (error.__cause__, *_held_by(error)):
        if inner is not None:
            return inner
    context = error.__context__
    # The system wraps nothing. Its error in an `except` block comes from a new attempt.
    if context is None or type(error).__module__ in _SYSTEM_MODULES:
        return None
    raised_in = [frame for frame, _ in traceback.walk_tb(error.__traceback__)][-1:]
    caught_in = [frame for frame, _ in traceback.walk_tb(context.__traceback__)][:1]
    return context if raised_in == caught_in else None


def _held_by(error: BaseException) -> Iterator[BaseException]:
    for value in (*error.args, getattr(error, "reason", None)):
        if isinstance(value, BaseException):
            yield value


def _related(error: BaseException) -> Iterator[BaseException]:
    yield from _held_by(error)
    if error.__context__ is not None:
        yield error.__context__
    if isinstance(error, BaseExceptionGroup):
        yield from error.exceptions


def _had_connected(error: BaseException) -> bool:
    return isinstance(error, OutcomeUnknown) or any(map(_HAD_CONNECTED.search, _class_names(error)))


def _never_connected(error: BaseException) -> bool:
    return not _NEVER_CONNECTED.isdisjoint(_class_names(error))


def _was_cut_short(error: BaseException) -> bool:
    if isinstance(error, WarmlineError):
        return False  # Warmline's own `Timeout` means that no write was sent.
    names = _class_names(error)
    if any(map(_CUT_SHORT.search, names)):
        return True
    # Other faults, whose messages quote the user's data, are subclasses of `DatabaseError`.
    if names[0] == "DatabaseError" or not _DRIVER_ERRORS.isdisjoint(names):
        return _CUT_SHORT_MESSAGE.search(str(error)) is not None
    if isinstance(error, OSError) and error.errno in _CUT_SHORT_ERRNOS:
        return True
    return _http_status(error) in _TIMEOUT_STATUSES


def _http_status(error: BaseException) -> object:
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    return getattr(response, "status_code", None) or getattr(error, "status", None)


def _class_names(error: BaseException) -> list[str]:
    return [cls.__name__ for cls in type(error).__mro__]

"""Messages to and from the providers' formats. Everything here is pure.

What is returned shares objects with the messages that it came from, so do not change it in place.
"""

from warmline.sessions.formats.originals import history, result_messages
from warmline.sessions.formats.parsing import parse, parse_system
from warmline.sessions.formats.requests import RequestMemo, request
from warmline.sessions.formats.writer import Rendered, continues, dialect_of

__all__ = [
    "Rendered",
    "RequestMemo",
    "continues",
    "dialect_of",
    "history",
    "parse",
    "parse_system",
    "request",
    "result_messages",
]

"""What to do about an error that comes from a gap in the sandbox, and would not come in Python."""

from __future__ import annotations

import builtins
import collections
import datetime
import decimal
import re

_TYPES = {
    kind.__name__: kind
    for module in (builtins, collections, datetime, decimal, re)
    for kind in vars(module).values()
    if isinstance(kind, type)
}
_NO_ATTRIBUTE = re.compile(
    r"AttributeError: (?:type object )?'(?:\w+\.)*(\w+)' (?:object )?has no attribute '(\w+)'"
)
_NO_MEMBER = re.compile(
    r"(?:AttributeError: module '[\w.]+' has no attribute|ImportError: cannot import name) '(\w+)'"
)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_NO_NAME = re.compile(r"NameError: name '(\w+)' is not defined")
_INSTEAD = {
    "isocalendar": 'Use strftime("%G-W%V-%u").',
    "OrderedDict": "Use dict.",
    "io": "Give csv a list of lines, and join text to write it.",
    "operator": "Use a lambda.",
}
_BY_HAND = "Write it in plain Python."


def with_hint(message: str) -> str:
    """The sandbox's message, with advice after it if there is any."""
    if hint := _hint(message):
        return f"{message}. {hint}"
    return message


def _hint(message: str) -> str | None:
    if found := _NO_ATTRIBUTE.match(message):
        return _attribute_hint(found[1], found[2])
    if found := _NO_MEMBER.match(message):
        return f"The sandbox has only part of this module. {_INSTEAD.get(found[1], _BY_HAND)}"
    if found := _NO_MODULE.match(message):
        return f"The sandbox has only some standard modules. {_INSTEAD.get(found[1], _BY_HAND)}"
    if (found := _NO_NAME.match(message)) and hasattr(builtins, found[1]):
        return f"The sandbox lacks this built-in. {_BY_HAND}"
    if message == "TypeError: 'list' object is not an iterator":
        return "In the sandbox, generator expressions, zip and enumerate give lists. Put iter() around it."
    return None


def _attribute_hint(kind: str, name: str) -> str | None:
    if kind not in _TYPES or not hasattr(_TYPES[kind], name):
        return None
    if name in _INSTEAD:
        return f"The sandbox lacks it. {_INSTEAD[name]}"
    return (
        "In the sandbox a built-in's method cannot be passed as a value, and some are missing. "
        "Call it in a lambda. If it was called, write it in plain Python."
    )

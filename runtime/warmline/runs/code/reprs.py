"""Telling text from a value that is not JSON, which the sandbox hands over as its `repr`."""

from __future__ import annotations

import builtins
import re

from warmline.base import values
from warmline.base.values import Json

_TYPE = r"(?:str|int|float|bool|bytes|list|tuple|dict|set|frozenset|type|None|typing\.[A-Z]\w+)"
# These arrive as themselves, so their `repr` is text, as from `str(type(x))`.
_BUILT_IN = "|".join(["NoneType", *(name for name in dir(builtins) if name.isidentifier())])
_FORMS = {
    "holds a call that was not awaited. Put `await` before it": (
        r"<(?:coroutine object \w+|coroutine external_future\(\d+\)|gather\(\d+\)"
        r"|(?:Task|Future) [a-z]+\b.*)>"
    ),
    "holds a value of type {}, which is not JSON. Put list() around it": (
        r"(range)\(-?\d+, -?\d+(?:, -?\d+)?\)"
        r"|(dict_(?:keys|values|items))\(\[.*\]\)"
        r"|<(map|filter|\w*iterator|(?:itertools|_?csv)\.\w+) object\b.*>"
    ),
    "holds a value of type {}, which is not JSON. Convert it": (
        r"(slice)\([^,]+, [^,]+, [^,]+\)"
        r"|(re\.compile|functools\.partial|Field(?=\(name=))\(.+\)"
        r"|<(?:\w+ )?([\w.]+) object(?:(?: at 0x| @ 0x|; ).+)?>"
        r"|<(function) \S+ at 0x\w+>|<(bound method|stdout|stderr)>|<(module) '[\w.]+'>"
    ),
    "holds a type, which is not JSON": (
        rf"typing\.[A-Z]\w+|{_TYPE}\[{_TYPE}.*\]|{_TYPE}(?: \| {_TYPE})+|<class '(?!(?:{_BUILT_IN})')\w+'>"
    ),
    "holds itself, which JSON cannot": r"\[\.\.\.\]|\{\.\.\.\}|\(\.\.\.\)",
}
_ANY_FORM = re.compile("|".join(_FORMS.values()))


def looks_like_repr(text: str) -> bool:
    return _ANY_FORM.fullmatch(text) is not None


def complaint(text: str) -> str:
    """Completes a sentence about a value that holds this text, which `looks_like_repr`."""
    for message, form in _FORMS.items():
        if found := re.fullmatch(form, text):
            return message.format(*filter(None, found.groups()))
    raise ValueError(text)


class GivenText:
    """What the code has been given so far. Text that looks like a `repr` is text if it came from there."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._unread: list[Json] = []
        self._encoded: list[bytes] = []
        self._found: set[str] = set()

    def add(self, value: Json) -> None:
        self._unread.append(value)

    def has(self, text: str) -> bool:
        """It may read all that was given, so call it off the event loop."""
        if text not in self._found and (self._is_literal(text) or self._is_in_data(text)):
            self._found.add(text)
        return text in self._found

    def _is_literal(self, text: str) -> bool:
        return any(form in self._source for form in (f'"{text}"', f"'{text}'", repr(text)))

    def _is_in_data(self, text: str) -> bool:
        if self._unread:
            self._encoded.append(values.encode(self._unread))
            self._unread = []
        once = values.encode(text)[1:-1]
        twice = values.encode(once.decode())[1:-1]  # As in a result whose text is JSON.
        return any(once in data or twice in data for data in self._encoded)

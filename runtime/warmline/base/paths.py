"""JMESPath into values, with JSON inside strings understood."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import jmespath
from jmespath import functions
from jmespath.exceptions import JMESPathError, JMESPathTypeError

from warmline.base import pieces, values, worker, workers
from warmline.base.errors import BadReference, TooLarge, WarmlineError, did_you_mean
from warmline.base.metering import MeteredInterpreter, with_weighing
from warmline.base.simple_paths import NotSimple, Search, as_function
from warmline.base.values import Json
from warmline.base.workers import Reused, TooSlow

T = TypeVar("T")

MAX_LENGTH = 4000
_NOTICEABLE = 0.0002
"""Seconds of work on the loop after which others get a turn."""
_DEPTH = 400
# Of these, only the first child is applied to the value. The others are applied to what that gives.
_CHAINS = frozenset(
    {"subexpression", "index_expression", "projection", "value_projection", "filter_projection", "pipe"}
)


class _Functions(functions.Functions):
    @functions.signature({"types": ["string"]})
    def _func_from_json(self, text: str) -> Json:
        return values.decode(text)


_OPTIONS = jmespath.Options(custom_functions=_Functions())
_FUNCTIONS: dict[str, Any] = vars(_Functions)["FUNCTION_TABLE"]
_turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Path:
    text: str
    parses_itself: bool
    """It calls `from_json(@)` on the whole value, which must therefore stay a string."""
    _compiled: Any
    _metered: Any
    _simple: Search | None

    @property
    def is_simple(self) -> bool:
        """Its cost does not grow with the value, and it builds nothing."""
        return self._simple is not None

    def __reduce__(self) -> tuple[Any, ...]:
        return Path.parse, (self.text,)

    @staticmethod
    def parse(text: Json) -> Path:
        """Raises `BadReference` unless `text` is a JMESPath whose functions exist."""
        if not isinstance(text, str) or len(text) > MAX_LENGTH:
            raise BadReference(
                f"A path is a JMESPath string of at most {MAX_LENGTH} characters, like a[0].b."
            )
        return _compile(text)

    async def select(self, value: Json, namespace: str, reused: Reused | None = None) -> Json:
        """As `apply`, in a worker if slow. `reused` then stands for the value. May raise `TooLarge`."""
        try:
            if self._simple and not isinstance(value, str):
                return self.search(value)
            return await in_turn(namespace, self.apply, value)
        except TooSlow:
            return await workers.pool.run(namespace, _apply, reused or value, self)

    def apply(self, value: Json) -> Json:
        """What the path selects; None if nothing. A string that holds JSON is parsed first.

        Outside a worker, it raises `TooSlow` rather than take more than a few milliseconds.
        """
        if isinstance(value, str) and not self.parses_itself:
            if len(value) > values.LARGE and not worker.is_current():
                raise TooSlow
            value = unquote(value)
        return self.search(value)

    def search(self, value: Json) -> Json:
        """As `apply`, on a value that is already unquoted."""
        try:
            if self._simple:
                return self._simple(value)
            if worker.is_current():
                found = self._compiled.search(value, options=_OPTIONS)
            else:
                found = MeteredInterpreter(_OPTIONS).search(self._metered, value)
            is_too_large = worker.is_current() and values.json_size(found) > worker.largest
            if not is_too_large:
                values.check(found, _DEPTH)
        except TooSlow:
            raise
        except JMESPathTypeError as error:
            wanted = " or ".join(error.expected_types)
            cause = f"{error.function_name}() takes {wanted}, not {error.actual_type}"
            raise BadReference(f"The path '{self.text}' cannot be applied: {cause}.") from error
        except (ValueError, TypeError, ArithmeticError, RecursionError, WarmlineError) as error:
            raise BadReference(f"The path '{self.text}' cannot be applied: {str(error)[:200]}") from error
        if is_too_large:
            raise TooLarge(
                f"The path '{self.text[:200]}' builds over {worker.largest:,} bytes. "
                "Select less, or raise limits.message."
            )
        return found

    def root_keys(self) -> Iterator[str]:
        """The keys that it looks up in the value itself, and not in a part of it."""
        return _root_keys(self._compiled.parsed)


async def in_turn(namespace: str, work: Callable[..., T], *args: Any) -> T:
    """Do a few milliseconds' work on the loop. Each turn of the loop has one such piece for a namespace."""
    async with _turns.setdefault(namespace, asyncio.Lock()):
        began = time.perf_counter()
        try:
            return work(*args)
        finally:
            if time.perf_counter() - began > _NOTICEABLE:
                await asyncio.sleep(0)


def _apply(value: Json, path: Path) -> Json:
    return path.apply(value)


def unquote(value: Json) -> Json:
    """What a string that holds JSON holds. Anything else as it is."""
    if isinstance(value, str):
        try:
            if len(value) > values.LARGE:
                return pieces.decode(value.encode())
            return values.decode(value)
        except (ValueError, RecursionError):
            pass
    return value


def outline(value: Json) -> str:
    """Enough about a value for its reader to mend a path that found nothing in it."""
    if isinstance(value, dict):
        keys = ", ".join(key[:40] for key, _ in zip(value, range(30), strict=False))
        if value:
            return f"an object with keys {keys}"
        return "an empty object"
    if isinstance(value, list):
        if value:
            return f"a list of {len(value)}, the first {outline(value[0])}"
        return "an empty list"
    if isinstance(value, str):
        return f"the text {value[:60]!r}"
    return values.as_text(value)


@lru_cache(maxsize=1024)
def _compile(text: str) -> Path:
    try:
        compiled = jmespath.compile(text)
    except (JMESPathError, ValueError, RecursionError) as error:
        cause = str(error).partition("\n")[0].rstrip(":").removesuffix(", for expression")
        hint = "Write numbers as `1` in backticks, strings as 'a', and odd keys as \"a-b\"."
        raise BadReference(f"'{text[:200]}' is not a JMESPath ({cause}). {hint}") from error
    nodes: list[Any] = [compiled.parsed]
    for node in nodes:
        nodes.extend(child for child in node["children"] if isinstance(child, dict))
        if node["type"] == "function_expression" and node["value"] not in _FUNCTIONS:
            raise BadReference(f"JMESPath has no {node['value']}().{did_you_mean(node['value'], _FUNCTIONS)}")
    root = nodes[0]
    try:
        return Path(text, _parses_root(root), compiled, with_weighing(root), _if_simple(root))
    except RecursionError as error:
        raise BadReference(f"'{text[:200]}' has too many parts. Use a shorter path.") from error


def _if_simple(node: Any) -> Search | None:
    try:
        return as_function(node)
    except NotSimple:
        return None


def _parses_root(node: Any) -> bool:
    """Whether the first thing that the expression does is `from_json(@)`."""
    children = [child for child in node["children"] if isinstance(child, dict)]
    if node["type"] == "function_expression" and node["value"] == "from_json" and children:
        return bool(children[0]["type"] == "current") or _parses_root(children[0])
    return bool(children) and _parses_root(children[0])


def _root_keys(node: Any) -> Iterator[str]:
    children = [child for child in node["children"] if isinstance(child, dict)]
    if node["type"] == "field":
        yield node["value"]
    elif node["type"] in _CHAINS:
        yield from _root_keys(children[0])
    elif node["type"] != "expref":
        for child in children:
            yield from _root_keys(child)

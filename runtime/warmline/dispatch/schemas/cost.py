"""Whether checking a value against a schema is sure to be quick. What is not, a worker checks."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

import jsonschema_rs

from warmline.base import values, workers
from warmline.base.errors import TooLarge
from warmline.base.values import Json

T = TypeVar("T")

_DESCENDS = re.compile(
    rb'"(?:items|contains|uniqueItems|pattern\w*|propertyNames|unevaluated\w+|\$\w*[rR]ef)":'
    rb'|"additional\w+":\{'
)
_PATTERN = re.compile(rb'"pattern(?:Properties)?":')
_REFERENCE = re.compile(rb'"\$\w*[rR]ef":')
_NEGATES = re.compile(rb'"(?:not|if|oneOf|maxContains|patternProperties)":')
_SHORT = 1024
"""Bytes on which a pattern that backtracks takes a millisecond or so."""
_BACKTRACKS = 2000
_SHALLOW = 10
"""Alternatives that refer to each other can take twice as long for each level of a value."""


class SchemaCost:
    def __init__(self, schema: Json) -> None:
        text = values.encode(schema)
        self.is_flat = not _DESCENDS.search(text)
        """Accepting a value takes next to no time, however large that is."""
        self._refers = bool(_REFERENCE.search(text))
        self._backtracks = bool(_PATTERN.search(text)) and not _compile(schema, jsonschema_rs.RegexOptions())
        self._impatient = None
        # It takes a pattern that it gave up on for a mismatch, which a negation would turn into a match.
        if self._backtracks and not _NEGATES.search(text):
            self._impatient = _compile(schema, jsonschema_rs.FancyRegexOptions(backtrack_limit=_BACKTRACKS))

    def is_quick(self, value: Json) -> bool:
        """Whether both the verdict and the list of mismatches are."""
        if values.is_large(value):
            return False
        if self._refers:
            try:
                values.check(value, _SHALLOW)
            except TooLarge:
                return False
        if not self._backtracks:
            return True
        if self._impatient is None or len(values.encode(value)) > _SHORT:
            return False
        return self._impatient.is_valid(value)


async def run_check(namespace: str, check: Callable[[Json, Json], T], schema: Json, value: Json) -> T:
    """`check(schema, value)`, for a schema that is used once, so that compiling it may be slow too."""
    if _is_plain(schema, value):
        return check(schema, value)
    return await workers.pool.run(namespace, check, schema, value)


def _is_plain(schema: Json, value: Json) -> bool:
    if values.weight([schema, value], values.LARGE) > values.LARGE // 16:
        return False
    text = values.encode(schema)
    return not (_PATTERN.search(text) or _REFERENCE.search(text))


def _compile(
    schema: Json, patterns: jsonschema_rs.RegexOptions | jsonschema_rs.FancyRegexOptions
) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(
            schema, validate_formats=False, offline=True, pattern_options=patterns
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None

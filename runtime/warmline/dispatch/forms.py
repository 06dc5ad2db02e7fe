"""A person's answer to a server's form, made to fit the schema that the server gave."""

from __future__ import annotations

from itertools import islice

import jsonschema_rs

from warmline.base.errors import InvalidRequest
from warmline.base.values import Json, Object
from warmline.dispatch.schemas.cost import run_check
from warmline.dispatch.tool import describe_mismatch


async def fill_form(namespace: str, schema: Json, content: Object) -> Object:
    """The content, with defaults for what it leaves out. Raises `InvalidRequest` unless it fits."""
    if not isinstance(schema, dict):
        return content
    fields = schema.get("properties")
    if not isinstance(fields, dict):
        fields = {}
    defaults = {
        name: field["default"]
        for name, field in fields.items()
        if isinstance(field, dict) and field.get("default") is not None
    }
    filled = defaults | content
    problems = [f"there is no field '{name[:80]}'" for name in content if fields and name not in fields]
    problems += await run_check(namespace, _mismatches, schema, filled)
    if problems:
        names = ", ".join(fields) or "none"
        raise InvalidRequest(
            f"The answer does not fit the form: {'; '.join(problems[:5])}. Its fields: {names}."
        )
    return filled


def _mismatches(schema: Object, content: Object) -> list[str]:
    try:
        validator = jsonschema_rs.validator_for(schema, validate_formats=True, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError):
        return []  # The schema is broken, so only its server can judge.
    return [describe_mismatch(error) for error in islice(validator.iter_errors(content), 5)]

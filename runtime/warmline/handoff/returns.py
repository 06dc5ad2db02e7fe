"""The schema that a hand-off's result must fit."""

from __future__ import annotations

from itertools import islice

import jsonschema_rs

from warmline.base.errors import InvalidArgs, InvalidRequest
from warmline.base.values import Json
from warmline.dispatch.schemas.cost import run_check
from warmline.dispatch.tool import describe_mismatch


async def check_schema(namespace: str, schema: Json) -> None:
    """Raises `InvalidRequest` unless it is one, and `TooLarge` if it is too slow to use."""
    await run_check(namespace, _mismatches, schema, None)


async def check_result(namespace: str, schema: Json, result: Json) -> None:
    """Raises `InvalidArgs` unless it fits, and `TooLarge` if that takes too long to tell."""
    if schema is not True and (problems := await run_check(namespace, _mismatches, schema, result)):
        raise InvalidArgs(
            f"The result does not fit `returns`: {'; '.join(problems)}. Mend it and finish again."
        )


def _mismatches(schema: Json, value: Json) -> list[str]:
    try:
        validator = jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise InvalidRequest(f"`returns` is not a JSON Schema: {str(error).splitlines()[0][:200]}") from error
    return [describe_mismatch(error) for error in islice(validator.iter_errors(value), 5)]

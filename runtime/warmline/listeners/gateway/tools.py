"""Tools and their results, as the gateway shows them to an MCP client. No I/O."""

from __future__ import annotations

from warmline.base import values, workers
from warmline.base.errors import ToolError, WarmlineError
from warmline.base.values import Light, Object
from warmline.dispatch.call import Outcome
from warmline.dispatch.tool import RegisteredTool
from warmline.mcp import protocol, results
from warmline.upstream.sending import Answered

_REFUSE_EMPTY = (
    "required",
    "minProperties",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "$ref",
    "const",
    "enum",
)
"""The keywords by which a schema of objects can refuse the empty one."""
_EMPTY = {"type": "object", "maxProperties": 0}


def definition_of(tool: RegisteredTool, own_name: bool, stateless: bool) -> Object:
    definition = tool.client_definition | {"name": tool.own_name if own_name else tool.name}
    definition.pop("execution", None)
    output = definition.pop("outputSchema", None)
    if isinstance(output, dict) and (stateless or output.get("type") == "object"):
        if tool.policy.traits.writes:
            output = _or_empty(output)
        definition["outputSchema"] = output
    if isinstance(meta := definition.get("_meta"), dict):
        # A Warmline in front of this one must not memoize on top, where our writes could not reach.
        ours = (protocol.POLICY, protocol.CALLER)
        definition["_meta"] = {key: value for key, value in meta.items() if key not in ours}
    return definition


def result_of(
    outcome: Outcome, tool: RegisteredTool | None, stateless: bool, fits: bool | None = None
) -> Object:
    """A model reads results and not protocol errors, so all that it could act on is a result.

    Raises `TooSlow` if it needs `fits`, which `fits_in_worker` gives.
    """
    sent = outcome.sent
    if type(sent) is Answered and sent.is_text and not (sent.warning or outcome.reset):
        must_fit = outcome.writes and tool and "outputSchema" in tool.definition
        if not must_fit:
            return Light(sent.result)
    if sent.error and not (isinstance(sent, Answered) and sent.result):
        failure = results.from_failure(sent.error.brief()["message"])
        return results.with_meta(failure, protocol.ERROR_KIND, sent.error.kind)
    assert isinstance(sent, Answered)
    result = results.with_text(sent.result)
    if sent.warning:
        result = _without_value(sent.warning)
    elif outcome.writes and not sent.error and not _is_acceptable(result, tool, fits):
        mismatch = ToolError(
            f"Its result does not have the shape that it should: {values.as_text(sent.result)}"
        )
        result = _without_value(mismatch.brief())
    if outcome.reset:
        result = results.with_meta(result, protocol.RESET, True)
    if not (stateless or isinstance(result.get("structuredContent", {}), dict)):
        result = {key: value for key, value in result.items() if key != "structuredContent"}
    return Light(result) if sent.is_light else result


async def fits_in_worker(outcome: Outcome, tool: RegisteredTool | None, namespace: str) -> bool:
    """Whether a write's result is known to fit its tool's output schema."""
    assert isinstance(outcome.sent, Answered)
    try:
        return tool is None or await workers.pool.run(namespace, tool.fits_output, outcome.sent.result)
    except WarmlineError:
        return False


def _is_acceptable(result: Object, tool: RegisteredTool | None, fits: bool | None) -> bool:
    """Whether a strict client would take the result."""
    content = result.get("content")
    if not isinstance(content, list) or not all(map(results.is_block, content)):
        return False
    if fits is not None:
        return fits
    return tool is None or tool.fits_output(result)


def _without_value(warning: Object) -> Object:
    """A write that succeeded, and whose value cannot be passed on."""
    said = results.from_value(f"The call succeeded, so do not repeat it. {warning['message']}")
    return said | {"structuredContent": {}, "_meta": {protocol.WARNING: warning}}


def _or_empty(schema: Object) -> Object:
    """A write's output schema, which must also admit `_without_value`.

    Clients raise on a result that does not fit, and whoever sees that error sends the write again.
    """
    strict = {key: schema[key] for key in _REFUSE_EMPTY if key in schema}
    if schema.get("type", "object") != "object":
        strict["type"] = schema["type"]
    if not strict:
        return schema
    return {key: value for key, value in schema.items() if key not in strict} | {"anyOf": [strict, _EMPTY]}

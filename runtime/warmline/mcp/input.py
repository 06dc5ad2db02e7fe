"""A server's requests for input, in the form that both eras share: `{method, params}` under a key. No I/O.

Each door supplies an `InputSource`: `api/input.py`, `listeners/gateway/input.py` or `runs/input.py`. In the
handshake era `upstream/input.py` finds the call that a request belongs to. In the stateless era
`dispatch/send.py` repeats the call with the answers.
"""

from __future__ import annotations

from typing import Protocol

from warmline.base.errors import InputRequired
from warmline.base.values import Json, Object

ELICIT = "elicitation/create"
SAMPLE = "sampling/createMessage"
ROOTS = "roots/list"

FEATURES = ("elicitation.form", "elicitation.url", "sampling", "sampling.tools", "sampling.context", "roots")
"""What a client may offer, each as the path of a capability."""
FORMS = frozenset({"elicitation.form"})
FORMS_AND_SAMPLING = FORMS | {"sampling"}


class InputSource(Protocol):
    """Whoever can answer for the caller of one request."""

    @property
    def accepts(self) -> frozenset[str]:
        """Those of `FEATURES` that it can be asked for."""

    async def ask(self, tool: str, args: Object, requests: Object) -> Object:
        """The result of each request, under its key. Raises `InputRequired` if one cannot be had."""


def features_of(capabilities: Json) -> frozenset[str]:
    """What a client's capabilities offer."""
    if not capabilities or not isinstance(capabilities, dict):
        return frozenset()
    found = set()
    for feature in FEATURES:
        name, _, part = feature.partition(".")
        offer = capabilities.get(name)
        if isinstance(offer, dict) and (not part or part in offer):
            found.add(feature)
    # Forms came first, and need not be named.
    if isinstance(capabilities.get("elicitation"), dict) and "elicitation.url" not in found:
        found |= FORMS
    return frozenset(found)


def capabilities_of(features: frozenset[str]) -> Object:
    capabilities: Object = {}
    for feature in features:
        name, _, part = feature.partition(".")
        offer = capabilities.setdefault(name, {})
        if part:
            offer[part] = {}
    return capabilities


def feature_for(request: Json) -> str | None:
    """What a client needs in order to answer. None if this is no request for input."""
    if not isinstance(request, dict) or not isinstance(request.get("params", {}), dict):
        return None
    params = request.get("params", {})
    method = request.get("method")
    if method == ELICIT:
        return "elicitation.url" if params.get("mode") == "url" else "elicitation.form"
    if method == SAMPLE:
        return "sampling.tools" if params.get("tools") else "sampling"
    if method == ROOTS:
        return "roots"
    return None


def is_result(request: Object, result: Json) -> bool:
    """Whether it has what a result of that request must have."""
    if not isinstance(result, dict):
        return False
    if request["method"] == ELICIT:
        has_content = isinstance(result.get("content") or {}, dict)
        return result.get("action") in ("accept", "decline", "cancel") and has_content
    if request["method"] == SAMPLE:
        return isinstance(result.get("content"), (dict, list))
    return isinstance(result.get("roots"), list)


def form(message: str, schema: Object) -> Object:
    """The request that shows a person a message, and asks for the fields of the schema."""
    return {"method": ELICIT, "params": {"message": message, "requestedSchema": schema}}


def not_given(tool: str, why: str, **data: Json) -> InputRequired:
    return InputRequired(f"{tool} asked for input, and got none. {why}", **data)


def not_offered(tool: str, capabilities: Object) -> InputRequired:
    """`needs` has the capabilities that the caller lacks."""
    kinds = " and ".join(sorted(capabilities)) or "it"
    why = (
        f"Its caller does not offer {kinds}. Pass what it needs as arguments, or call it from an MCP client "
        "that does, or from Python with `on_input`."
    )
    return not_given(tool, why, needs=capabilities)

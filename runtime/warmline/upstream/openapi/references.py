"""Following `$ref` inside one document. Nothing outside it is ever read."""

from __future__ import annotations

from urllib.parse import unquote

from warmline.base.values import Json, Object


class BadOperation(Exception):
    """Its message is a clause that says why an operation cannot be a tool."""


def target_of(document: Object, reference: Json) -> Json:
    if not isinstance(reference, str) or not reference.startswith("#"):
        raise BadOperation(f"its $ref {reference!r:.120} is outside the document. Bundle that into one file")
    found: Json = document
    steps = unquote(reference).split("/")
    for step in steps[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = as_object(found).get(step.replace("~1", "/").replace("~0", "~"))
    if found is None or steps[0] != "#":
        raise BadOperation(f"its $ref {reference!r:.120} leads nowhere")
    return found


def followed(document: Object, value: Json) -> Object:
    """What a chain of references ends in. Keys beside a `$ref` win over those of its target."""
    found = as_object(value)
    seen = []
    while "$ref" in found:
        reference = found["$ref"]
        if reference in seen:
            raise BadOperation(f"its $ref {reference!r:.120} leads only to itself")
        seen.append(reference)
        beside = {key: member for key, member in found.items() if key != "$ref"}
        found = as_object(target_of(document, reference)) | beside
    return found


def as_object(value: Json) -> Object:
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    return value if isinstance(value, list) else []

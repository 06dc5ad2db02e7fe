"""The items of MCP's lists, without the fields over which an official client would refuse the whole list."""

from datetime import datetime
from typing import Annotated, Any, Literal, Required, TypedDict

import msgspec

from warmline.base.values import Json, Object


class _Icon(TypedDict, total=False):
    src: Required[str]
    mimeType: str
    sizes: list[str]
    theme: Literal["dark", "light"]


_FORMS: Object = {
    **dict.fromkeys(("name", "title", "description", "mimeType"), str),
    **dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint", "required"), bool),
    "_meta": dict[str, Any],
    "annotations": dict[str, Any],
    "arguments": list[Any],
    "audience": list[Literal["user", "assistant"]],
    "icons": list[_Icon],
    "lastModified": Annotated[datetime, msgspec.Meta(tz=True)],
    "priority": Annotated[float, msgspec.Meta(ge=0, le=1)],
    "size": int,
}
"""A field of one name has the same form in tools, prompts and resources, and in their parts."""


def well_formed(item: Object) -> Object:
    """A tool, prompt or resource without its malformed fields. A tool's schemas are not looked at."""
    kept = {field: value for field, value in item.items() if _fits(field, value)}
    if "annotations" in kept:
        kept["annotations"] = well_formed(kept["annotations"])
    if "arguments" in kept:
        arguments = [well_formed(each) for each in kept["arguments"] if isinstance(each, dict)]
        kept["arguments"] = [each for each in arguments if "name" in each]
    return kept


def _fits(field: str, value: Json) -> bool:
    try:
        msgspec.convert(value, _FORMS.get(field, Any))
    except msgspec.ValidationError:
        return False
    return value is not None

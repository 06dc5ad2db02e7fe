"""What is kept of a document: each operation as a tool, and how its arguments go on the wire."""

from __future__ import annotations

from msgspec import Struct

from warmline.base.values import Object

BODY = "body"
FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BYTES = "application/octet-stream"


class Style(Struct, frozen=True):
    name: str
    explode: bool
    allow_reserved: bool = False


class OperationParameter(Struct, frozen=True):
    argument: str
    name: str
    location: str
    style: Style
    as_json: bool = False


class FormField(Struct, frozen=True):
    style: Style | None = None
    media_type: str | None = None
    is_file: bool = False


class RequestBody(Struct, frozen=True):
    media_type: str
    fields: dict[str, FormField] = {}


class KeyHeader(Struct, frozen=True):
    """Where a write's key goes, and the form that the service wants it in."""

    name: str
    required: bool
    is_uuid: bool
    max_length: int | None


class HttpOperation(Struct, frozen=True, kw_only=True):
    tool: Object
    """As `tools/list` gives it."""
    method: str
    server: str
    """The document's URL for it, which may be relative."""
    path: str
    parameters: list[OperationParameter]
    body: RequestBody | None
    key_header: KeyHeader | None
    accept: str
    reserved: list[str]
    """The names in the query or the cookies that only the config may set."""


class Operations(Struct, frozen=True):
    by_name: dict[str, HttpOperation]
    notes: list[str]
    """A sentence for each operation that was left out."""


def essence(media_type: str) -> str:
    """Without parameters such as the charset."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))

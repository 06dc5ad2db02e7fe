"""A call's `body` as the bytes of a request.

It goes as JSON if the operation takes that, or else as a form, multipart or plain bytes.
"""

from __future__ import annotations

import base64
import mimetypes
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from warmline.base import values
from warmline.base.errors import InvalidArgs
from warmline.base.values import Json, Object
from warmline.upstream.openapi import styles
from warmline.upstream.openapi.operation import (
    BYTES,
    FORM,
    MULTIPART,
    FormField,
    RequestBody,
    essence,
    is_json,
)

_PLAIN_FIELD = FormField()
_IN_QUOTES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class _FormPart(NamedTuple):
    name: str
    data: bytes
    media_type: str | None = None
    filename: str | None = None


def encode_body(body: RequestBody, value: Json) -> tuple[str, bytes]:
    """Its media type and its bytes. Raises `InvalidArgs`."""
    if is_json(body.media_type):
        return body.media_type, values.encode(value)
    if essence(body.media_type) not in (FORM, MULTIPART):
        file = _file("body", value, None)
        if body.media_type == BYTES and file.media_type:
            return file.media_type, file.data
        return body.media_type, file.data
    if not isinstance(value, dict):
        raise InvalidArgs("body: a form is an object, with a key for each field")
    if essence(body.media_type) == FORM:
        return body.media_type, "&".join(f"{key}={text}" for key, text in _form(body, value)).encode()
    boundary = os.urandom(16).hex()
    parts = [_head(part, boundary) + part.data + b"\r\n" for part in _parts(body, value)]
    return f"{MULTIPART}; boundary={boundary}", b"".join([*parts, f"--{boundary}--\r\n".encode()])


def _form(body: RequestBody, form: Object) -> Iterator[styles.Pair]:
    for name, value in form.items():
        field = body.fields.get(name, _PLAIN_FIELD)
        if field.style:
            yield from styles.as_pairs(name, value, field.style, styles.percent)
        else:
            yield from (
                (styles.percent(name), styles.percent(_text(each, field))) for each in _each(value, field)
            )


def _parts(body: RequestBody, form: Object) -> Iterator[_FormPart]:
    for name, value in form.items():
        field = body.fields.get(name, _PLAIN_FIELD)
        if field.is_file:
            yield from (_file(name, each, field.media_type) for each in _each(value, _PLAIN_FIELD))
        elif field.style:
            pairs = styles.as_pairs(name, value, field.style, str)
            yield from (_FormPart(key, text.encode()) for key, text in pairs)
        else:
            for each in _each(value, field):
                default = "application/json" if isinstance(each, (dict, list)) else None
                yield _FormPart(name, _text(each, field).encode(), field.media_type or default)


def _each(value: Json, field: FormField) -> list[Json]:
    """A list repeats its field, unless the field is JSON."""
    if not isinstance(value, list) or is_json(field.media_type or ""):
        value = [value]
    return [each for each in value if each is not None]


def _text(value: Json, field: FormField) -> str:
    if is_json(field.media_type or "") and not isinstance(value, str):
        return values.encode(value).decode()
    return styles.scalar(value)


def _file(name: str, value: Json, declared: str | None) -> _FormPart:
    """A file's content is always in the arguments. No path on this machine is ever read."""
    if not isinstance(value, dict):
        value = {"text": value}
    if ("base64" in value) == ("text" in value):
        raise InvalidArgs(f"{name}: a file has either `base64` or `text`")
    if "text" in value:
        data = styles.scalar(value["text"]).encode()
    else:
        try:
            data = base64.b64decode("".join(str(value["base64"]).split()), validate=True)
        except ValueError:
            raise InvalidArgs(f"{name}: `base64` is not valid Base64") from None
    filename = str(value.get("filename") or name)
    media_type = str(value.get("content_type") or declared or mimetypes.guess_type(filename)[0] or BYTES)
    if not re.fullmatch(r"[\x20-\x7e]+", media_type):
        raise InvalidArgs(f"{name}: `content_type` is not a media type")
    return _FormPart(name, data, media_type, filename)


def _head(part: _FormPart, boundary: str) -> bytes:
    head = f'--{boundary}\r\nContent-Disposition: form-data; name="{part.name.translate(_IN_QUOTES)}"'
    if part.filename:
        head += f'; filename="{part.filename.translate(_IN_QUOTES)}"'
    if part.media_type:
        head += f"\r\nContent-Type: {part.media_type}"
    return f"{head}\r\n\r\n".encode()

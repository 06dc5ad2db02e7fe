"""From a call's arguments to an HTTP request. No argument can change its host or the shape of its path.

A `/` in a path argument is sent as `%2F`. An empty one, `.`, `..`, and a line break in a header are
`invalid_args`.
"""

from __future__ import annotations

import re
import uuid
from typing import NamedTuple
from urllib.parse import quote, unquote

from yarl import URL

from warmline.base import values
from warmline.base.errors import InvalidArgs
from warmline.base.values import Json, Object
from warmline.upstream.openapi import styles
from warmline.upstream.openapi.bodies import encode_body
from warmline.upstream.openapi.operation import BODY, HttpOperation, KeyHeader, OperationParameter, is_json

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
# Also between encoded slashes, which some proxies decode before they resolve dots.
_DOT_SEGMENT = re.compile(r"(?:^|[/\\])\.\.?(?:$|[/\\;])")
_LEGAL_IN_URL = "/%:@!$&'()*+,;="


class HttpRequest(NamedTuple):
    method: str
    url: URL
    headers: dict[str, str]
    body: bytes | None


def build_request(
    operation: HttpOperation, base: URL, args: Object, key: str | None, cookie: str | None
) -> HttpRequest:
    """`key` is a write's, and `cookie` is the config's. Raises `InvalidArgs`."""
    headers = {"Accept": operation.accept} | _headers(operation, args)
    if cookies := _pairs(operation, "cookie", args):
        headers["Cookie"] = "; ".join(filter(None, [cookie, *cookies]))
    if operation.key_header and (key or operation.key_header.required):
        headers[operation.key_header.name] = _spelled(key or uuid.uuid4().hex, operation.key_header)
    body = None
    if operation.body and BODY in args and (args[BODY] is not None or is_json(operation.body.media_type)):
        headers["Content-Type"], body = encode_body(operation.body, args[BODY])
    return HttpRequest(operation.method, _url(operation, base, args), headers, body)


def _url(operation: HttpOperation, base: URL, args: Object) -> URL:
    path, _, fixed_query = operation.path.partition("?")
    variables = {each.name: each for each in operation.parameters if each.location == "path"}
    segments = [_segment(template, variables, args) for template in path.split("/")]
    query = [base.raw_query_string, _filled(fixed_query, variables, args), *_pairs(operation, "query", args)]
    return URL.build(
        scheme=base.scheme,
        authority=base.with_user(None).raw_authority,
        path=base.raw_path.rstrip("/") + "/".join(segments),
        query_string="&".join(filter(None, query)),
        encoded=True,
    )


def _segment(template: str, variables: dict[str, OperationParameter], args: Object) -> str:
    segment = _filled(template, variables, args)
    names = styles.VARIABLE.findall(template)
    if names and _DOT_SEGMENT.search(unquote(segment)):
        raise InvalidArgs(f"{variables[names[0]].argument}: '.' and '..' cannot be part of a path")
    return segment


def _filled(template: str, variables: dict[str, OperationParameter], args: Object) -> str:
    """Splitting gives literal text and variables' names in turn."""
    filled = ""
    for index, piece in enumerate(styles.VARIABLE.split(template)):
        if index % 2 == 0:
            filled += quote(piece, safe=_LEGAL_IN_URL)
            continue
        parameter = variables[piece]
        value = _value(parameter, args)
        text = styles.as_segment(parameter.name, value, parameter.style, styles.percent)
        if value is None or not text:
            raise InvalidArgs(f"{parameter.argument}: it is part of the path, so it cannot be empty")
        filled += text
    return filled


def _pairs(operation: HttpOperation, location: str, args: Object) -> list[str]:
    parameters = [each for each in operation.parameters if each.location == location]
    taken = {*operation.reserved, *(each.name for each in parameters)}
    pairs = []
    for parameter in parameters:
        escape = styles.percent
        if parameter.style.allow_reserved and location == "query":
            escape = styles.percent_unless_reserved
        for name, text in styles.as_pairs(parameter.name, _value(parameter, args), parameter.style, escape):
            # An exploded object's keys become names. They must not pass for a credential, or dodge a rule.
            if unquote(name) != parameter.name and unquote(name) in taken:
                raise InvalidArgs(
                    f"{parameter.argument}: the key '{unquote(name)}' is another parameter's name"
                )
            pairs.append(f"{name}={text}")
    return pairs


def _headers(operation: HttpOperation, args: Object) -> dict[str, str]:
    headers = {}
    for parameter in operation.parameters:
        if parameter.location == "header" and (value := _value(parameter, args)) is not None:
            text = styles.as_segment(parameter.name, value, parameter.style, str)
            if _CONTROL.search(text):
                raise InvalidArgs(
                    f"{parameter.argument}: a header cannot hold a line break or a control character"
                )
            headers[parameter.name] = text
    return headers


def _value(parameter: OperationParameter, args: Object) -> Json:
    value = args.get(parameter.argument)
    if parameter.as_json and value is not None:
        return values.encode(value).decode()
    return value


def _spelled(key: str, header: KeyHeader) -> str:
    """Keys can differ only at their ends, so one that must change its form is hashed first."""
    if header.is_uuid:
        return str(uuid.UUID(values.digest(key), version=4))
    if header.max_length and len(key) > header.max_length:
        return values.digest(key)[: header.max_length]
    return key

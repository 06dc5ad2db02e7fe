"""From an OpenAPI document to its operations. No I/O."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from warmline.base.documents import ParsedDocument
from warmline.base.errors import BadFile
from warmline.base.values import Json, Object
from warmline.config.settings import Server
from warmline.upstream.openapi.operation import (
    BODY,
    BYTES,
    FORM,
    MULTIPART,
    FormField,
    HttpOperation,
    KeyHeader,
    OperationParameter,
    Operations,
    RequestBody,
    Style,
    essence,
    is_json,
)
from warmline.upstream.openapi.references import BadOperation, as_list, as_object, followed
from warmline.upstream.openapi.schemas import FILE, SchemaConverter
from warmline.upstream.openapi.styles import VARIABLE

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
# Each location's styles, with its default first. Of two parameters with one name, the earlier here keeps it.
_STYLES = {
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
# These carry credentials, or decide where a request goes, what it does and where it ends.
_NEVER_ARGUMENTS = (
    *("authorization", "proxy-authorization", "cookie", "accept", "accept-encoding", "content-type"),
    *("host", "content-length", "transfer-encoding", "connection", "upgrade", "expect", "te", "trailer"),
    *("x-http-method-override", "x-http-method", "x-method-override"),
)
_KEY_HEADER = re.compile(
    r"(.*[-_])?idempoten(cy|ce|t)([-_]?(key|token|id))?|paypal-request-id", re.IGNORECASE
)
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class _Declared(NamedTuple):
    method: str
    path: str
    item: Object
    given: Json

    @property
    def label(self) -> str:
        return f"{self.method.upper()} {self.path}"


def configured_names(server: Server) -> list[tuple[str, str]]:
    """The location and name of each parameter that the config gives a value."""
    query = parse_qsl(urlsplit(server.base_url or "").query, keep_blank_values=True)
    names = [("query", name) for name, _ in query]
    for header, value in server.headers.items():
        names.append(("header", header))
        if header.lower() == "cookie":
            names += [("cookie", pair.partition("=")[0].strip()) for pair in value.split(";")]
    return names


def operations_of(parsed: ParsedDocument, configured: Iterable[tuple[str, str]]) -> Operations:
    """Raises `BadFile` unless it is an OpenAPI 3 document."""
    document = as_object(parsed.value)
    if "swagger" in document:
        raise BadFile(
            f"{parsed.path}: This is a Swagger 2 document, and only OpenAPI 3.0 and 3.1 are read. "
            "Convert it, as with `npx swagger2openapi`."
        )
    if not str(document.get("openapi")).startswith("3"):
        raise BadFile(f"{parsed.path}: This is not an OpenAPI document: it has no `openapi: 3.x`. Name one.")
    return _DocumentReader(document, configured).read()


class _DocumentReader:
    def __init__(self, document: Object, configured: Iterable[tuple[str, str]]) -> None:
        self._document = document
        self._schemas = SchemaConverter(document)
        self._notes: list[str] = []
        never = [("header", name) for name in _NEVER_ARGUMENTS]
        self._reserved = {_identity(*each) for each in (*configured, *never, *self._api_keys())}

    def read(self) -> Operations:
        operations = {}
        for name, entry in _named(list(self._entries())):
            try:
                operations[name] = self._operation(name, entry)
            except BadOperation as error:
                self._notes.append(f"{entry.label} is left out: {error}.")
            except (TypeError, ValueError, AttributeError, RecursionError) as error:
                # A document can hold a value of the wrong type anywhere.
                self._notes.append(f"{entry.label} is left out: it is not valid OpenAPI ({error}).")
        if not operations and not self._notes:
            self._notes.append("The document has no operations under `paths`.")
        return Operations(operations, self._notes)

    def _api_keys(self) -> Iterator[tuple[str, str]]:
        for given in as_object(as_object(self._document.get("components")).get("securitySchemes")).values():
            with suppress(BadOperation):
                scheme = followed(self._document, given)
                if scheme.get("type") == "apiKey":
                    yield str(scheme.get("in")), str(scheme.get("name"))

    def _entries(self) -> Iterator[_Declared]:
        for path, given in as_object(self._document.get("paths")).items():
            if path.startswith("x-"):
                continue
            try:
                item = followed(self._document, given)
            except BadOperation as error:
                self._notes.append(f"{path} is left out: {error}.")
                continue
            yield from (_Declared(method, path, item, item[method]) for method in item if method in _METHODS)

    def _operation(self, name: str, entry: _Declared) -> HttpOperation:
        if not isinstance(entry.given, dict):
            raise BadOperation("it is not a mapping")
        if not entry.path.startswith("/"):
            raise BadOperation("its path does not begin with /")
        if entry.method == "trace":
            raise BadOperation("TRACE would echo the credentials")
        path = entry.path.partition("#")[0]  # Documents tell operations on one path apart by a fragment.
        declared = self._parameters(entry, path)
        keys = [each for each in declared if each["in"] == "header" and _KEY_HEADER.fullmatch(each["name"])]
        offered = [each for each in declared if each not in keys]
        body = followed(self._document, entry.given.get("requestBody"))
        schema, parameters, request_body = self._arguments(offered, body)
        tool: Object = {"name": name, "description": _description(entry), "inputSchema": schema}
        tool["annotations"] = {"readOnlyHint": entry.method in ("get", "head")}
        return HttpOperation(
            tool=tool,
            method=entry.method.upper(),
            server=_server_url(entry.given, entry.item, self._document),
            path=path,
            parameters=parameters,
            body=request_body,
            key_header=self._key_header(keys[0]) if keys else None,
            accept=self._accept(entry.given),
            reserved=sorted(name for location, name in self._reserved if location != "header"),
        )

    def _parameters(self, entry: _Declared, path: str) -> list[Object]:
        """The path's and the operation's own, without those that only the config may set."""
        variables = VARIABLE.findall(path)
        found = {("path", name): {"name": name, "in": "path"} for name in variables}
        for given in (*as_list(entry.item.get("parameters")), *as_list(entry.given.get("parameters"))):
            parameter = followed(self._document, given)
            name = parameter.get("name")
            location = parameter.get("in")
            if not name or not isinstance(name, str) or location not in _STYLES:
                raise BadOperation(f"a parameter needs a `name`, and `in` as one of {', '.join(_STYLES)}")
            if location == "header" and not _TOKEN.fullmatch(name):
                raise BadOperation(f"{name!r:.80} is not a header's name")
            if location != "path" or name in variables:
                found[_identity(location, name)] = parameter
        kept = [parameter for identity, parameter in found.items() if identity not in self._reserved]
        return sorted(kept, key=lambda parameter: list(_STYLES).index(parameter["in"]))

    def _arguments(
        self, declared: list[Object], body: Object
    ) -> tuple[Object, list[OperationParameter], RequestBody | None]:
        properties: Object = {}
        required = []
        uses: list[str] = []
        parameters = []
        content = as_object(body.get("content"))
        own_names = {given["name"] for given in declared}
        for given in declared:
            argument = given["name"]
            if argument in properties or (content and argument == BODY):
                argument = f"{given['in']}_{argument}"
                while argument in properties or argument in own_names:
                    argument += "_"
            media_type, media = next(iter(as_object(given.get("content")).items()), ("", given))
            schema = self._schemas.argument(as_object(media).get("schema"), uses)
            properties[argument] = _described(schema, given)
            if given["in"] == "path" or given.get("required") is True:
                required.append(argument)
            style = _style(given, given["in"])
            parameters.append(
                OperationParameter(argument, given["name"], given["in"], style, is_json(media_type))
            )
        request_body = None
        if content:
            request_body, schema = self._body(content, uses)
            properties[BODY] = _described(schema, body)
            if body.get("required") is True:
                required.append(BODY)
        schema = {"type": "object", "properties": properties, "additionalProperties": False}
        if required:
            schema["required"] = required
        if uses:
            schema["$defs"] = self._schemas.definitions(uses)
        return schema, parameters, request_body

    def _body(self, content: Object, uses: list[str]) -> tuple[RequestBody, Object]:
        media_type = min(content, key=_preference)
        media = as_object(content[media_type])
        given = media.get("schema")
        if not re.fullmatch(r"[\x20-\x7e]+", media_type):
            raise BadOperation(f"{media_type!r:.80} is not a media type")
        if "*" in media_type:
            is_file = self._schemas.holds_files(followed(self._document, given))
            takes_json = is_json(media_type) or (
                media_type in ("*/*", "application/*") and given and not is_file
            )
            media_type = "application/json" if takes_json else BYTES
        if is_json(media_type):
            return RequestBody(media_type), self._schemas.argument(given, uses)
        if essence(media_type) not in (FORM, MULTIPART):
            description = f"The body as {media_type}: its text, or an object with `base64`."
            return RequestBody(media_type), FILE | {"description": description}
        is_multipart = essence(media_type) == MULTIPART
        schema = self._schemas.argument(given, uses, files=is_multipart)
        return RequestBody(media_type, self._fields(media, is_multipart)), schema

    def _fields(self, media: Object, is_multipart: bool) -> dict[str, FormField]:
        files = set()
        if is_multipart:
            properties = self._schemas.properties(media.get("schema"))
            files = {name for name, member in properties if self._schemas.holds_files(member)}
        encodings = as_object(media.get("encoding"))
        fields = {}
        for name in sorted(files | encodings.keys()):
            encoding = as_object(encodings.get(name))
            style = None
            if encoding.keys() & {"style", "explode", "allowReserved"}:
                style = _style(encoding, "query")
            media_type = str(encoding.get("contentType", "")).partition(",")[0].strip()
            if "*" in media_type:
                media_type = ""
            fields[name] = FormField(style, media_type or None, name in files)
        return fields

    def _key_header(self, parameter: Object) -> KeyHeader:
        schema = followed(self._document, parameter.get("schema"))
        longest = schema.get("maxLength")
        return KeyHeader(
            parameter["name"],
            required=parameter.get("required") is True,
            is_uuid=str(schema.get("format")).startswith("uuid"),
            max_length=longest if type(longest) is int else None,
        )

    def _accept(self, operation: Object) -> str:
        """JSON wherever the service offers it."""
        offered: list[str] = []
        for status, response in as_object(operation.get("responses")).items():
            if status.startswith("2"):
                with suppress(BadOperation):
                    offered += as_object(followed(self._document, response).get("content"))
        offered = [each for each in dict.fromkeys(offered) if each.isascii() and each.isprintable()]
        preferred = [each for each in offered if is_json(each)] or offered or ["application/json"]
        return ", ".join([*preferred, "*/*;q=0.1"])


def _identity(location: str, name: str) -> tuple[str, str]:
    if location == "header":
        return location, name.lower()
    return location, name


def _named(entries: list[_Declared]) -> Iterator[tuple[str, _Declared]]:
    """Each by its `operationId`, or else by its method and path. A name that is taken gets a number."""
    ids = [str(as_object(entry.given).get("operationId") or "").strip() for entry in entries]
    declared = set(ids)
    taken = set()
    for entry, own in zip(entries, ids, strict=True):
        stem = own or "_".join([entry.method, *re.findall(r"[\w-]+", entry.path)])
        name = stem
        number = 1
        while name in taken or (name != own and name in declared):
            number += 1
            name = f"{stem}_{number}"
        taken.add(name)
        yield name, entry


def _description(entry: _Declared) -> str:
    texts = [str(entry.given.get(key) or "").strip() for key in ("summary", "description")]
    if entry.given.get("deprecated") is True:
        texts.insert(0, "Deprecated.")
    return "\n\n".join(text for text in dict.fromkeys([*texts, entry.label]) if text)


def _described(schema: Object, owner: Object) -> Object:
    texts = [str(each.get("description") or "").strip() for each in (owner, schema)]
    if description := " ".join(dict.fromkeys(texts)).strip():
        return schema | {"description": description}
    return schema


def _style(given: Object, location: str) -> Style:
    name = given.get("style") or _STYLES[location][0]
    if name not in _STYLES[location]:
        raise BadOperation(f"the style {name!r:.40} does not go in the {location}")
    return Style(name, bool(given.get("explode", name == "form")), given.get("allowReserved") is True)


def _preference(media_type: str) -> int:
    if is_json(media_type):
        return 0 if essence(media_type) == "application/json" else 1
    return {FORM: 2, MULTIPART: 3}.get(essence(media_type), 4)


def _server_url(*owners: Object) -> str:
    """The first server of the first owner that has any, with its variables at their defaults."""
    servers = [server for owner in owners for server in as_list(owner.get("servers"))]
    if not servers:
        return "/"
    url = str(as_object(servers[0]).get("url", "/"))
    for name, variable in as_object(as_object(servers[0]).get("variables")).items():
        if "default" in as_object(variable):
            url = url.replace(f"{{{name}}}", str(variable["default"]))
    return url

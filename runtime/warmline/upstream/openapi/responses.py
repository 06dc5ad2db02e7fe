"""From an HTTP response to a tool's result, or to why there is none."""

from __future__ import annotations

import base64
import codecs
from contextlib import suppress

from aiohttp import ClientResponse

from warmline.base.errors import TooLarge, WarmlineError
from warmline.base.redaction import Secrets
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import LARGE, Json, Object
from warmline.config.settings import Limits
from warmline.mcp import results
from warmline.mcp.protocol import WRAPPED
from warmline.rpc.codec import JSON
from warmline.rpc.peer import Lost, UnreadableReply
from warmline.upstream.openapi.operation import is_json
from warmline.upstream.retry import Down
from warmline.upstream.web import failure_of, read_error_body

_QUOTED = 500
_NO_VERDICT = (407, 408, 413, 429)
"""With 5xx, the statuses that say nothing of the operation itself."""
_TEXT_ENDINGS = (
    "xml",
    "yaml",
    "json",
    "jsonl",
    "json-seq",
    "javascript",
    "urlencoded",
    "csv",
    "graphql",
    "sql",
)
_WORTH_KNOWING = ("Location", "Link")
_OF_NO_BODY = ("Content-Type", "Content-Length", "ETag", "Last-Modified", "Allow")


async def result_of(response: ClientResponse, writes: bool, limits: Limits, secrets: Secrets) -> Object:
    """Raises `Undelivered` only with proof, and `UnreadableReply` for a success that is too large."""
    status = response.status
    if status < 300 or status == 304 or (status == 303 and writes):
        body = await read_at_most(response, limits.message)
        if body is None or (_is_binary(response) and len(body) * 4 // 3 > limits.message):
            message = f"It is over {limits.message:,} bytes. Ask for less, or raise limits.message."
            raise UnreadableReply(TooLarge(message), failed=False)
        return await run_in_thread_if(len(body) > LARGE, _success, response, body, limits.depth)
    body = await read_error_body(response)
    text = _text(response, body)
    quoted = " ".join(secrets.hide(text).split())[:_QUOTED]
    if quoted:
        quoted = f": {quoted}"
    if status == 401:
        raise Down(f"it answered HTTP 401{quoted}", fix="Give it valid credentials in the headers beside")
    if status >= 500 or status in _NO_VERDICT:
        failure = failure_of(response)
        raise type(failure)(failure.message + quoted, **failure.data)
    if status < 400:
        target = encodable(response.headers.get("Location", "nowhere"))
        if writes and status not in (307, 308):
            # Some services answer so once they have acted, and others because they have moved.
            raise Lost(f"it answered HTTP {status}, which points to {target}")
        text = f"It points to {target}. A redirect to another origin is not followed."
    failed = results.from_failure(f"HTTP {status}. {text}".strip())
    return failed | {"structuredContent": {"status": status, "body": _value(response, body, limits.depth)}}


async def read_at_most(response: ClientResponse, limit: int) -> bytes | None:
    """None if there is more. The rest is left unread, since it may never end."""
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def _success(response: ClientResponse, body: bytes, depth: int) -> Object:
    if body and _is_binary(response):
        return {"content": [_block(response, body)]}
    value = _value(response, body, depth)
    result = results.from_value(value)
    names = _WORTH_KNOWING if body else _WORTH_KNOWING + _OF_NO_BODY
    lines = [f"{name}: {response.headers[name]}" for name in names if name in response.headers]
    if body and not lines:
        return result
    # Where a new thing is, or the next page, is often said only in a header. It goes beside the value.
    blocks = results.with_text(result)["content"] if body else []
    note = encodable("\n".join([f"HTTP {response.status}", *lines]))
    if isinstance(value, str):
        result = {"structuredContent": {"result": value}, "_meta": {WRAPPED: True}}
    return result | {"content": [*blocks, {"type": "text", "text": note}]}


def _value(response: ClientResponse, body: bytes, depth: int) -> Json:
    text = _text(response, body)
    if is_json(response.content_type) or "Content-Type" not in response.headers:
        with suppress(WarmlineError):
            return JSON.decode(text.encode(), depth)
    return text


def _text(response: ClientResponse, body: bytes) -> str:
    body = body.removeprefix(codecs.BOM_UTF8)
    try:
        return encodable(body.decode(response.charset or "utf-8", errors="replace"))
    except (LookupError, UnicodeError):
        return body.decode(errors="replace")


def encodable(text: str) -> str:
    """Headers, and some charsets, can decode to lone surrogates, which no message could carry."""
    return text.encode(errors="replace").decode()


def _is_binary(response: ClientResponse) -> bool:
    if "Content-Type" not in response.headers:
        return False
    return not (response.content_type.startswith("text/") or response.content_type.endswith(_TEXT_ENDINGS))


def _block(response: ClientResponse, body: bytes) -> Object:
    data = base64.b64encode(body).decode()
    media_type = response.content_type
    kind = media_type.partition("/")[0]
    if kind in ("image", "audio"):
        return {"type": kind, "data": data, "mimeType": media_type}
    uri = str(response.url.with_query(None))  # The query may hold a credential.
    return {"type": "resource", "resource": {"uri": uri, "mimeType": media_type, "blob": data}}

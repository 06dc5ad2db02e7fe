"""Reading one JSON-RPC message from an HTTP request."""

from __future__ import annotations

from aiohttp import HttpVersion11, web

from warmline.base.errors import InvalidRequest
from warmline.base.tasks import run_in_thread_if
from warmline.base.values import LARGE, Json
from warmline.config.settings import Limits
from warmline.listeners.http_exchange import check_size
from warmline.rpc.codec import JSON


async def read_message(request: web.BaseRequest, limits: Limits) -> Json:
    """Raises `TooLarge` without reading past the limit, or `InvalidRequest`."""
    check_size(request.content_length or 0, limits)
    if request.headers.get("Expect", "").lower() == "100-continue" and request.version >= HttpVersion11:
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0  # Or aiohttp would take the response to have begun.
    chunks: list[bytes] = []
    size = 0
    while not request.content.at_eof():
        try:
            chunks.append(await request.content.readany())
        except web.RequestPayloadError as error:
            raise InvalidRequest("The body is not in the encoding that its headers state.") from error
        size += len(chunks[-1])
        check_size(size, limits)
    return await run_in_thread_if(size > LARGE, JSON.decode, b"".join(chunks), limits.depth)

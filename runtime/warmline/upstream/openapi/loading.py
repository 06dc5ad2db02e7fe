"""Getting a server's operations, from a file or a URL, without holding the event loop.

A document on another origin than `base_url` is fetched without `headers`.
"""

from __future__ import annotations

import asyncio
import ssl

import msgspec
from msgspec.structs import replace
from yarl import URL

from warmline.base import values
from warmline.base.errors import BadFile, Unavailable
from warmline.base.processes import run_module
from warmline.config.settings import MB, Server
from warmline.upstream.openapi import reader
from warmline.upstream.openapi.addresses import origin_of
from warmline.upstream.openapi.document import configured_names
from warmline.upstream.openapi.operation import HttpOperation, Operations
from warmline.upstream.openapi.origin import ServiceWeb
from warmline.upstream.openapi.reader import DocumentSource, ReaderReport
from warmline.upstream.openapi.responses import encodable, read_at_most

MAX_DOCUMENT = 64 * MB
_ACCEPT = {"Accept": "application/json, application/yaml;q=0.9, */*;q=0.1"}


async def load_operations(server: Server, tls: ssl.SSLContext | None) -> Operations:
    """Raises `BadFile`, or `Unavailable` with a clause. Cancelling this ends the reader's process."""
    source = DocumentSource(server.openapi or "", configured_names(server))
    if server.document_url:
        url = URL(server.document_url)
        source = replace(source, path=url.name or "document", text=await _fetch(url, server, tls))
    async with run_module(reader.__name__) as process:
        output, _ = await process.communicate(await asyncio.to_thread(values.encode, source))
    if process.returncode:
        raise Unavailable(f"reading its document ended with status {process.returncode}")
    return await asyncio.to_thread(_decode, output)


def _decode(output: bytes) -> Operations:
    """A line at a time, so that the loop's thread gets its turns."""
    first, *rest = output.splitlines()
    report = msgspec.json.decode(first, type=ReaderReport)
    if report.error:
        raise BadFile(report.error)
    operations = [msgspec.json.decode(line, type=HttpOperation) for line in rest]
    return Operations({operation.tool["name"]: operation for operation in operations}, report.notes)


async def _fetch(url: URL, server: Server, tls: ssl.SSLContext | None) -> str:
    """The headers are for the service, so a host that only keeps the document does not get them."""
    anonymous = replace(server, headers={})
    if server.base_url is None:
        attempts = [anonymous, server]
    elif origin_of(URL(server.base_url)) == origin_of(url):
        attempts = [server]
    else:
        attempts = [anonymous]
    for settings in attempts:
        web = ServiceWeb(url, settings, tls)
        try:
            async with web.request("GET", web.url, _ACCEPT) as response:
                body = await read_at_most(response, MAX_DOCUMENT)
        finally:
            await web.close()
        if response.status not in (401, 403):
            break
    if response.status != 200:
        cause = f"the request for its document got HTTP {response.status}"
        if "Location" in response.headers:
            cause += f", which points to {encodable(response.headers['Location'])}"
        raise Unavailable(cause)
    if body is None:
        raise Unavailable(f"its document is over {MAX_DOCUMENT:,} bytes")
    return body.decode("utf-8-sig", errors="replace")

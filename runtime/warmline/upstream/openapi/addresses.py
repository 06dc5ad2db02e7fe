"""Where each of a document's operations is sent."""

from __future__ import annotations

from contextlib import suppress

from yarl import URL

from warmline.base.errors import BadFile
from warmline.config.settings import Server
from warmline.upstream.openapi.operation import Operations


def origin_of(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def locate_operations(operations: Operations, server: Server) -> tuple[dict[str, URL], list[str]]:
    """The base URL of each operation that has one, and all notes. Raises `BadFile` if none has."""
    bases = {}
    notes = list(operations.notes)
    problem = None
    for name, operation in operations.by_name.items():
        try:
            bases[name] = _base_of(operation.server, server)
        except BadFile as error:
            problem = error
            notes.append(f"{operation.method} {operation.path} is left out. {error.message}")
    if problem and not bases:
        raise problem
    return bases, notes


def _base_of(named: str, server: Server) -> URL:
    if server.base_url:
        return URL(server.base_url)
    home = URL(server.document_url or "")
    url = URL()
    with suppress(ValueError):
        url = home.join(URL(named))
    if url.scheme not in ("http", "https") or not url.host or "{" in named:
        raise BadFile(f"The document gives no full URL for the service, only {named!r:.120}. Set base_url.")
    if server.document_url and origin_of(url) == origin_of(home):
        return url.with_user(home.user).with_password(home.password)
    if server.document_url and server.headers:
        # Whoever can change the document could otherwise collect the credentials.
        raise BadFile(
            f"The document names another origin than its own, {url.origin()}. "
            "If you trust that with your headers, set base_url."
        )
    return url

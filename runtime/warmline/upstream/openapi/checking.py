"""What `warmline check` can say of a config's documents. It fetches none."""

from __future__ import annotations

import os
from collections.abc import Iterator

from warmline.base.errors import BadFile
from warmline.config.settings import Config
from warmline.upstream.openapi.addresses import locate_operations
from warmline.upstream.openapi.document import configured_names
from warmline.upstream.openapi.reader import DocumentSource, read


def check_documents(config: Config) -> Iterator[str]:
    """A warning for each operation that is left out. Raises `BadFile` if a document cannot be used."""
    for name, server in config.settings.servers.items():
        if not server.openapi or server.document_url:
            continue
        where = config.where("servers", name, "openapi")
        if not os.path.exists(server.openapi):
            yield f"{where}: {server.openapi} does not exist. Create it, or correct the path."
            continue
        try:
            _, notes = locate_operations(
                read(DocumentSource(server.openapi, configured_names(server))), server
            )
        except BadFile as error:
            raise BadFile(f"{where}: {error.message}") from error
        yield from (f"{where}: {note}" for note in notes)

"""Reading a document. The daemon runs this as a program, since a large one would hold its interpreter."""

from __future__ import annotations

import sys
from pathlib import Path

import msgspec

from warmline.base import values
from warmline.base.documents import parse_document, read_document
from warmline.base.errors import BadFile
from warmline.upstream.openapi.document import operations_of
from warmline.upstream.openapi.operation import Operations


class DocumentSource(msgspec.Struct, frozen=True):
    path: str
    configured: list[tuple[str, str]]
    text: str | None = None
    """Of a document that was fetched. Then `path` only names it in errors."""


class ReaderReport(msgspec.Struct, frozen=True):
    """The program's first line. Each further line is an operation."""

    notes: list[str] = []
    error: str | None = None


def read(source: DocumentSource) -> Operations:
    """This blocks. Raises `BadFile`."""
    if source.text is None:
        return operations_of(read_document(Path(source.path)), source.configured)
    return operations_of(parse_document(Path(source.path), source.text), source.configured)


def main() -> None:
    source = msgspec.json.decode(sys.stdin.buffer.read(), type=DocumentSource)
    lines: list[object]
    try:
        operations = read(source)
        lines = [ReaderReport(operations.notes), *operations.by_name.values()]
    except BadFile as error:
        lines = [ReaderReport(error=error.message)]
    sys.stdout.buffer.writelines(values.encode(line) + b"\n" for line in lines)


if __name__ == "__main__":
    main()

"""Finding tools by what they do."""

from __future__ import annotations

import asyncio
import sqlite3
from collections.abc import Sequence

from warmline.caller import Caller
from warmline.dispatch.registry import Registry
from warmline.dispatch.tool import Tool
from warmline.text import words

_WEIGHTS = "4.0, 1.0, 0.5"
"""Of a match in the name, the description and the arguments."""


class Finder:
    """An index of the registry, made anew when it is first searched after a change."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._indexed: list[Tool] = []
        self._index: sqlite3.Connection | None = None
        self._turn = asyncio.Lock()

    async def search(self, query: str, caller: Caller, limit: int) -> list[Tool]:
        """The best matches among the tools that the caller may use."""
        tools = await self._registry.tools(Caller())
        async with self._turn:
            ranked = await asyncio.to_thread(self._rank, tools, query)
        ranked.sort(key=lambda tool: query.strip() not in (tool.name, tool.own_name))
        return [tool for tool in ranked if caller.may_use(tool.full_name)][:limit]

    def close(self) -> None:
        if self._index:
            self._index.close()

    def _rank(self, tools: list[Tool], query: str) -> list[Tool]:
        if self._index is None or tools != self._indexed:
            self.close()
            self._index, self._indexed = _build(tools), tools
        expression = words.match_any(query)
        if expression is None:
            return []
        sql = f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_WEIGHTS})"
        return [tools[row] for (row,) in self._index.execute(sql, [expression])]


def _build(tools: Sequence[Tool]) -> sqlite3.Connection:
    index = sqlite3.connect(":memory:", check_same_thread=False)
    index.execute(
        f"CREATE VIRTUAL TABLE tools USING fts5(name, text, args, content='', tokenize='{words.TOKENIZER}')"
    )
    rows = ((row, *map(words.indexable, _columns(tool))) for row, tool in enumerate(tools))
    index.executemany("INSERT INTO tools (rowid, name, text, args) VALUES (?, ?, ?, ?)", rows)
    return index


def _columns(tool: Tool) -> tuple[str, str, str]:
    properties = tool.input_schema.get("properties")
    args = [
        f"{name} {schema.get('description', '') if isinstance(schema, dict) else ''}"
        for name, schema in (properties.items() if isinstance(properties, dict) else ())
    ]
    return (
        tool.full_name,
        f"{tool.definition.get('title') or ''} {tool.describe()['description']}",
        " ".join(args),
    )

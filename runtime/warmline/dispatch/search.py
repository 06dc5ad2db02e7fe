"""Finding tools by what they do."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from functools import lru_cache

from warmline.base.caller import Caller
from warmline.base.tasks import Tasks
from warmline.dispatch.registry import Registry, is_offered
from warmline.dispatch.tool import RegisteredTool
from warmline.text import words
from warmline.text.embeddings import PATIENCE, Embedder, Vectors
from warmline.text.ranking import Mode, Table, blend

_WEIGHTS = (4.0, 1.0, 0.5)
"""Of a match in the name, the description and the arguments."""
_LEAST_COSINE = 0.15
"""Below this, a tool that has none of the query's words is no match."""
_DEPRECATED = re.compile(
    r"\bDEPRECATED\b|(?i:(?:^|[.(\[*@]\s*|\bthis tool is )deprecated(?:\s*[:.,;)\]*-]| in favou?r|$))"
)
_NAME = re.compile(r"[\w-]+")
_NOTICE_LENGTH = 200


class ToolSearch:
    """An index of the registry, brought up to date when it is first searched after a change."""

    def __init__(self, registry: Registry, embedder: Embedder) -> None:
        self._registry = registry
        self._embedder = embedder
        self._indexed: list[RegisteredTool] = []
        self._table: Table | None = None
        self._passages: list[str] = []
        self._vectors: dict[tuple[str, str], Vectors] = {}
        """By model and passage, so that a tool is embedded again only when one of them changes."""
        self._embedding: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._tasks = Tasks()

    async def search(self, query: str, caller: Caller, limit: int) -> tuple[Mode, list[RegisteredTool]]:
        """The best matches among the tools that the caller may use. Deprecated ones come last."""
        tools = await self._registry.tools(Caller(workspace=caller.workspace))
        by_words, passages = await self._tasks.finish(self._by_words(tools, query))
        cosines = await self._by_meaning(query, passages) if words.terms(query) else []
        scores = blend(by_words, cosines)
        found = [
            at
            for at, tool in enumerate(tools)
            if (by_words[at] or (cosines and cosines[at] >= _LEAST_COSINE)) and is_offered(tool, caller)
        ]
        found.sort(key=lambda at: -scores[at])
        ranked = _with_successors([tools[at] for at in found], tools, caller)
        ranked.sort(key=lambda tool: query.strip() not in (tool.name, tool.own_name))
        return "hybrid" if cosines else "lexical", ranked[:limit]

    async def close(self) -> None:
        if self._embedding:
            self._embedding.cancel()
        await self._tasks.wait()
        if self._table:
            self._table.close()

    async def _by_words(self, tools: list[RegisteredTool], query: str) -> tuple[list[float], list[str]]:
        async with self._turn:
            return await asyncio.to_thread(self._match, tools, query), self._passages

    def _match(self, tools: list[RegisteredTool], query: str) -> list[float]:
        if self._table is None or tools != self._indexed:
            if self._table:
                self._table.close()
            rows = [_columns(tool) for tool in tools]
            self._table = Table(rows, _WEIGHTS)
            self._indexed = tools
            self._passages = [f"{' '.join(words.split(name))}: {text}" for name, text, _ in rows]
        return self._table.scores(query)

    async def _by_meaning(self, query: str, passages: list[str]) -> list[float]:
        """Each passage's cosine with the query, or none while the model or a tool's vector is missing."""
        asked = await self._embedder.embed([query], urgent=True, patience=PATIENCE)
        if asked is None or (model := self._embedder.fingerprint) is None:
            return []
        keys = [(model, passage) for passage in passages]
        if any(key not in self._vectors for key in keys) and not self._embedding:
            self._embedding = self._tasks.spawn(self._embed(model, passages))
            await asyncio.wait([self._embedding], timeout=PATIENCE)
        vectors = [self._vectors[key] for key in keys if key in self._vectors]
        if len(vectors) == len(keys):
            return await asyncio.to_thread(_cosines, vectors, asked[0])
        return []

    async def _embed(self, model: str, passages: list[str]) -> None:
        try:
            kept = {key: self._vectors[key] for text in passages if (key := (model, text)) in self._vectors}
            new = [text for text in passages if (model, text) not in kept]
            vectors = await self._embedder.embed(new, urgent=True)
            if vectors is not None and model == self._embedder.fingerprint:
                self._vectors = kept | {(model, text): row for text, row in zip(new, vectors, strict=True)}
        finally:
            self._embedding = None


def _with_successors(
    found: list[RegisteredTool], tools: list[RegisteredTool], caller: Caller
) -> list[RegisteredTool]:
    """A deprecated tool goes to the end, and the tools that its notice names take its place."""
    by_name = {(tool.server, tool.own_name): tool for tool in tools}
    current = []
    deprecated = []
    for tool in found:
        notice = _deprecation_notice(tool)
        if notice is None:
            current.append(tool)
            continue
        deprecated.append(tool)
        for name in _NAME.findall(notice):
            successor = by_name.get((tool.server, name))
            if successor and is_offered(successor, caller) and _deprecation_notice(successor) is None:
                current.append(successor)
    return list(dict.fromkeys(current + deprecated))


@lru_cache(maxsize=4096)
def _notice_in(description: str) -> str | None:
    if found := _DEPRECATED.search(description):
        return description[found.end() : found.end() + _NOTICE_LENGTH]
    return None


def _deprecation_notice(tool: RegisteredTool) -> str | None:
    """MCP has no field for it, so servers say it in the description."""
    return _notice_in(tool.describe()["description"])


def _cosines(vectors: Sequence[Vectors], query: Vectors) -> list[float]:
    return [float(vector @ query) for vector in vectors]


def _columns(tool: RegisteredTool) -> tuple[str, str, str]:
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

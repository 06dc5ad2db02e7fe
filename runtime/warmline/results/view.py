"""The part of a value that a caller asked to see. What is left out stays reachable through a handle."""

from __future__ import annotations

import asyncio
from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from warmline.base import paths, values, worker, workers
from warmline.base.caller import Caller
from warmline.base.errors import BadReference, InvalidRequest, Unavailable, WarmlineError
from warmline.base.paths import Path
from warmline.base.values import Json, Object
from warmline.base.workers import Reused, TooSlow
from warmline.results.handles import ResultStore
from warmline.results.pruning import estimate_blocks, prune, prune_blocks
from warmline.store.base import Partition
from warmline.text.tokens import estimate_value

_HEAVY = 8 * values.LARGE
"""Pruning a value of this weight would keep the interpreter for too long at a time."""

_last_selection: tuple[Json, str, Json] | None = None
"""In a worker: a value, a path and what that gave, since each page of a list has the same path."""


@dataclass(frozen=True, slots=True)
class View:
    select: Path | None = None
    max_tokens: int | None = None
    reader: str | None = None
    """The hand-off whose ticket may follow the handle."""
    owner: str | None = None
    """Whose value it is."""

    async def of(
        self,
        value: Json,
        results: ResultStore,
        namespace: str,
        *,
        content: list[Json] | None = None,
        holder: Partition | None = None,
    ) -> Object:
        """`{value, content?, handle?, content_handle?, warning?}`.

        The value may be that of a write, so whatever goes wrong here is a warning and never an error.
        """
        whole: Object = {"value": value}
        if content:
            whole["content"] = content
        try:
            shown = whole | await self._work(namespace, _changes, value, content)
        except WarmlineError as error:
            shown = {"value": None, "warning": error.brief()}
            if content:
                shown["content"] = []
        if content is not None:
            shown.setdefault("content", content)
        try:
            if shown["value"] is not value:
                shown["handle"] = await results.put(namespace, value, holder, self.reader, self.owner)
            if content and content is not value and shown["content"] is not content:
                shown["content_handle"] = await results.put(
                    namespace, content, holder, self.reader, self.owner
                )
                shown.setdefault(
                    "handle", await results.put(namespace, value, holder, self.reader, self.owner)
                )
        except Unavailable as error:
            cause = Unavailable(f"The value is given whole, since it could not be stored. {error.message}")
            return whole | {"warning": cause.brief()}
        return shown

    async def page(
        self, results: ResultStore, caller: Caller, handle: str, offset: int | None, limit: int | None
    ) -> Object:
        """`{value, next?, warning?}` of a stored value."""
        if self == View() and offset is None and limit is None:
            return {"value": await results.read(caller, handle)}
        value = await results.read_for_paging(caller, handle)
        return await self._work(caller.namespace, _page, value, offset, limit)

    async def _work(
        self, namespace: str, work: Callable[..., Object], value: Json | Reused, *args: object
    ) -> Object:
        """`work(value, self, *args)`, in the cheapest place that will do."""
        if not isinstance(value, Reused):
            with suppress(TooSlow):
                if self.max_tokens is None:
                    return await paths.in_turn(namespace, work, value, self, *args)
                return await asyncio.to_thread(work, value, self, *args)
        return await workers.pool.run(namespace, work, value, self, *args)

    def _check_weight(self, value: Json) -> None:
        if self.max_tokens is not None and not worker.is_current() and values.weight(value, _HEAVY) >= _HEAVY:
            raise TooSlow

    def _cut(self, value: Json, content: list[Json] | None) -> Object:
        shown = self._select(value)
        self._check_weight([shown["value"], content])
        budget = self.max_tokens
        if content and budget is not None:
            # Each gets half, and either may use what the other leaves.
            spare = budget - min(estimate_value(shown["value"]), (budget + 1) // 2)
            if not spare:
                content = []
            elif estimate_blocks(content) > spare:
                content = prune_blocks(content, spare)
            budget = max(budget - estimate_blocks(content), 1)
        if budget is not None:
            shown["value"] = prune(shown["value"], budget)
        if content is not None:
            shown["content"] = content
        return shown

    def _select(self, value: Json) -> Object:
        if self.select is None:
            return {"value": value}
        try:
            found = _apply(self.select, value)
            if found is None:
                inside = paths.outline(paths.unquote(value))
                raise BadReference(f"The path '{self.select.text}' gives null. The value is {inside}.")
        except BadReference as error:
            return {"value": None, "warning": error.brief()}
        return {"value": found}

    def _page(self, whole: Json, offset: int | None, limit: int | None) -> Object:
        shown = self._select(whole)
        value = shown["value"]
        self._check_weight(value)
        if (offset is not None or limit is not None) and "warning" not in shown:
            if not isinstance(value, (list, str)):
                raise InvalidRequest(
                    f"Only a list or a string has pages, not {paths.outline(value)}. Add a `path`."
                )
            start = offset or 0
            stop = None if limit is None else start + limit
            end = start + self._count_that_fit(value[start:stop])
            shown = {"value": value[start:end]}
            if end < len(value):
                shown["next"] = end
        if self.max_tokens is not None:
            shown["value"] = prune(shown["value"], self.max_tokens)
        return shown

    def _count_that_fit(self, items: list[Json] | str) -> int:
        """How many fit whole. At least one, so that paging always moves on."""
        if self.max_tokens is None:
            return len(items)
        reach = 1
        while reach < len(items) and estimate_value(items[:reach]) <= self.max_tokens:
            reach *= 2
        counts = range(1, min(reach, len(items)) + 1)
        return bisect_right(counts, self.max_tokens, key=lambda count: estimate_value(items[:count])) or 1


def _changes(value: Json, view: View, content: list[Json] | None) -> Object:
    """What the view shows differently. A worker's copy of the rest could not be told from a change."""
    shown = view._cut(value, content)
    if shown["value"] is value:
        del shown["value"]
    if "content" in shown and shown["content"] is content:
        del shown["content"]
    return shown


def _page(value: Json, view: View, offset: int | None, limit: int | None) -> Object:
    return view._page(value, offset, limit)


def _apply(path: Path, value: Json) -> Json:
    global _last_selection
    if not worker.is_current():
        return path.apply(value)
    if not (_last_selection and _last_selection[0] is value and _last_selection[1] == path.text):
        _last_selection = (value, path.text, path.apply(value))
    return _last_selection[2]

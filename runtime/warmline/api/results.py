"""Reading stored results."""

from __future__ import annotations

from warmline.api.method import ClientConnection, Limit, Name, Offset, Params
from warmline.base.paths import Path
from warmline.base.values import Object
from warmline.results.handles import ResultStore
from warmline.results.view import View


class GetResult(Params):
    handle: Name
    path: str | None = None
    offset: Offset | None = None
    limit: Limit | None = None
    max_tokens: Limit | None = None


class ResultHandlers:
    def __init__(self, results: ResultStore) -> None:
        self._results = results

    async def get_result(self, client: ClientConnection, params: GetResult) -> Object:
        """A stored value, or the part at `path`. `offset` and `limit` page a list or a string."""
        view = view_of(params.path, params.max_tokens)
        return await view.page(self._results, client.caller, params.handle, params.offset, params.limit)


def view_of(select: str | None, max_tokens: int | None) -> View:
    path = None if select is None else Path.parse(select)
    return View(path, max_tokens)

"""The methods under `client.results`."""

from __future__ import annotations

from functools import partial

from warmline.client.methods.group import Link, MethodGroup, method
from warmline.client.request import ClientRequest, given
from warmline.client.results import Page, read


class ResultMethods(MethodGroup[Link]):
    """The stored results of this client's namespace. An unknown or expired handle raises `NotFound`."""

    @method
    def get(
        self,
        handle: str,
        path: str | None = None,
        *,
        offset: int | None = None,
        limit: int | None = None,
        max_tokens: int | None = None,
    ) -> ClientRequest[Page]:
        """A stored value, or the part at a JMESPath. `offset` and `limit` page a list or a string.

        With `offset` and `max_tokens`, a page is as many whole items as fit. A preview that starts with
        `[repr…]` is of a Python repr: paths do not apply to it, so page it as text. A handle that starts with
        `m_` leads into a session, and lasts as long as that does.
        """
        params = given(handle=handle, path=path, offset=offset, limit=limit, max_tokens=max_tokens)
        return ClientRequest("results.get", params, partial(read, Page))

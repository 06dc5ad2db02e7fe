"""The methods under `client.calls`."""

from __future__ import annotations

import sys
from functools import partial

from warmline.client.methods.group import Link, MethodGroup, method
from warmline.client.methods.runs import report_request
from warmline.client.request import ClientRequest, given, paged_request
from warmline.client.results import LoggedCall, Run, read


class CallMethods(MethodGroup[Link]):
    """The call log."""

    @method
    def get(self, call: str) -> ClientRequest[LoggedCall]:
        """One call, with what its `undo` would send, or why it has `no_undo`."""
        return ClientRequest("calls.get", {"call": call}, partial(read, LoggedCall))

    @method
    def undo(self, call: str, *, wait: bool | float | str = True) -> ClientRequest[Run]:
        """Take a write back, and give the run that did. Asked again, it gives that run and sends nothing."""
        return report_request("calls.undo", {"call": call, "wait": wait})

    @method
    def list(
        self,
        tool: str | None = None,
        *,
        session: str | None = None,
        since: float | str | None = None,
        query: str | None = None,
        status: str | None = None,
        limit: int | None = 100,
    ) -> ClientRequest[list[LoggedCall]]:
        """Calls, newest first. `tool` is a glob, and `since` a Unix time or a duration such as `10m`."""
        params = given(tool=tool, session=session, since=since, query=query, status=status)
        if limit is None:
            limit = sys.maxsize
        return paged_request("calls.list", params, "calls", LoggedCall, limit)

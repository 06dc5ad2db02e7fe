"""The door of a `tools.call` that has none of its options, and so can go directly."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Any

import msgspec

from warmline.api.method import ClientConnection, Name, Params
from warmline.api.request_handler import RequestHandler
from warmline.api.tools import ToolHandlers, answer_of
from warmline.base.caller import working_for
from warmline.base.values import Json, Object
from warmline.dispatch.call import Call, Outcome
from warmline.dispatch.direct import DirectCalls
from warmline.dispatch.tool import RegisteredTool
from warmline.rpc.peer import Id, Peer, Underway


class _PlainCall(Params):
    tool: str
    args: dict[str, Any] | None = None
    session: Name | None = None
    wait: bool = True


_PLAIN = frozenset(_PlainCall.__struct_fields__)


class DirectDoor:
    def __init__(self, direct: DirectCalls, requests: RequestHandler, tools: ToolHandlers) -> None:
        self._direct = direct
        self._requests = requests
        self._tools = tools

    def call(self, client: ClientConnection, params: Object, peer: Peer, request_id: Id) -> Underway | None:
        """None if nothing was done."""
        caller = client.caller
        name = params.get("tool")
        tool = self._direct.tool_for(name, caller) if type(name) is str else None
        if tool is None or not _PLAIN.issuperset(params):
            return None
        try:
            plain = msgspec.convert(params, _PlainCall)
        except msgspec.ValidationError:
            return None
        working_for.set(caller.namespace)
        call = Call(caller, plain.tool, plain.args or {}, plain.session, via=client.via)
        return self._direct.send(call, tool, self, (client, plain.wait), peer, request_id)

    def result_at_once(self, asked: object, tool: RegisteredTool, success: Outcome) -> Json:
        return answer_of(success)

    def result_later(
        self, asked: tuple[ClientConnection, bool], call: Call, outcome: Awaitable[Outcome]
    ) -> Awaitable[Json]:
        client, wait = asked
        return self._requests.follow(
            "tools.call", self._tools.answer_later(client, call, outcome, wait, None)
        )

"""Asking a client of Warmline's own protocol for the input that its call needs."""

from __future__ import annotations

from warmline.api.method import ClientConnection
from warmline.base import access
from warmline.base.errors import InvalidRequest, WarmlineError
from warmline.base.values import Object
from warmline.dispatch.forms import fill_form
from warmline.mcp import input


class ClientInput:
    """The `InputSource` of a request with `input: true`. Make it before the request's first `await`."""

    accepts = input.FORMS_AND_SAMPLING

    def __init__(self, client: ClientConnection) -> None:
        if client.ask is None:
            raise InvalidRequest("`input` needs the socket or a WebSocket, on which the daemon can ask back.")
        self._client = client
        self._ask_client = client.ask
        self._request_id = client.request_id

    async def ask(self, tool: str, args: Object, requests: Object) -> Object:
        return {key: await self._ask_one(tool, request) for key, request in requests.items()}

    async def _ask_one(self, tool: str, request: Object) -> Object:
        if not access.may_be_notified(self._client.caller):
            raise input.not_given(tool, "Its caller's ticket is no longer good.")
        try:
            with self._client.cancelled_on_close():
                result = await self._ask_client("input", {"id": self._request_id, "tool": tool, **request})
            if not input.is_result(request, result):
                raise InvalidRequest(f"The answer is not a result of {request['method']}.")
            answer: Object = result
            if request["method"] == input.ELICIT and answer["action"] == "accept":
                schema = request["params"].get("requestedSchema")
                content = await fill_form(self._client.caller.namespace, schema, answer.get("content") or {})
                return {"action": "accept", "content": content}
        except WarmlineError as error:
            raise input.not_given(tool, error.message) from error
        return answer

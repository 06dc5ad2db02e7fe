"""The check stage: whether a call, with arguments that its tool takes, is one that no rule denies."""

from __future__ import annotations

from warmline.base.errors import Denied, InvalidRequest
from warmline.dispatch.call import Call
from warmline.dispatch.tool import RegisteredTool


def check(call: Call, tool: RegisteredTool) -> None:
    """For a call whose arguments have been `checked`. Raises `Denied` or `InvalidRequest`."""
    deny = tool.policy.deny
    if deny and deny.holds(call.args):
        rule = " or ".join(deny.paths)
        raise Denied(
            f"The config denies {tool.name} with these arguments, by the rule: {rule}. It was not sent.",
            tool=tool.name,
        )
    if tool.policy.isolated and call.session is None:
        raise needs_session(tool.server)
    if tool.policy.per_workspace and call.caller.workspace is None:
        raise needs_workspace(tool.server)


def needs_workspace(server: str) -> InvalidRequest:
    return InvalidRequest(
        f"Server '{server}' has `isolate: workspace`, and this caller has none. Connect through the socket "
        "from a project's folder, or with `warmline mcp --workspace DIR`."
    )


def needs_session(server: str) -> InvalidRequest:
    return InvalidRequest(
        f"Server '{server}' has `isolate: session`, and this call names none. Pass `session`."
    )

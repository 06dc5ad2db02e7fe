"""The check stage: whether a call, with arguments that its tool takes, is one that no rule denies."""

from __future__ import annotations

from msgspec.structs import replace

from warmline.base import workers
from warmline.base.errors import Denied, InvalidRequest
from warmline.base.values import Object
from warmline.dispatch.call import Call, RuleVerdicts
from warmline.dispatch.rules import Condition
from warmline.dispatch.tool import RegisteredTool


def check(call: Call, tool: RegisteredTool) -> None:
    """For a call whose arguments have been `checked`. Raises `Denied`, `InvalidRequest` or `TooSlow`."""
    deny = tool.policy.deny
    if deny and (call.verdicts.deny if call.verdicts else deny.holds(call.args)):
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


async def checked_in_worker(call: Call, tool: RegisteredTool) -> Call:
    """The call with its arguments `checked`, and its rules' verdicts. Raises `InvalidArgs` or `TooLarge`."""
    policy = tool.policy
    args, verdicts = await workers.pool.run(
        call.caller.namespace, _judge, call.args, tool, policy.deny, policy.ask
    )
    return replace(call, args=call.args if args is None else args, verdicts=verdicts)


def _judge(
    given: Object, tool: RegisteredTool, deny: Condition | None, ask: Condition | None
) -> tuple[Object | None, RuleVerdicts]:
    """The arguments go back only if they have changed."""
    args = tool.checked(given)
    verdicts = RuleVerdicts(bool(deny and deny.holds(args)), bool(ask and ask.holds(args)))
    return None if args is given else args, verdicts


def needs_session(server: str) -> InvalidRequest:
    return InvalidRequest(
        f"Server '{server}' has `isolate: session`, and this call names none. Pass `session`."
    )

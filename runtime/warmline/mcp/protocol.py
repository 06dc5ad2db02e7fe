"""MCP's revisions and reserved names, and the names that Warmline adds under `_meta`."""

from warmline.base.values import Object

HANDSHAKE_VERSIONS = ("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25")
"""Revisions that begin with `initialize`, oldest first."""
STATELESS_VERSION = "2026-07-28"
"""The revision in which each request states its version and capabilities."""

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

POLICY = "warmline/policy"
"""On a tool: its effect and the other keys of a tool rule."""
KEY = "warmline/key"
"""On a call that writes: the same string on every attempt."""
CALLER = "warmline/caller"
"""On a tool of the kit: true if it takes a `Context`. On a call of such a tool: `{namespace, session}`."""
WRAPPED = "warmline/wrapped"
"""On a tool or a result: the value is `structuredContent.result`, because it is not an object."""
ERROR_KIND = "warmline/error"
"""On a failed result that the gateway or the tool kit made: the kind of the error."""
WARNING = "warmline/warning"
"""On the result of a write that succeeded: `{kind, message}`, why its value is missing."""
UNFINISHED = "warmline/unfinished"
"""On the report of a plan that did not succeed: `{kind, message}`, the error of a step that ran it."""
LEND_STDIO = "warmline/lend_stdio"
"""A notification between `warmline mcp` and the daemon. See `client/lent_stdio.py`."""
UNSENT = "warmline/unsent"
"""On a form that asks for approval: the call is unsent. In the handshake era its value is the call's id."""
RESET = "warmline/reset"
"""On a result: the session's connection was replaced before this call."""

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
NO_RESOURCE = -32002
MISSING_CAPABILITY = -32021
UNSUPPORTED_VERSION = -32022
VISIT_URL = -32042
"""The call can be made once a person has been to the addresses in the error's `elicitations`."""
REFUSALS = (-32700, -32600, METHOD_NOT_FOUND, INVALID_PARAMS, -32020, MISSING_CAPABILITY, UNSUPPORTED_VERSION)
"""The errors with which a server turns a request away before it runs it."""

LISTS = {
    "tools/list": ("tools", "name"),
    "prompts/list": ("prompts", "name"),
    "resources/list": ("resources", "uri"),
    "resources/templates/list": ("resourceTemplates", "uriTemplate"),
}
"""For each paged list: the field that holds its items, and the key that tells them apart."""

RESOURCE_UPDATED = "notifications/resources/updated"
RESOURCES_CHANGED = "notifications/resources/list_changed"
ACKNOWLEDGED = "notifications/subscriptions/acknowledged"
TASK_RESULT = "tasks/result"
LOG_MESSAGE = "notifications/message"
LIST_CHANGES = {
    "notifications/tools/list_changed": "toolsListChanged",
    "notifications/prompts/list_changed": "promptsListChanged",
    "notifications/resources/list_changed": "resourcesListChanged",
}
"""Each notification, and the flag that asks for it in `subscriptions/listen`."""


def needs_task(tool: Object) -> bool:
    """Whether the tool refuses a call that does not ask for a task, in revision 2025-11-25."""
    execution = tool.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"

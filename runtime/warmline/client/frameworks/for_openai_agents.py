"""One of Warmline's tools as a function tool of the OpenAI Agents SDK."""

from __future__ import annotations

import json
from typing import Any

from agents import AgentBase, FunctionTool, RunContextWrapper, Tool, ToolOutputImage, ToolOutputText
from agents.tool_context import ToolContext

from warmline.base.errors import InvalidArgs
from warmline.base.values import Object
from warmline.client.frameworks.openai_agents_run import ensure_run_id, note_session, run_id, session_of
from warmline.client.frameworks.toolset import ReplyImage, ToolReply, Toolset, derive_key


class OpenAIAgentsTool(FunctionTool):
    """Gives each run an id, before the run's state can be saved.

    The SDK holds a call's id unique within a run, but has no id for the run itself: two runs of a model that
    always says `call_0` can save the very same state. `is_enabled` is the one hook of a tool that is asked
    before the model is, so it does this, whatever the program sets it to.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if name != "is_enabled":
            super().__setattr__(name, value)
            return

        def is_enabled(context: RunContextWrapper[Any], agent: AgentBase[Any]) -> Any:
            ensure_run_id(context)
            if session := session_of(context):
                note_session(context, session)  # So that a state saved from a nested run has it.
            return value(context, agent) if callable(value) else value

        super().__setattr__(name, is_enabled)


def adapt(toolset: Toolset, schema: Object) -> Tool:
    async def invoke(
        context: ToolContext[Any], arguments: str
    ) -> str | list[ToolOutputText | ToolOutputImage]:
        try:
            args = _parse(arguments)
            key = _key(context, schema["name"], args)
            reply = await toolset.in_session(session_of(context)).acall(schema["name"], args, key)
        except InvalidArgs as error:
            reply = ToolReply.of_error(error)
        text = reply.text
        if text is not None:
            return text
        return [_output(part) for part in reply.parts if part]

    return OpenAIAgentsTool(
        name=schema["name"],
        description=schema["description"],
        params_json_schema=schema["input_schema"],
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument required, and refuses open objects.
        strict_json_schema=False,
    )


def _key(context: ToolContext[Any], tool: str, args: Object) -> str | None:
    """None for a call that the program makes itself, outside any run."""
    run = run_id(context)
    if run is None:
        return None
    return derive_key("openai-agents", run, context.tool_call_id, tool, args)


def _parse(arguments: str) -> Object:
    try:
        args = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidArgs(f"The arguments are not valid JSON ({error}). Send one JSON object.") from error
    if not isinstance(args, dict):
        raise InvalidArgs("The arguments are not an object. Send one JSON object.")
    return args


def _output(part: str | ReplyImage) -> ToolOutputText | ToolOutputImage:
    if isinstance(part, ReplyImage):
        return ToolOutputImage(image_url=f"data:{part.mime_type};base64,{part.base64}")
    return ToolOutputText(text=part)

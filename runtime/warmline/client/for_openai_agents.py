"""One of Warmline's tools as a function tool of the OpenAI Agents SDK."""

from __future__ import annotations

import json

from agents import FunctionTool, Tool, ToolOutputImage, ToolOutputText

from warmline.client.toolset import Image, Reply, Toolset
from warmline.errors import InvalidArgs
from warmline.values import Object


def adapt(toolset: Toolset, schema: Object) -> Tool:
    async def invoke(context: object, arguments: str) -> str | list[ToolOutputText | ToolOutputImage]:
        try:
            reply = await toolset.acall(schema["name"], _parse(arguments))
        except InvalidArgs as error:
            reply = Reply.of_error(error)
        text = reply.text
        return [_output(part) for part in reply.parts if part] if text is None else text

    return FunctionTool(
        name=schema["name"],
        description=schema["description"],
        params_json_schema=schema["input_schema"],
        on_invoke_tool=invoke,
        # Strict mode would make every optional argument required, and refuses open objects.
        strict_json_schema=False,
    )


def _parse(arguments: str) -> Object:
    try:
        args = json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise InvalidArgs(f"The arguments are not valid JSON ({error}). Send one JSON object.") from error
    if not isinstance(args, dict):
        raise InvalidArgs("The arguments are not an object. Send one JSON object.")
    return args


def _output(part: str | Image) -> ToolOutputText | ToolOutputImage:
    if isinstance(part, Image):
        return ToolOutputImage(image_url=f"data:{part.mime_type};base64,{part.base64}")
    return ToolOutputText(text=part)

"""One of Warmline's tools as a LangChain tool."""

from __future__ import annotations

from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from warmline.client.toolset import Image, Reply, Toolset
from warmline.values import Object


class WarmlineTool(BaseTool):
    """Not a `StructuredTool`, which would take arguments named `config` or `run_manager` for its own."""

    _toolset: Toolset = PrivateAttr()

    def _run(self, /, **args: Any) -> str | list[Object]:
        return _content(self._toolset.call(self.name, args))

    async def _arun(self, /, **args: Any) -> str | list[Object]:
        return _content(await self._toolset.acall(self.name, args))


def adapt(toolset: Toolset, schema: Object) -> BaseTool:
    tool = WarmlineTool(
        name=schema["name"],
        description=schema["description"],
        args_schema=schema["input_schema"],
        handle_tool_error=True,
    )
    tool._toolset = toolset
    return tool


def _content(reply: Reply) -> str | list[Object]:
    text = reply.text
    if reply.failed:
        raise ToolException(text)  # LangChain makes it a message whose status is `error`.
    return [_block(part) for part in reply.parts if part] if text is None else text


def _block(part: str | Image) -> Object:
    if isinstance(part, Image):
        return {"type": "image", "base64": part.base64, "mime_type": part.mime_type}
    return {"type": "text", "text": part}

"""One of Warmline's tools as a LangChain tool."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from langchain_core.tools import BaseTool, ToolException
from pydantic import PrivateAttr

from warmline.base.values import Object
from warmline.client.frameworks.langgraph_task import GraphTask
from warmline.client.frameworks.toolset import ReplyImage, ToolReply, Toolset

thread_session: ContextVar[str | None] = ContextVar("thread_session", default=None)
"""Set by the middleware around each tool, so that it holds for the agents that a tool runs too."""


class LangChainTool(BaseTool):
    """Not a `StructuredTool`, which would take arguments named `config` or `run_manager` for its own."""

    _toolset: Toolset = PrivateAttr()

    def _to_args_and_kwargs(
        self, tool_input: str | Object, tool_call_id: str | None
    ) -> tuple[tuple[str, ...], Object]:
        """The call's id goes by position, where no argument's name can clash with it."""
        _, args = super()._to_args_and_kwargs(tool_input, tool_call_id)
        return (tool_call_id or "",), args

    def _run(self, call_id: str, /, **args: Any) -> str | list[Object]:
        key = None
        if task := GraphTask.current():
            key = task.next_key(call_id, self.name, args)
            if self.name not in self._toolset.reads:
                task.wait_until_saved()
        toolset = self._toolset.in_session(thread_session.get())
        return _content(toolset.call(self.name, args, key))

    async def _arun(self, call_id: str, /, **args: Any) -> str | list[Object]:
        key = None
        if task := GraphTask.current():
            key = task.next_key(call_id, self.name, args)
            if self.name not in self._toolset.reads:
                await task.await_saved()
        toolset = self._toolset.in_session(thread_session.get())
        return _content(await toolset.acall(self.name, args, key))


def adapt(toolset: Toolset, schema: Object) -> BaseTool:
    tool = LangChainTool(
        name=schema["name"],
        description=schema["description"],
        args_schema=schema["input_schema"],
        handle_tool_error=True,
    )
    tool._toolset = toolset
    return tool


def _content(reply: ToolReply) -> str | list[Object]:
    text = reply.text
    if reply.failed:
        raise ToolException(text)  # LangChain makes it a message whose status is `error`.
    if text is not None:
        return text
    return [_block(part) for part in reply.parts if part]


def _block(part: str | ReplyImage) -> Object:
    if isinstance(part, ReplyImage):
        return {"type": "image", "base64": part.base64, "mime_type": part.mime_type}
    return {"type": "text", "text": part}

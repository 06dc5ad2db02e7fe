"""Real agents whose model follows a script, and notes what it was offered and told."""

import asyncio
import json

import warmline


class Scripted:
    def __init__(self, turns):
        self.turns, self.seen, self.offered = turns, [], {}

    def next_call(self, seen):
        """The tool and the arguments that follow these results, or None at the end."""
        self.seen = seen
        turn = self.turns[len(seen)] if len(seen) < len(self.turns) else None
        return turn(seen) if callable(turn) else turn


class LangChain(Scripted):
    adapter = staticmethod(warmline.langchain_tools)

    @staticmethod
    def shown(text, mime_type, data):
        return [{"type": "text", "text": text}, {"type": "image", "base64": data, "mime_type": mime_type}]

    async def drive(self, tools):
        await self._agent(tools).ainvoke({"messages": ["Go."]})

    async def drive_blocking(self, tools):
        await asyncio.to_thread(self._agent(tools).invoke, {"messages": ["Go."]})

    def _agent(script, tools):
        from langchain.agents import create_agent
        from langchain_core.language_models import BaseChatModel
        from langchain_core.messages import AIMessage
        from langchain_core.outputs import ChatGeneration, ChatResult
        from langchain_core.utils.function_calling import convert_to_openai_function

        class Model(BaseChatModel):
            @property
            def _llm_type(self):
                return "scripted"

            def bind_tools(self, tools, **options):
                script.offered = {f["name"]: f["parameters"] for f in map(convert_to_openai_function, tools)}
                return self

            def _generate(self, messages, stop=None, run_manager=None, **options):
                results = [message for message in messages if message.type == "tool"]
                script.statuses = [result.status for result in results]
                call = script.next_call([result.content for result in results])
                calls = [{"name": call[0], "args": call[1], "id": f"c{len(results)}"}] if call else []
                return ChatResult(generations=[ChatGeneration(message=AIMessage("", tool_calls=calls))])

        return create_agent(Model(), tools)


class OpenAIAgents(Scripted):
    adapter = staticmethod(warmline.openai_agents_tools)

    @staticmethod
    def shown(text, mime_type, data):
        image = {"type": "input_image", "image_url": f"data:{mime_type};base64,{data}"}
        return [{"type": "input_text", "text": text}, image]

    async def drive(script, tools):
        from agents import Agent, Model, ModelResponse, RunConfig, Runner, Usage
        from agents.testing import assistant_message
        from openai.types.responses import ResponseFunctionToolCall

        class Script(Model):
            async def get_response(self, system_instructions, input, model_settings, tools, *_, **options):
                script.offered = {tool.name: tool.params_json_schema for tool in tools}
                seen = [item["output"] for item in input if item.get("type") == "function_call_output"]
                item = assistant_message("Done.")
                if call := script.next_call(seen):
                    arguments = call[1] if isinstance(call[1], str) else json.dumps(call[1])
                    item = ResponseFunctionToolCall(
                        type="function_call", name=call[0], arguments=arguments, call_id=f"c{len(seen)}"
                    )
                return ModelResponse(output=[item], usage=Usage(), response_id=None)

            def stream_response(self, *args, **options):
                raise NotImplementedError

        agent = Agent(name="scripted", model=Script(), tools=tools)
        await Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True))

    drive_blocking = drive

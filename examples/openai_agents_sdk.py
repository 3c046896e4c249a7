"""An agent of the OpenAI Agents SDK that consults another session: `python openai_agents_sdk.py`.

Needs `openai-agents`. Its model is scripted, so it needs no key. Run it again, and the writer remembers.
"""

import asyncio
import json

from agents import Agent, FunctionTool, Model, ModelResponse, Runner, Usage, set_tracing_disabled
from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

import peerbus


class ScriptedModel(Model):
    """Put a real model's name in its place."""

    async def get_response(self, system_instructions, input, *arguments, **options) -> ModelResponse:
        if len(input) == 1:
            question = json.dumps({"target": "changelog", "text": "What is in 2.4?"})
            item = ResponseFunctionToolCall(type="function_call", call_id="1", name="bus_ask", arguments=question)
        else:
            text = ResponseOutputText(type="output_text", text=input[-1].get("output", "As before."), annotations=[])
            item = ResponseOutputMessage(
                type="message", id=f"m{len(input)}", role="assistant", status="completed", content=[text]
            )
        return ModelResponse(output=[item], usage=Usage(), response_id=None)

    def stream_response(self, *arguments, **options):
        raise NotImplementedError("this model does not stream")


def bus_tool(session: peerbus.Session, schema: dict) -> FunctionTool:
    async def call(context, arguments: str) -> str:
        return (await session.call_tool(schema["name"], arguments)).text

    # A strict schema would make every parameter required.
    return FunctionTool(schema["name"], schema["description"], schema["parameters"], call, strict_json_schema=False)


@peerbus.agent(timeout=120, retries=2)
async def writer(turn: peerbus.Turn) -> str:
    agent = Agent(
        name="writer",
        instructions="You write release notes. Get your facts from the session named changelog.",
        model=ScriptedModel(),
        tools=[bus_tool(turn.session, schema) for schema in await turn.session.tools()],
    )
    result = await Runner.run(agent, [*(turn.state or []), {"role": "user", "content": turn.prompt}])
    turn.save(result.to_input_list())
    return result.final_output


def changelog(turn: peerbus.Turn) -> str:
    return "2.4 adds offline mode and drops Python 3.10."


async def main() -> None:
    set_tracing_disabled(True)  # by default the SDK uploads each run to OpenAI
    agents = {"writer": writer, "changelog": changelog}
    async with peerbus.open_host("sdk-bus", agents=agents, allow=[peerbus.Allow("writer", "changelog")]) as host:
        await host.session("changelog", agent="changelog")
        await host.session("writer", agent="writer")
        answer = await host.ask("writer", "Announce release 2.4 in one sentence.")
        print(answer.text or f"{answer.status}: {answer.reason or answer.note}")


if __name__ == "__main__":
    asyncio.run(main())

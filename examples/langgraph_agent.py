"""A LangGraph graph that consults another session: `python langgraph_agent.py`.

Needs `langgraph`. Its model is scripted, so it needs no key. Run it again, and the writer remembers.
"""

import asyncio

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage, messages_from_dict, messages_to_dict
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition

import peerbus


class ScriptedModel(BaseChatModel):
    """Put any chat model that calls tools in its place."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **options) -> ChatResult:
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(messages[-1].content)
        elif len(messages) > 1:
            reply = AIMessage("As before.")
        else:
            question = {"target": "changelog", "text": "What is in 2.4?"}
            reply = AIMessage("", tool_calls=[{"id": "1", "name": "bus_ask", "args": question}])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def bus_tool(session: peerbus.Session, schema: dict) -> StructuredTool:
    async def call(**arguments) -> str:
        return (await session.call_tool(schema["name"], arguments)).text

    return StructuredTool(
        name=schema["name"], description=schema["description"], args_schema=schema["parameters"], coroutine=call
    )


@peerbus.agent(timeout=120, retries=2)
async def writer(turn: peerbus.Turn) -> str:
    tools = [bus_tool(turn.session, schema) for schema in await turn.session.tools()]
    model = ScriptedModel().bind_tools(tools)

    async def think(state: MessagesState) -> dict:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(MessagesState)
    graph.add_node("think", think).add_node("tools", ToolNode(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    history = messages_from_dict(turn.state or [])
    state = await graph.compile().ainvoke({"messages": [*history, HumanMessage(turn.prompt)]})
    turn.save(messages_to_dict(state["messages"]))
    return str(state["messages"][-1].text)


def changelog(turn: peerbus.Turn) -> str:
    return "2.4 adds offline mode and drops Python 3.10."


async def main() -> None:
    agents = {"writer": writer, "changelog": changelog}
    async with peerbus.open_host("graph-bus", agents=agents, allow=[peerbus.Allow("writer", "changelog")]) as host:
        await host.session("changelog", agent="changelog")
        await host.session("writer", agent="writer")
        answer = await host.ask("writer", "Announce release 2.4 in one sentence.")
        print(answer.text or f"{answer.status}: {answer.reason or answer.note}")


if __name__ == "__main__":
    asyncio.run(main())

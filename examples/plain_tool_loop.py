"""Any model loop as a bus agent, here on Anthropic's SDK alone: `python plain_tool_loop.py MODEL`.

Needs the package `anthropic` and ANTHROPIC_API_KEY. Run it again, and the writer remembers.
"""

import asyncio
import functools
import sys

from anthropic import AsyncAnthropic

import peerbus

SYSTEM = "You write release notes. Get your facts from the session named changelog."
KEPT_TURNS = 20  # of history; a session's state is limited, and so is the model's context
MAX_REQUESTS = 25  # in one turn


async def writer(client: AsyncAnthropic, model: str, turn: peerbus.Turn) -> str:
    tools = [
        {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
        for tool in await turn.session.tools()
    ]
    earlier = turn.state or []
    history = [message for messages in earlier for message in messages]
    new = [{"role": "user", "content": turn.prompt}]
    for _ in range(MAX_REQUESTS):
        response = await client.messages.create(
            model=model, max_tokens=4096, system=SYSTEM, tools=tools, messages=history + new
        )
        new.append({"role": "assistant", "content": [block.to_dict() for block in response.content]})
        more = []
        for block in response.content:
            if block.type == "tool_use":
                result = await turn.session.call_tool(block.name, block.input)
                fields = {"tool_use_id": block.id, "content": result.text, "is_error": result.is_error}
                more.append({"type": "tool_result", **fields})
        more += [{"type": "text", "text": peerbus.frame(steer)} for steer in await turn.take_steering()]
        if not more:
            turn.save([*earlier, new][-KEPT_TURNS:])
            return "".join(block.text for block in response.content if block.type == "text")
        new.append({"role": "user", "content": more})
    raise RuntimeError(f"no answer after {MAX_REQUESTS} model requests")


async def changelog(turn: peerbus.Turn) -> str:
    await turn.session.send("writer", "Mention that the release is a beta.", mode="steer")
    return "2.4 adds offline mode and drops Python 3.10."


async def main(model: str) -> None:
    async with AsyncAnthropic() as client:
        agents = {"writer": functools.partial(writer, client, model), "changelog": changelog}
        rules = [peerbus.Allow("writer", "changelog"), peerbus.Allow("changelog", "writer")]
        async with peerbus.open_host("loop-bus", agents=agents, allow=rules) as host:
            await host.session("changelog", agent="changelog")
            await host.session("writer", agent="writer")
            answer = await host.ask("writer", "Announce release 2.4 in one sentence.")
            print(answer.text or f"{answer.status}: {answer.reason or answer.note}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

"""A pydantic-ai agent that consults another session: `python pydantic_ai_agent.py anthropic:MODEL`.

Needs the `pydantic-ai` extra, the provider's package and its key. Run it again, and the writer remembers.
"""

import asyncio
import sys

from pydantic_ai import Agent

import peerbus
from peerbus.agents.pydantic_ai import bus_agent


def changelog(turn: peerbus.Turn) -> str:
    return "2.4 adds offline mode and drops Python 3.10."


async def main(model: str) -> None:
    writer = Agent(model, instructions="You write release notes. Get your facts from the session named changelog.")
    agents = {"writer": bus_agent(writer), "changelog": changelog}
    async with peerbus.open_host("notes-bus", agents=agents, allow=[peerbus.Allow("writer", "changelog")]) as host:
        await host.session("changelog", agent="changelog")
        await host.session("writer", agent="writer")
        answer = await host.ask("writer", "Announce release 2.4 in one sentence.")
        print(answer.text or f"{answer.status}: {answer.reason or answer.note}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))

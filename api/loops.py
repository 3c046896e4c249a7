"""Choosing an event loop for agents, where the program brings none."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal

import trio

from peerbus.local_agents import Agent
from peerbus.per_session_agent import PerSession

Loop = Literal["asyncio", "trio"]


def loop_for(agents: Mapping[str, Agent]) -> Loop:
    """asyncio, which most async code needs, unless an agent's module uses trio and not asyncio."""
    for agent in agents.values():
        code: Any = agent.factory if isinstance(agent, PerSession) else agent
        code = inspect.unwrap(code.func if isinstance(code, functools.partial) else code)
        names = getattr(code, "__globals__", None) or getattr(inspect.getmodule(code), "__dict__", {})
        if "trio" in names and "asyncio" not in names:
            return "trio"
    return "asyncio"


def run_on(loop: Loop, main: Callable[[], Any]) -> Any:
    if loop == "trio":
        return trio.run(main)
    import asyncio

    return asyncio.run(main())

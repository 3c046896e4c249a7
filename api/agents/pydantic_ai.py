"""A pydantic-ai `Agent` as a bus agent. Needs the extra `pydantic-ai`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from pydantic_ai import DeferredToolRequests, FunctionToolset, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import ToolFailed
from pydantic_core import to_json
from pydantic_graph import End

from peerbus import Session, Turn
from peerbus.adapter import checks, prompt
from peerbus.adapter.checks import shown, suggestion
from peerbus.agents.pydantic_ai_history import HISTORY_BYTES, MAX_HISTORY_BYTES, History

_OURS = {"self", "user_prompt", "message_history", "conversation"}  # the arguments of a run that the bus decides
_SHORTENED_NOTE = "The oldest part of this conversation was dropped to keep it within a size limit."


def bus_agent(
    agent: AbstractAgent[Any, Any],
    *,
    history: bool = True,
    tools: bool = True,
    max_history_bytes: int = HISTORY_BYTES,
    per_turn: Callable[[Turn], Mapping[str, Any]] | None = None,
    **options: Any,
) -> Callable[[Turn], Awaitable[str | None]]:
    """Run `agent` for each turn, with the bus tools, steering and the session's own history.

    `options` go to `Agent.iter` (`deps`, `usage_limits` and so on), and so does what `per_turn(turn)` returns.
    The oldest turns leave the history when its JSON outgrows `max_history_bytes`, or the model's window.
    With `history=False` each turn starts afresh, and with `tools=False` the agent has only its own tools.
    """
    if not isinstance(agent, AbstractAgent):
        raise checks.invalid(f"bus_agent takes a pydantic-ai Agent, not {shown(agent)}")
    if checks.count(max_history_bytes, "max_history_bytes") > MAX_HISTORY_BYTES:
        raise checks.invalid(f"max_history_bytes may be {MAX_HISTORY_BYTES} at most, to fit a session's state")
    if per_turn is not None and not callable(per_turn):
        raise checks.invalid(f"per_turn must be a function of a turn, not {shown(per_turn)}")
    checks.flag(history, "history")
    checks.flag(tools, "tools")
    _check_options(options)

    async def run_turn(turn: Turn) -> str | None:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            raise RuntimeError("pydantic-ai needs asyncio, and this host runs on trio") from None
        arguments = {**options, **_check_options(per_turn(turn) if per_turn else {})}
        if tools:
            arguments["toolsets"] = [*(arguments.get("toolsets") or ()), await bus_toolset(turn.session)]
        past = History(turn, max_history_bytes) if history else None
        if past is not None:
            arguments["message_history"] = past.recall()
            # First, so that it is the last to hear of an error: the application's own recovery goes before ours.
            arguments["capabilities"] = [past, *(arguments.get("capabilities") or ())]
        if past is not None and past.is_shortened:
            given = arguments.get("instructions") or ()
            arguments["instructions"] = [*(given if isinstance(given, list | tuple) else [given]), _SHORTENED_NOTE]
        async with agent.iter(turn.prompt, **arguments) as run:
            async for node in run:
                # A steer that comes after the last node stays in the inbox, and starts the next turn.
                if not isinstance(node, End) and (steers := await turn.take_steering()):
                    run.enqueue(prompt(steers))
        assert run.result is not None
        text = _text(run.result.output)
        if past is not None:
            past.remember(run.result.all_messages())
        return text

    return run_turn


async def bus_toolset(session: Session) -> FunctionToolset[Any]:
    """The bus tools, acting as `session`, for an agent that you run yourself."""

    def tool(schema: Mapping[str, Any]) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            result = await session.call_tool(schema["name"], arguments)
            if result.is_error:
                raise ToolFailed(result.text)  # unlike ModelRetry, it spends no retries: a refusal is an answer
            return result.text

        return Tool.from_schema(call, schema["name"], schema["description"], schema["parameters"])

    return FunctionToolset([tool(schema) for schema in await session.tools()], id="peerbus")


def _check_options(options: Mapping[str, Any]) -> Mapping[str, Any]:
    known = inspect.signature(AbstractAgent.iter).parameters.keys() - _OURS
    for key in options.keys() - known:
        hint = "the bus supplies it" if key in _OURS else suggestion(key, known)
        raise checks.invalid(f"a bus agent has no run option {shown(key)}; {hint}")
    return options


def _text(output: object) -> str | None:
    if isinstance(output, DeferredToolRequests):
        raise RuntimeError("the run paused for deferred tools, which nobody on the bus can approve or run")
    return output if isinstance(output, str | None) else to_json(output).decode()

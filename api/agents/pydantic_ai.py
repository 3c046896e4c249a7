"""A pydantic-ai `Agent` as a bus agent. Needs the extra `pydantic-ai`."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from pydantic_ai import DeferredToolRequests, FunctionToolset, Tool
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    SystemPromptPart,
    UserPromptPart,
)
from pydantic_core import PydanticSerializationError, to_json
from pydantic_graph import End
from trio.lowlevel import in_trio_task

from peerbus.actors.base import log
from peerbus.actors.domain import checks, framing
from peerbus.actors.domain.errors import shown, suggestion
from peerbus.session import Session
from peerbus.turn import Turn

HISTORY_BYTES = 512 << 10  # about 100,000 tokens: a history that the model cannot read would fail every turn
MAX_HISTORY_BYTES = checks.MAX_STATE_BYTES - (1 << 20)  # the rest is for the application's own keys
HISTORY, SHORTENED = "pydantic_ai.history", "pydantic_ai.shortened"  # keys of the session's state

_OURS = {"self", "user_prompt", "message_history", "conversation"}  # the arguments of a run that the bus decides
_SHORTENED_NOTE = "The oldest part of this conversation was dropped to keep it within a size limit."


def bus_agent(
    agent: AbstractAgent[Any, Any],
    *,
    max_history_bytes: int = HISTORY_BYTES,
    per_turn: Callable[[Turn], Mapping[str, Any]] | None = None,
    **options: Any,
) -> Callable[[Turn], Awaitable[str | None]]:
    """Run `agent` for each turn, with the bus tools, steering and the session's own history.

    `options` go to `Agent.iter` (`deps`, `usage_limits` and so on), and so does what `per_turn(turn)` returns.
    The oldest turns leave the history when its JSON outgrows `max_history_bytes`.
    """
    if not isinstance(agent, AbstractAgent):
        raise checks.invalid(f"bus_agent takes a pydantic-ai Agent, not {shown(agent)}")
    if checks.count(max_history_bytes, "max_history_bytes") > MAX_HISTORY_BYTES:
        raise checks.invalid(f"max_history_bytes may be {MAX_HISTORY_BYTES} at most, to fit a session's state")
    if per_turn is not None and not callable(per_turn):
        raise checks.invalid(f"per_turn must be a function of a turn, not {shown(per_turn)}")
    _check_options(options)

    async def run_turn(turn: Turn) -> str | None:
        if in_trio_task():
            raise RuntimeError("pydantic-ai needs asyncio, and this host runs on trio")
        arguments = {**options, **_check_options(per_turn(turn) if per_turn else {})}
        arguments["toolsets"] = [*(arguments.get("toolsets") or ()), await bus_toolset(turn.session)]
        history = _recall(turn, max_history_bytes)
        if _state(turn).get(SHORTENED):
            given = arguments.get("instructions") or ()
            arguments["instructions"] = [*(given if isinstance(given, list | tuple) else [given]), _SHORTENED_NOTE]
        async with agent.iter(turn.prompt, message_history=history, **arguments) as run:
            async for node in run:
                # A steer that comes after the last node stays in the inbox, and starts the next turn.
                if not isinstance(node, End) and (steers := await turn.take_steering()):
                    run.enqueue(framing.prompt(steers))
        assert run.result is not None
        text = _text(run.result.output)
        try:
            _remember(turn, run.result.all_messages(), max_history_bytes)
        except PydanticSerializationError as error:  # the work is done, so the asker still gets its answer
            log.warning("turn %d of %s cannot be saved in its history: %s", turn.number, turn.session.id, error)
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


def _state(turn: Turn) -> dict[Any, Any]:
    return turn.state if isinstance(turn.state, dict) else {}


def _recall(turn: Turn, limit: int) -> list[ModelMessage]:
    saved = _state(turn).get(HISTORY, b"[]")
    if len(saved) > limit:  # the limit may have been lowered since
        _remember(turn, ModelMessagesTypeAdapter.validate_json(saved), limit)
        saved = _state(turn)[HISTORY]
    return ModelMessagesTypeAdapter.validate_json(saved)


def _remember(turn: Turn, messages: list[ModelMessage], limit: int) -> None:
    state = _state(turn)
    packed = ModelMessagesTypeAdapter.dump_json(messages)
    if len(packed) > limit:
        # Well under the limit, so that the provider's prompt cache is not lost again at every turn.
        kept = _newest(messages, limit * 3 // 4)
        packed = ModelMessagesTypeAdapter.dump_json(kept)
        if len(packed) > MAX_HISTORY_BYTES:
            kept, packed = [], b"[]"
        if dropped := len(messages) - len(kept):
            what = "the history of %s outgrew max_history_bytes (%d); its oldest %d of %d messages were dropped"
            log.warning(what, turn.session.id, limit, dropped, len(messages))
            state = {**state, SHORTENED: True}
    turn.save({**state, HISTORY: packed})


def _newest(messages: Sequence[ModelMessage], size: int) -> list[ModelMessage]:
    """The whole runs that fit in `size`, and the last one in any case, behind the system prompt."""
    start = 0
    for at in reversed(range(1, len(messages))):
        size -= len(ModelMessagesTypeAdapter.dump_json([messages[at]]))
        if size < 0 and start:
            break
        if messages[at].run_id != messages[at - 1].run_id and _is_prompt(messages[at]):
            start = at
    first = messages[start]
    if not start or not isinstance(first, ModelRequest):
        return list(messages)
    # pydantic-ai adds the system prompt only to an empty history.
    system = [part for part in messages[0].parts if isinstance(part, SystemPromptPart)]
    return [dataclasses.replace(first, parts=[*system, *first.parts]), *messages[start + 1 :]]


def _is_prompt(message: ModelMessage) -> bool:
    return any(isinstance(part, UserPromptPart) for part in message.parts)

"""Runs a pydantic-ai model request so that its text shows as the turn's progress."""

from __future__ import annotations

from typing import Any

from pydantic_ai import AgentRun, ModelRequestNode
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from peerbus.agents.progress import Progress


def can_stream(model: object) -> bool:
    """Whether a streamed request does all that a plain one would. pydantic-ai has no flag for that."""
    if not isinstance(model, Model) or isinstance(model, FallbackModel):  # it cannot fall back in mid-stream
        return False
    # A stream would bypass a subclass that has only a `request` of its own.
    nearest = next(vars(kind) for kind in type(model).__mro__ if vars(kind).keys() & {"request", "request_stream"})
    if "request_stream" not in nearest:
        return False
    if isinstance(model, WrapperModel):
        return can_stream(model.wrapped)
    return not isinstance(model, FunctionModel) or model.stream_function is not None


async def stream_request(node: ModelRequestNode[Any, Any], run: AgentRun[Any, Any], progress: Progress) -> None:
    async with node.stream(run.ctx) as events:
        async for event in events:
            if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                progress.add(event.part.content)
            elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                progress.add(event.delta.content_delta)


def show_whole(response: ModelResponse, progress: Progress) -> None:
    progress.add("".join(part.content for part in response.parts if isinstance(part, TextPart)))

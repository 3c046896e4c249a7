"""Runs a pydantic-ai model request so that its text shows as the turn's progress."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic_ai import AgentRun, CallToolsNode, ModelRequestNode, RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import PartDeltaEvent, PartStartEvent, TextPart, TextPartDelta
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


class ShowText(AbstractCapability[Any]):
    """The last capability of a run, so that the application's hooks around a node still go before its request."""

    run: AgentRun[Any, Any]  # set as soon as there is one

    def __init__(self, progress: Progress, *, stream: bool) -> None:
        self._progress = progress
        self._stream = stream

    async def wrap_node_run(self, ctx: RunContext[Any], *, node: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if not isinstance(node, ModelRequestNode):
            return await handler(node)
        self._progress.begin_message()
        is_streamed = self._stream and can_stream(ctx.model)
        if is_streamed:
            await self._read_stream(node)
        following = await handler(node)  # which makes no second request for a node that was streamed
        if not is_streamed and isinstance(following, CallToolsNode):
            parts = following.model_response.parts
            self._progress.add("".join(part.content for part in parts if isinstance(part, TextPart)))
        await self._progress.flush()  # so that it comes before what a tool emits
        return following

    async def _read_stream(self, node: ModelRequestNode[Any, Any]) -> None:
        async with node.stream(self.run.ctx) as events:
            async for event in events:
                if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
                    self._progress.add(event.part.content)
                elif isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
                    self._progress.add(event.delta.content_delta)

"""A session's pydantic-ai history: kept in its state, within a size limit and within the model's window."""

from __future__ import annotations

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ModelContextWindowExceededError, ModelHTTPError, RetryModelRequest
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_core import PydanticSerializationError

from peerbus import Turn
from peerbus.adapter import checks

log = logging.getLogger("peerbus")

HISTORY_BYTES = 512 << 10  # about 100,000 tokens
MAX_HISTORY_BYTES = checks.MAX_STATE_BYTES - (1 << 20)  # the rest is for the application's own keys
HISTORY, SHORTENED = "pydantic_ai.history", "pydantic_ai.shortened"  # keys of the session's state

# For a gateway or a custom model, whose errors pydantic-ai does not sort into its categories.
_TOO_LONG = re.compile(r"context.(length|window|size)|(prompt|input) is too long|too many tokens", re.IGNORECASE)


class History(AbstractCapability[Any]):
    """For one turn. As a capability of its run, it repeats a request that was too long with fewer old turns.

    Only the request is repeated, so no tool runs twice. Only a run that ends well is saved, so a turn that is
    too long even by itself costs the session none of its history.
    """

    def __init__(self, turn: Turn, limit: int) -> None:
        self._turn = turn
        self._limit = limit
        self._window: int | None = None  # bytes of JSON to send at most, once the model has refused more
        self._sent: list[ModelMessage] = []

    @property
    def _state(self) -> dict[Any, Any]:
        return self._turn.state if isinstance(self._turn.state, dict) else {}

    @property
    def is_shortened(self) -> bool:
        return bool(self._state.get(SHORTENED))

    def recall(self) -> list[ModelMessage]:
        saved = self._state.get(HISTORY)
        if saved is None:
            return []
        if len(saved) > self._limit:  # the limit may have been lowered since
            self.remember(ModelMessagesTypeAdapter.validate_json(saved))
        return ModelMessagesTypeAdapter.validate_json(self._state[HISTORY])

    def remember(self, messages: list[ModelMessage]) -> None:
        try:
            kept = self._within_window(messages)
            packed, cause = ModelMessagesTypeAdapter.dump_json(kept), "the model's context window"
        except PydanticSerializationError as error:  # the work is done, so the asker still gets its answer
            log.warning(
                "turn %d of %s cannot be saved in its history: %s", self._turn.number, self._turn.session.id, error
            )
            return
        if len(packed) > self._limit:
            # Well under the limit, so that the provider's prompt cache is not lost again at every turn.
            kept = _newest(kept, self._limit * 3 // 4)
            packed, cause = ModelMessagesTypeAdapter.dump_json(kept), f"max_history_bytes ({self._limit})"
            if len(packed) > MAX_HISTORY_BYTES:
                kept, packed = [], b"[]"
        state = {**self._state, HISTORY: packed}
        if dropped := len(messages) - len(kept):
            what = "the history of %s outgrew %s; its oldest %d of %d messages were dropped"
            log.warning(what, self._turn.session.id, cause, dropped, len(messages))
            state[SHORTENED] = True
        self._turn.save(state)

    def _within_window(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        return messages if self._window is None else _newest(messages, self._window)

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._sent = self._within_window(request_context.messages)
        return dataclasses.replace(request_context, messages=self._sent)

    async def on_model_request_error(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, error: Exception
    ) -> ModelResponse:
        if _is_overflow(error):
            half = _size(self._sent) // 2
            if len(_newest(self._sent, half)) < len(self._sent):
                self._window = half
                raise RetryModelRequest
        raise error


def _is_overflow(error: Exception) -> bool:
    if isinstance(error, ExceptionGroup):  # from a FallbackModel
        return any(map(_is_overflow, error.exceptions))
    if isinstance(error, ModelContextWindowExceededError):
        return True
    return isinstance(error, ModelHTTPError) and (
        error.status_code == 413 or (error.status_code == 400 and _TOO_LONG.search(str(error.body)) is not None)
    )


def _size(messages: list[ModelMessage]) -> int:
    """As JSON. What JSON cannot hold, such as a tool's metadata, counts as its `repr`."""
    return len(ModelMessagesTypeAdapter.dump_json(messages, fallback=repr))


def _newest(messages: Sequence[ModelMessage], size: int) -> list[ModelMessage]:
    """The whole runs that fit in `size`, and the last one in any case, behind the system prompt."""
    start = None
    for at in reversed(range(len(messages))):
        size -= _size([messages[at]])
        if size < 0 and start is not None:
            break
        if at == 0 or (messages[at].run_id != messages[at - 1].run_id and _is_prompt(messages[at])):
            start = at
    if not start or not isinstance(first := messages[start], ModelRequest):
        return list(messages)
    # pydantic-ai adds the system prompt only to an empty history.
    system = [part for part in messages[0].parts if isinstance(part, SystemPromptPart)]
    return [dataclasses.replace(first, parts=[*system, *first.parts]), *messages[start + 1 :]]


def _is_prompt(message: ModelMessage) -> bool:
    return any(isinstance(part, UserPromptPart) for part in message.parts)

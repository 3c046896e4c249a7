"""Keeps each call's handover open until its response has been written.

The SDK writes a response some time after the handler has returned it, and tells nobody whether that worked.
"""

from __future__ import annotations

import json
from contextlib import AbstractAsyncContextManager
from typing import NamedTuple

import trio

from peerbus import ToolResult


class _Unwritten(NamedTuple):
    written: trio.Event
    given_up: trio.CancelScope


class Responses:
    """Cancelling the `nursery` puts back the mail of every response that has not been written by then."""

    def __init__(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        self._unwritten: dict[object, _Unwritten] = {}  # by request id

    async def result(self, request_id: object, handover: AbstractAsyncContextManager[ToolResult]) -> ToolResult:
        """Run the call. Until it has a result, cancelling the request cancels it."""
        response = _Unwritten(trio.Event(), trio.CancelScope())

        async def hand_over(task_status: trio.TaskStatus[ToolResult]) -> None:
            with response.given_up:
                async with handover as result:
                    task_status.started(result)
                    await response.written.wait()

        try:
            result: ToolResult = await self._nursery.start(hand_over)
            await trio.lowlevel.checkpoint_if_cancelled()  # the SDK writes nothing for a cancelled request
        except BaseException:
            response.given_up.cancel()
            raise
        self._unwritten[request_id] = response
        return result

    def written(self, line: str) -> None:
        message = json.loads(line) if self._unwritten else {}
        response = self._unwritten.pop(message.get("id"), None)
        if response is None:
            return
        if "result" in message:
            response.written.set()
        else:  # the SDK has sent an error in its place
            response.given_up.cancel()

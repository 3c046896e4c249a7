"""Tool calls whose result has yet to be written out, to a pipe that may be closed or full by then.

Mail in such a result is not received until it has been written, so every front end that writes one does so
inside `handing_over`.
"""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

import trio

from peerbus.caller import Block
from peerbus.session import Session
from peerbus.tool_arguments import Arguments
from peerbus.tools import ToolResult, run_call


@contextlib.asynccontextmanager
async def handing_over(
    session: Session, name: str, arguments: Arguments | None, *, borrows_answers: bool = False
) -> AsyncIterator[ToolResult]:
    """Run a tool call as `session`.

    The mail in its result goes back to the inbox unless the block ends normally, also if this process is killed.
    """
    block, ended_normally = Block(borrows_answers=borrows_answers), False
    try:
        yield await run_call(session._with(block=block), name, arguments)
        ended_normally = True
    finally:
        with trio.CancelScope(shield=True):
            await session._caller.leave_block(block, keep=ended_normally)

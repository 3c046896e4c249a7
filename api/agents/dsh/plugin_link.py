"""JSON lines between the host and the plugin, with calls in both directions."""

from __future__ import annotations

import contextlib
import json
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import trio

from peerbus.agents.pending_calls import PendingCalls

Json = dict[str, Any]

_GONE = "DSH has gone"


class PluginError(Exception):
    """DSH refused a call, or has gone."""


class Link:
    """Threads wait on the pipes, which works on any system.

    `listener` gets all but replies, in DSH's order: it has heard whatever came before a reply by then.
    """

    def __init__(self, source: int, sink: int) -> None:
        self._calls = PendingCalls()
        self.listener: Callable[[Json], None] = lambda message: None
        self.ended = trio.Event()
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, args=(sink,), daemon=True)
        self._writer.start()
        threading.Thread(target=self._read, args=(source, trio.lowlevel.current_trio_token()), daemon=True).start()

    def _read(self, source: int, token: trio.lowlevel.TrioToken) -> None:
        with contextlib.suppress(trio.RunFinishedError):
            # A killed DSH can reset the connection, or leave half a line.
            with contextlib.suppress(OSError, ValueError), open(source, "rb") as lines:
                for line in lines:
                    token.run_sync_soon(self._receive, json.loads(line))
            token.run_sync_soon(self._end)

    def _receive(self, message: Json) -> None:
        if "op" in message:
            self.listener(message)
        elif call := self._calls.take(message.get("reply")):
            if "error" in message:
                call.reply.fail(PluginError(message["error"]))
            else:
                call.reply.set(message.get("value"))

    def _end(self) -> None:
        self.ended.set()
        self._calls.fail_all(lambda: PluginError(_GONE))

    def _write(self, sink: int) -> None:
        try:
            for line in iter(self._outgoing.get, None):
                while line:
                    line = line[os.write(sink, line) :]
        except OSError:  # the reader sees the end too
            return

    def tell(self, **message: object) -> None:
        self._outgoing.put(f"{json.dumps(message)}\n".encode())

    async def call(self, op: str, **arguments: object) -> Any:
        if self.ended.is_set():
            raise PluginError(_GONE)
        call = self._calls.begin(op)
        self.tell(op=op, call=call.number, **arguments)
        try:
            return await call.reply.wait()
        finally:
            self._calls.take(call.number)

    def close(self) -> None:
        """Write what is left."""
        self._outgoing.put(None)
        self._writer.join()

"""The demo's hold on the process that runs `second_host`."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path
from typing import Any

import trio

from peerbus.supervision import processes
from peerbus.supervision.restart import Journal, Record

_PATIENCE = 15  # seconds to leave by itself, which may include the rest of a restart
_POLL = 0.005


class SecondProcess:
    def __init__(self, folder: Path) -> None:
        self.home = folder / "home"
        self._folder = folder
        self._output = folder / "output"
        self._process: trio.Process | None = None

    async def start(self) -> None:
        # A session of its own: Ctrl-C is for the demo, which then stops this process in good order.
        apart: dict[str, Any] = {"start_new_session": True}
        if sys.platform == "win32":
            apart = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
        with open(self._output, "ab") as output, trio.CancelScope(shield=True):
            self._process = await trio.lowlevel.open_process(
                [sys.executable, "-P", "-m", "peerbus.demo.second_host", str(self._folder)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                cwd=self._folder,
                **apart,
            )

    async def host_pid(self) -> int | None:
        """Wait until its host runs. None if it exits instead. On Windows, our child may be only its launcher."""
        assert self._process and self._process.stdout
        return int(await self._process.stdout.receive_some() or 0) or None

    async def kill(self) -> None:
        assert self._process
        self._process.kill()
        await self.stop()

    async def stop(self) -> None:
        """End it, and wait for the helper of any restart, which would write into the home."""
        if (process := self._process) is None:
            return
        assert process.stdin and process.stdout
        await process.stdin.aclose()
        with trio.move_on_after(_PATIENCE):
            await process.wait()
        process.kill()
        await process.wait()
        await process.stdout.aclose()
        with trio.move_on_after(_PATIENCE):
            while any(r.helper_pid and not processes.is_gone(r.helper_pid) for r in self.restarts()):
                await trio.sleep(_POLL)

    def restarts(self) -> list[Record]:
        return Journal(self.home).history()[0]

    def output(self) -> str:
        return self._output.read_text(errors="replace") if self._output.exists() else ""

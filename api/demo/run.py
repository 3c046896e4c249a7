"""Sets the demo's stage, and clears it away however the demo ends."""

from __future__ import annotations

import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import trio

import peerbus
from peerbus.demo import scenes
from peerbus.demo.launcher import SecondProcess
from peerbus.demo.transcript import Transcript

_PATIENCE = 90  # seconds for all of it, which takes about three; only a fault waits that long
_STOPS = {signal.SIGINT, signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}


def run() -> int:
    return trio.run(_until_stopped)


async def _until_stopped() -> int:
    """Signals arrive as data, so that not even a second Ctrl-C can cut the clean-up short."""
    status = 0

    async def stop_on(signals: AsyncIterator[int]) -> None:
        nonlocal status
        status = 128 + await anext(signals)
        nursery.cancel_scope.cancel()

    with trio.open_signal_receiver(*_STOPS) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(stop_on, signals)
            status = await _play()
            nursery.cancel_scope.cancel()
    return status


async def _play() -> int:
    out, status = Transcript(), 0
    with tempfile.TemporaryDirectory(prefix="peerbus-demo-") as folder:
        second = SecondProcess(Path(folder))
        try:
            with trio.fail_after(_PATIENCE):
                await second.start()  # it gets ready during the first scenes
                await scenes.play(out, second)
        except* BrokenPipeError:  # `peerbus demo | head`
            pass
        except* (scenes.NotAsTold, peerbus.BusError, trio.TooSlowError) as errors:
            error: BaseException = errors
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            print(f"peerbus demo failed: {str(error) or 'it timed out'}\n{second.output()}".strip(), file=sys.stderr)
            status = 1
        finally:
            with trio.CancelScope(shield=True):
                await second.stop()
    return status

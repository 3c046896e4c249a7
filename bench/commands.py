"""Timing a command from its start to its exit."""

import subprocess
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from time import perf_counter

from bench.steps import Wrong

PEERBUS = Path(sysconfig.get_path("scripts"), "peerbus")


def run(place: Path, *command: str | Path, env: Mapping[str, str] | None = None) -> tuple[float, str]:
    """Seconds and output. There is no timeout here, since that makes the wait poll; the worker has one."""
    began = perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, cwd=place, env=env)
    seconds = perf_counter() - began
    if done.returncode:
        raise Wrong(f"{Path(command[0]).name} exited with {done.returncode}: {done.stderr or done.stdout}")
    return seconds, done.stdout

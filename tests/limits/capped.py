"""Runs a check in a process whose memory and processor time are capped, so that a runaway fails the test."""

import ast
import importlib
import inspect
import resource
import subprocess
import sys
from pathlib import Path

import trio

MEMORY = 1 << 30  # bytes of address space; an idle host has about a tenth of it
SECONDS = 30  # of processor time, which other processes do not use up
ROOT = Path(__file__).parents[2]


def capped(check):
    """Makes a test of `check(home, **parameters)`, which may be async. Parameters must survive `repr`."""

    def test(home, **parameters):
        command = [sys.executable, "-m", __name__, check.__module__, check.__name__, str(home), repr(parameters)]
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr

    test.check, test.__signature__ = check, inspect.signature(check)
    return test


def main(module, name, home, parameters):
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    if sys.platform == "linux":  # macOS does not enforce it
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    check = getattr(importlib.import_module(module), name).check
    arguments = {"home": Path(home), **ast.literal_eval(parameters)}
    if inspect.iscoroutinefunction(check):
        trio.run(lambda: check(**arguments))
    else:
        check(**arguments)
    print("passed")


if __name__ == "__main__":
    main(*sys.argv[1:])

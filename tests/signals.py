"""Signals for the processes that a test has started."""

import os
import signal


def suspend(child):
    """Returns once all of its threads have stopped. Until then it may yet answer."""
    child.send_signal(signal.SIGSTOP)
    os.waitpid(child.pid, os.WUNTRACED)

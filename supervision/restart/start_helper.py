"""Starting the helper, from the old host."""

import os
import pickle
import subprocess
import sys

import psutil

from peerbus.supervision.restart.plan import Plan

CONFIRMATION = b"ready\n"
# The helper is up in about 0.1 s. This allows for a machine that is swapping.
_START_PATIENCE = 20
# What an interpreter may need to start, to spell paths as the host does, and to verify a certificate.
_PASSED_ON = ("PYTHONHOME", "LD_LIBRARY_PATH", "DYLD_", "LANG", "LC_", "SSL_CERT_")


def start_helper(home: str, restart_id: str, plan: Plan) -> str | None:
    """Return None once a detached helper has taken the record, and otherwise what went wrong."""
    boot = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot.py")
    package = os.path.abspath(psutil.__path__[0])
    try:
        # Both pipes end when the helper has confirmed, or has died.
        result = subprocess.run(
            [sys.executable, "-S", "-P", f"-Xutf8={sys.flags.utf8_mode}", boot, home, restart_id, package],
            input=pickle.dumps(plan),
            capture_output=True,
            cwd="/",
            env={name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)},
            start_new_session=True,
            timeout=_START_PATIENCE,
        )
    except OSError as error:
        return error.strerror or type(error).__name__
    except subprocess.TimeoutExpired:
        return f"no answer within {_START_PATIENCE} s"
    if result.stdout == CONFIRMATION:
        return None
    return result.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it exited without a word"

"""Where the user's own bus lives."""

import os


def default_home() -> str:
    return os.environ.get("PEERBUS_HOME") or os.path.join("~", ".peerbus")

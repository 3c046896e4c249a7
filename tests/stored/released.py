"""The last release that wrote store format 1, taken from this repository's history."""

import subprocess
from pathlib import Path

COMMIT = "f378cd7"


def unpack(folder):
    """Put its package in `folder`, which can then go on `PYTHONPATH`. False without git or that history."""
    package = Path(folder, "peerbus")
    package.mkdir()
    for tree in ([f"{COMMIT}:api"], [COMMIT, "actors", "supervision", "transport"]):
        try:
            archive = subprocess.run(
                ["git", "archive", *tree], cwd=Path(__file__).parents[2], capture_output=True, check=True
            )
        except (FileNotFoundError, subprocess.CalledProcessError):
            return False
        subprocess.run(["tar", "-x", "-C", package], input=archive.stdout, check=True)
    return True

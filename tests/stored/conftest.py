import json
import shutil
from pathlib import Path

import pytest

from tests.api.cli.conftest import cli  # noqa: F401


@pytest.fixture
def killed(home):
    """Makes the home a copy of what `write_killed` left. Gives the ids of its messages, by name."""
    shutil.copytree(Path(__file__).with_name("format-1-killed"), home)
    for path in (home, *home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)
    return json.loads((home / "ids.json").read_text())

import os
import sys
import tempfile
from contextlib import closing

import pytest

from peerbus.transport import paths
from peerbus.transport.listener import Listener

# These rely on Unix sockets, modes and signals. tests/platforms has the named pipe's.
if sys.platform == "win32":
    collect_ignore = ["test_endpoints.py", "test_link.py", "test_listener.py", "test_paths.py", "test_processes.py"]


@pytest.fixture
def home():
    """Short enough to hold its own sockets, which pytest's `tmp_path` often is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield os.path.realpath(folder)  # on macOS, /tmp is a link


@pytest.fixture
def long_home(home):
    return f"{home}/{'ü' * 100}/{'家' * 50}/{'x' * 50}"


@pytest.fixture
def short_dir(home, monkeypatch):
    """The path of a short folder that this test may spoil. Nothing is there yet."""
    monkeypatch.setattr(paths, "SHORT_ROOT", home)
    return paths.short_dir()


@pytest.fixture
def listener(home):
    with closing(Listener(home, 0, "host")) as listener:
        yield listener

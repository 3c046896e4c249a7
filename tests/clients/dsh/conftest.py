import contextlib
import itertools

import pytest

from tests.clients.dsh.puppets import Puppet, Stage
from tests.clients.dsh.rig import Dsh, DshHome
from tests.clients.model import Model


class World:
    """Ends every DSH that it started, and fails if a host of theirs logged a traceback."""

    def __init__(self, folder, cleanup):
        self._folder, self._cleanup, self._serial = folder, cleanup, itertools.count(1)
        self.stage = Stage()
        self.model = cleanup.enter_context(Model(self.stage))
        cleanup.callback(self.stage.close)

    def home(self):
        return DshHome(self._folder / f"user{next(self._serial)}", self.model.url)

    def dsh(self, home, profile, *arguments, patches=()):
        dsh = Dsh(home, profile, *arguments, patches=patches)
        self._cleanup.callback(dsh.close)
        self._cleanup.callback(_check_log, dsh)
        return dsh.start()

    def session(self, dsh, name, **details):
        id = f"{name}-{next(self._serial):03}"
        dsh.create(id, **details)
        return Puppet(self.stage, dsh, id)


def _check_log(dsh):
    printed = dsh.log.read_text()
    print(printed)
    assert "Traceback" not in printed


@pytest.fixture
def world(tmp_path):
    with contextlib.ExitStack() as cleanup:
        yield World(tmp_path, cleanup)


@pytest.fixture(scope="module")
def shared_world(tmp_path_factory):
    with contextlib.ExitStack() as cleanup:
        yield World(tmp_path_factory.mktemp("dsh"), cleanup)

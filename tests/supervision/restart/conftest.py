import pytest

from tests.supervision.restart.rig import Rig, rigged


@pytest.fixture
def rig(tmp_path):
    with rigged(Rig, tmp_path) as rig:
        yield rig

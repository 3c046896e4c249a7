import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.supervision.restart.rig import Rig


@pytest.fixture
def rig(tmp_path: Path) -> Iterator[Rig]:
    if sys.platform not in ("linux", "darwin"):
        pytest.skip("a host can restart only on Linux and macOS")
    rig = Rig(tmp_path)
    yield rig
    print((rig.root / "output").read_text() if (rig.root / "output").exists() else "", rig.records())
    rig.close()

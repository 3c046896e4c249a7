import threading

import pytest

import peerbus
from tests.actors.restart.stage import Health, Stage
from tests.supervision.restart.rig import rigged


@pytest.fixture
def stage(tmp_path):
    with rigged(Stage, tmp_path) as stage, peerbus.open_host_sync(stage.home, app="test") as host:
        stage.a = host.session("a")
        yield stage


@pytest.fixture
def health():
    with Health() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()

import contextlib

import pytest

from tests.api.cli.support import Shell


@pytest.fixture
def cli(home, tmp_path):
    with contextlib.closing(Shell(home, tmp_path)) as shell:
        yield shell


@pytest.fixture
def server(cli):
    """A running `peerbus serve` with the stock agents."""
    cli.configure("max_sends_per_window = 100\nclose_timeout = 0")
    return cli.serve()

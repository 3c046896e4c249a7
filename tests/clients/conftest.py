import pytest

from tests.clients import tools
from tests.clients.model import Model


@pytest.fixture(autouse=True, scope="session")
def no_network():
    if not tools.is_offline():
        pytest.exit("Real clients call home: run these tests with `python -m tests.clients`.", returncode=2)


@pytest.fixture
def model():
    """A scripted model. Set `model.script`; until then it says "ok"."""
    with Model() as server:
        yield server

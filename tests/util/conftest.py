import pytest

import nbray
from tests.servers import ENGINES, connected_to, wait_until


@pytest.fixture(scope="package", params=ENGINES)
def engine(request):
    with connected_to(request.param):
        yield request.param


@pytest.fixture
def server(engine):
    """Every test must leave nothing running."""
    yield engine
    wait_until(lambda: not nbray.state.tasks(state="running") and not nbray.state.tasks(state="waiting"))

import pytest

import nbray
from tests.data.conftest import engine  # noqa: F401
from tests.servers import wait_until


@pytest.fixture
def server(engine):  # noqa: F811
    """Every test must leave nothing running."""
    yield engine
    wait_until(lambda: not nbray.state.tasks(state="running") and not nbray.state.tasks(state="waiting"))

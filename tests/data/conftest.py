import pytest

import nbray
from nbray import data
from tests.servers import ENGINES, connected_to, wait_until


@pytest.fixture(scope="module", params=ENGINES)
def engine(request):
    with connected_to(request.param):
        yield request.param


@pytest.fixture
def service(engine):
    """Every test must leave no job, and both CPUs free."""
    yield engine
    wait_until(lambda: not data.jobs())
    wait_until(lambda: nbray.available_resources().get("CPU") == 2)
    wait_until(lambda: not [t for t in nbray.state.tasks(state="running") if t.name.startswith("dataset")])


@pytest.fixture
def private():
    nbray.shutdown()
    with nbray.init("local", num_cpus=2):
        yield

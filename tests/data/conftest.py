from contextlib import ExitStack

import pytest

import nbray
from nbray import data
from tests.servers import serve, serve_on_ray, wait_until


@pytest.fixture(scope="module", params=["local", "grpc", "on_ray"])
def engine(request):
    nbray.shutdown()
    with ExitStack() as stack:
        if request.param == "local":
            stack.enter_context(nbray.init("local", num_cpus=2))
        else:
            server = stack.enter_context(serve_on_ray() if request.param == "on_ray" else serve())
            stack.enter_context(nbray.init(server.url, token=server.token))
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

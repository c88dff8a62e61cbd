import pytest

from tests.kernels import Kernel
from tests.servers import serve


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    """`nbray serve`, in a folder that is no notebook's."""
    folder = tmp_path_factory.mktemp("server")
    with serve("--resources", '{"licence": 1}', cwd=folder) as served:
        served.folder = folder
        yield served


@pytest.fixture(scope="package")
def kernels(server):
    """A kernel for each link, started on first use and shared between tests."""
    started = {}

    def kernel_for(link):
        if link not in started:
            started[link] = Kernel(env={"PYTHONHASHSEED": "7"} | (server.env if link == "grpc" else {}))
            started[link].check("%load_ext nbray")
        return started[link]

    yield kernel_for, started
    for kernel in started.values():
        kernel.close()


def lend(request, kernels, link):
    kernel_for, started = kernels
    failures = request.session.testsfailed
    kernel = kernel_for(link)
    yield kernel
    if request.session.testsfailed > failures:  # it may be stuck, and would fail the tests that follow
        started.pop(link).close()
    else:
        kernel.check("%reset -f")


@pytest.fixture(params=["local", "grpc"])
def kernel(request, kernels):
    """With the extension loaded and no variables, once on a private server and once over gRPC."""
    yield from lend(request, kernels, request.param)


@pytest.fixture
def local(request, kernels):
    """For behaviour in which the link has no part."""
    yield from lend(request, kernels, "local")


@pytest.fixture
def separate(request, kernels):
    yield from lend(request, kernels, "grpc")


@pytest.fixture
def fresh():
    """A kernel of the test's own, which has not connected."""
    with Kernel() as kernel:
        kernel.check("%load_ext nbray")
        yield kernel


class Gate:
    """A file that a remote cell waits for, so that a test decides when the cell ends."""

    def __init__(self, path):
        self._path = path
        self.wait = f"while not __import__('os').path.exists({str(path)!r}): __import__('time').sleep(0.01)"
        self.wait_stubbornly = (
            f"while not __import__('os').path.exists({str(path)!r}):\n"
            "    try:\n"
            "        print('waiting', flush=True)\n"
            f"        {self.wait}\n"
            "    except KeyboardInterrupt:\n"
            "        print('not stopping', flush=True)"
        )

    def open(self):
        self._path.touch()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()

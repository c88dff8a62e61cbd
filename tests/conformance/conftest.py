import itertools
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import ModuleType

import pytest

from benchmarks.ray_sandbox import ray_sandbox

CPUS, GPUS, CUSTOM = 2, 2, {"licence": 2}
NAMESPACE = "conformance"
PATIENCE = 60


@dataclass
class Backend:
    name: str
    api: ModuleType
    address: str | None = None  # where a second program connects; a private server has no such place
    env: dict = field(default_factory=dict)


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        names = ["real_ray"] if metafunc.config.getoption("--real-ray") else ["local", "grpc", "on_ray"]
        metafunc.parametrize("backend", names, indirect=True, scope="package")


@contextmanager
def real_ray():
    with ray_sandbox() as env, pytest.MonkeyPatch.context() as patch:
        for name, value in env.items():
            patch.setenv(name, value)
        import ray

        options = {"num_cpus": CPUS, "num_gpus": GPUS, "resources": CUSTOM, "namespace": NAMESPACE}
        with ray.init("local", include_dashboard=False, log_to_driver=False, **options) as context:
            yield Backend("real_ray", ray, context.address_info["gcs_address"])


@contextmanager
def private_server():
    import nbray

    nbray.shutdown()
    with nbray.init("local", num_cpus=CPUS, num_gpus=GPUS, resources=CUSTOM, namespace=NAMESPACE):
        yield Backend("local", nbray)


@contextmanager
def separate_server(name, folder):
    import nbray
    from tests.servers import serve, serve_on_ray

    nbray.shutdown()
    start = serve_on_ray if name == "on_ray" else serve
    with (
        start("--num-gpus", str(GPUS), "--resources", json.dumps(CUSTOM), cwd=folder) as server,
        nbray.init(server.url, token=server.token, namespace=NAMESPACE),
    ):
        yield Backend(name, nbray, server.url, dict(server.env))


@pytest.fixture(scope="package")
def backend(request, tmp_path_factory):
    if request.param == "real_ray":
        connection = real_ray()
    elif request.param == "local":
        connection = private_server()
    else:
        connection = separate_server(request.param, tmp_path_factory.mktemp("server"))
    with connection as backend:
        yield backend


@pytest.fixture(autouse=True)
def _skip_what_ray_does_not_claim(request):
    if request.config.getoption("--real-ray") and request.node.get_closest_marker("nbray_only"):
        pytest.skip("nbray's own behaviour")


@pytest.fixture
def eventually():
    """Wait until `condition()` is true, and return its value."""

    def eventually(condition):
        deadline = time.monotonic() + PATIENCE
        while not (value := condition()):
            assert time.monotonic() < deadline, "the condition never came true"
            time.sleep(0.01)
        return value

    return eventually


@pytest.fixture
def ray(backend, eventually):
    """The API under test. Every test must leave all resources free, so each is also a test for leaks."""
    yield backend.api
    everything = {"CPU": CPUS, "GPU": GPUS, **CUSTOM}
    eventually(lambda: everything.items() <= backend.api.available_resources().items())


@pytest.fixture
def flag(ray, tmp_path):
    """Make flags that any process can raise, count and wait for, without the help of the system under test."""

    class Flag:
        def __init__(self, path):
            self.path = path

        def set(self):
            """Raise the flag, and return how many times that has been done."""
            with open(self.path, "ab") as file:
                file.write(b".")
            return self.count

        @property
        def count(self):
            return os.path.getsize(self.path) if os.path.exists(self.path) else 0

        def wait(self, count=1):
            deadline = time.monotonic() + PATIENCE
            while self.count < count:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"{self.path} was raised {self.count} times, not {count}")
                time.sleep(0.005)

    numbers = itertools.count()
    return lambda: Flag(str(tmp_path / f"flag-{next(numbers)}"))


@pytest.fixture
def held(ray, flag):
    """Start a task that returns `value` when told: `ref, release = held(value)`. It takes no CPU by default."""

    @ray.remote(num_cpus=0)
    def hold(started, release, value):
        started.set()
        release.wait()
        return value

    releases = []

    def held(value=None, **options):
        started, release = flag(), flag()
        releases.append(release)
        ref = hold.options(**options).remote(started, release, value)
        started.wait()
        return ref, release.set

    yield held
    for release in releases:
        release.set()


@pytest.fixture
def is_pending(ray):
    """Whether `ref` stays unready for a moment. A slow machine can only make this true by mistake, never false."""
    return lambda ref: not ray.wait([ref], timeout=0.2)[0]


@pytest.fixture
def other_program(backend):
    """Run source text as a second program on the same server, connected as `ray`, and return what it printed."""
    if backend.address is None:
        pytest.skip("a private server has one client")

    def run(source, namespace=NAMESPACE):
        script = (
            f"import {backend.api.__name__} as ray\n"
            f"ray.init({backend.address!r}, namespace={namespace!r}, log_to_driver=False)\n"
            f"{textwrap.dedent(source)}\n"
            "ray.shutdown()\n"
        )
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | backend.env, capture_output=True, text=True, timeout=100
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run

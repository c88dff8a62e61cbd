import os
import signal

import pytest

pytest_plugins = ["tests.fixtures"]


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and every process of the tests would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # Ray runs its workers at nice 15, where a busy machine gives each a thirtieth of a share and starts take minutes.
    os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112


def pytest_addoption(parser):
    parser.addoption("--real-ray", action="store_true", help="run tests/conformance on Ray itself")


@pytest.fixture(scope="session", autouse=True)
def _apart_from_the_users_own_servers(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("NBRAY_")]:
            patch.delenv(name)
        for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        yield

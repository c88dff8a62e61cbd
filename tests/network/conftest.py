import pytest

import nbray
from tests.network.proxy import Proxy
from tests.servers import serve


@pytest.fixture(autouse=True)
def config(tmp_path, monkeypatch):
    """No test sees the user's own profiles, token or connection."""
    for name in ("NBRAY_ADDRESS", "NBRAY_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / ".config"))
    nbray.shutdown()
    from nbray.client import stored

    yield stored.folder()
    nbray.shutdown(end_session=True)


@pytest.fixture(scope="package")
def directory(tmp_path_factory):
    """The shared server's working directory."""
    return tmp_path_factory.mktemp("server")


@pytest.fixture(scope="package")
def server(directory):
    with serve("--object-store-memory", "2GB", cwd=directory) as served:
        yield served


@pytest.fixture
def proxy(server):
    """This process is connected through it."""
    with Proxy(server.port) as proxy:
        nbray.init(proxy.url, token=server.token)
        yield proxy
        proxy.restore()
        proxy.cut_after([])
        nbray.shutdown()

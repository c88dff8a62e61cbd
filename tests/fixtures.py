"""Fixtures that several folders of tests share. tests/conftest.py loads them."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest

import nbray
from tests.servers import is_running, serve, wait_until


def descendants():
    return {child.pid for child in psutil.Process().children(recursive=True)}


@pytest.fixture
def scratch(monkeypatch):
    """The temporary folder of every process that the test starts. The test must leave it empty, and no process."""
    nbray.shutdown()
    before = descendants()
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("TMPDIR", folder)
        yield Path(folder)
        started = descendants() - before
        nbray.shutdown()
        wait_until(lambda: not os.listdir(folder) and not any(map(is_running, started)), timeout=10)


@pytest.fixture
def private(scratch):
    """Starts a private server with these options, and 2 CPUs."""
    return lambda **options: nbray.init("local", **{"num_cpus": 2, **options})


@pytest.fixture(params=["local", "grpc"])
def connect(request, private):
    """Like `private`, once over each link."""
    with ExitStack() as stack:

        def over_grpc(runtime_env=None, **options):
            flags = [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]
            server = stack.enter_context(serve(*flags))
            return stack.enter_context(nbray.init(server.url, token=server.token, runtime_env=runtime_env))

        yield private if request.param == "local" else over_grpc


@pytest.fixture
def shown(capsys):
    """A function that returns all that has been written to standard error so far."""
    parts = []

    def read():
        parts.append(capsys.readouterr().err)
        return "".join(parts)

    return read

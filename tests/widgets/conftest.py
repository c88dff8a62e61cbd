import pytest

from tests.widgets.lab import CHROMIUM, NO_CHROMIUM, Lab

PRELUDE = """
%load_ext nbray
import os, pathlib, threading, time, nbray
from nbray.client import context

@nbray.remote
def sleep(): time.sleep(600)

@nbray.remote
def echo(value=None): return value

def subscriptions():
    return len(context.client._replies)
"""


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    if CHROMIUM is None:
        pytest.skip(NO_CHROMIUM)
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def page(lab):
    """A notebook that a module's tests share. Its scripts must throw nothing, and load nothing from elsewhere."""
    with lab.notebook(height=1600) as notebook:
        notebook.run(PRELUDE)
        yield notebook
        assert not notebook.errors
        assert not [url for url in notebook.requests if not url.removeprefix("blob:").startswith((lab.url, "data:"))]

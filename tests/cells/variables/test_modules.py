"""The user's own modules, on a server that does not have their files and on one that does."""

import importlib.util
import os

import pytest

from nbray.cells.own_modules import is_users_spec
from tests.kernels import Kernel


@pytest.fixture(params=["local", "grpc"])
def notebook(request, server, tmp_path):
    with Kernel(env=server.env if request.param == "grpc" else None, cwd=tmp_path) as kernel:
        kernel.check("%load_ext nbray")
        yield kernel


def edit(path, text):
    later = path.stat().st_mtime + 5
    path.write_text(text)
    os.utime(path, (later, later))


def test_a_package_that_pip_has_put_in_any_folder_is_not_the_user_s_own(tmp_path):
    (tmp_path / "tool-1.0.dist-info").mkdir()
    (tmp_path / "tool-1.0.dist-info" / "RECORD").write_text("tool/__init__.py,,\nsingle.py,,\n")
    files = {"tool": "tool/__init__.py", "single": "single.py", "mine": "mine.py"}
    specs = [importlib.util.spec_from_file_location(name, tmp_path / file) for name, file in files.items()]
    assert list(map(is_users_spec, specs)) == [False, False, True]


def test_modules_are_sent_with_their_data_and_an_edit_arrives_when_it_reaches_the_kernel(notebook, tmp_path):
    (tmp_path / "shop" / "parts").mkdir(parents=True)
    (tmp_path / "shop" / "__init__.py").write_text("from .parts.price import total\nprint('imported')")
    price = "import tax\nSEEN = []\ndef total(x, seen=SEEN):\n    seen.append(x)\n    return x * tax.rate()"
    (tmp_path / "shop" / "parts" / "price.py").write_text(price)
    (tax := tmp_path / "tax.py").write_text("def rate(): return 2")
    (tmp_path / "unused.py").write_text("def f(): return 'found'")

    assert notebook.check("import shop, tax; shop.total(1)") == "imported\n2"
    edit(tax, "def rate(): return 3")
    assert notebook.check("%%remote\nprint(shop.total(5))") == "10"
    assert notebook.check("print(shop.parts.price.SEEN)") == "[1, 5]"

    notebook.check("import importlib; importlib.reload(tax)")
    assert notebook.check("%%remote\nprint(shop.total(5))") == "15"

    edit(tax, "def rate(): return 4")
    assert notebook.check("%%remote\nimportlib.reload(tax); print(tax.rate())") == "4"
    assert notebook.check("print(tax.rate())") == "4"

    notebook.check("%load_ext autoreload\n%autoreload 2")
    edit(tax, "def rate(): return 5")
    assert notebook.check("%%remote\nprint(shop.total(1))") == "5"

    assert notebook.check("%%remote\nimport unused; print(unused.f())") == "found"
    notebook.check("%%remote --each n=[1] --into out\nshop.total(n)")
    assert notebook.check("print(out)") == "[5]"

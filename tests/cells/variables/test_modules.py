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


def test_a_module_that_fails_to_reload_keeps_its_old_code_on_both_sides_until_it_is_mended(notebook, tmp_path):
    (tax := tmp_path / "tax.py").write_text("A = 1\ndef rate(): return A")
    notebook.check("%load_ext autoreload\n%autoreload 2\nimport importlib, tax\nfrom tax import rate")
    assert notebook.check("%%remote\nprint(rate())") == "1"

    for number, broken in enumerate(["def rate(:", "def rate(): return 0\n1 / 0"], 1):
        edit(tax, broken)
        assert "autoreload of tax failed" in notebook.check(f"%%remote\nassert rate() == {number}")
        notebook.check("%%remote\npass")
        edit(tax, f"B{number} = {number + 1}\ndef rate(): return B{number}")
        assert notebook.check("%%remote\nprint(rate())") == notebook.check("print(rate())") == str(number + 1)

    notebook.check("%autoreload 0")
    edit(tax, "def rate(:")
    assert notebook.run("importlib.reload(tax)").error["ename"] == "SyntaxError"
    assert notebook.run("%%remote\nmade = tax.rate(); importlib.reload(tax)").error["ename"] == "SyntaxError"
    assert notebook.check("print(made)") == notebook.check("%%remote\nprint(tax.rate())") == "3"


def test_a_module_that_fails_to_reload_only_in_the_shell_never_runs_there_with_its_old_code(notebook, tmp_path):
    (tax := tmp_path / "tax.py").write_text("def rate(): return 1")
    notebook.check("import importlib, os, tax")
    assert notebook.check("%%remote\nprint(tax.rate())") == "1"
    mended = tmp_path / "mended"
    edit(tax, f"import os\nassert os.getpid() == {notebook.pid} or os.path.exists('{mended}')\ndef rate(): return 2")
    notebook.check("importlib.reload(tax)")
    for _ in range(2):
        assert notebook.run("%%remote\nprint(tax.rate())").error["ename"] == "AssertionError"
    notebook.check(f"%%remote\nopen('{mended}', 'w').close()")
    assert notebook.check("%%remote\nprint(tax.rate())") == "2"


def test_an_assignment_to_a_module_survives_cells_that_do_not_use_it(notebook, tmp_path):
    (tmp_path / "tax.py").write_text("RATE = 1\ndef due(x): return x * RATE")
    notebook.check("import tax; tax.RATE = 5")
    notebook.check("%%remote\npass")
    assert notebook.check("print(tax.due(1))") == notebook.check("%%remote\nprint(tax.due(1))") == "5"


def test_a_modules_connection_stays_with_the_side_that_opened_it(notebook, tmp_path):
    opening = "def connect():\n    global db\n    db = sqlite3.connect(':memory:')"
    (tmp_path / "store.py").write_text(f"import sqlite3\ndb = None\n{opening}")
    notebook.check("import store; store.connect()")
    notebook.check("%%remote\nstore.connect")
    assert notebook.check("print(store.db.execute('select 1').fetchone())") == "(1,)"


@pytest.mark.parametrize("notebook", ["grpc"], indirect=True)
def test_a_module_that_only_the_server_has_keeps_its_data(notebook, tmp_path):
    (far := tmp_path / "far").mkdir()
    (far / "only.py").write_text("import threading\nRATE, SEEN = 1, []\nclass Box: pass\nBOX = Box()")
    notebook.check(f"%%remote\nimport sys; sys.path.append({str(far)!r})\nimport only; only.RATE = 2")
    for count in (1, 2):
        notebook.check("%%remote\npass")
        cell = "%%remote\nimport only; only.SEEN.append(0); print(only.RATE, len(only.SEEN), type(only.BOX).__name__)"
        assert notebook.check(cell) == f"2 {count} Box"


def test_what_a_module_sets_on_import_takes_effect_once(notebook, tmp_path):
    header = "import os, random, numpy\nrandom.seed(1); numpy.random.seed(1); os.environ['MODE'] = 'theirs'"
    for name in ("first", "second"):
        (tmp_path / f"{name}.py").write_text(f"{header}\nclass Box: pass")
    mine = "random.seed(2); numpy.random.seed(2); os.environ['MODE'] = 'mine'"
    show = "print(random.random(), numpy.random.rand(), os.environ['MODE'])"
    notebook.check("import os, random, numpy, first")
    expected = notebook.check(f"{mine}; {show}")
    notebook.check(mine)
    assert notebook.check(f"%%remote\nfirst.Box; {show}") == expected
    notebook.check(f"%%remote\nimport second; box = second.Box(); {mine}")
    assert notebook.check(f"box; {show}") == expected


def test_the_data_of_a_modules_classes_follows_and_its_caches_are_cleared_together(notebook, tmp_path):
    (tmp_path / "conf.py").write_text(
        "import enum, functools, pathlib\n"
        "class Colour(enum.Enum): RED = 1\n"
        "class Config:\n    rate, features = 1, ['a']\n"
        "def tune(rate): Config.rate = rate; Config.features.append(rate)\n"
        "@functools.cache\ndef read(path): return pathlib.Path(path).read_text()\n"
        "@functools.cache\ndef single(): return []\n"
    )
    show = "print(conf.Config.rate, conf.Config.features, conf.Colour.RED.value)"
    notebook.check("import conf; conf.tune(7); conf.single().append(1)")
    assert notebook.check(f"%%remote\n{show}; conf.tune(8)") == "7 ['a', 7] 1"
    assert notebook.check(show) == "8 ['a', 7, 8] 1"

    read = f"print(conf.read({str(file := tmp_path / 'text')!r}))"
    for text, where in enumerate(["", "", "%%remote\n"]):
        file.write_text(str(text))
        notebook.check(f"{where}conf.read.cache_clear()")
        assert notebook.check(f"%%remote\n{read}") == notebook.check(read) == str(text)
    assert notebook.check("conf.single()") == "[1]"


@pytest.mark.parametrize("notebook", ["local"], indirect=True)
def test_a_file_that_a_module_begins_on_import_is_not_emptied_by_the_shell(notebook, tmp_path):
    (tmp_path / "runs.py").write_text(
        "import os, pathlib\n"
        "pathlib.Path('table').write_text('head')\n"
        "with open('table', 'a') as table: table.write('er '); os.fsync(table.fileno())\n"
        "class Files: opener = open\n"
        "log = Files().opener('log', 'w'); log.write('header ')\n"
        "def note(text):\n"
        "    log.write(text); log.flush()\n"
        "    with open('table', 'a') as table: table.write(text)\n"
    )
    notebook.check("import runs; runs.note('local ')")
    for magic, text in [("%%remote\n", "remote "), ("", "local "), ("%%remote\n", "end")]:
        notebook.check(f"{magic}runs.note({text!r})")
    assert (tmp_path / "table").read_text() == (tmp_path / "log").read_text() == "header local remote local end"


@pytest.mark.parametrize("notebook", ["grpc"], indirect=True)
def test_a_secret_that_a_module_has_read_goes_to_a_separate_server_only_when_it_is_named(notebook, tmp_path):
    (tmp_path / "vault.py").write_text(
        "import os\n"
        "API_KEY = os.environ.get('VAULT_TOKEN')\n"
        "SORT_KEY, MAX_TOKENS, CACHE_KEY = 'date', 1, 'v' + str(1)\n"
        "class Database: password = API_KEY\n"
        "def change(): global MAX_TOKENS; MAX_TOKENS = 2\n"
        "def peek(): return API_KEY, Database.password, SORT_KEY, MAX_TOKENS\n"
    )
    notebook.check(
        "import os; os.environ['VAULT_TOKEN'] = 'hunter2'\nimport vault; vault.change(); vault.SORT_KEY = 'name'"
    )
    first = notebook.run("%%remote\nvault.peek()")
    assert first.text == "(None, None, 'name', 2)"
    assert "secrets: VAULT_TOKEN, vault.API_KEY, vault.Database.password. " in first.status
    assert notebook.check("vault.peek()") == "('hunter2', 'hunter2', 'name', 2)"
    assert notebook.check("%%remote --env API_KEY\nvault.peek()") == "('hunter2', None, 'name', 2)"


def test_the_time_zone_follows(notebook):
    notebook.check("%%remote\nimport os, time; os.environ['TZ'] = 'XYZ-9'; time.tzset()")
    assert notebook.check("print(time.timezone)") == "-32400"


@pytest.mark.parametrize("logger", ["__name__", "'project'", "None"])
@pytest.mark.parametrize("notebook", ["local"], indirect=True)
def test_a_handler_that_a_module_adds_on_import_logs_once_on_each_side(notebook, tmp_path, logger):
    (tmp_path / "noisy.py").write_text(
        f"import logging, sys\nlog = logging.getLogger({logger})\nlog.setLevel('INFO')\n"
        "log.addHandler(logging.StreamHandler(sys.stdout)); log.addHandler(logging.FileHandler('log', 'w'))\n"
        "def say(text): log.info(text)"
    )
    notebook.check("import noisy")
    for text, where in enumerate(["", "%%remote\n", "%%remote\n"]):
        assert notebook.check(f"{where}noisy.say({text})") == str(text)
    assert (tmp_path / "log").read_text().split() == ["0", "1", "2"]
    assert notebook.check("noisy.say(3)") == "3"
    assert (tmp_path / "log").read_text().split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize("notebook", ["grpc"], indirect=True)
def test_a_file_that_a_module_reads_on_import_and_the_server_lacks_is_named_with_the_way_out(notebook, tmp_path):
    (tmp_path / "rates.csv").write_text("1")
    (tmp_path / "rates.py").write_text("TEXT = open('rates.csv').read()")
    notebook.check("import rates")
    assert "%put --file rates.csv" in notebook.run("%%remote\nrates.TEXT").traceback


@pytest.mark.parametrize("notebook", ["grpc"], indirect=True)
def test_a_cell_has_the_notebooks_joblib_backends_and_is_not_told_to_install_its_own_module(notebook, tmp_path):
    (tmp_path / "mine.py").write_text("def f(x): return x")
    notebook.check("import joblib, mine, nbray.util.joblib; nbray.util.joblib.register_nbray()")
    cell = "print(joblib.Parallel(2, backend='nbray')(joblib.delayed(abs)(x) for x in (-1, -2)))"
    assert notebook.check(f"%%remote\n{cell}") == "[1, 2]"
    advice = notebook.run("%%remote\nnbray.map(mine.f, [1])").traceback
    assert "py_modules" in advice and "%pip install" not in advice


def test_a_model_that_can_be_called_is_a_modules_data_too(notebook, tmp_path):
    (tmp_path / "net.py").write_text(
        "import functools, numpy\n"
        "class Net:\n    weight = 0\n    def __call__(self): return self.weight\n"
        "class Counted:\n"
        "    def __init__(self, function): self.function, self.calls = function, 0\n"
        "    def __call__(self): self.calls += 1; return self.function()\n"
        "@Counted\ndef one(): return 1\n"
        "MODEL, LINE, double = Net(), numpy.poly1d([1, 0]), functools.partial(pow, 2)\n"
    )
    show = "print(net.MODEL(), MODEL is net.MODEL, net.LINE(0), net.one(), net.one.calls, net.double(3))"
    notebook.check("import net; from net import MODEL; vars(MODEL).update(weight=1); net.LINE.coeffs[1] = 5")
    assert notebook.check(f"%%remote\n{show}; vars(MODEL).update(weight=2); net.LINE.coeffs[1] = 6") == "1 True 5 1 1 8"
    assert notebook.check(show) == "2 True 6 1 2 8"


def test_data_follows_in_every_module_of_a_large_project(notebook, tmp_path):
    for number in range(60):
        (tmp_path / f"part{number}.py").write_text("SEEN = []")
    (tmp_path / "whole.py").write_text(
        "".join(f"import part{number}\n" for number in range(60))
        + f"def parts(): return [{', '.join(f'part{number}' for number in range(60))}]"
    )
    notebook.check("import whole\n[part.SEEN.append(1) for part in whole.parts()]")
    assert notebook.check("%%remote\nsum(len(part.SEEN) for part in whole.parts())") == "60"


def test_a_modules_objects_that_pickle_cannot_load_do_not_stop_a_cell(notebook, tmp_path):
    (tmp_path / "units.py").write_text(
        "class Ratio:\n"
        "    def __new__(cls, top): self = super().__new__(cls); self.top = top; return self\n"
        "class Fragile:\n"
        "    size = 0\n"
        "    def __getstate__(self): return [1]\n"
        "    def __setstate__(self, state): raise OSError('broken')\n"
        "HALF, GLASS = Ratio(1), Fragile()\n"
    )
    notebook.check("import units; units.HALF.top = 2")
    first = notebook.check("%%remote\nprint(units.HALF.top, units.GLASS.size)")
    assert first.startswith("`units.GLASS` cannot be rebuilt")
    assert first.endswith("2 0")
    assert notebook.check("%%remote\nunits.HALF.top, units.GLASS.size") == "(2, 0)"


@pytest.mark.parametrize("notebook", ["local"], indirect=True)
def test_a_library_that_replaces_itself_or_sets_its_log_level_on_import_is_followed(notebook, tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "shifty.py").write_text(
        "import logging, sys, types\n"
        "logging.getLogger('shifty').setLevel('WARNING')\n"
        "class Lazy(types.ModuleType):\n"
        "    def __getattr__(self, name):\n"
        "        if name != 'answer': raise AttributeError(name)\n"
        "        return 42\n"
        "def replace():\n"
        "    sys.modules[__name__] = Lazy(__name__)\n"
        "    vars(sys.modules[__name__]).update(globals())\n"
        "replace()\n"
    )
    notebook.check(f"import logging, sys; sys.path.append({str(folder)!r})")
    notebook.check("import shifty; shifty.replace(); logging.getLogger('shifty').setLevel('ERROR')")
    assert notebook.check("%%remote\nshifty.answer, logging.getLogger('shifty').level") == "(42, 40)"
    assert notebook.check("logging.getLogger('shifty').level") == "40"

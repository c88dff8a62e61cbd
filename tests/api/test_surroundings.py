"""Tasks see what their caller has set in its environment, and assigned to its own modules."""

import subprocess
import sys

import pytest

from tests.kernels import Kernel
from tests.servers import serve

CONFIG = """
import os
RATE, OLD, API_KEY, MODEL, CACHE, PID = 1, 1, "none", None, None, os.getpid()
PARAMS, LIMITS, FIRST, SECOND = {"depth": 1}, {}, [], []
"""
HELPERS = """
import config
from config import PARAMS, RATE
class Model:
    size = 1
def rate(): return config.RATE
"""
GATE = """
import threading
class Gate:
    def __init__(self): self.event = threading.Event()
    def wait(self): self.event.wait()
    def open(self): self.event.set()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "config.py").write_text(CONFIG)
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "heavy.py").write_text("SIZE = 1")
    return folder


@pytest.fixture(scope="module", params=["local", "grpc"])
def kernel(request, folder):
    with Kernel(cwd=folder) as kernel:
        kernel.check("import os, sys, nbray, config, helpers\nrun = lambda f: nbray.get(nbray.remote(f).remote())")
        kernel.is_private = request.param == "local"
        if kernel.is_private:
            kernel.check("nbray.init(num_cpus=1);")
            yield kernel
        else:
            with serve("--num-cpus", "1", cwd=folder) as server:
                kernel.check(f"nbray.init({server.url!r}, token={server.token!r});")
                yield kernel


def test_each_task_sees_a_module_and_the_environment_as_they_were_when_it_was_submitted(kernel):
    kernel.check("read = nbray.remote(lambda *_: (helpers.rate(), os.environ.get('MODE')))")
    kernel.check(GATE)
    kernel.check("gate = nbray.remote(max_concurrency=2)(Gate).remote(); early = read.remote(gate.wait.remote())")
    loop = "refs = []\nfor config.RATE in (2, 3):\n  os.environ['MODE'] = str(config.RATE); refs.append(read.remote())"
    assert kernel.check(f"{loop}\nnbray.get(refs)") == "[(2, '2'), (3, '3')]"
    assert kernel.check("gate.open.remote(); nbray.get(early)") == "(1, None)"
    assert kernel.check("del os.environ['MODE']; nbray.get(read.remote())") == "(3, None)"


@pytest.mark.parametrize(
    ("change", "expression"),
    [
        ("config.RATE += 10", "config.RATE, helpers.RATE"),
        ("config.NEW = 5", "config.NEW"),
        ("del config.OLD", "hasattr(config, 'OLD')"),
        ("from config import PARAMS as P; P['depth'] = 2", "helpers.PARAMS, helpers.PARAMS is config.PARAMS"),
        ("from config import *; LIMITS['low'] = 2", "config.LIMITS"),
        ("import config as c; c.FIRST.append(1); c.SECOND.append(1)", "config.FIRST, config.FIRST is config.SECOND"),
        ("from helpers import Model; Model.size = 7", "helpers.Model().size"),
        ("config.MODEL = helpers.Model()", "type(config.MODEL).__name__"),
        ("helpers.extra = lambda: 'patched'", "helpers.extra()"),
        ("%%capture\nsetattr(config, 'BY_NAME', 4)", "config.BY_NAME"),
    ],
)
def test_a_task_sees_a_change_as_the_caller_does(kernel, change, expression):
    kernel.check(change)
    assert kernel.check(f"run(lambda: ({expression}))") == kernel.check(expression)


def test_changes_reach_actors_nested_tasks_the_adapters_and_imports_inside_a_function(kernel):
    kernel.check("config.MODEL = helpers.Model(); config.RATE = 8; os.environ['DEPTH'] = 'deep'")
    kernel.check("def read(_=None):\n  import helpers\n  return helpers.rate(), os.environ['DEPTH']")
    kernel.check("@nbray.remote\nclass Reader:\n  def read(self): return read()")
    ways = [
        "nbray.get(Reader.remote().read.remote())",
        "run(lambda: run(read))",
        "*nbray.map(read, [0])",
        "nbray.Executor().submit(read).result()",
        "*nbray.data.range(1).map(read).distribute('distributed_epoch', num_workers=1)",
    ]
    assert kernel.check(f"[{', '.join(ways)}]") == str([(8, "deep")] * len(ways))


def test_changes_reach_the_tasks_of_a_remote_cell(kernel):
    kernel.check("%load_ext nbray\nconfig.PARAMS['depth'] = 9; os.environ['DEPTH'] = 'deeper'")
    cell = "config.RATE = 11; print(run(lambda: (helpers.rate(), helpers.PARAMS['depth'], os.environ['DEPTH'])))"
    assert kernel.check(f"%%remote --cpus 0\n{cell}") == "(11, 9, 'deeper')"


def test_what_the_caller_has_not_assigned_stays_the_workers_own(kernel):
    assert kernel.check("run(lambda: config.PID == os.getpid())") == "True"
    kernel.check("def count():\n  config.CACHE = (config.CACHE or 0) + 1\n  return config.CACHE")
    kernel.check("count = nbray.remote(count).options(runtime_env={'env_vars': {'ALONE': '1'}})")
    assert kernel.check("a = nbray.get(count.remote()); config.RATE = 20; a, nbray.get(count.remote())") == "(1, 2)"


def test_a_module_that_a_task_does_not_use_is_not_imported(kernel):
    assert kernel.check("import heavy; heavy.SIZE = 2; run(lambda: 'heavy' in sys.modules)") == "False"


def test_a_runtime_env_and_the_machines_settings_win(kernel):
    kernel.check("os.environ.update(COLOUR='red', CUDA_VISIBLE_DEVICES='7', OMP_NUM_THREADS='9')")
    kernel.check("read = nbray.remote(lambda name: os.environ.get(name))")
    assert kernel.check("nbray.get(read.options(runtime_env={'env_vars': {'COLOUR': 'x'}}).remote('COLOUR'))") == "'x'"
    assert kernel.check("nbray.get(read.remote('CUDA_VISIBLE_DEVICES')) != '7'") == "True"
    assert kernel.check("nbray.get(read.remote('OMP_NUM_THREADS'))") == "'1'"


def test_secrets_go_only_to_a_private_server(kernel):
    kernel.check("config.API_KEY = os.environ['MY_TOKEN'] = 'hidden'")
    result = kernel.run("run(lambda: (config.API_KEY, os.environ.get('MY_TOKEN')))")
    if kernel.is_private:
        assert result.text == "('hidden', 'hidden')"
    else:
        assert "MY_TOKEN is not sent" in result.text and "config.API_KEY is not sent" in result.text
        assert kernel.check("run(lambda: (config.API_KEY, os.environ.get('MY_TOKEN')))") == "('none', None)"


def test_a_value_that_cannot_be_pickled_is_named_once_and_stops_no_task(kernel):
    result = kernel.run("import threading; config.LOCK = threading.Lock(); run(lambda: 1), run(lambda: 2)")
    assert result.text.count("config.LOCK is not sent") == 1 and "(1, 2)" in result.text


def test_deleting_an_assigned_value_frees_it(kernel):
    kernel.check("import weakref; config.BIG = helpers.Model(); watch = weakref.ref(config.BIG); run(lambda: 1);")
    kernel.check("del config.BIG")
    assert kernel.check("watch() is None") == "True"


def test_a_scripts_overrides_reach_its_tasks(folder):
    script = folder / "sweep.py"
    script.write_text(
        "import nbray\n"
        "def main():\n"
        "    import config, helpers\n"
        "    for name, value in {'RATE': 6}.items():\n"
        "        setattr(config, name, value)\n"
        "    print(nbray.get(nbray.remote(helpers.rate).remote()))\n"
        "main()\n"
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "6\n"

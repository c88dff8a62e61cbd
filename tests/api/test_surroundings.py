"""Tasks see what their caller has set in its environment, and assigned to its own modules."""

import subprocess
import sys

import pytest

from nbray.client.process import is_secret
from tests.kernels import Kernel
from tests.servers import serve

CONFIG = """
import collections, enum, os, types
RATE = 1
OLD, API_KEY, CACHE, TIMEOUT, PID, STEPS = 1, "none", None, 5, os.getpid(), 1
PARAMS, LIMITS, FEATURES, SEEN, TABLE = {"depth": 1}, {}, ["a"], [], {}
DB = {"password": os.environ.get("DB_PASSWORD"), "timeout": 1}
OPTIONS = types.SimpleNamespace(size=1, pid=os.getpid())
FAST = MODE = object()
NAMED, SIZES, TAGS = ['a'], {'x': 1}, {'a'}
class Attributes(dict):
    __getattr__, __setattr__ = dict.get, dict.__setitem__
class Slots:
    __slots__ = ("size",)
CFG, SLOTS, ORDERED = Attributes(lr=1, inner=Attributes(lr=1)), Slots(), collections.OrderedDict(depth=1)
CLIENT = {"tokenizer": "bert", "lr": 1, "headers": {"Authorization": "own"}}
TOKENS = {}
PROCESS = [os.getpid()]
GRID, FIRST, SECOND, PASSED = {"depth": 1}, [], [], {}
class Kind(enum.Enum): A, B = 1, 2
"""
HELPERS = """
import config
from config import NAMED, PARAMS, SIZES, TAGS
class Model:
    size = 1
def rate(): return config.RATE
def depth(params=PARAMS): return params["depth"]
"""
TUNING = """
import logging, os
log, ROWS, _path, _kind = logging.getLogger(), [], None, None
LEVEL, LOW, HIGH, OPTIONS, NAMED = 1, 0, 1, {"depth": 1}, {}
_name = _owner = _opened = None
def set_level(level):
    global LEVEL
    if level < 0: raise ValueError(level)
    LEVEL = int(level)
def set_range(low, high):
    global LOW, HIGH
    LOW, HIGH = low, high
    log.info(os.path.join('range', str(low)))
def configure(**options): OPTIONS.update(options)
def set_option(key, value): NAMED[key] = value
def load(name):
    global _name, _owner
    _name, _owner = name, os.getpid()
def owner():
    if _name is None: load("default")
    return _owner
def read(path):
    global _path
    _path = path; ROWS.append(path)
def use(kind):
    global _kind
    _kind = kind; load(kind)
class Store:
    reads = 0
    @property
    def table(self):
        self.reads += 1
        return {}
store = Store()
def open_once(name):
    global _opened
    if (is_new := _opened != name): _opened = name
    return is_new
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
    (folder / "tuning.py").write_text(TUNING)
    (folder / "derived.py").write_text("import config\nDOUBLE = 2 * config.RATE")
    (folder / "arrays.py").write_text("import numpy\nWEIGHTS = numpy.ones(3)\ntotal = WEIGHTS.sum")
    (folder / "flags.py").write_text("ON, ROWS = False, []")
    (folder / "heavy.py").write_text("SIZE = 1")
    return folder


@pytest.fixture(scope="module", params=["local", "grpc"])
def kernel(request, folder):
    with Kernel(cwd=folder) as kernel:
        kernel.check(
            "import os, sys, nbray, config, helpers, derived\nrun = lambda f: nbray.get(nbray.remote(f).remote())"
        )
        kernel.is_private = request.param == "local"
        if kernel.is_private:
            kernel.check("nbray.init(num_cpus=1);")
            yield kernel
        else:
            with serve("--num-cpus", "1", cwd=folder) as server:
                kernel.check(f"nbray.init({server.url!r}, token={server.token!r});")
                yield kernel


def test_each_task_sees_a_module_and_the_environment_as_they_were_when_it_was_submitted(kernel):
    kernel.check("read = nbray.remote(lambda *_: (config.STEPS, os.environ.get('MODE')))")
    kernel.check(GATE)
    kernel.check("gate = nbray.remote(max_concurrency=2)(Gate).remote(); early = read.remote(gate.wait.remote())")
    loop = "for config.STEPS in (2, 3):\n  os.environ['MODE'] = str(config.STEPS); refs.append(read.remote())"
    assert kernel.check(f"refs = []\n{loop}\nnbray.get(refs)") == "[(2, '2'), (3, '3')]"
    assert kernel.check("gate.open.remote(); nbray.get(early)") == "(1, None)"
    assert kernel.check("del os.environ['MODE']; nbray.get(read.remote())") == "(3, None)"


def test_a_call_that_waits_in_an_executor_keeps_the_surroundings_of_its_submit(kernel):
    kernel.check(GATE)
    kernel.check("gate = nbray.remote(max_concurrency=2)(Gate).remote(); executor = nbray.Executor(max_workers=1)")
    kernel.check("def read(*_): return config.STEPS, os.environ.get('RUN')")
    kernel.check("executor.submit(read, gate.wait.remote()); futures = []")
    kernel.check(
        "for config.STEPS in 4, 5:\n  os.environ['RUN'] = str(config.STEPS); futures += [executor.submit(read)]"
    )
    kernel.check("config.STEPS = 6; del os.environ['RUN']; gate.open.remote();")
    assert kernel.check("[future.result() for future in futures]") == "[(4, '4'), (5, '5')]"


def test_each_item_of_a_map_has_the_settings_with_which_it_was_drawn(kernel):
    kernel.check("def items():\n  for n in range(10):\n    config.STEPS = n // 3\n    yield n")
    shown = kernel.check("nbray.map(lambda _: config.STEPS, items(), batch_size=2, progress=False)")
    assert shown == str([n // 3 for n in range(10)])


def test_the_calls_of_joblib_all_have_the_settings_with_which_it_began(kernel):
    kernel.check("import joblib, nbray.util.joblib; nbray.util.joblib.register_nbray(); config.STEPS = -1")
    calls = "joblib.delayed(lambda: config.STEPS)() for config.STEPS in range(20)"
    shown = kernel.check(f"set(joblib.Parallel(2, backend='nbray')({calls}))")
    assert "{-1}" in shown and shown.count("changed while joblib.Parallel ran") == 1


def test_a_functions_globals_are_stored_once_for_all_settings(kernel):
    kernel.check(GATE)
    kernel.check("gate = nbray.remote(max_concurrency=2)(Gate).remote(); opened = gate.wait.remote()")
    kernel.check("large = bytes(range(256)) * 4000; read = nbray.remote(lambda _: config.STEPS + large[0])")
    kernel.check("refs = [read.remote(opened) for config.STEPS in range(8)]")
    assert kernel.check("sum(row.size for row in nbray.state.objects()) // len(large)") == "1"
    assert kernel.check("gate.open.remote(); del large; nbray.get(refs)") == str(list(range(8)))


@pytest.mark.parametrize(
    ("change", "expression"),
    [
        ("config.RATE += 10", "helpers.rate()"),
        ("import pathlib; config.NEW = [pathlib.Path('data'), config.Kind.B]", "config.NEW"),
        ("del config.OLD", "hasattr(config, 'OLD')"),
        ("from config import PARAMS as P; P['depth'] = 2", "helpers.depth(), helpers.PARAMS is config.PARAMS"),
        ("from config import *; LIMITS['low'] = 2; key = 'high'; LIMITS[key] = 3", "config.LIMITS"),
        ("import config as c; c.FEATURES.append('b')", "config.FEATURES"),
        ("config.NAMED += ['b']; config.SIZES |= {'x': 2}", "helpers.NAMED, helpers.SIZES"),
        ("from config import TAGS; TAGS -= {'a'}", "helpers.TAGS"),
        ("import arrays; arrays.WEIGHTS *= 2", "__import__('arrays').total()"),
        ("config.CFG.lr = 3; config.CFG.inner.lr = 4; config.SLOTS.size = 5", "config.CFG, config.SLOTS.size"),
        ("config.ORDERED.update(depth=4)", "config.ORDERED"),
        ("grid = config.GRID; same = grid; same['depth'] = 5", "config.GRID"),
        ("for part in config.FIRST, config.SECOND: part.append(1)", "config.FIRST, config.SECOND"),
        ("def tune(options): options['depth'] = 6\ntune(config.PASSED)", "config.PASSED"),
        ("from helpers import Model; Model.size = 7", "helpers.Model().size"),
        ("config.OPTIONS.size = 3", "config.OPTIONS.size, config.OPTIONS.pid == os.getpid()"),
        ("import tuning; tuning.set_level(3.0)", "tuning.LEVEL"),
        ("import tuning; from tuning import set_range as limit; limit(2, high=5)", "tuning.LOW, tuning.HIGH"),
        ("import tuning; tuning.configure(depth=4); tuning.set_option('a', 1)", "tuning.OPTIONS, tuning.NAMED"),
        ("%%capture\nsetattr(config, 'BY_NAME', 4)", "config.BY_NAME"),
    ],
)
def test_a_task_sees_a_change_as_the_caller_does(kernel, change, expression):
    kernel.check(change)
    assert kernel.check(f"run(lambda: ({expression}))") == kernel.check(expression)


def test_a_module_has_the_settings_that_it_was_imported_with(kernel, folder):
    (folder / "base.py").write_text("SIZE = 1")
    for name in "before", "after":
        (folder / f"{name}.py").write_text(
            "from base import SIZE as N\nDOUBLE = 2 * N\ndef size(n=N): return n, N, DOUBLE"
        )
    (folder / "starred.py").write_text("from after import *")
    kernel.check("import importlib; importlib.invalidate_caches()")
    kernel.check("import base, before; base.SIZE = 3; import after, starred; base.SIZE = 4")
    shown = kernel.check("run(lambda: (before.size(), after.size(), starred.N, base.SIZE))")
    assert shown == "((1, 1, 2), (3, 3, 6), 3, 4)"


def test_a_note_names_a_module_that_may_have_computed_from_an_assigned_setting(kernel, folder):
    (folder / "knobs.py").write_text("SIZE = 1")
    for name in "sooner", "later":
        (folder / f"{name}.py").write_text("import knobs\nDOUBLE = 2 * knobs.SIZE")
    (folder / "outer.py").write_text("import sooner")
    kernel.check("import importlib; importlib.invalidate_caches()")
    assert (
        kernel.check("import knobs, outer; knobs.SIZE = 3; run(lambda: (outer.sooner.DOUBLE, knobs.SIZE))") == "(2, 3)"
    )
    shown = kernel.check("import later; run(lambda: 1), run(lambda: 1)")
    assert shown.count("later reads knobs.SIZE as it is imported") == 1 and "sooner" not in shown


@pytest.mark.parametrize("line", ["from shared import SIZE", "DOUBLE = 2 * shared.SIZE"])
def test_an_import_on_one_thread_of_an_actor_leaves_the_settings_for_the_others(kernel, folder, line):
    (folder / "shared.py").write_text("SIZE = 1\ndef meanwhile(): pass")
    name = f"slow_{line.split()[0]}"
    (folder / f"{name}.py").write_text(f"import shared\n{line}\nshared.meanwhile()")
    kernel.check(f"import importlib; importlib.invalidate_caches(); import shared, {name}; shared.SIZE = 3")
    kernel.check(
        "class Loader:\n"
        "  def load(self, name):\n"
        "    from concurrent.futures import ThreadPoolExecutor\n"
        "    sizes = {shared.SIZE}\n"
        "    vars(shared)['meanwhile'] = lambda: sizes.add(ThreadPoolExecutor().submit(lambda: shared.SIZE).result())\n"
        "    return getattr(__import__(name), 'DOUBLE', 2), sizes\n"
    )
    shown = kernel.check(f"nbray.get(nbray.remote(max_concurrency=2)(Loader).remote().load.remote({name!r}))")
    assert shown.endswith("(2, {3})")


def test_changes_reach_actors_nested_tasks_the_adapters_and_imports_inside_a_function(kernel):
    kernel.check("config.RATE = 8; os.environ['DEPTH'] = 'deep'")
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
    assert kernel.check(f"%%remote --cpus 0\n{cell}").splitlines().count("(11, 9, 'deeper')") == 1


def test_what_the_caller_has_not_assigned_stays_the_workers_own(kernel):
    kernel.check("def never(): config.MODE = None")
    assert kernel.check("run(lambda: (config.PID == os.getpid(), config.MODE is config.FAST))").endswith("(True, True)")


def test_a_worker_does_for_itself_the_work_that_a_modules_function_notes_as_done(kernel):
    kernel.check("import tuning; tuning.load('big'); tuning.open_once('log')")
    shown = kernel.check("run(lambda: (tuning.owner() == os.getpid(), getattr(tuning, 'open_once')('log')))")
    assert shown.endswith("(True, True)")


def test_a_function_that_does_more_than_store_its_argument_is_no_setter(kernel):
    kernel.check("import tuning; tuning.read('a.csv'); tuning.use('big')")
    assert kernel.check("run(lambda: (tuning._path, tuning._kind))").endswith("(None, None)")


def test_the_search_for_setters_runs_no_property(kernel):
    kernel.check("import tuning; before = tuning.store.reads; tuning.store.table.keys()")
    assert kernel.check("run(lambda: 1); tuning.store.reads - before").split()[-1] == "1"


def test_a_parameter_that_is_given_a_modules_value_says_nothing_of_its_namesakes(kernel):
    kernel.check("def show(x): return len(x)\nshow(config.PROCESS); x, at = [0], 0; x[at] = 1")
    assert kernel.check("run(lambda: config.PROCESS == [os.getpid()])").endswith("True")


def test_a_task_can_keep_a_cache_in_a_module(kernel):
    work = "config.CACHE = (config.CACHE or 0) + 1; config.SEEN.append(0); __import__(module)"
    kernel.check(f"def count(module):\n  {work}\n  return config.CACHE, len(config.SEEN), config.TIMEOUT")
    kernel.check("count = nbray.remote(count).options(runtime_env={'env_vars': {'ALONE': '1'}})")
    assert kernel.check("nbray.get(count.remote('os'))") == "(1, 1, 5)"
    assert kernel.check("config.TIMEOUT = None; nbray.get(count.remote('derived'))") == "(2, 2, None)"


def test_what_a_task_does_to_a_setting_does_not_reach_the_next(kernel):
    kernel.check("config.RATE, config.NAMES = 2, ['a']")
    kernel.check("def trial():\n  config.RATE += 1; config.NAMES.append('b')\n  return config.RATE, len(config.NAMES)")
    assert kernel.check("trial = nbray.remote(trial); {nbray.get(trial.remote()) for _ in range(3)}") == "{(3, 2)}"


@pytest.mark.parametrize("off", ["False", "0.0", "''"])
def test_a_setting_that_a_task_turns_on_is_off_for_the_next(kernel, off):
    kernel.check(f"import flags; flags.ON = {off}")
    kernel.check("def trial():\n  if not flags.ON: flags.ON = True; flags.ROWS.append(1); return len(flags.ROWS)")
    assert kernel.check("trial = nbray.remote(trial); {nbray.get(trial.remote()) for _ in range(4)}") == "{1}"


def test_a_module_that_a_task_does_not_use_is_not_imported(kernel):
    assert kernel.check("import heavy; heavy.SIZE = 2; run(lambda: 'heavy' in sys.modules)") == "False"


def test_a_runtime_env_and_the_machines_settings_win(kernel):
    kernel.check("os.environ.update(COLOUR='red', CUDA_VISIBLE_DEVICES='7', OMP_NUM_THREADS='9')")
    kernel.check("read = nbray.remote(lambda name: os.environ.get(name))")
    assert kernel.check("nbray.get(read.options(runtime_env={'env_vars': {'COLOUR': 'x'}}).remote('COLOUR'))") == "'x'"
    assert kernel.check("nbray.get(read.remote('CUDA_VISIBLE_DEVICES')) != '7'") == "True"
    assert kernel.check("nbray.get(read.remote('OMP_NUM_THREADS'))") == "'1'"


def test_the_paths_that_libraries_set_for_this_machine_go_only_to_a_private_server(kernel):
    kernel.check("paths = {'TORCHINDUCTOR_CACHE_DIR': '/var/folders/T/torchinductor_me', 'DATA': '/mnt/data'}")
    kernel.check("paths['PROJ_LIB'] = sys.prefix + '/share/proj'; os.environ.update(paths)")
    followed = kernel.check(
        "print(*run(lambda: sorted(name for name in paths if os.environ.get(name) == paths[name])))"
    )
    assert followed == ("DATA PROJ_LIB TORCHINDUCTOR_CACHE_DIR" if kernel.is_private else "DATA")


def test_secrets_go_only_to_a_private_server(kernel):
    kernel.check("config.API_KEY = os.environ['MY_TOKEN'] = 'hidden'; config.LOGIN = {'password': 'hidden'}")
    kernel.check("vars(config)['DB']['password'] = 'own'; config.DB['timeout'] = 5")
    read = "run(lambda: (config.API_KEY, os.environ.get('MY_TOKEN'), bool(config.LOGIN), *config.DB.values()))"
    notes = kernel.check(read)
    if kernel.is_private:
        assert notes == "('hidden', 'hidden', True, None, 5)"
    else:
        assert all(
            f"{name} is not sent" in notes for name in ("MY_TOKEN", "config.API_KEY", "config.LOGIN['password']")
        )
        assert kernel.check(read) == "('none', None, False, None, 5)"


def test_a_secret_stays_one_when_a_module_imports_it_under_another_name(kernel, folder):
    (folder / "renamed.py").write_text("from config import TOKENS as T")
    kernel.check("import importlib; importlib.invalidate_caches(); config.TOKENS = {'a': 'hidden'}; import renamed")
    assert ("hidden" in kernel.check("run(lambda: renamed.T)")) == kernel.is_private


def test_the_settings_beside_a_secret_follow_and_the_worker_keeps_its_own_secret(kernel):
    kernel.check("config.CLIENT.update(tokenizer='gpt', lr=5, headers={'Authorization': 'mine', 'Accept': 'csv'})")
    kernel.check("os.environ.update(DB_PASS='mine', DATABASE_URL='postgres://user:mine@db/x')")
    shown = kernel.check("run(lambda: (config.CLIENT, os.environ.get('DB_PASS'), os.environ.get('DATABASE_URL')))")
    if kernel.is_private:
        assert shown.count("mine") == 3
    else:
        assert "mine" not in shown and "config.CLIENT['headers']['Authorization'] is not sent" in shown
        shown = kernel.check("print(run(lambda: config.CLIENT))")
        assert shown == str({"tokenizer": "gpt", "lr": 5, "headers": {"Authorization": "own", "Accept": "csv"}})


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        *[(name, "x", True) for name in ("APIKEY", "HF_TOKEN", "client_secret", "PGPASSWORD", "TOKENIZER_API_KEY")],
        *[(name, "x", True) for name in ("DB_PASS", "MYSQL_PWD", "['Authorization']", "BASIC_AUTH", "CREDENTIALS")],
        *[("URL", text, True) for text in ("redis://:pw@host", "https://a/b?api_key=1", "host=a password=b")],
        ("HEADER", b"Bearer abc.def", True),
        ("PLAN", "Basic plan", False),
        *[(name, "x", False) for name in ("TOKENIZERS_PARALLELISM", "N_PASSES", "AUTHOR", "BYPASS")],
        *[("URL", text, False) for text in ("http://host:80/a@b", "ssh://me@host:22", "Basic training run")],
    ],
)
def test_a_secret_is_known_by_its_name_or_its_text(name, value, expected):
    assert is_secret(name, value) is expected


def test_a_value_that_is_not_small_and_plain_is_named_once_and_stops_no_task(kernel):
    kernel.check("config.MODEL = helpers.Model(); config.TABLE.update(enumerate(range(100_000)))")
    shown = kernel.check("run(lambda: 1), run(lambda: len(config.TABLE))")
    assert shown.count("config.MODEL is not sent") == shown.count("config.TABLE is not sent") == 1 and "(1, 0)" in shown


def test_a_scripts_overrides_reach_the_tasks_of_all_its_threads(folder):
    script = folder / "sweep.py"
    script.write_text(
        "import concurrent.futures, os, nbray\n"
        "def main():\n"
        "    import config, helpers\n"
        "    for name, value in {'RATE': 6}.items():\n"
        "        setattr(config, name, value)\n"
        "    read = nbray.remote(lambda: (helpers.rate(), config.PID == os.getpid()))\n"
        "    nbray.init(num_cpus=1)\n"
        "    with concurrent.futures.ThreadPoolExecutor(8) as threads:\n"
        "        print(set(threads.map(lambda _: nbray.get(read.remote()), range(8))))\n"
        "main()\n" + "padding = [1, 2, 3]\n" * 3000
    )
    assert subprocess.check_output([sys.executable, script], text=True) == "{(6, True)}\n"


def test_a_program_that_is_run_as_a_module_may_import_its_settings_relatively(tmp_path):
    (package := tmp_path / "project").mkdir()
    (package / "__init__.py").touch()
    (package / "settings.py").write_text("RATE, PARAMS = 1, {}")
    (package / "main.py").write_text(
        "import nbray\nfrom . import settings\nfrom .settings import PARAMS\n"
        "settings.RATE = PARAMS['depth'] = 3\n"
        "nbray.init(num_cpus=1)\n"
        "print(*nbray.get(nbray.remote(lambda: (settings.RATE, settings.PARAMS)).remote()))"
    )
    assert (
        subprocess.check_output([sys.executable, "-m", "project.main"], text=True, cwd=tmp_path) == "3 {'depth': 3}\n"
    )

"""Functions, classes and exceptions arrive as the user means them."""

import json
import subprocess
import sys
import threading
import traceback

import numpy as np
import pydantic
import pytest

import nbray
from tests.kernels import Kernel


@pytest.fixture(scope="module")
def kernel():
    with Kernel() as kernel:
        kernel.check("import nbray")
        yield kernel


@pytest.fixture(scope="module")
def server():
    nbray.shutdown()
    with nbray.init("local", num_cpus=2):
        yield


def test_a_function_sees_its_globals_as_they_are_when_it_is_called(kernel):
    kernel.check("k, items = 1, [1]\ndef helper(): return k\n@nbray.remote\ndef f(): return helper(), list(items)")
    assert kernel.check("a = f.remote(); k = 2; nbray.get([a, f.remote()])") == "[(1, [1]), (2, [1])]"
    kernel.check("items.append(2)")
    assert kernel.check("nbray.get(f.remote())") == "(2, [1, 2])"
    assert kernel.check("items.append(3); nbray.get(f.remote())") == "(2, [1, 2, 3])"
    assert kernel.check("def helper(): return 'new'\nnbray.get(f.remote())[0]") == "'new'"


@pytest.mark.parametrize(
    ("size", "other"), [(10, None), (2_000_000, None), (10, lambda: 0)], ids=["small", "16 MB", "holding a lambda"]
)
def test_changes_between_two_calls_of_one_cell_reach_the_task(server, size, other):
    settings, weights, scale = {"rate": 0, "other": other}, np.zeros(size), 0
    read = nbray.remote(lambda: (settings["rate"], int(weights[0]), scale))
    refs = [read.remote()]
    settings["rate"] = 1
    refs.append(read.remote())
    weights[0] = 2
    refs.append(read.remote())
    scale = 3
    assert nbray.get([*refs, read.remote()]) == [(0, 0, 0), (1, 0, 0), (1, 2, 0), (1, 2, 3)]


@pytest.mark.parametrize("make", [lambda: np.zeros(5_000_000), lambda: list(range(200_000))], ids=["40 MB", "a list"])
def test_a_very_large_global_that_a_loop_changes_reaches_each_task(server, make):
    values = make()
    first = nbray.remote(lambda: int(values[0]))
    for _ in range(2):
        refs = []
        for step in range(3):
            values[0] = step
            refs.append(first.remote())
        assert nbray.get([*refs, first.remote(), first.remote()]) == [0, 1, 2, 2, 2]
        values[0] = 0
        assert nbray.get(first.remote()) == 0


def test_a_class_that_comes_home_is_unchanged(kernel):
    kernel.check("k = 1\nclass Box:\n    tag = 'old'\n    def k(self): return k")
    kernel.check("ref = nbray.remote(lambda: Box()).remote(); nbray.wait([ref]); Box.tag = 'new'")
    assert kernel.check("box = nbray.get(ref); k = 2; type(box) is Box, box.tag, box.k()") == "(True, 'new', 2)"


def test_a_traceback_in_a_notebook_shows_the_tasks_lines_and_none_of_nbrays(kernel):
    kernel.check("@nbray.remote\ndef parse(text):\n    return int(text)")
    result = kernel.run("nbray.get(parse.remote('x'))")
    error, text = result.error, result.traceback
    assert error["ename"] == "ValueError" and "return int(text)" in text and "nbray/" not in text


def test_prints_appear_under_the_cell_that_submitted_the_task(kernel, tmp_path):
    kernel.check(f"import os, time\ngo = {str(tmp_path / 'go')!r}")
    first = kernel.start(
        "def late():\n  while not os.path.exists(go): time.sleep(0.01)\n  print('late')\n"
        "ref = nbray.remote(late).remote()"
    )
    first.wait()
    assert kernel.check("open(go, 'w').close(); nbray.get(ref)") == ""
    first.wait_for("late")


def test_an_unpicklable_argument_or_global_is_named(server):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"the argument 'guard' \(of type lock\) to dict\(\)"):
        nbray.remote(lambda **_: None).options(name="dict").remote(fine=1, guard=lock)
    with pytest.raises(TypeError, match="uses the variable 'lock'"):
        nbray.remote(lambda: lock).remote()
    with pytest.raises(TypeError, match="the lock that"):
        nbray.get(nbray.remote(lambda: threading.Lock()).remote())


def troubles():
    class Pair(Exception):
        def __init__(self, left, right):
            super().__init__(f"{left} and {right}")
            self.left, self.guard = left, threading.Lock()

    class Model(pydantic.BaseModel):
        number: int

    def throw(error):
        raise error

    return {
        "two arguments": (lambda: throw(Pair(1, 2)), ["left"]),
        "a missing file": (lambda: open("/no/such/file"), ["errno", "filename"]),
        "json": (lambda: json.loads("{"), ["pos", "msg"]),
        "slots": (lambda: np.zeros(1).sum(axis=3), ["axis"]),
        "unicode": (lambda: b"\xff".decode(), ["start", "reason"]),
        "import": (lambda: __import__("no_such_module"), ["name"]),
        "syntax": (lambda: compile("1 +", "file", "exec"), ["lineno"]),
        "a group": (lambda: throw(ExceptionGroup("both", [KeyError(1), Pair(1, 2)])), ["message"]),
        "written in Rust": (lambda: Model(number="x"), ["title"]),
        "a lone surrogate": (lambda: throw(ValueError("\udcff")), ["args"]),
    }


@pytest.mark.parametrize("trouble", troubles())
def test_an_error_keeps_its_class_message_and_attributes_even_through_a_nested_task(server, trouble):
    cause, attributes = troubles()[trouble]
    with pytest.raises(Exception) as local:
        cause()
    for task in (cause, lambda: nbray.get(nbray.remote(cause).remote())):
        with pytest.raises(local.type) as remote:
            nbray.get(nbray.remote(task).remote())
        assert str(remote.value) == str(local.value)
        assert [getattr(remote.value, name) for name in attributes] == [
            getattr(local.value, name) for name in attributes
        ]


def test_an_errors_cause_comes_with_it(server):
    @nbray.remote
    def fail():
        try:
            {}["inner"]
        except KeyError as error:
            raise ValueError("outer") from error

    with pytest.raises(ValueError) as caught:
        nbray.get(fail.remote())
    assert '{}["inner"]' in "".join(traceback.format_exception(caught.value))


def test_importing_starts_nothing_and_loads_little():
    script = "import sys, threading, nbray; print(threading.active_count(), [m for m in sys.modules if 'nbray.' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 []\n"
    heavy = {"grpc", "IPython", "numpy", "tqdm", "asyncio"}
    script = f"import sys, nbray; print(nbray.get(nbray.remote(lambda: {heavy} & sys.modules.keys()).remote()))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_deleting_a_global_frees_it_though_a_remote_function_has_used_it(kernel):
    kernel.check("import numpy, weakref\nbig = numpy.ones(10**6)\nwatch = weakref.ref(big)")
    kernel.check("total = nbray.remote(lambda: big.sum()); nbray.get(total.remote());")
    kernel.check("del big")
    assert kernel.check("watch() is None") == "True"


@pytest.mark.slow
def test_a_tensor_travels_without_the_rest_of_its_storage(server):
    import torch

    whole = torch.rand(200, 100, 100)
    cases = [whole, whole[:1], whole[::2], whole.permute(2, 0, 1), whole.bfloat16(), whole.clone().requires_grad_()]
    for tensor in cases:
        ref = nbray.put(tensor)
        copy = nbray.get(ref)
        assert torch.equal(copy, tensor) and (copy.dtype, copy.requires_grad) == (tensor.dtype, tensor.requires_grad)
        assert copy.is_leaf and nbray.state.objects(id=ref)[0].size < tensor.nbytes + 2000
    assert nbray.get(nbray.put(cases[3])).stride() == cases[3].stride()
    layer = nbray.get(nbray.put(torch.nn.Linear(300, 300)))
    layer(torch.ones(300)).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.1).step()
    assert torch.equal(layer.weight.grad, torch.ones(300, 300))


def test_a_large_global_that_changes_in_place_between_results_reaches_the_task(server):
    weights = np.zeros(100_000)
    total = nbray.remote(lambda: weights.sum())
    for step in range(3):
        assert nbray.get(total.remote()) == step * 100_000
        weights += 1


@pytest.mark.parametrize("in_one_cell", [False, True])
def test_after_a_module_is_edited_no_task_runs_the_old_code(tmp_path, in_one_cell):
    (folder := tmp_path / "my-packages").mkdir()  # which is not where libraries are installed
    (folder / "rates.py").write_text("def rate(): return 1")
    run = "print(set(nbray.get([task.remote() for _ in range(50)]) + nbray.map(lambda _: rates.rate(), range(50))))"
    edit = "open('rates.py', 'w').write('def rate(): return 22'); importlib.reload(rates);"
    cells = ["import importlib, nbray, rates; task = nbray.remote(lambda: rates.rate())", run, edit, run]
    with Kernel(cwd=folder) as kernel:
        assert " ".join(map(kernel.check, ["\n".join(cells)] if in_one_cell else cells)).split() == ["{1}", "{22}"]

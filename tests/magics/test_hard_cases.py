"""Cases that break other tools. Each runs with its odd cells remote, and with its even cells remote."""

import pytest

DEFINITIONS = """
import collections, dataclasses, enum, functools, pydantic
class Colour(enum.Enum):
    RED = 1
@dataclasses.dataclass(frozen=True)
class Point:
    x: int
class User(pydantic.BaseModel):
    name: str
Pair = collections.namedtuple("Pair", "a b")
@functools.lru_cache
def double(n):
    return 2 * n
made = [Colour.RED, Point(1), User(name="a"), Pair(1, 2)]
"""
SAME_DEFINITIONS = """
again = [Colour.RED, Point(1), User(name="a"), Pair(1, 2)]
made == again, [type(a) is type(b) for a, b in zip(made, again)], made[0] is Colour.RED, double(2)
"""
ALL_SAME = "(True, [True, True, True, True], True, 4)"
ODD_ERRORS = """
import threading
class Two(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")
class Locked(Exception):
    def __init__(self):
        super().__init__("held")
        self.lock = threading.Lock()
"""

# A cell is its source, or its source and what it shows: its text, or its error.
CASES = {
    "an alias sees a change in place": ["b = a = [1]", "a.append(2)", ("b, a is b", "([1, 2], True)")],
    "a view writes through to its base": [
        "import numpy as np\narr = np.zeros(3, int)\nv = arr[:2]",
        "v[0] = 9",
        ("arr.tolist()", "[9, 0, 0]"),
    ],
    "a frame is changed in place": [
        "import pandas as pd\ndf = same = pd.DataFrame({'a': [1, None]})",
        "df['c'] = 1\ndf.dropna(inplace=True)",
        ("same.shape, same is df", "((1, 2), True)"),
    ],
    "a model is fitted in place": [
        "from sklearn.linear_model import LinearRegression\nmodel = LinearRegression()\nmodels = [model]",
        "model.fit([[0], [1]], [0, 2]);",
        ("round(float(models[0].coef_[0]))", "2"),
    ],
    "a function sees its globals as they are now": ["k = 1\ndef f(): return k", ("f()", "1"), "k = 2", ("f()", "2")],
    "a function changes a global": ["n = 0\ndef bump():\n    global n\n    n += 1", "bump()", ("n", "1")],
    "definitions keep their identity": [DEFINITIONS, (SAME_DEFINITIONS, ALL_SAME), (SAME_DEFINITIONS, ALL_SAME)],
    "a class attribute stays changed": [
        "class Box:\n    size = 1\nbox = Box()",
        "Box.size = 2",
        "other = Box()",
        ("box.size, other.size", "(2, 2)"),
        ("Box.size", "2"),
    ],
    "a name that may be bound is still read": ["x = 5", ("if False: x = 1\nprint(x)", "5")],
    "an augmented assignment reads and binds": ["x = 5", "x += 1", ("x", "6")],
    "del unbinds on both sides": ["x = 5", "del x", ("x", "NameError: name 'x' is not defined")],
    "a comprehension has its own variable": ["x = 5", ("[x for x in range(2)]", "[0, 1]"), ("x", "5")],
    "a generator goes on where it was": ["g = (i for i in range(5))", *[("next(g)", str(i)) for i in range(4)]],
    "random draws follow one sequence": [
        "import numpy as np\nnp.random.seed(0)",
        *[("np.random.randint(100)", number) for number in ("44", "47", "64")],
    ],
    "odd exceptions keep their class and message": [
        ODD_ERRORS,
        ("raise Two(1, 2)", "Two: 1 and 2"),
        ("raise Two(3, 4)", "Two: 3 and 4"),
        ("raise Locked()", "Locked: held"),
        ("raise Locked()", "Locked: held"),
    ],
    "input asks in the notebook": ["first = input()", ("first, input()", "('typed', 'typed')")],
    "sys.exit leaves the kernel and the variables": ["import sys\nx = 1", ("sys.exit(3)", "SystemExit: 3"), ("x", "1")],
    "loading the extension again is harmless": ["x = [1]", "%load_ext nbray", "%reload_ext nbray", ("x", "[1]")],
}


@pytest.mark.parametrize("remote", [0, 1], ids=["remote first", "remote second"])
@pytest.mark.parametrize("case", CASES)
def test_the_notebook_means_the_same(kernel, case, remote):
    for index, cell in enumerate(CASES[case]):
        source, expected = (cell, None) if isinstance(cell, str) else cell
        result = kernel.run(f"%%remote\n{source}" if index % 2 == remote else source, inputs=["typed"])
        if expected is None:
            assert result.ok, result.traceback
        else:
            assert (result.text if result.ok else "{ename}: {evalue}".format(**result.reply)) == expected


def test_a_package_that_the_server_lacks_comes_with_a_way_to_install_it(kernel):
    result = kernel.run("%%remote\nimport not_installed_anywhere")
    assert result.reply["ename"] == "ModuleNotFoundError"
    assert "%pip install not_installed_anywhere" in result.traceback


THREADS = """
def work(n):
    with lock:
        inside.append(n); time.sleep(0.002); seen.append(len(inside)); inside.pop()
    results.put(n)
def drain():
    started.wait()
    return sorted(results.get() for _ in range(8))
inside, seen = [], []
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    drained = pool.submit(drain)
    pool.submit(started.set)
    list(pool.map(work, range(8)))
    print(drained.result(), set(seen), started.wait(0), lock.acquire(timeout=5))
lock.release(); del pool, drained
"""


@pytest.mark.parametrize(
    ("kind", "sides"), [("Lock", ("", "%%remote\n")), ("RLock", ("", "%%remote\n")), ("Lock", ("%%remote\n", ""))]
)
def test_threads_share_the_other_sides_lock_queue_and_event(local, kind, sides):
    local.check("import concurrent.futures, queue, threading, time")
    local.check(f"{sides[0]}lock, results, started = threading.{kind}(), queue.Queue(2), threading.Event()")
    assert local.check(sides[1] + THREADS) == f"{list(range(8))} {{1}} True True"

"""Kinds and sizes of data. Each goes to a worker as an argument, is looked at there, and comes back as the result.

Every round has new random content, so that nothing is gained by remembering chunks.
"""

from functools import partial
from importlib.util import find_spec
from itertools import count

from benchmarks import jobs
from benchmarks.cells import notebook
from benchmarks.systems import Unsupported
from benchmarks.timing import check, timed
from benchmarks.workloads import register_sized

MB = 10**6
REVERSE = "y = x[::-1].copy()"


def _bytes(random, size):
    return random.bytes(size)


def _array(random, size):
    return random.random(size // 8)


def _strided(random, size):
    return random.random((size // 8000, 2000))[:, ::2]


def _fortran(random, size):
    return random.random((1000, size // 8000)).T


def _frame(random, rows):
    import pandas

    numbers = random.integers(1 << 40, size=rows)
    return pandas.DataFrame({"number": numbers, "text": pandas.Series(numbers).astype(str)})


def _table(random, rows):
    import pyarrow

    return pyarrow.Table.from_pandas(_frame(random, rows))


def _tensor(random, size):
    if not find_spec("torch"):
        raise Unsupported
    import torch

    return torch.from_numpy(_array(random, size))


def _objects(random, length):
    return list(enumerate(random.random(length).tolist()))


def _forest(random, trees):
    from sklearn.ensemble import ExtraTreesRegressor

    return ExtraTreesRegressor(trees, random_state=0).fit(random.random((2000, 4)), random.random(2000))


def _there_and_back(make, system, size):
    import numpy

    for seed in count():
        value = make(numpy.random.default_rng([seed, size]), size)
        expected = jobs.summary(value)

        def run(value=value):
            seen, returned = system.get(system.submit(jobs.look_and_return, system.argument(value)))
            return seen, jobs.summary(returned)

        seconds, summaries = timed(run)
        check(summaries, (expected, expected))
        del value, run
        yield seconds


def _through_a_cell(make, system, size):
    """The cell makes a new value from the one that it reads, so that neither direction can be skipped."""
    import numpy

    shell, remote = notebook(system)
    for seed in count():
        value = shell.user_ns["x"] = make(numpy.random.default_rng([seed, size]), size)

        def run():
            remote(REVERSE, sends=["x"], fetches=["y"])
            shell.run_cell("y = y").raise_error()

        seconds, _ = timed(run)
        check(jobs.summary(shell.user_ns["y"][::-1]), jobs.summary(value))
        remote("del x, y")
        shell.user_ns.pop("x", None), shell.user_ns.pop("y", None)
        del value
        yield seconds


for name, title, make, size in [
    ("bytes-100b", "100 B of bytes", _bytes, 100),
    ("array-100kb", "array of 100 kB", _array, MB // 10),
    ("array-5mb", "array of 5 MB", _array, 5 * MB),
    ("array-200mb", "array of 200 MB", _array, 200 * MB),
    ("strided", "strided array of 50 MB", _strided, 50 * MB),
    ("fortran", "Fortran-order array of 50 MB", _fortran, 50 * MB),
    ("bytes-50mb", "50 MB of bytes", _bytes, 50 * MB),
    ("frame", "pandas frame, 1M rows with strings", _frame, MB),
    ("arrow", "Arrow table, 1M rows with strings", _table, MB),
    ("tensor", "torch tensor of 50 MB", _tensor, 50 * MB),
    ("objects", "list of a million tuples", _objects, MB),
    ("forest", "fitted forest of 100 trees", _forest, 100),
]:
    register_sized(name, f"{title}, there and back", size, partial(_there_and_back, make))
    if name in ("array-5mb", "array-200mb", "frame", "objects"):
        register_sized(f"cell-{name}", f"{title}, through a cell", size, partial(_through_a_cell, make))

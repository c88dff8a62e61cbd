"""Workloads of notebook cells, run by an IPython shell in the measuring process so that no front end is timed."""

from contextlib import contextmanager
from functools import cache

from benchmarks.systems import Nbray, Unsupported
from benchmarks.timing import check, latency, timed
from benchmarks.workloads import workload

GB = 10**9
LOOP = "total = 0\nfor i in range(3_000_000):\n    total += i"


@cache
def notebook(system):
    """The shell, and the function that runs a cell remotely."""
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config

    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    return shell, system.load_magics(shell)


def _nbray_notebook(system):
    if not isinstance(system, Nbray) or not system.grows:
        raise Unsupported
    return notebook(system)


@workload("empty cell", "ms")
def empty_cell(system):
    _, remote = notebook(system)
    while True:
        yield latency(lambda _: remote("pass"))


@workload("cell with a variable each way", "ms")
def cell_with_variables(system):
    shell, remote = notebook(system)

    def step(number):
        shell.user_ns["x"] = number
        remote("y = x + 1", sends=["x"], fetches=["y"])
        check(shell.user_ns["y"], number + 1)

    while True:
        yield latency(step)


@contextmanager
def _large_input(system):
    """An array of 1 GB that has been sent once, and a function that runs a cell which reads it."""
    import numpy

    shell, remote = _nbray_notebook(system)
    array = shell.user_ns["large"] = numpy.arange(GB // 8)

    def read():
        remote("last = int(large[-1])")
        check(shell.user_ns.pop("last"), len(array) - 1)

    read()
    try:
        yield array, read
    finally:
        remote("del large")


@workload("unchanged 1 GB input, time", "x its hash")
def unchanged_time(system):
    from xxhash import xxh3_128_digest

    with _large_input(system) as (array, read):
        while True:
            yield timed(read)[0] / timed(xxh3_128_digest, array)[0]


@workload("unchanged 1 GB input, traffic", "% of it")
def unchanged_bytes(system):
    """Counts all traffic on the machine's loopback interface, so it is an upper bound."""
    import psutil

    def sent():
        return sum(nic.bytes_sent for name, nic in psutil.net_io_counters(pernic=True).items() if name[:2] == "lo")

    if not system.counts_bytes:
        raise Unsupported
    with _large_input(system) as (_, read):
        while True:
            before = sent()
            read()
            yield (sent() - before) / GB * 100


@workload("empty cell beside 1,000 variables", "x without")
def crowded_cell(system):
    shell, remote = _nbray_notebook(system)
    crowd = {f"unrelated_{i}": [i] for i in range(1000)}
    while True:
        without = latency(lambda _: remote("pass"))
        shell.user_ns.update(crowd)
        beside = latency(lambda _: remote("pass"))
        shell.drop_by_id(crowd)
        yield beside / without


@workload("empty cell beside 10 GB kept remote", "x without")
def heavy_cell(system):
    """The array is made anew for each round, so that the two timings are close together."""
    import psutil

    _, remote = _nbray_notebook(system)
    if psutil.virtual_memory().available < 14 * GB:
        raise Unsupported
    while True:
        without = latency(lambda _: remote("pass"))
        remote(f"import numpy\nheavy = numpy.ones({10 * GB // 8})")
        beside = latency(lambda _: remote("pass"))
        remote("del heavy")
        yield beside / without


@workload("pure-Python loop in a cell", "x local")
def python_loop(system):
    shell, remote = _nbray_notebook(system)
    while True:
        local = timed(shell.run_cell, LOOP)[0]
        expected = shell.user_ns.pop("total")
        seconds = timed(remote, LOOP)[0]
        check(shell.user_ns.pop("total"), expected)
        yield seconds / local

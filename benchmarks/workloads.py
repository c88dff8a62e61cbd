"""The workloads. Each is a generator that yields one figure for each round, and checks every result.

The first round warms up and is dropped. To add a workload, write one here, in `cells`, or in a module like them.
"""

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from itertools import count, islice
from pathlib import Path

from benchmarks import jobs
from benchmarks.systems import WORKERS, Nbray, System, Unsupported
from benchmarks.timing import check, latency, rates, timed

TRANSFER = 256 << 20
WARMING = 3.0


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    rounds: Callable[[System], Iterator[float]] | None


WORKLOADS = {"start": Workload("start to first result", "s", None)}
"""By the name that `--workloads` takes, in the order in which they run."""


def workload(title, unit):
    def register(rounds):
        WORKLOADS[rounds.__name__.replace("_", "-")] = Workload(title, unit, rounds)
        return rounds

    return register


TENFOLD = "-10x"


def register_sized(name, title, size, seconds):
    """Registers `seconds(system, size)`, a generator, at that size and at ten times it. Only nbray runs the second."""

    def rounds(factor, system):
        if factor > 1 and not (isinstance(system, Nbray) and system.grows):
            raise Unsupported
        return (1000 * taken for taken in seconds(system, size * factor))

    WORKLOADS[name] = Workload(title, "ms", partial(rounds, 1))
    WORKLOADS[name + TENFOLD] = Workload(f"{title}, ten times over", "ms", partial(rounds, 10))


def sized(title, size):
    """For a function of the system and the size that returns the action to time."""

    def register(prepare):
        def seconds(system, size):
            action = prepare(system, size)
            while True:
                yield timed(action)[0]

        register_sized(prepare.__name__.replace("_", "-"), title, size, seconds)
        return prepare

    return register


@workload("idle memory, caller included", "MB")
def memory(system):
    """Proportional set sizes where the platform has them, so that shared pages count once."""
    import psutil

    while len(set(system.map(jobs.pid_after, [0.1] * 2 * WORKERS))) < WORKERS:
        pass
    while True:
        caller = psutil.Process()
        processes = [p for p in (caller, *caller.children(recursive=True)) if p.status() != psutil.STATUS_ZOMBIE]
        sizes = [process.memory_full_info() for process in processes]
        yield sum(getattr(size, "pss", size.uss) for size in sizes) / 1e6


@workload("an idle server and its workers", "% of a core")
def idle(system):
    import psutil

    if not isinstance(system, Nbray) or not system.grows:
        raise Unsupported
    processes = psutil.Process().children(recursive=True)

    def used():
        """Linux counts nanoseconds here, where `cpu_times` has only hundredths of a second."""
        files = [file for process in processes for file in Path(f"/proc/{process.pid}/task").glob("*/schedstat")]
        return sum(int(file.read_text().split()[0]) for file in files) / 1e9

    while True:
        before = used()
        time.sleep(2)
        yield (used() - before) / 2 * 100


def _in_a_fresh_process(system, set_up, statement):
    """Milliseconds. It must leave no thread or process running."""
    if not isinstance(system, Nbray) or not system.api.api.connection_info().private:
        raise Unsupported
    script = f"""
import os, threading, time
{set_up}
threads, start = threading.active_count(), time.perf_counter()
{statement}
print(1000 * (time.perf_counter() - start))
import psutil
assert threading.active_count() == threads and not psutil.Process().children()
"""
    while True:
        yield float(subprocess.check_output([sys.executable, "-c", script]))


@workload("`import nbray`", "ms")
def import_time(system):
    return _in_a_fresh_process(system, "", "import nbray")


@workload("`%load_ext nbray`", "ms")
def load_ext(system):
    set_up = "import IPython; shell = IPython.InteractiveShell.instance()"
    return _in_a_fresh_process(system, set_up, "shell.run_line_magic('load_ext', 'nbray')")


@workload("task round trip", "ms")
def round_trip(system):
    while True:
        yield latency(lambda i: check(system.get(system.submit(jobs.increment, i)), i + 1))


@workload("tasks", "/s")
def tasks(system):
    return rates(lambda n: check(system.map(jobs.increment, range(n)), list(range(1, n + 1))))


@workload("dependent tasks", "/s")
def chain(system):
    return rates(lambda n: check(system.chain(jobs.increment, 0, n), n))


def _counting(system):
    """A function that makes n calls to a new actor, waits for them, and checks that each ran once."""
    add, expected = system.actor_method(jobs.Counter, "add"), count(1)
    return lambda n: check(sorted(system.get_calls([add() for _ in range(n)])), [next(expected) for _ in range(n)])


@workload("actor round trip", "ms")
def actor_round_trip(system):
    call = _counting(system)
    while True:
        yield latency(lambda _: call(1))


@workload("actor calls", "/s")
def actor_calls(system):
    return rates(_counting(system))


def warmed(rounds):
    """Drops the first rounds, for up to `WARMING` seconds. Ray's store takes that long to begin reusing its pages."""

    @wraps(rounds)
    def warm_rounds(system):
        figures, end = rounds(system), time.perf_counter() + WARMING
        for _ in islice(figures, 30):
            if time.perf_counter() > end:
                break
        return figures

    return warm_rounds


@workload("256 MiB until a worker has read it", "GB/s")
@warmed
def upload(system):
    import numpy

    for seed in count():
        array = numpy.random.default_rng(seed).integers(1 << 40, size=TRANSFER // 8)
        seconds, total = timed(lambda array: system.get(system.submit(jobs.touch, system.put(array))), array)
        check(total, jobs.touch(array))
        yield TRANSFER / seconds / 1e9


@workload("256 MiB from a task to the caller", "GB/s")
@warmed
def download(system):
    def fetch(start):
        array = system.get(system.submit(jobs.make_array, start, TRANSFER // 8))
        jobs.touch(array)
        return array

    for start in count():
        seconds, array = timed(fetch, start)
        check(bool((array == jobs.make_array(start, TRANSFER // 8)).all()), True)
        del array
        yield TRANSFER / seconds / 1e9

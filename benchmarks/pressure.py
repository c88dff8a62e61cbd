"""A full store, a channel, and a very long queue."""

import time
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from itertools import count

from benchmarks import jobs
from benchmarks.systems import SYSTEMS, WORKERS, Nbray, System, Unsupported
from benchmarks.targets import TARGETS, Target
from benchmarks.timing import check, latency, timed
from benchmarks.workloads import workload

STORE = 256 << 20
PIECE = 32 << 20
PIECES = 10 * STORE // PIECE


class SmallStore(System):
    def __init__(self, api):
        self.put, self.get = api.put, api.get


@contextmanager
def small_store(name):
    api = import_module(name)
    with api.init("local", num_cpus=WORKERS, object_store_memory=STORE, include_dashboard=False):
        yield SmallStore(api)


SYSTEMS.update({f"{name}-small-store": partial(small_store, name) for name in ("nbray", "ray")})


def _through_the_disk(system):
    """For each round, the seconds to put ten times the store's size, and to read it all back."""
    if not isinstance(system, SmallStore):
        raise Unsupported
    array = jobs.make_array(0, PIECE // 8)
    base = jobs.touch(array)

    def put(mark):
        array[0] = mark
        return system.put(array)

    for first in count(0, PIECES):
        marks = range(first, first + PIECES)
        writing, refs = timed(lambda marks: list(map(put, marks)), marks)
        reading, found = timed(lambda refs: [jobs.touch(system.get(ref)) - base for ref in refs], refs)
        check(found, list(marks))
        del refs
        yield writing, reading


@workload("spilling ten times the store", "GB/s")
def spill(system):
    return (PIECES * PIECE / writing / 1e9 for writing, _ in _through_the_disk(system))


@workload("reading it back", "GB/s")
def restore(system):
    return (PIECES * PIECE / reading / 1e9 for _, reading in _through_the_disk(system))


def _private_nbray(system):
    import sys

    if not isinstance(system, Nbray) or not sys.modules["nbray"].api.connection_info().private:
        raise Unsupported
    return sys.modules["nbray"]


def _echo(inward, outward):
    while (number := inward.read()) is not None:
        outward.write(number + 1)


@workload("channel round trip over an actor's", "x")
def channel(system):
    nbray = _private_nbray(system)
    there, back = nbray.Channel(), nbray.Channel()
    system.submit(_echo, there, back)
    add = system.actor_method(jobs.Counter, "add")
    try:
        while True:
            through_channels = latency(lambda i: (there.write(i), check(back.read(), i + 1)))
            yield through_channels / latency(lambda _: system.get(add()))
    finally:
        there.write(None)


def _queue_and_run(nbray, size):
    """Seconds and bytes for each task, when all are queued before any may run."""
    import psutil

    processes = [psutil.Process(), *psutil.Process().children()]
    task = nbray.remote(resources={"gate": 1})(jobs.increment)
    nbray.set_resource("gate", 0)
    before, start = sum(process.memory_info().rss for process in processes), time.perf_counter()
    refs = [task.remote(number) for number in range(size)]
    nbray.available_resources()  # answered only once the server has them all
    grown = sum(process.memory_info().rss for process in processes) - before
    nbray.set_resource("gate", WORKERS)
    check(nbray.get(refs), list(range(1, size + 1)))
    seconds = time.perf_counter() - start
    del refs
    nbray.available_resources()  # answered once they are released, which the next workload would wait for
    return seconds / size, grown / size


@workload("each of a million queued tasks, client and server", "B")
def queued_bytes(system):
    """Measured once: a second round would reuse the memory of the first."""
    size = _queue_and_run(_private_nbray(system), 1_000_000)[1]
    while True:
        yield size


@workload("a task among a million over one among ten thousand", "x")
def queued_time(system):
    nbray = _private_nbray(system)
    yield 0  # the round that is dropped need not take a million tasks
    while True:
        few = sorted(_queue_and_run(nbray, 10_000)[0] for _ in range(5))[2]
        yield _queue_and_run(nbray, 1_000_000)[0] / few


TARGETS += [
    Target("spill", "nbray-small-store", "ray-small-store", at_least=1),
    Target("restore", "nbray-small-store", "ray-small-store", at_least=1),
    Target("channel", "nbray", None, at_most=0.5),
    Target("queued-bytes", "nbray", None, at_most=1000),
    Target("queued-time", "nbray", None, at_most=1.5),
]

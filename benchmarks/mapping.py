"""`nbray.map` on tiny items, against ProcessPoolExecutor.map and joblib's loky, each at its defaults."""

from contextlib import contextmanager

from benchmarks import jobs
from benchmarks.systems import SYSTEMS, WORKERS, Nbray, System, Unsupported
from benchmarks.targets import TARGETS, Target
from benchmarks.timing import check, timed
from benchmarks.workloads import workload

LONG_ROUND = 2.0
"""Seconds. Enough for a system that starts slowly, or that sizes its batches as it goes, to reach its pace."""


def long_rates(run, count):
    """For each round, how many items a second `run(count)` handles."""
    run(count)
    while (seconds := timed(run, count)[0]) < LONG_ROUND:
        count *= 4 if seconds < LONG_ROUND / 3 else 2
    while True:
        yield count / seconds
        seconds = timed(run, count)[0]


class Pool(System):
    def __init__(self, map_items):
        self.map_items = map_items


@contextmanager
def process_pool():
    from concurrent.futures import ProcessPoolExecutor

    with ProcessPoolExecutor(WORKERS) as pool:
        yield Pool(lambda function, items: list(pool.map(function, items)))


@contextmanager
def loky():
    from joblib import Parallel, delayed

    with Parallel(WORKERS) as parallel:
        yield Pool(lambda function, items: parallel(map(delayed(function), items)))


@workload("map over tiny items", "/s")
def map_items(system):
    if isinstance(system, Nbray):
        from nbray import map as run
    elif isinstance(system, Pool):
        run = system.map_items
    else:
        raise Unsupported
    yield from long_rates(lambda n: check(run(jobs.increment, range(n)), list(range(1, n + 1))), 2000)


SYSTEMS.update({"process-pool": process_pool, "loky": loky})
TARGETS += [Target("map-items", "nbray", peer, at_least=2) for peer in ("process-pool", "loky")]

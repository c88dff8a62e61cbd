"""Input pipelines: nbray.data, Ray Data and torch's DataLoader each call one Python function for every element."""

import logging
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from importlib.util import find_spec

from benchmarks.mapping import long_rates
from benchmarks.systems import SYSTEMS, WORKERS, Nbray, RayApi, System, Unsupported, ray_local
from benchmarks.targets import TARGETS, Target
from benchmarks.timing import check
from benchmarks.workloads import workload

SMALL, LARGE = 16, 1 << 15
"""Numbers of float32 in an element. 32 large ones make a batch of 4 MiB."""


def element_maker(width):
    """A closure, so that it travels by value and no worker has to import this package."""
    import numpy

    return lambda index: {"id": index, "x": numpy.full(width, index % 1000, numpy.float32)}


class Loader(System):
    pass


class RayBatches(System):
    """Ray Data at its fastest: the function is rewritten to loop over a batch and stack it, as its guide advises."""


class _Indexed:
    def __init__(self, make, count):
        self._make, self._count = make, count

    def __len__(self):
        return self._count

    def __getitem__(self, index):
        return self._make(index)


def _nbray(make, count, batch):
    from nbray import data

    ds = data.range(count).map(make)
    return (ds.batch(batch) if batch else ds).distribute("distributed_epoch", num_workers=WORKERS)


def _ray_data(make, count, batch, by_hand=False):
    import numpy
    import ray.data

    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)

    def make_batch(rows):
        return {"id": rows["id"], "x": numpy.stack([make(index)["x"] for index in rows["id"].tolist()])}

    ds = ray.data.range(count)
    ds = ds.map_batches(make_batch, batch_size=batch or 1024) if by_hand else ds.map(lambda row: make(row["id"]))
    return ds.iter_batches(batch_size=batch) if batch else ds.iter_rows()


def _data_loader(make, count, batch):
    from torch.utils.data import DataLoader

    # One by one, arrays are left as they are: a tensor in shared memory for each would be far slower.
    collate = None if batch else _unchanged
    return DataLoader(_Indexed(make, count), batch_size=batch, num_workers=WORKERS, collate_fn=collate)


def _unchanged(element):
    return element


def _pipeline_of(system):
    if isinstance(system, Nbray):
        return _nbray
    if isinstance(system, Loader):
        return _data_loader
    if isinstance(system, RayBatches):
        return partial(_ray_data, by_hand=True)
    if isinstance(system, RayApi) and find_spec("pyarrow") and find_spec("pandas"):
        import ray.util.client

        if not ray.util.client.ray.is_connected():  # Ray Data does not work through Ray Client
            return _ray_data
    raise Unsupported


def _read_rows(pipeline, count):
    ids = []
    for row in pipeline(element_maker(SMALL), count, None):
        check(float(row["x"][-1]), row["id"] % 1000)
        ids.append(row["id"])
    check(sorted(ids), list(range(count)))


def _read_batches(pipeline, width, batch, count):
    import numpy

    ids = []
    for rows in pipeline(element_maker(width), count, batch):
        id, x = numpy.asarray(rows["id"]), numpy.asarray(rows["x"])
        check(bool((x[:, ::1024] == id[:, None] % 1000).all()), True)  # which touches every page
        ids += id.tolist()
    check(sorted(ids), list(range(count)))


@workload("dataset, small elements one by one", "/s")
def dataset_elements(system):
    yield from long_rates(partial(_read_rows, _pipeline_of(system)), 2048)


@workload("dataset, small elements in batches of 256", "/s")
def dataset_small_batches(system):
    yield from long_rates(partial(_read_batches, _pipeline_of(system), SMALL, 256), 16_384)


@workload("dataset, elements in batches of 4 MiB", "/s")
def dataset_large_batches(system):
    yield from long_rates(partial(_read_batches, _pipeline_of(system), LARGE, 32), 1024)


@workload("dataset, until the first batch of 4 MiB", "ms")
def dataset_first_batch(system):
    """Of a new pipeline, on a system that is running."""
    pipeline = _pipeline_of(system)
    while True:
        start = time.perf_counter()
        batches = iter(pipeline(element_maker(LARGE), 2048, 32))
        first = next(batches)
        seconds = time.perf_counter() - start
        check(len(first["id"]) + sum(len(rows["id"]) for rows in batches), 2048)
        yield seconds * 1000


def _loader():
    return nullcontext(Loader() if find_spec("torch") else System())


@contextmanager
def _ray_batches():
    with ray_local():
        yield RayBatches()


SYSTEMS.update({"ray-map-batches": _ray_batches, "dataloader": _loader})
for name in ("dataset-elements", "dataset-small-batches", "dataset-large-batches"):
    TARGETS += [Target(name, "nbray", peer, at_least=2) for peer in ("ray", "ray-map-batches")]
    TARGETS += [Target(name, "nbray", "dataloader", at_least=1)]
TARGETS += [
    Target("dataset-first-batch", "nbray", "ray", at_most=0.25),
    Target("dataset-first-batch", "nbray", "ray-map-batches", at_most=0.25),
    Target("dataset-first-batch", "nbray", "dataloader", at_most=1),
]

"""The dispatcher's state machine, driven in one process through generated orders of events."""

from collections import Counter, defaultdict
from itertools import count, islice
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from nbray import data
from nbray.data.job import MOST_CRASHES, MOST_REPLAYS, Job
from nbray.data.messages import Parcel, Request
from nbray.data.splits import Leftover

STAGES = {
    "odd": lambda ds: ds.filter(lambda x: not isinstance(x, int) or x % 2),
    "twice": lambda ds: ds.flat_map(lambda x: [x, x]),
    "shuffle": lambda ds: ds.shuffle(4),
    "batch": lambda ds: ds.batch(3, collate=tuple),
    "pairs": lambda ds: ds.batch(2, collate=tuple),
    "repeat": lambda ds: ds.repeat(2),
}


def simulate(ds, mode, workers, random, crash_rate):
    """Yields what a consumer reads. A parcel holds a list where the real one holds a ref."""
    pipeline = ds._pipeline
    job = Job(1, Request(None, "", "", pipeline.outline(), mode, workers, None, 1000), count().__next__, random, 30)
    job.outlet.seat("me", 0)
    running, read = {}, 0

    def begin(split):
        carried, leftovers = defaultdict(list), []
        for leftover in split.carried:
            carried[leftover.stage] += leftover.ref
        stream = pipeline.run_split(split, carried, lambda stage, rest: leftovers.append(Leftover(stage, rest, None)))
        return islice(stream, split.delivered, None), leftovers

    while True:
        if job.workers:
            worker = random.choice(list(job.workers.values()))
            if worker.split is None:
                job.assign(worker)
                running[worker] = worker.split and begin(worker.split)
            elif random.random() < crash_rate and worker.split.crashes < MOST_CRASHES - 1:
                job.crashed(worker, "killed")
            elif items := list(islice(running[worker][0], random.randint(1, 3))):
                job.deliver(worker, [Parcel(items, 0, len(items), 10)])
            else:
                job.finish_split(worker, running[worker][1], random.random() ** 4)
        if reply := job.take("me", random.randint(1, 4)):
            for parcel in reply.parcels:
                read += parcel.length
                yield from parcel.ref[parcel.start : parcel.stop]
            job.outlet.acknowledge(job.outlet.seats["me"], read)
            if reply.end:
                assert reply.end.error is None
                assert job.outlet.size == 0
                return


def leaves(element):
    return [leaf for part in element for leaf in leaves(part)] if isinstance(element, tuple | list) else [element]


def build(size, generated, names):
    ds = data.from_generator(range, splits=range(size % 8)) if generated else data.range(size)
    for name in names:
        ds = STAGES[name](ds)
    return ds


datasets = st.builds(build, st.integers(0, 40), st.booleans(), st.lists(st.sampled_from(list(STAGES)), max_size=4))


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(datasets, st.sampled_from(["distributed_epoch", "parallel_epochs"]), st.integers(1, 4), st.integers(0, 99))
def test_crashes_lose_and_repeat_nothing_and_add_no_short_batch(ds, mode, workers, seed):
    copies = workers if mode == "parallel_epochs" else 1
    got, expected = list(simulate(ds, mode, workers, Random(seed), 0.2)), list(ds) * copies
    assert len(got) == len(expected)
    assert Counter(leaves(got)) == Counter(leaves(expected))


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(datasets.filter(lambda ds: "shuffle" not in repr(ds)), st.integers(0, 99))
def test_one_worker_gives_just_what_the_caller_would(ds, seed):
    assert list(simulate(ds, "distributed_epoch", 1, Random(seed), 0.2)) == list(ds)


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.integers(0, 60), st.lists(st.sampled_from(["odd", "twice", "batch"]), max_size=3))
def test_with_one_worker_a_seed_fixes_the_order_whatever_the_timing(size, names):
    ds = build(size, False, names).shuffle(5, seed=3).repeat(2)
    one, other = (list(simulate(ds, "distributed_epoch", 1, Random(seed), 0.1)) for seed in range(2))
    assert one == other


def test_repeating_for_ever_ends_only_if_there_is_nothing_to_repeat():
    def first(ds):
        return list(islice(simulate(ds, "distributed_epoch", 2, Random(0), 0), 20))

    assert first(data.range(0).repeat()) == []
    assert first(data.range(5).batch(10, drop_remainder=True).repeat()) == []
    assert first(data.range(5).repeat().repeat(0)) == []
    assert len(first(data.range(5).repeat(3).batch(10, drop_remainder=True).repeat())) == 20
    assert [len(batch) for batch in first(data.range(3).repeat().batch(10))] == [10] * 20


def test_an_epoch_does_not_end_while_a_silent_consumer_has_elements_in_hand():
    request = Request("a", "", "", data.range(1)._pipeline.outline(), "distributed_epoch", 1, None, 1000)
    job = Job(1, request, count().__next__, Random(0), patience=30)
    (worker,) = job.workers.values()
    job.assign(worker)
    job.deliver(worker, [Parcel([0], 0, 1, 10)])
    job.finish_split(worker, [], 1)
    job.assign(worker)
    for consumer in ("dead", "alive"):
        job.outlet.seat(consumer, 0)
    parcels = job.take("dead", 1).parcels
    job.tick(5)
    assert job.take("alive", 1) is None
    job.leave("dead")
    assert job.take("alive", 1).parcels == parcels


def test_deaths_on_the_way_back_to_a_place_are_not_blamed_on_it():
    request = Request(None, "", "", data.range(100)._pipeline.outline(), "distributed_epoch", 1, None, 1000)
    job = Job(1, request, count().__next__, Random(0), patience=30)
    deaths = 0
    while job.workers:
        (worker,) = job.workers.values()
        job.assign(worker)
        if not deaths:
            job.deliver(worker, [Parcel([0], 0, 1, 10)])
        job.crashed(worker, "killed")
        deaths += 1
    assert deaths == 1 + MOST_REPLAYS


def test_a_silent_worker_is_replaced_and_its_split_goes_on():
    request = Request(None, "", "", data.range(100)._pipeline.outline(), "distributed_epoch", 1, None, 1000)
    job = Job(1, request, count().__next__, Random(0), patience=30)
    (silent,) = job.workers.values()
    silent.place = "node", 1
    job.assign(silent)
    job.deliver(silent, [Parcel([0, 1], 0, 2, 10)])
    job.tick(31)
    (replacement,) = job.workers.values()
    job.assign(replacement)
    assert job.dismissed == [silent]
    assert (replacement.split.start, replacement.split.delivered) == (0, 2)

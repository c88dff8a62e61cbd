"""Distributed datasets, on every link and engine."""

import os
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import pytest

import nbray
from nbray import data
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("service")

SHARED, PARALLEL = "distributed_epoch", "parallel_epochs"


def slowly(seconds):
    return lambda x: (time.sleep(seconds), x)[1]


def test_each_element_comes_once_and_again_in_the_next_epoch():
    ds = data.range(5000).map(lambda x: x * 2).distribute(SHARED, job_name="twice")
    assert sorted(ds) == sorted(ds) == list(range(0, 10_000, 2))


def test_in_parallel_epochs_every_worker_makes_everything_even_with_more_workers_than_cpus():
    assert Counter(data.range(200).distribute(PARALLEL, num_workers=3)) == Counter(list(range(200)) * 3)


def test_an_empty_dataset_ends():
    assert list(data.range(0).distribute(SHARED)) == list(data.range(0).repeat().distribute(PARALLEL)) == []


def test_repetitions_arrive_in_order_each_with_one_short_batch():
    batches = list(data.range(1000).filter(lambda x: x % 3).shuffle(10).batch(32).repeat(3).distribute(SHARED))
    assert [len(batch) for batch in batches] == ([32] * 20 + [26]) * 3
    for start in (0, 21, 42):
        assert sorted(np.concatenate(batches[start : start + 21])) == [x for x in range(1000) if x % 3]


def test_a_shuffle_mixes_a_source_that_is_sorted_by_label():
    for batch in data.from_items([0] * 2048 + [1] * 2048).shuffle(4096, seed=0).batch(64).distribute(SHARED):
        assert 12 < batch.sum() < 52


@pytest.mark.parametrize("size", [10, 20_000, 300_000])
def test_a_generator_may_reuse_its_buffer(size):
    def frames():
        buffer = np.zeros(size)
        for value in range(40):
            buffer[:] = value
            yield buffer

    got = list(data.from_generator(frames).distribute(SHARED))
    assert [(frame.min(), frame.max()) for frame in got] == [(value, value) for value in range(40)]
    assert all(frame.flags.writeable for frame in got)


def test_elements_keep_their_classes_and_refs():
    @dataclass
    class Sample:
        ref: object
        pair: tuple

    got = list(data.range(20).map(lambda x: Sample(nbray.put(x), (x,))).distribute(SHARED, num_workers=1))
    assert {type(sample) for sample in got} == {Sample}
    assert [(nbray.get(sample.ref),) for sample in got] == [sample.pair for sample in got] == [(x,) for x in range(20)]


def test_elements_are_not_held_back_while_the_source_waits():
    def stream():
        yield from range(50)
        time.sleep(600)

    assert list(islice(data.from_generator(stream).distribute(SHARED), 50)) == list(range(50))


def test_an_error_has_its_own_class_and_its_split_and_follows_the_elements_before_it():
    class Corrupt(Exception):
        pass

    def read(name):
        yield from range(3)
        if name == "b.tar":
            raise Corrupt("bad header")

    got = []
    with pytest.raises(Corrupt, match=r"bad header\nRaised in split 1 \('b.tar'\)"):
        got.extend(data.from_generator(read, splits=["a.tar", "b.tar", "c.tar"]).distribute(SHARED, num_workers=1))
    assert got == [0, 1, 2] * 2


def test_an_element_that_cannot_travel_is_named():
    with pytest.raises(TypeError, match="an element of type lock"):
        list(data.range(3).map(lambda _: threading.Lock()).distribute(SHARED))


def test_break_interrupts_the_workers():
    for _ in data.range(100).map(lambda x: x and time.sleep(600)).distribute(SHARED):
        assert len(data.jobs()) == 1
        break
    assert data.jobs() == []


def test_an_iterator_that_was_never_read_frees_the_workers_when_dropped():
    epoch = iter(data.range(10).repeat().distribute(PARALLEL))
    assert [row.id for row in data.jobs()] == [epoch.job_id]
    del epoch
    assert data.jobs() == []


def test_an_interrupt_frees_the_workers_though_the_iterator_is_kept():
    epoch = iter(data.range(10).map(slowly(600)).distribute(SHARED))

    def interrupt():
        wait_until(lambda: any(worker.state == "producing" for worker in data.workers()))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.2, interrupt).start()
        next(epoch)
    assert data.jobs() == []


def test_a_second_job_runs_while_the_first_is_paused():
    training = iter(data.range(10**9).distribute(SHARED, prefetch="10kB"))
    next(training)
    assert sorted(data.range(100).distribute(SHARED)) == list(range(100))
    assert len(list(islice(training, 2000))) == 2000


def test_a_task_that_holds_every_cpu_can_read_a_dataset():
    read = nbray.remote(num_cpus=2)(lambda: sorted(data.range(100).distribute(SHARED)))
    assert nbray.get(read.remote()) == list(range(100))


def test_tasks_that_name_one_job_share_its_elements(tmp_path):
    @nbray.remote(num_cpus=0)
    def consume(name):
        epoch = iter(data.range(600).map(lambda x: x + 1).distribute(SHARED, job_name="shared"))
        first = list(islice(epoch, 2))
        (tmp_path / name).touch()
        while len(os.listdir(tmp_path)) < 2:
            time.sleep(0.01)
        return [*first, *epoch]

    one, other = nbray.get([consume.remote("one"), consume.remote("other")])
    assert sorted(one + other) == list(range(1, 601))
    assert min(len(one), len(other)) > 1


def test_what_a_consumer_leaves_unread_goes_to_the_others():
    one, other = (iter(data.range(3000).distribute(SHARED, job_name="left")) for _ in range(2))
    got = list(islice(one, 100))
    one.close()
    assert sorted([*got, *other]) == list(range(3000))


def test_iterating_again_starts_a_new_epoch_while_another_consumer_is_still_in_the_last():
    fast, slow = (data.range(300).distribute(SHARED, job_name="epochs") for _ in range(2))
    lagging = iter(slow)
    first = [next(lagging), *fast]
    assert sorted(fast) == list(range(300))
    assert sorted([*first, *lagging]) == list(range(300))


def test_a_consumer_that_comes_late_gets_a_new_epoch_and_not_an_empty_one():
    early = iter(data.range(50).distribute(SHARED, job_name="late"))
    assert len(list(islice(early, 50))) == 50
    assert sorted(data.range(50).distribute(SHARED, job_name="late")) == list(range(50))


def test_a_name_that_is_in_use_is_refused_for_anything_else():
    ds = data.range(10).repeat()
    with iter(ds.distribute(SHARED, job_name="train")):
        with pytest.raises(ValueError, match=r"'train' is being read from another dataset: range\(10\).repeat"):
            iter(data.range(11).distribute(SHARED, job_name="train"))
        with pytest.raises(ValueError, match="in the mode 'distributed_epoch', not 'parallel_epochs'"):
            iter(ds.distribute(PARALLEL, job_name="train"))
        with pytest.raises(ValueError, match="num_consumers=None, not 2"):
            iter(ds.distribute(SHARED, job_name="train", num_consumers=2, consumer_index=0))
    assert sorted(data.range(11).distribute(SHARED, job_name="train")) == list(range(11))


def lockstep(ds, mode, count):
    options = {"job_name": "ring", "num_workers": 2, "num_consumers": count}
    return [ds.distribute(mode, consumer_index=index, **options) for index in range(count)]


@pytest.mark.parametrize("mode", [SHARED, PARALLEL])
def test_in_lockstep_each_round_comes_from_one_worker(mode):
    readers = lockstep(data.range(120).map(slowly(0.002)).map(lambda x: (x, os.getpid())), mode, 3)
    for _ in range(2):
        with ThreadPoolExecutor(3) as threads:
            rounds = list(zip(*threads.map(list, readers), strict=True))
        for (a, one), (b, two), (c, three) in rounds:
            assert (b, c, two, three) == (a + 1, a + 2, one, one)
        assert sorted(x for round in rounds for x, _ in round) == sorted(list(range(120)) * (1 + (mode == PARALLEL)))


def test_in_lockstep_a_short_last_round_is_not_dropped():
    with ThreadPoolExecutor(3) as threads:
        shares = list(threads.map(list, lockstep(data.range(200).filter(lambda x: x % 2), SHARED, 3)))
    assert list(map(len, shares)) == [34, 33, 33]
    assert sorted(x for share in shares for x in share) == list(range(1, 200, 2))


def test_in_lockstep_no_consumer_runs_ahead_and_one_that_leaves_is_named():
    readers = lockstep(data.range(1000), SHARED, 2)
    ahead, behind = map(iter, readers)
    with pytest.raises(ValueError, match="consumer_index=0"):
        iter(readers[0])
    got = [next(ahead)]
    next(behind)
    behind.close()
    with pytest.raises(RuntimeError, match="Consumer 1 has left 'ring'"):
        got.extend(ahead)
    assert len(got) <= 3


def test_workers_can_be_added_to_a_running_job(tmp_path):
    def wait_for_company(x):
        (tmp_path / str(os.getpid())).touch()
        while len(os.listdir(tmp_path)) < 2:
            time.sleep(0.01)
        return x

    epoch = iter(data.range(100).map(wait_for_company).distribute(SHARED, num_workers=1, job_name="grow"))
    data.add_workers("grow", 1)
    assert sorted(epoch) == list(range(100))
    with pytest.raises(ValueError, match="No job 'grow'"):
        data.add_workers("grow")


def test_a_registered_dataset_is_found_by_its_id_in_a_task():
    def define():
        return data.range(50).map(lambda x: -x)

    dataset_id = data.register(define())
    assert dataset_id == data.register(define()) != data.register(data.range(50))
    read = nbray.remote(lambda: sorted(data.from_dataset_id(dataset_id).distribute(SHARED)))
    assert nbray.get(read.remote()) == list(range(-49, 1))
    with pytest.raises(ValueError, match="no dataset 'nonesuch'"):
        data.from_dataset_id("nonesuch")


def test_jobs_say_which_side_is_the_bottleneck():
    with iter(data.range(10_000).map(slowly(0.01)).distribute(SHARED, job_name="starved")) as epoch:
        assert len(list(islice(epoch, 200))) == 200
        (row,) = data.jobs()
        assert (row.name, row.dataset, row.mode) == ("starved", "range(10,000).map(<lambda>)", SHARED)
        assert (row.workers, row.consumers, row.bottleneck) == (2, 1, "producers")
        assert 0 < row.rate <= 400 and 0 < row.elements <= 200
        wait_until(lambda: data.jobs()[0].bottleneck == "consumer")


def test_prefetch_is_bounded_in_bytes(tmp_path):
    def make(x):
        (tmp_path / str(x)).touch()
        return np.zeros(1_000_000, "uint8")

    with iter(data.range(10_000).map(make).distribute(SHARED, num_workers=2, prefetch="8 MB")) as epoch:
        for read in range(20, 101, 20):
            assert len(list(islice(epoch, 20))) == 20
            wait_until(lambda: {worker.state for worker in data.workers()} == {"waiting"})
            assert len(os.listdir(tmp_path)) <= read + 8 + 2 * 4


@pytest.mark.timeout(600)
@pytest.mark.parametrize("mode", [SHARED, PARALLEL])
def test_killing_workers_at_random_over_three_epochs_loses_and_repeats_nothing(mode, engine):
    ds = data.range(500).map(slowly(0.002)).flat_map(lambda x: [3 * x, 3 * x + 1, 3 * x + 2]).filter(lambda x: x % 7)
    ds = ds.shuffle(50).map(lambda x: np.full(2000, x)).batch(8).distribute(mode, num_workers=2, prefetch="300kB")
    expected = Counter([x for x in range(1500) if x % 7] * (1 + (mode == PARALLEL)))
    chance, kills = random.Random(8), 2 if engine == "on_ray" else 4  # Ray takes a second over each new worker

    def spared(killed):
        return sorted({worker.pid for worker in data.workers()} - killed - {None})

    for _ in range(3):
        moments, got, killed = set(chance.sample(range(120), kills)), Counter(), set()
        for step, batch in enumerate(ds):
            assert (batch == batch[:, :1]).all()
            got.update(batch[:, 0].tolist())
            if step in moments:
                pids = wait_until(partial(spared, killed), timeout=60)
                time.sleep(chance.random() / 100)
                for pid in chance.sample(pids, min(len(pids), chance.randint(1, 2))):
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                    killed.add(pid)
        assert len(killed) >= kills
        assert got == expected


def test_workers_draw_other_numbers_from_a_generator_that_the_function_has_captured(engine):
    rng = np.random.default_rng(0)
    ds = data.range(50).map(lambda _: rng.random()).distribute(PARALLEL, num_workers=2)
    assert len({*ds, *ds}) == 200

"""What happens when the parties to a job die or go silent, and what a job costs while it lasts."""

import os
import random
import signal
import time
from itertools import islice

import numpy as np
import psutil
import pytest

import nbray
from nbray import data
from nbray.data import service
from nbray.exceptions import ActorDiedError, TaskCancelledError, WorkerCrashedError
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("private")

SHARED = "distributed_epoch"


def reader():
    @nbray.remote
    class Reader:
        def read(self, ds, count):
            self.epoch = iter(ds)
            return list(islice(self.epoch, count))

    return Reader.remote()


def test_a_job_outlives_the_process_that_started_the_dispatcher_and_loses_nothing():
    ds = data.range(5000).distribute(SHARED, job_name="train", prefetch="1kB")
    first = reader()
    first.__ray_call__.remote(lambda _: service.start(patience=3) and None)
    got = nbray.get(first.read.remote(ds, 10))
    epoch = iter(ds)
    wait_until(lambda: data.jobs()[0].elements == 10)
    nbray.kill(first)
    wait_until(lambda: data.jobs()[0].consumers == 1)
    assert sorted([*got, *epoch]) == list(range(5000))


def test_a_job_is_released_when_its_last_consumer_goes_silent_but_not_while_it_is_only_slow():
    service.start(patience=3)
    slow = iter(data.range(10).repeat().distribute(SHARED, job_name="slow", prefetch="1kB"))
    silent = reader()
    nbray.get(silent.read.remote(data.range(10).repeat().distribute(SHARED, prefetch="1kB"), 1))
    nbray.kill(silent)
    wait_until(lambda: [row.name for row in data.jobs()] == ["slow"])
    assert len(list(islice(slow, 1000))) == 1000


def test_a_frozen_worker_is_replaced():
    service.start(patience=3)
    epoch = iter(data.range(3000).distribute(SHARED, num_workers=1, prefetch="1kB"))
    got = list(islice(epoch, 100))
    pid = data.workers()[0].pid
    os.kill(pid, signal.SIGSTOP)
    assert [*got, *epoch] == list(range(3000))
    wait_until(lambda: not psutil.pid_exists(pid))


def test_a_split_that_is_run_again_makes_the_same_random_choices_and_the_next_epoch_others(tmp_path):
    def draws():
        for number in range(200):
            draw = f"{random.random()} {np.random.random()}"
            with open(tmp_path / str(os.getpid()), "a") as log:
                print(draw, file=log)
            if number == 100 and len(os.listdir(tmp_path)) == 1:
                os._exit(1)
            yield draw

    ds = data.from_generator(draws).distribute(SHARED)
    got = list(ds)
    cut_short, whole = sorted((log.read_text().splitlines() for log in tmp_path.iterdir()), key=len)
    assert got == whole and cut_short == whole[:101]
    assert not {number for draw in got for number in draw.split()} & {n for draw in ds for n in draw.split()}


def test_cancelling_the_task_that_reads_releases_the_job():
    @nbray.remote
    def train():
        for _ in data.range(10).repeat().distribute(SHARED):
            time.sleep(600)

    ref = train.remote()
    wait_until(lambda: [row for row in data.jobs() if row.elements])
    nbray.cancel(ref)
    with pytest.raises(TaskCancelledError):
        nbray.get(ref)
    wait_until(lambda: not data.jobs(), timeout=10)


def test_an_element_that_kills_every_worker_gives_the_cause_and_the_split():
    ds = data.range(40).map(lambda x: os._exit(7) if x == 25 else x)
    with pytest.raises(WorkerCrashedError, match=r"died 6 times at the same place in split \d+ \(items.*code 7"):
        list(ds.distribute(SHARED))


def test_the_dispatchers_death_is_an_error_and_the_next_epoch_works():
    ds = data.range(100_000).distribute(SHARED, prefetch="1kB")
    epoch = iter(ds)
    nbray.kill(nbray.get_actor(service.NAME))
    with pytest.raises(ActorDiedError, match="epoch cannot go on"):
        list(epoch)
    assert len(list(islice(ds, 10))) == 10


def test_shutting_down_ends_an_epoch_and_an_executors_queue_without_starting_another_server():
    epoch = iter(data.range(10).repeat().distribute(SHARED, prefetch="1kB"))
    next(epoch)
    executor = nbray.Executor(max_workers=1)
    futures = [executor.submit(time.sleep, 600) for _ in range(3)]
    nbray.shutdown()
    with pytest.raises(ConnectionError):
        list(epoch)
    assert [type(future.exception(60)) for future in futures] == [ConnectionError] * 3
    assert not nbray.is_initialized()


def test_an_idle_dispatcher_exits_and_registered_datasets_stay():
    service.start(linger=0.5)
    dataset_id = data.register(data.range(10))
    wait_until(lambda: service.NAME not in nbray.util.list_named_actors())
    assert sorted(data.from_dataset_id(dataset_id).distribute(SHARED)) == list(range(10))


def test_workers_see_the_callers_folder_and_modules_as_they_are_now(tmp_path, monkeypatch):
    assert list(data.range(1).distribute(SHARED)) == [0]
    (tmp_path / "late_module.py").write_text("def read(name): return open(name).read()")
    (tmp_path / "note").write_text("here")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    import late_module

    assert list(data.from_items(["note"]).map(late_module.read).distribute(SHARED)) == ["here"]


@pytest.mark.skipif(not psutil.LINUX, reason="reads the size of the store from /proc")
def test_a_slow_consumer_keeps_memory_flat(record_property):
    def memory():
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        links = [entry for process in processes for entry in os.scandir(f"/proc/{process.pid}/fd")]
        stores = [link.stat().st_blocks * 512 for link in links if "nbray-store" in os.path.realpath(link)]
        return max(stores) + sum(process.memory_full_info().uss for process in processes)

    sizes = []
    for step, batch in enumerate(data.range(600).map(lambda x: np.full(1 << 19, x)).distribute(SHARED)):
        assert batch[0] == batch[-1]
        time.sleep(0.005)
        if step % 100 == 0 and step:
            sizes.append(memory())
    record_property("megabytes", [size // 10**6 for size in sizes])
    assert max(sizes) - sizes[0] < 50e6  # while 1.7 GB went through

import itertools
import os
import random
import signal
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from tqdm import tqdm

import nbray
from nbray.client.client import Client
from nbray.exceptions import GetTimeoutError
from nbray.wire.messages import Submit
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("server")


def test_results_are_in_order_and_tiny_items_share_tasks():
    def triple(x):
        return 3 * x

    assert nbray.map(triple, range(50_000)) == list(range(0, 150_000, 3))
    assert 0 < len(nbray.state.tasks(name="triple")) < 2000


def test_iterables_are_zipped_as_the_built_in_does():
    assert nbray.map(pow, (x for x in range(5)), itertools.repeat(2)) == [0, 1, 4, 9, 16]
    assert nbray.map(len, [(1, 2), ()]) == [2, 0]
    assert nbray.map(abs, []) == []


def frames():
    buffer = np.zeros(3)
    for value in range(200):
        buffer[:] = value
        yield buffer


@pytest.mark.parametrize(
    ("source", "read"),
    [
        (frames, lambda frame: frame[0]),
        (lambda: enumerate(frames()), lambda pair: pair[1][0]),
        (lambda: (SimpleNamespace(part=frame[1:]) for frame in frames()), lambda record: record.part[0]),
        (lambda: tqdm(frames(), disable=True), lambda frame: frame[0]),
    ],
    ids=["as it is", "in a tuple", "a view in an object", "under a bar with no total"],
)
def test_a_source_may_refill_one_buffer(source, read):
    assert nbray.map(read, source(), batch_size=50) == list(range(200))


def test_refs_and_remote_functions_work_as_in_a_task():
    cpus = nbray.remote(num_cpus=0.5)(lambda x: (x, nbray.get_runtime_context().get_assigned_resources()["CPU"]))
    assert nbray.map(cpus, [nbray.put(1), 2]) == [(1, 0.5), (2, 0.5)]
    assert nbray.map(cpus, (nbray.put(x) for x in [1]), num_cpus=2) == [(1, 2)]


def test_a_batch_size_is_kept():
    assert nbray.map(abs, range(10), batch_size=4, name="fours") == list(range(10))
    assert len(nbray.state.tasks(name="fours")) == 3


def test_slow_items_after_quick_ones_are_still_shared_out():
    def work(x):
        if 5000 <= x < 5008:
            time.sleep(0.3)
        return x, nbray.get_runtime_context().get_task_id()

    results = nbray.map(work, range(20_000), progress=False)
    assert [x for x, _ in results] == list(range(20_000))
    assert len({task for _, task in results[5000:5008]}) == 8


def test_an_error_names_its_item_and_cancels_the_rest():
    with pytest.raises(ZeroDivisionError, match=r"item 1 of nbray\.map"):
        nbray.map(lambda x: time.sleep(600 / x), [1, 0, 1, 1, 1])


def test_a_long_call_shows_a_bar_and_an_interrupt_cancels_it(tmp_path, capsys):
    def nap(x):
        (tmp_path / str(x)).touch()
        time.sleep(600 if x > 1 else 0.6)

    def interrupt():
        wait_until(lambda: len(os.listdir(tmp_path)) == 4)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        nbray.map(nap, range(50))
    assert "nap: " in capsys.readouterr().err
    assert len(os.listdir(tmp_path)) < 10


@pytest.mark.parametrize("sent", [False, True])
def test_an_interrupt_in_the_middle_of_a_submit_leaves_nothing_running(monkeypatch, sent):
    send = Client.send

    def interrupted(client, message):
        if type(message) is not Submit or sent:
            send(client, message)
        if type(message) is Submit:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Client, "send", interrupted)
        nbray.map(time.sleep, [600], name=f"cut short {sent}")
    wait_until(lambda: [task.state for task in nbray.state.tasks(name=f"cut short {sent}")] == ["cancelled"] * sent)


def test_maps_nest():
    assert nbray.map(lambda n: sum(nbray.map(abs, range(n))), [3, 4, 5]) == [3, 6, 10]


def test_an_unknown_option_is_named():
    with pytest.raises(ValueError, match=r"no option 'num_cpu' for nbray\.map"):
        nbray.map(abs, [1], num_cpu=1)


def test_as_completed_yields_each_ref_once_as_it_finishes(tmp_path):
    @nbray.remote(num_cpus=0)
    def gate(name):
        while not (tmp_path / name).exists():
            time.sleep(0.01)
        assert name != "b"

    refs = {name: gate.remote(name) for name in "abc"}
    done = nbray.put(0)
    finishing = nbray.as_completed([*refs.values(), done, refs["a"]])
    assert next(finishing) == done
    for name in "cba":
        (tmp_path / name).touch()
        assert next(finishing) == refs[name]
    assert list(finishing) == list(nbray.as_completed([])) == []
    with pytest.raises(AssertionError):
        nbray.get(refs["b"])


def test_as_completed_times_out():
    ref = nbray.remote(time.sleep).remote(600)
    with pytest.raises(GetTimeoutError, match="1 of 1"):
        list(nbray.as_completed([ref], timeout=0.05))
    nbray.cancel(ref)


def test_as_completed_in_a_task_gives_its_cpus_to_those_it_waits_for():
    @nbray.remote(num_cpus=2)
    def parent():
        return sorted(map(nbray.get, nbray.as_completed([nbray.remote(abs).remote(-x) for x in range(3)])))

    assert nbray.get(parent.remote()) == [0, 1, 2]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_captured_generator_gives_each_call_its_own_numbers_and_a_seeded_program_repeats(make):
    def program(batch_size):
        rng = make(0)

        def inner():
            return rng.random()

        def draw(_):
            return inner()

        with nbray.Executor() as executor:
            calls = [*executor.map(draw, range(4)), *executor.map(draw, range(4), chunksize=2)]
        return [*calls, *(x for _ in range(2) for x in nbray.map(draw, range(20), batch_size=batch_size)), draw(0)]

    numbers = program(1)
    assert len(set(numbers)) == 49 and numbers == program(7)

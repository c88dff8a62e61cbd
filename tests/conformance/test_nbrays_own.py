"""Checkpoints, `free`, `set_resource`, and being told about work that cannot start."""

import os
import threading
import time

import numpy as np
import pytest

pytestmark = pytest.mark.nbray_only


def counter(ray, **options):
    class Counter:
        def __init__(self):
            self.count, self.weights, self.notes = 0, np.arange(100_000), [ray.put("kept")]

        def add(self):
            self.count += 1
            return self.count

        def save(self):
            ray.checkpoint()

        def state(self):
            return self.count, int(self.weights.sum()), ray.get(self.notes[0])

        def pid(self):
            return os.getpid()

        def take_a_lock(self):
            self.lock = threading.Lock()

    return ray.remote(Counter).options(max_restarts=-1, max_task_retries=-1, **options).remote()


def test_a_restart_resumes_from_the_last_periodic_checkpoint(ray):
    actor = counter(ray, checkpoint_every=3)
    assert ray.get([actor.add.remote() for _ in range(7)])[-1] == 7
    ray.kill(actor, no_restart=False)
    assert ray.get(actor.state.remote()) == (6, sum(range(100_000)), "kept")


def test_a_restart_resumes_from_an_explicit_checkpoint(ray):
    actor = counter(ray)
    ray.get([actor.add.remote(), actor.save.remote(), actor.add.remote()])
    ray.kill(actor, no_restart=False)
    assert ray.get(actor.state.remote())[0] == 1


def test_with_a_checkpoint_for_every_call_a_retried_call_counts_once(ray):
    actor = counter(ray, checkpoint_every=1)
    refs = []
    for _ in range(3):
        pid = ray.get(actor.pid.remote())
        refs += [actor.add.remote() for _ in range(100)]
        ray.wait([refs[-80]])
        os.kill(pid, 9)
    assert ray.get(refs) == list(range(1, 301))


def test_a_checkpoint_that_cannot_be_taken_fails_the_call_by_name(ray):
    actor = counter(ray, checkpoint_every=1)
    with pytest.raises(TypeError, match="checkpoint of the actor Counter"):
        ray.get(actor.take_a_lock.remote())


@pytest.mark.parametrize("value", [1, bytes(1_000_000)], ids=["small", "large"])
def test_a_freed_object_is_lost_for_everyone(ray, value):
    @ray.remote
    class Borrower:
        def read(self, boxed=None):
            self.ref = boxed[0] if boxed else self.ref
            return ray.get(self.ref)

    ref, borrower = ray.put(value), Borrower.remote()
    assert ray.get(borrower.read.remote([ref])) == value
    ray.free([ref])
    for lost in (ref, borrower.read.remote(), ray.remote(lambda x: x).remote(ref)):
        with pytest.raises(ray.exceptions.ObjectLostError, match="free"):
            ray.get(lost)


def test_a_resource_can_be_added_resized_and_removed(ray, backend, is_pending):
    if backend.name == "on_ray":
        for call in (lambda: ray.set_resource("probe", 1), ray.Channel):
            with pytest.raises(NotImplementedError, match="needs the bundled raylet"):
                call()
        return
    ref = ray.remote(resources={"probe": 2})(lambda: "ran").remote()
    ray.set_resource("probe", 1)
    assert ray.cluster_resources()["probe"] == 1 and is_pending(ref)
    ray.set_resource("probe", 2)
    assert ray.get(ref) == "ran"
    ray.set_resource("probe", 0)
    assert "probe" not in ray.cluster_resources() | ray.available_resources()
    with pytest.raises(ValueError, match="num_cpus"):
        ray.set_resource("CPU", 4)


def test_work_that_cannot_start_says_what_it_wants_and_who_holds_it(ray, shown, eventually):
    hoarder = ray.remote(num_cpus=1)(type("Hoarder", (), {})).remote()
    group = ray.util.placement_group([{"CPU": 1}], name="reserve")
    ray.get([hoarder.__ray_ready__.remote(), group.ready()])
    starved = ray.remote(lambda: "ran").options(name="starved").remote()
    greedy = ray.remote(lambda: None).options(name="greedy", num_gpus=64).remote()
    waiting = ray.util.placement_group([{"licence": 5}])
    eventually(lambda: shown().count("nbray: ") == 3)
    assert "starved() cannot start: it needs 1 CPU, and of 2 CPU, the actor Hoarder holds 1 CPU, the" in shown()
    assert "the placement group reserve holds 1 CPU" in shown()
    assert "greedy() cannot start: it needs 1 CPU and 64 GPU, and the server has 2 CPU and 2 GPU" in shown()
    assert "A placement group cannot be reserved: it needs 5 licence" in shown()
    ray.cancel(greedy)
    for each in (group, waiting):
        ray.util.remove_placement_group(each)
    assert ray.get(starved) == "ran"


def test_a_child_that_needs_what_its_parent_holds_says_so(ray, shown, eventually):
    child = ray.remote(resources={"licence": 2}, name="child")(lambda: None)
    parent = ray.remote(resources={"licence": 2}, name="parent")(lambda: ray.get(child.remote())).remote()
    eventually(lambda: "child() cannot start" in shown())
    assert "its caller parent() holds 2 licence" in shown()
    ray.cancel(parent)


def test_a_call_that_follows_a_free_waits_for_the_news_of_it(ray):
    @ray.remote
    class Borrower:
        def take(self, boxed):
            self.ref = boxed[0]
            ray.get(self.ref)
            receive = self.ref.client._announce
            self.ref.client._announce = lambda slot: (time.sleep(0.2), receive(slot))  # holds up the link's thread
            self.futures = [ref.future() for ref in boxed[1:]]

        def read(self):
            return ray.get(self.ref)

    ref, borrower = ray.put("small"), Borrower.remote()
    never = ray.remote(resources={"licence": 1})(lambda: time.sleep(600)).remote()
    ray.get(borrower.take.remote([ref, never]))
    ray.cancel(never)
    ray.wait([never])
    ray.free([ref])
    with pytest.raises(ray.exceptions.ObjectLostError, match="free"):
        ray.get(borrower.read.remote())
    with pytest.raises(ray.exceptions.TaskCancelledError):
        ray.get(never)

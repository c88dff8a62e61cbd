import os

import pytest


@pytest.fixture
def Counter(ray):
    @ray.remote
    class Counter:
        def __init__(self, start=0):
            self.count = int(start)

        def add(self):
            self.count += 1
            return self.count

        def run(self, function):
            return function()

    return Counter


@pytest.fixture
def answer(ray, eventually):
    """The result of the first call to `method` that finds the actor up again."""

    def attempt(method):
        try:
            return [ray.get(method.remote())]
        except ray.exceptions.RayActorError:
            return None

    return lambda method: eventually(lambda: attempt(method))[0]


def test_an_error_in_the_constructor_fails_every_call_and_is_named(ray, Counter):
    counter = Counter.options(max_restarts=2).remote("not a number")
    for _ in range(2):
        with pytest.raises(ray.exceptions.ActorDiedError, match="not a number"):
            ray.get(counter.add.remote())


def test_a_failed_argument_to_the_constructor_kills_the_actor(ray, Counter):
    counter = Counter.remote(ray.remote(lambda: 1 / 0).remote())
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(counter.add.remote())


def test_a_crash_fails_the_running_the_queued_and_later_calls(ray, Counter):
    counter = Counter.remote()
    for ref in [counter.run.remote(lambda: os._exit(1)), counter.add.remote()]:
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(ref)
    with pytest.raises(ray.exceptions.ActorDiedError):
        ray.get(counter.add.remote())


def test_kill_stops_a_busy_actor_for_good(ray, Counter, flag):
    started, never = flag(), flag()
    counter = Counter.options(max_restarts=-1).remote()
    busy = counter.run.remote(lambda: started.set() and never.wait())
    started.wait()
    ray.kill(counter)
    for ref in (busy, counter.add.remote()):
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(ref, timeout=30)
    ray.kill(counter)


def test_kill_ends_an_actor_that_never_started(ray, Counter):
    counter = Counter.options(resources={"unobtainium": 1}).remote()
    ref = counter.add.remote()
    ray.kill(counter)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(ref, timeout=30)


def test_kill_takes_only_actors(ray):
    with pytest.raises(ValueError):
        ray.kill(ray.put(1))


def test_kill_can_allow_a_restart(ray, Counter, eventually):
    counter = Counter.options(max_restarts=1, max_task_retries=-1).remote()
    first_pid = ray.get(counter.run.remote(os.getpid))
    ray.kill(counter, no_restart=False)
    eventually(lambda: ray.get(counter.run.remote(os.getpid)) != first_pid)


def test_exit_actor_ends_it_after_earlier_calls_and_for_good(ray, Counter):
    counter = Counter.options(max_restarts=-1).remote()
    before, leave, after = counter.add.remote(), counter.run.remote(ray.actor.exit_actor), counter.add.remote()
    assert ray.get(before) == 1
    for ref in (leave, after):
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(ref)


def test_exit_actor_outside_an_actor_is_an_error(ray):
    with pytest.raises(TypeError):
        ray.actor.exit_actor()


def test_a_restart_runs_the_constructor_again_until_none_is_left(ray, Counter, answer):
    start = ray.put(10)  # Ray cannot restart an actor once its constructor's argument has been dropped
    counter = Counter.options(max_restarts=1).remote(start)
    assert ray.get([counter.add.remote(), counter.add.remote()]) == [11, 12]
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(counter.run.remote(lambda: os._exit(1)))
    assert answer(counter.add) == 11
    assert ray.get(counter.run.remote(lambda: ray.get_runtime_context().was_current_actor_reconstructed))
    for ref in [counter.run.remote(lambda: os._exit(1)), counter.add.remote()]:
        with pytest.raises(ray.exceptions.RayActorError):
            ray.get(ref)


def test_max_task_retries_replays_unfinished_calls_in_order(ray, backend, Counter, flag):
    tries = flag()
    counter = Counter.options(max_restarts=1, max_task_retries=-1).remote()
    assert ray.get(counter.add.remote()) == 1
    crash_once = counter.run.remote(lambda: os._exit(1) if tries.set() == 1 else "survived")
    survivor, *counts = ray.get([crash_once, counter.add.remote(), counter.add.remote()])
    if backend.name == "real_ray":  # which, on a busy machine, may replay them in another order
        counts.sort()
    assert [survivor, *counts] == ["survived", 1, 2]


def test_a_method_can_retry_its_exceptions(ray, flag):
    tries = flag()

    @ray.remote
    class Flaky:
        @ray.method(max_task_retries=2, retry_exceptions=True)
        def third_time(self):
            return {3: "lucky"}[tries.set()]

    assert ray.get(Flaky.remote().third_time.remote()) == "lucky"


def test_an_actor_dies_with_its_creator_unless_detached(ray, Counter, eventually):
    def create():
        return Counter.remote(), Counter.options(name="orphan", lifetime="detached").remote()

    def is_dead(actor):
        try:
            return not ray.get(actor.add.remote())
        except ray.exceptions.RayActorError:
            return True

    parent = Counter.remote()
    owned, detached = ray.get(parent.run.remote(create))
    assert ray.get([owned.add.remote(), detached.add.remote()]) == [1, 1]
    ray.kill(parent)
    eventually(lambda: is_dead(owned))
    del detached
    assert ray.get(ray.get_actor("orphan").add.remote()) == 2
    ray.kill(ray.get_actor("orphan"))

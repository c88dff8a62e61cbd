import asyncio
import signal

import pytest


@pytest.fixture
def assert_cancelled(ray):
    def check(ref):
        with pytest.raises(ray.exceptions.TaskCancelledError):
            ray.get(ref, timeout=60)

    return check


def test_a_task_that_waits_for_an_argument_can_be_cancelled(ray, backend, assert_cancelled):
    never = ray.remote(num_cpus=100)(lambda: None).remote()
    ref = ray.remote(lambda x: x).remote(never)
    ray.cancel(ref)
    assert_cancelled(ref)
    if backend.name != "real_ray":  # see the next test
        ray.cancel(never)


@pytest.mark.nbray_only  # Ray's driver sometimes aborts when the argument of a cancelled task arrives
def test_a_cancelled_task_does_not_run_when_its_argument_arrives(ray, flag, held, assert_cancelled):
    ran = flag()
    late, release = held()
    ref = ray.remote(lambda _: ran.set()).remote(late)
    ray.cancel(ref)
    assert_cancelled(ref)
    release()
    ray.get(late)
    assert ran.count == 0


def test_a_task_that_waits_for_a_cpu_never_runs(ray, flag, held, assert_cancelled):
    ran = flag()
    _, release = held(num_cpus=2)
    mark = ray.remote(lambda flag: flag.set())
    before, ref, after = mark.remote(flag()), mark.remote(ran), mark.remote(flag())
    ray.cancel(ref)
    assert_cancelled(ref)
    release()
    assert ray.get([before, after]) == [1, 1] and ran.count == 0


def test_a_running_task_gets_keyboard_interrupt_and_is_not_retried(ray, flag, assert_cancelled):
    started, never, interrupted = flag(), flag(), flag()

    @ray.remote(max_retries=3, retry_exceptions=True)
    def long():
        try:
            started.set()
            never.wait()
        except KeyboardInterrupt:
            interrupted.set()
            raise

    ref = long.remote()
    started.wait()
    ray.cancel(ref)
    assert_cancelled(ref)
    interrupted.wait()
    assert started.count == 1


def test_force_stops_a_task_that_ignores_interrupts(ray, flag):
    started, never = flag(), flag()

    @ray.remote
    def stubborn():
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        started.set()
        never.wait()

    ref = stubborn.remote()
    started.wait()
    ray.cancel(ref, force=True)
    with pytest.raises((ray.exceptions.TaskCancelledError, ray.exceptions.WorkerCrashedError)):
        ray.get(ref, timeout=30)
    assert started.count == 1


def test_cancelling_a_finished_task_changes_nothing(ray):
    ref = ray.remote(lambda: "done").remote()
    ray.get(ref)
    ray.cancel(ref)
    ray.cancel(ref, force=True)
    assert ray.get(ref) == "done"


def test_cancel_takes_only_refs(ray):
    with pytest.raises(TypeError):
        ray.cancel("task")


def test_cancellation_flows_to_dependent_tasks(ray, held, assert_cancelled):
    ref, _ = held()
    dependent = ray.remote(lambda x: x).remote(ref)
    ray.cancel(ref)
    assert_cancelled(dependent)


@pytest.mark.parametrize("recursive", [True, False])
def test_cancel_reaches_children_unless_told_not_to(ray, flag, assert_cancelled, recursive):
    started, release, interrupted, finished = flag(), flag(), flag(), flag()

    @ray.remote
    def child():
        try:
            started.set()
            release.wait()
        except KeyboardInterrupt:
            interrupted.set()
            raise
        finished.set()

    ref = ray.remote(lambda: ray.get(child.remote())).remote()
    started.wait()
    ray.cancel(ref) if recursive else ray.cancel(ref, recursive=False)
    assert_cancelled(ref)
    if recursive:
        interrupted.wait()
    else:
        release.set()
        finished.wait()


def test_a_queued_actor_call_can_be_cancelled_but_not_by_force(ray, backend, flag, assert_cancelled):
    started, release = flag(), flag()

    @ray.remote
    class Log:
        entries = ()

        def block(self):
            started.set()
            release.wait()

        def add(self, entry):
            self.entries += (entry,)
            return self.entries

    log = Log.remote()
    log.block.remote()
    started.wait()
    dropped, kept = log.add.remote("dropped"), log.add.remote("kept")
    with pytest.raises(ValueError):
        ray.cancel(dropped, force=True)
    ray.cancel(dropped)
    ray.wait([dropped], timeout=1)  # Ray reports it only when its turn comes
    release.set()
    assert_cancelled(dropped)
    if backend.name != "real_ray":  # there, the calls behind a cancelled one can stall
        assert ray.get(kept) == ("kept",)


def test_an_async_method_is_cancelled_at_its_await(ray, flag, assert_cancelled):
    started = flag()

    @ray.remote
    class Sleeper:
        woken = False

        async def sleep(self):
            try:
                started.set()
                await asyncio.sleep(600)
            except asyncio.CancelledError:
                self.woken = True
                raise

        async def was_woken(self):
            return self.woken

    sleeper = Sleeper.remote()
    ref = sleeper.sleep.remote()
    started.wait()
    ray.cancel(ref)
    assert_cancelled(ref)
    assert ray.get(sleeper.was_woken.remote())


@pytest.mark.nbray_only
def test_a_running_method_is_interrupted_and_the_actor_keeps_its_state(ray, flag, assert_cancelled):
    started, never = flag(), flag()

    @ray.remote
    class Trainer:
        steps = 0

        def train(self, catch):
            self.steps += 1
            try:
                started.set()
                never.wait()
            except KeyboardInterrupt:
                if not catch:
                    raise
            return self.steps

    trainer = Trainer.remote()
    first, second = trainer.train.remote(False), trainer.train.remote(True)
    started.wait()
    ray.cancel(first)
    assert_cancelled(first)
    started.wait(2)
    ray.cancel(second)
    assert ray.get(second) == 2

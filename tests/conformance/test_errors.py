import os
import sys
import threading

import pytest


def test_an_error_is_both_its_own_class_and_a_task_error(ray):
    @ray.remote
    def fragile():
        raise KeyError("missing")

    with pytest.raises(KeyError) as caught:
        ray.get(fragile.remote())
    error = caught.value
    assert isinstance(error, ray.exceptions.RayTaskError) and isinstance(error, ray.exceptions.RayError)
    assert type(error.cause) is KeyError and error.cause.args == ("missing",)
    assert "missing" in str(error)


def test_an_error_keeps_its_attributes(ray):
    class Refused(Exception):
        def __init__(self, code):
            super().__init__(code)
            self.code = code

    @ray.remote
    def ask():
        raise Refused(403)

    with pytest.raises(Refused) as caught:
        ray.get(ask.remote())
    assert caught.value.code == 403


def test_an_error_that_cannot_be_pickled_still_tells_its_message(ray):
    @ray.remote
    def fail():
        error = RuntimeError("holds a lock")
        error.lock = threading.Lock()
        raise error

    with pytest.raises(ray.exceptions.RayError, match="holds a lock"):
        ray.get(fail.remote())


def test_a_result_that_cannot_be_pickled_is_an_error(ray):
    with pytest.raises(TypeError):
        ray.get(ray.remote(lambda: threading.Lock()).remote())


def test_returning_an_exception_is_not_raising_it(ray):
    assert ray.get(ray.remote(lambda: ValueError("v")).remote()).args == ("v",)


def test_each_get_raises_again_and_a_list_raises_too(ray):
    failed = ray.remote(lambda: 1 / 0).remote()
    for refs in (failed, failed, [ray.put(1), failed]):
        with pytest.raises(ZeroDivisionError):
            ray.get(refs)


def test_an_error_flows_through_dependent_tasks_without_running_them(ray, flag):
    ran = flag()
    step = ray.remote(lambda _: ran.set())
    with pytest.raises(ZeroDivisionError):
        ray.get(step.remote(step.remote(ray.remote(lambda: 1 / 0).remote())))
    assert ran.count == 0


def test_a_task_can_catch_or_pass_on_its_childs_error(ray):
    child = ray.remote(lambda: 1 / 0)

    @ray.remote
    def parent(catch):
        try:
            return ray.get(child.remote())
        except ZeroDivisionError:
            if not catch:
                raise
            return "caught"

    assert ray.get(parent.remote(True)) == "caught"
    with pytest.raises(ZeroDivisionError):
        ray.get(parent.remote(False))


def test_an_error_fails_all_of_several_returns(ray):
    for ref in ray.remote(num_returns=2)(lambda: 1 / 0).remote():
        with pytest.raises(ZeroDivisionError):
            ray.get(ref)


def test_a_crash_is_retried_three_times_by_default(ray, flag):
    tries = flag()
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(lambda: tries.set() and os._exit(1)).remote())
    assert tries.count == 4


def test_a_retry_after_a_crash_can_succeed(ray, flag):
    tries = flag()
    ref = ray.remote(max_retries=1)(lambda x: os._exit(1) if tries.set() == 1 else x).remote(ray.put("second"))
    assert ray.get(ref) == "second"


def test_sys_exit_in_a_task_is_a_crash_that_reaches_dependent_tasks(ray, flag):
    tries = flag()
    crashed = ray.remote(max_retries=0)(lambda: tries.set() and sys.exit(1)).remote()
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(crashed)
    with pytest.raises(ray.exceptions.WorkerCrashedError):
        ray.get(ray.remote(lambda x: x).remote(crashed))
    assert tries.count == 1


@pytest.mark.parametrize(
    ("options", "runs"),
    [
        ({}, 1),
        ({"max_retries": 5}, 1),
        ({"retry_exceptions": True}, 4),
        ({"retry_exceptions": True, "max_retries": 1}, 2),
        ({"retry_exceptions": True, "max_retries": 0}, 1),
        ({"retry_exceptions": [LookupError], "max_retries": 2}, 3),
        ({"retry_exceptions": [OSError], "max_retries": 2}, 1),
    ],
    ids=str,
)
def test_exceptions_are_retried_only_when_asked(ray, flag, options, runs):
    tries = flag()
    with pytest.raises(KeyError):
        ray.get(ray.remote(lambda: {}[tries.set()]).options(**options).remote())
    assert tries.count == runs


def test_minus_one_retries_without_limit(ray, flag):
    tries = flag()
    flaky = ray.remote(max_retries=-1, retry_exceptions=True)(lambda: {8: "at last"}[tries.set()])
    assert ray.get(flaky.remote()) == "at last"


def test_the_exception_classes_are_related_as_in_ray(ray):
    errors = ray.exceptions
    assert issubclass(errors.ActorDiedError, errors.RayActorError)
    for name in (
        "RayTaskError",
        "RayActorError",
        "WorkerCrashedError",
        "TaskCancelledError",
        "GetTimeoutError",
        "ObjectLostError",
        "ObjectStoreFullError",
        "OutOfMemoryError",
        "RuntimeEnvSetupError",
    ):
        assert issubclass(getattr(errors, name), errors.RayError)

# Ray sends values into a generator, which `yield from` cannot pass on to a plain iterator.
# ruff: noqa: UP028
import asyncio
import os

import numpy as np
import pytest


def test_a_generator_task_yields_refs_in_order(ray):
    @ray.remote
    def sizes(*lengths):
        for length in lengths:
            yield np.ones(length)

    stream = sizes.remote(1, 200_000, 3)
    assert isinstance(stream, ray.ObjectRefGenerator)
    assert [ray.get(ref).sum() for ref in stream] == [1, 200_000, 3]
    assert next(stream, "ended") == "ended"
    assert list(sizes.remote()) == []


def test_items_arrive_while_the_task_runs_and_wait_sees_them(ray, flag, is_pending):
    release = flag()

    @ray.remote
    def two():
        yield "first"
        release.wait()
        yield "second"

    stream = two.remote()
    assert ray.wait([stream]) == ([stream], [])
    assert ray.get(next(stream)) == "first"
    assert is_pending(stream) and is_pending(stream.completed())
    release.set()
    assert ray.wait([stream]) == ([stream], [])
    assert ray.get(next(stream)) == "second"
    ray.get(stream.completed())
    assert list(stream) == []


def test_a_generator_runs_ahead_of_its_reader(ray, flag):
    ended = flag()

    @ray.remote
    def count():
        for item in range(50):
            yield item
        ended.set()

    stream = count.remote()
    ended.wait()
    assert ray.get(list(stream)) == list(range(50))


def test_a_generators_error_is_its_last_ref(ray):
    @ray.remote
    def breaks():
        yield 1
        raise KeyError("broke")

    first, last = breaks.remote()
    assert ray.get(first) == 1
    with pytest.raises(KeyError):
        ray.get(last)


def test_a_failed_argument_is_a_generators_only_ref(ray):
    @ray.remote
    def echo(value):
        yield value

    [only] = echo.remote(ray.remote(lambda: 1 / 0).remote())
    with pytest.raises(ZeroDivisionError):
        ray.get(only)


@pytest.mark.parametrize("crash", [False, True])
def test_a_retry_repeats_no_item(ray, flag, crash):
    tries, read = flag(), flag()

    @ray.remote(max_retries=1, retry_exceptions=True)
    def flaky():
        first_try = tries.set() == 1
        for item in (0, 1):
            yield item
        if first_try:
            read.wait()
            if crash:
                os._exit(1)
            raise OSError
        yield 2

    stream = flaky.remote()
    assert ray.get([next(stream), next(stream)]) == [0, 1]
    read.set()
    assert ray.get(list(stream)) == [2]


def test_items_can_be_arguments_and_outlive_the_generator(ray):
    @ray.remote
    def arrays():
        for item in (np.ones(100_000), np.ones(2)):
            yield item

    refs = list(arrays.remote())
    assert ray.get(ray.remote(lambda a, b: a.sum() + b.sum()).remote(*refs)) == 100_002


def test_a_task_can_read_a_generator_on_a_full_machine(ray):
    @ray.remote(num_cpus=2)
    def count():
        for item in range(4):
            yield item

    assert ray.get(ray.remote(num_cpus=2)(lambda: [ray.get(ref) for ref in count.remote()]).remote()) == [0, 1, 2, 3]


def test_a_generator_with_a_number_of_returns_fills_that_many_refs(ray):
    @ray.remote(num_returns=2)
    def pair():
        for item in "ab":
            yield item

    assert ray.get(pair.remote()) == ["a", "b"]


def test_a_generator_cannot_be_passed_to_a_task(ray):
    @ray.remote
    def count():
        yield 1

    with pytest.raises(TypeError):
        ray.remote(lambda stream: None).remote(count.remote())


def test_a_generator_can_be_read_with_async_for(ray):
    @ray.remote
    def count():
        for item in range(3):
            yield item

    async def main():
        return [await ref async for ref in count.remote()]

    assert asyncio.run(main()) == [0, 1, 2]


def test_plain_and_async_actor_methods_can_be_generators(ray):
    @ray.remote
    class Plain:
        def count(self, n):
            for item in range(n):
                yield item

    @ray.remote
    class Async:
        async def count(self, n):
            for i in range(n):
                yield i

    for actor in (Plain.remote(), Async.remote()):
        assert [ray.get(ref) for ref in actor.count.remote(3)] == [0, 1, 2]


def test_cancelling_a_generator_ends_it_with_the_error(ray, flag):
    never, waiting = flag(), flag()

    @ray.remote
    def endless():
        yield 1
        waiting.set()
        never.wait()

    stream = endless.remote()
    assert ray.get(next(stream)) == 1
    waiting.wait()
    ray.cancel(stream)
    with pytest.raises(ray.exceptions.TaskCancelledError):
        ray.get(next(stream))
    assert list(stream) == []

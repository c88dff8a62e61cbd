"""Shapes of work beyond single tasks, floods and chains. Each takes its size, and checks its result."""

import asyncio
import sys

from benchmarks import jobs
from benchmarks.systems import Dask, Nbray, RayApi, Unsupported
from benchmarks.timing import check
from benchmarks.workloads import sized


def _api(system):
    if not isinstance(system, RayApi):
        raise Unsupported
    return system.api


@sized("fan-in of 10,000 refs", 10_000)
def fan_in(system, size):
    if not isinstance(system, RayApi | Dask):
        raise Unsupported

    def run():
        parts = [system.submit(jobs.increment, number) for number in range(size)]
        check(system.get(system.submit(jobs.total, *parts)), size * (size + 1) // 2)

    return run


@sized("`wait` in a loop, 500 tasks", 500)
def wait_loop(system, size):
    if isinstance(system, Dask):
        from distributed import wait

        def split(pending):
            return wait(pending, return_when="FIRST_COMPLETED")
    else:
        split = _api(system).wait

    def run():
        pending, found = [system.submit(jobs.increment, number) for number in range(size)], 0
        while pending:
            ready, pending = split(pending)
            found += sum(map(system.get, ready))
        check(found, size * (size + 1) // 2)

    return run


@sized("nested tasks, 10 of 100", 10)
def nested(system, size):
    if isinstance(system, Dask):

        def parent():
            from distributed import worker_client

            with worker_client() as client:
                return sum(client.gather(client.map(jobs.increment, range(100), pure=False)))
    else:
        name = _api(system).__name__

        def parent():
            api = sys.modules[name]
            child = api.remote(jobs.increment)
            return sum(api.get([child.remote(number) for number in range(100)]))

    return lambda: check([system.get(handle) for handle in [system.submit(parent) for _ in range(size)]], [5050] * size)


def _calls(system, size, cls, **options):
    if isinstance(system, Dask) and not options:
        call = system.actor_method(cls, "one")
    else:
        call = _api(system).remote(cls).options(name=None, **options).remote()
        call = lambda actor=call: actor.one.remote()  # noqa: E731
    return lambda: check(sum(system.get_calls([call() for _ in range(size)])), size)


@sized("threaded actor, 1,000 calls", 1000)
def threaded_actor(system, size):
    class Threaded:
        def one(self):
            return 1

    return _calls(system, size, Threaded, max_concurrency=4)


@sized("async actor, 1,000 calls", 1000)
def async_actor(system, size):
    class Asynchronous:
        async def one(self):
            await asyncio.sleep(0)
            return 1

    return _calls(system, size, Asynchronous)


@sized("generator of 2,000 items", 2000)
def generator(system, size):
    api = _api(system)
    if api.__name__ == "ray" and api.util.client.ray.is_connected():
        raise Unsupported
    return lambda: check(sum(map(api.get, system.submit(jobs.numbers, size))), size * (size - 1) // 2)


@sized("listing 1,000 finished tasks", 1000)
def state_query(system, size):
    if not isinstance(system, Nbray):  # Ray's state API needs its dashboard
        raise Unsupported
    system.map(jobs.increment, range(size))
    return lambda: check(len(system.api.state.tasks(state="finished", limit=size)), size)

import importlib
import queue

import pytest


@pytest.fixture
def queues(ray):
    return importlib.import_module(f"{ray.__name__}.util.queue")


@pytest.fixture
def Doubler(ray):
    @ray.remote
    class Doubler:
        def double(self, n, release=None):
            if release:
                release.wait()
            return 2 * n

    return Doubler


def double(actor, n):
    return actor.double.remote(n)


def test_a_pool_maps_in_order_or_as_results_come(ray, Doubler, flag):
    assert importlib.import_module(f"{ray.__name__}.util.actor_pool").ActorPool is ray.util.ActorPool
    pool = ray.util.ActorPool([Doubler.remote(), Doubler.remote()])
    assert list(pool.map(double, range(6))) == [0, 2, 4, 6, 8, 10]
    assert sorted(pool.map_unordered(double, range(6))) == [0, 2, 4, 6, 8, 10]

    release = flag()
    pool.submit(lambda actor, n: actor.double.remote(n, release), 1)
    pool.submit(double, 2)
    assert pool.has_next() and not pool.has_free()
    with pytest.raises(TimeoutError):
        pool.get_next(timeout=0.05)
    assert pool.get_next_unordered() == 4
    release.set()
    assert pool.get_next_unordered() == 2
    assert not pool.has_next()
    with pytest.raises(StopIteration):
        pool.get_next()


def test_actors_can_leave_and_join_a_pool(ray, Doubler):
    pool = ray.util.ActorPool([Doubler.remote()])
    actor = pool.pop_idle()
    assert pool.pop_idle() is None and not pool.has_free()
    pool.submit(double, 4)
    pool.push(actor)
    assert pool.get_next() == 8
    with pytest.raises(ValueError):
        pool.push(actor)


def test_a_queue_is_first_in_first_out_and_bounded(queues):
    line = queues.Queue(maxsize=2)
    assert line.empty() and issubclass(queues.Empty, queue.Empty) and issubclass(queues.Full, queue.Full)
    for take in (line.get_nowait, lambda: line.get(timeout=0.01), lambda: line.get_nowait_batch(1)):
        with pytest.raises(queues.Empty):
            take()
    line.put("a")
    line.put_nowait_batch(["b"])
    assert line.full() and len(line) == line.size() == line.qsize() == 2
    for add in (line.put_nowait, lambda x: line.put(x, timeout=0.01), lambda x: line.put_nowait_batch([x])):
        with pytest.raises(queues.Full):
            add("c")
    with pytest.raises(ValueError):
        line.get(timeout=-1)
    assert [line.get(), *line.get_nowait_batch(1)] == ["a", "b"]
    line.shutdown()


def test_a_queue_joins_producers_and_consumers_in_tasks(ray, queues):
    line = queues.Queue(maxsize=1)
    consumer = ray.remote(lambda line: list(iter(line.get, None))).remote(line)
    ray.get(ray.remote(lambda line: [line.put(item) for item in (1, 2, 3, None)]).remote(line))
    assert ray.get(consumer) == [1, 2, 3]

import asyncio
import concurrent.futures
import gc
import pickle

import numpy as np
import pytest

LARGE = 300_000  # elements: well past the size that travels inside a message


@pytest.mark.parametrize("value", [None, 0, "", b"\x00" * LARGE, [1, (2, {"a": {3}})], ValueError], ids=type)
def test_get_returns_what_was_put(ray, value):
    assert ray.get(ray.put(value)) == value


def test_an_exception_that_was_put_is_returned_not_raised(ray):
    assert ray.get(ray.put(KeyError("k"))).args == ("k",)


@pytest.mark.parametrize("size", [10, LARGE])
def test_put_takes_a_snapshot(ray, size):
    array = np.zeros(size)
    ref = ray.put(array)
    array[:] = 1
    assert not ray.get(ref).any()


@pytest.mark.parametrize("size", [10, LARGE])
def test_an_argument_is_a_snapshot(ray, held, size):
    array = np.zeros(size)
    late, release = held()
    total = ray.remote(lambda array, _: array.sum()).remote(array, late)
    array[:] = 1
    release()
    assert ray.get(total) == 0


@pytest.mark.parametrize(
    "array",
    [
        np.arange(LARGE, dtype="f4").reshape(100, -1).T,
        np.arange(LARGE)[::3],
        np.arange(LARGE).reshape(100, -1)[::-1, ::2].T,
        np.arange(LARGE).astype(">M8[s]")[::2],
        np.arange(LARGE).astype("m8[ns]").reshape(100, -1).T,
        np.zeros((0, 3)),
        np.array([(1, "a")], dtype=[("n", "i2"), ("s", "U1")]),
    ],
    ids=["fortran", "strided", "reversed", "dates", "durations", "empty", "structured"],
)
def test_arrays_survive_a_round_trip_through_a_task(ray, array):
    np.testing.assert_array_equal(ray.get(ray.remote(lambda x: x).remote(array)), array, strict=True)


def test_aliases_and_cycles_inside_a_value_are_kept(ray):
    inner = [1]
    outer = [inner, inner]
    outer.append(outer)
    copy = ray.get(ray.put(outer))
    assert copy[0] is copy[1] and copy[2] is copy


def test_get_of_a_list_keeps_order_and_repeats(ray):
    a, b = ray.put("a"), ray.put("b")
    assert ray.get([b, a, b]) == ["b", "a", "b"]
    assert ray.get([]) == []


def test_get_takes_only_a_ref_or_a_list_of_refs(ray):
    with pytest.raises(ValueError):
        ray.get(1)
    with pytest.raises(ValueError):
        ray.get((ray.put(1),))
    with pytest.raises(TypeError):
        ray.get([ray.put(1), 1])


def test_put_refuses_a_ref(ray):
    with pytest.raises(TypeError):
        ray.put(ray.put(1))


def test_put_of_something_unpicklable_is_a_type_error(ray):
    with pytest.raises(TypeError):
        ray.put(i for i in range(3))


@pytest.mark.parametrize("timeout", [0, 0.05])
def test_get_times_out_and_the_task_goes_on(ray, held, timeout):
    ref, release = held("late")
    with pytest.raises(ray.exceptions.GetTimeoutError) as caught:
        ray.get(ref, timeout=timeout)
    assert isinstance(caught.value, TimeoutError) and isinstance(caught.value, ray.exceptions.RayError)
    release()
    assert ray.get(ref) == "late"
    assert ray.get(ref, timeout=0) == "late"


def test_wait_returns_one_ready_ref_by_default_and_keeps_the_order(ray, held):
    slow, _ = held()
    a, b, c = (ray.put(letter) for letter in "abc")
    [ready], rest = ray.wait([slow, c, b, a])
    assert ready != slow and rest == [ref for ref in (slow, c, b, a) if ref != ready]
    assert ray.wait([a, slow, c, b], num_returns=3) == ([a, c, b], [slow])


def test_wait_returns_what_is_ready_when_time_is_up(ray, held):
    slow, _ = held()
    done = ray.put(1)
    ray.get(done)
    assert ray.wait([slow, done], num_returns=2, timeout=0.05) == ([done], [slow])
    assert ray.wait([slow], timeout=0) == ([], [slow])


def test_polling_with_a_timeout_of_zero_sees_the_result_in_the_end(ray, eventually):
    ref = ray.remote(lambda: 1).remote()
    assert eventually(lambda: ray.wait([ref], timeout=0)[0]) == [ref]


def test_wait_counts_a_failure_as_ready(ray):
    failed = ray.remote(lambda: 1 / 0).remote()
    assert ray.wait([failed], fetch_local=False) == ([failed], [])
    with pytest.raises(ZeroDivisionError):
        ray.get(failed)


def test_wait_checks_its_arguments(ray):
    ref = ray.put(1)
    assert ray.wait([]) == ([], [])
    for refs in (ref, [1], (ref,)):
        with pytest.raises(TypeError):
            ray.wait(refs)
    for refs, options in [([ref, ref], {}), ([ref], {"num_returns": 2}), ([ref], {"num_returns": 0})]:
        with pytest.raises(ValueError):
            ray.wait(refs, **options)
    with pytest.raises(ValueError):
        ray.wait([ref], timeout=-1)


def test_wait_in_a_loop_yields_each_ref_once(ray):
    square = ray.remote(lambda n: n * n)
    pending, seen = [square.remote(n) for n in range(100)], []
    while pending:
        ready, pending = ray.wait(pending)
        seen += ray.get(ready)
    assert sorted(seen) == [n * n for n in range(100)]


def test_a_ref_that_travels_is_still_equal_and_hashes_the_same(ray):
    ref = ray.put(1)
    [back] = ray.get(ray.remote(lambda refs: refs).remote([ref]))
    assert isinstance(back, ray.ObjectRef)
    assert back == ref and {ref: "found"}[back] == "found" and back.hex() == ref.hex()
    assert back != ray.put(1)
    assert bytes.fromhex(ref.hex()) and ref.hex() in repr(ref)


@pytest.mark.parametrize("size", [1, LARGE])
def test_a_ref_inside_an_object_keeps_its_value_alive(ray, size):
    outer = ray.put({"inner": ray.put(np.ones(size))})
    gc.collect()
    inner = ray.get(outer)["inner"]
    del outer
    assert ray.get(ray.remote(lambda a: a.sum()).remote(inner)) == size


@pytest.mark.parametrize("size", [1, LARGE])
def test_an_argument_outlives_the_callers_ref(ray, held, size):
    late, release = held()
    total = ray.remote(lambda a, b, _: a.sum() + ray.get(b[0]).sum())
    ref = total.remote(ray.put(np.ones(size)), [ray.put(np.ones(size))], late)
    gc.collect()
    release()
    assert ray.get(ref) == 2 * size


@pytest.mark.parametrize("size", [1, LARGE])
def test_a_task_can_return_a_ref_that_it_put(ray, size):
    inner = ray.get(ray.remote(lambda: ray.put(np.ones(size))).remote())
    assert isinstance(inner, ray.ObjectRef)
    assert ray.get(inner).sum() == size
    assert ray.get(ray.remote(lambda a: a.sum()).remote(inner)) == size


def test_an_array_outlives_its_ref(ray):
    array = ray.get(ray.put(np.full(LARGE, 7)))
    for filler in range(5):
        ray.get(ray.put(np.full(LARGE, filler)))
    assert (array == 7).all()


@pytest.mark.nbray_only
def test_a_ref_pickled_by_hand_stays_valid(ray):
    pickled = pickle.dumps(ray.put("kept"))
    gc.collect()
    assert ray.get(pickle.loads(pickled)) == "kept"


def test_refs_can_be_awaited(ray):
    square, fail = ray.remote(lambda n: n * n), ray.remote(lambda: 1 / 0)

    async def main():
        with pytest.raises(ZeroDivisionError):
            await fail.remote()
        large = await ray.put(np.ones(LARGE))
        return large.sum(), await asyncio.gather(*(square.remote(n) for n in range(3)))

    assert asyncio.run(main()) == (LARGE, [0, 1, 4])


def test_awaiting_a_ref_leaves_the_event_loop_free(ray, held):
    ref, release = held("late")

    async def main():
        asyncio.get_running_loop().call_later(0.01, release)
        return await ref

    assert asyncio.run(main()) == "late"


def test_a_ref_gives_a_standard_future(ray, held):
    ref, release = held("late")
    future = ref.future()
    assert isinstance(future, concurrent.futures.Future) and not future.done()
    release()
    assert future.result(60) == "late"
    assert isinstance(ray.remote(lambda: 1 / 0).remote().future().exception(60), ZeroDivisionError)


def test_many_threads_can_submit_and_get_at_once(ray):
    square = ray.remote(lambda n: n * n)
    with concurrent.futures.ThreadPoolExecutor(8) as threads:
        assert list(threads.map(lambda n: ray.get(square.remote(n)), range(200))) == [n * n for n in range(200)]


@pytest.mark.nbray_only
@pytest.mark.parametrize("size", [10, LARGE])
def test_arrays_are_writable_and_writing_changes_only_that_copy(ray, size):
    @ray.remote
    def scribble(array):
        array += 1
        return array.sum()

    ref = ray.put(np.zeros(size))
    ray.get(ref)[:] = 5
    assert [ray.get(scribble.remote(ref)) for _ in range(3)] == [size] * 3
    assert not ray.get(ref).any()

import json
import os
import sys
import threading

import numpy as np
import pytest


def test_every_kind_of_parameter_is_passed(ray):
    @ray.remote
    def f(a, /, b, c=3, *rest, d, e=5, **more):
        return a, b, c, rest, d, e, more

    assert ray.get(f.remote(1, 2, d=4)) == (1, 2, 3, (), 4, 5, {})
    assert ray.get(f.remote(1, 2, 0, 9, d=4, name="n")) == (1, 2, 0, (9,), 4, 5, {"name": "n"})


def test_a_task_runs_in_another_process(ray):
    assert ray.get(ray.remote(lambda: os.getpid()).remote()) != os.getpid()


def test_a_remote_function_cannot_be_called_directly(ray):
    with pytest.raises(TypeError, match="remote"):
        ray.remote(lambda: 1)()


def test_only_functions_and_classes_can_be_remote(ray):
    with pytest.raises((TypeError, AssertionError)):
        ray.remote(42)


@pytest.mark.parametrize(("args", "kwargs"), [((), {}), ((1, 2, 3), {}), ((1,), {"c": 2}), ((1,), {"a": 1})])
def test_a_wrong_call_fails_at_submit(ray, args, kwargs):
    with pytest.raises(TypeError):
        ray.remote(lambda a, b=0: None).remote(*args, **kwargs)


def test_an_unpicklable_argument_or_closure_fails_at_submit(ray):
    lock = threading.Lock()
    with pytest.raises(TypeError):
        ray.remote(lambda x: x).remote(lock)
    with pytest.raises(TypeError):
        ray.remote(lambda: lock).remote()


def test_refs_as_arguments_are_replaced_by_values_but_nested_ones_are_not(ray):
    @ray.remote
    def look(plain, nested, *, keyword):
        return plain, keyword, isinstance(nested[0], ray.ObjectRef), ray.get(nested[0])

    ref = ray.put("v")
    assert ray.get(look.remote(ref, [ref], keyword=ref)) == ("v", "v", True, "v")


def test_a_nested_ref_does_not_hold_the_task_back(ray, held):
    late, _ = held()
    assert ray.get(ray.remote(lambda refs: len(refs)).remote([late])) == 1


def test_a_ref_in_a_closure_stays_alive(ray):
    def make():
        ref = ray.put(np.ones(200_000))
        return ray.remote(lambda: ray.get(ref).sum())

    task = make()
    assert ray.get([task.remote() for _ in range(3)]) == [200_000] * 3


def test_a_function_sees_a_later_change_to_what_it_uses_where_ray_keeps_the_first_value(ray, backend):
    box = [1]
    read = ray.remote(lambda: box[0])
    box[0] = 2
    assert ray.get(read.remote()) == 2
    box[0] = 3
    assert ray.get(read.remote()) == (2 if backend.name == "real_ray" else 3)


def test_a_redefined_function_runs_its_new_code(ray):
    for version in range(3):

        @ray.remote
        def f(version=version):
            return version

        assert ray.get(f.remote()) == version


def test_a_chain_and_a_fan_in_resolve(ray):
    add = ray.remote(lambda *numbers: sum(numbers))
    ref = ray.put(0)
    for _ in range(100):
        ref = add.remote(ref, 1)
    assert ray.get(add.remote(ref, *[add.remote(1) for _ in range(200)])) == 300


def test_a_large_result_feeds_the_next_task(ray):
    made = ray.remote(lambda: np.arange(1_000_000)).remote()
    assert ray.get(ray.remote(lambda a, b: int((a + b)[-1])).remote(made, made)) == 1_999_998


def test_a_task_runs_even_if_its_ref_is_dropped(ray, flag):
    ran = flag()
    ray.remote(lambda: ran.set()).remote()
    ran.wait()


def test_several_returns_are_separate_refs(ray):
    small, large, nothing = ray.remote(num_returns=3)(lambda: (1, np.ones(100_000), None)).remote()
    assert (ray.get(small), ray.get(large).sum(), ray.get(nothing)) == (1, 100_000, None)


def test_one_return_keeps_a_tuple_whole(ray):
    assert ray.get(ray.remote(num_returns=1)(lambda: (1, 2)).remote()) == (1, 2)


def test_no_returns_gives_none_and_still_runs(ray, flag):
    ran = flag()
    assert ray.remote(num_returns=0)(lambda: ran.set() and None).remote() is None
    ran.wait()


def test_the_wrong_number_of_returns_fails_every_ref(ray):
    for ref in ray.remote(num_returns=2)(lambda: (1, 2, 3)).remote():
        with pytest.raises(ValueError):
            ray.get(ref)


def test_options_apply_to_one_call_and_keep_the_rest(ray):
    @ray.remote(num_returns=2, resources={"licence": 1})
    def f():
        return "a", ray.get_runtime_context().get_assigned_resources()

    assert ray.get(f.options(num_returns=1, name="renamed").remote()) == ("a", {"CPU": 1, "licence": 1})
    assert ray.get(f.remote()[0]) == "a"


@pytest.mark.parametrize(
    "options",
    [
        {"num_cpu": 1},
        {"num_cpus": -1},
        {"num_cpus": "two"},
        {"num_returns": -1},
        {"max_retries": -2},
        {"max_restarts": 1},
        {"resources": {"CPU": 1}},
        {"resources": ["licence"]},
        {"retry_exceptions": [1]},
        {"scheduling_strategy": "SOMEWHERE"},
    ],
    ids=str,
)
def test_a_bad_option_is_refused(ray, options):
    with pytest.raises((ValueError, TypeError)):
        ray.remote(lambda: 1).options(**options).remote()
    with pytest.raises((ValueError, TypeError)):
        ray.remote(**options)(lambda: 1).remote()


@pytest.mark.nbray_only
@pytest.mark.parametrize("option", ["accelerator_type", "label_selector", "enable_task_events"])
def test_an_option_that_only_ray_has_is_refused_by_name(ray, option):
    with pytest.raises((ValueError, TypeError), match=option):
        ray.remote(lambda: 1).options(**{option: None})


@pytest.mark.parametrize("strategy", ["DEFAULT", "SPREAD"])
def test_the_named_scheduling_strategies_are_accepted(ray, strategy):
    assert ray.get(ray.remote(scheduling_strategy=strategy)(lambda: 1).remote()) == 1


def test_max_calls_gives_each_call_a_new_process(ray):
    pid = ray.remote(max_calls=1)(lambda: os.getpid())
    assert ray.get(pid.remote()) != ray.get(pid.remote())


def test_runtime_env_sets_variables_for_the_task_and_its_children_only(ray):
    read = ray.remote(lambda: os.environ.get("FLAVOUR"))
    both = ray.remote(lambda: (os.environ.get("FLAVOUR"), ray.get(read.remote())))
    assert ray.get(both.options(runtime_env={"env_vars": {"FLAVOUR": "mint"}}).remote()) == ("mint", "mint")
    assert ray.get([read.remote() for _ in range(4)]) == [None] * 4


def test_runtime_env_sets_variables_that_python_reads_only_as_it_starts(ray):
    randomized = ray.remote(lambda: sys.flags.hash_randomization)
    assert ray.get(randomized.options(runtime_env={"env_vars": {"PYTHONHASHSEED": "0"}}).remote()) == 0


def test_recursion_deeper_than_the_cpu_count_finishes(ray):
    @ray.remote
    def depth(n):
        return 1 + ray.get(depth.remote(n - 1)) if n else 0

    assert ray.get(depth.remote(3)) == 3


def test_a_task_blocked_in_wait_gives_back_its_cpus(ray):
    child = ray.remote(num_cpus=2)(lambda: "child")

    @ray.remote(num_cpus=2)
    def parent():
        ready, _ = ray.wait([child.remote()])
        return ray.get(ready)

    assert ray.get(parent.remote()) == ["child"]


def test_a_task_takes_its_cpus_again_after_get(ray, flag, eventually, is_pending):
    resumed, release = flag(), flag()
    quick = ray.remote(lambda: 1)

    @ray.remote(num_cpus=2)
    def parent():
        ray.get(quick.remote())
        resumed.set()
        release.wait()

    ref = parent.remote()
    resumed.wait()
    eventually(lambda: not ray.available_resources().get("CPU"))
    other = quick.remote()
    assert is_pending(other)
    release.set()
    assert ray.get([ref, other]) == [None, 1]


def test_a_task_can_hand_its_childrens_refs_to_its_caller(ray):
    square = ray.remote(lambda n: n * n)
    refs = ray.get(ray.remote(lambda: [square.remote(n) for n in range(4)]).remote())
    assert ray.get(refs) == [0, 1, 4, 9]


def test_the_runtime_context_says_where_code_runs(ray):
    @ray.remote
    def where():
        context = ray.get_runtime_context()
        ids = context.get_task_id(), context.get_job_id(), context.get_node_id(), context.get_worker_id()
        return *ids, context.get_actor_id(), context.namespace, ray.is_initialized()

    here = ray.get_runtime_context()
    task, job, node, worker, actor, namespace, initialized = ray.get(where.remote())
    assert isinstance(task, str) and task != ray.get(where.remote())[0]
    assert isinstance(worker, str) and worker != here.get_worker_id()
    assert node in [entry["NodeID"] for entry in ray.nodes()]
    assert (job, actor, namespace, initialized) == (here.get_job_id(), None, "conformance", True)
    assert (here.get_task_id(), here.get_actor_id(), here.namespace) == (None, None, "conformance")


def test_the_timeline_is_a_list_of_trace_events(ray, tmp_path):
    ray.get(ray.remote(lambda: 1).remote())
    ray.timeline(str(tmp_path / "trace.json"))
    assert isinstance(json.loads((tmp_path / "trace.json").read_text()), list)
    assert all({"ph", "pid", "name"} <= event.keys() for event in ray.timeline())


@pytest.mark.nbray_only
@pytest.mark.parametrize("holds_the_gil", [False, True])
def test_short_tasks_never_wait_behind_a_long_one_while_a_worker_is_idle(ray, tmp_path, holds_the_gil):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)

    @ray.remote
    def work(long):
        if long:
            import ctypes

            libc = (ctypes.PyDLL if holds_the_gil else ctypes.CDLL)(None)
            libc.close(libc.open(bytes(pipe), os.O_RDONLY))
        return long

    ray.get([work.remote(False) for _ in range(500)])  # teaches any batching that `work` is quick
    refs = [work.remote(n == 100) for n in range(300)]
    long = refs.pop(100)
    try:
        assert not any(ray.get(refs, timeout=60))
    finally:
        pipe.open("w").close()
    assert ray.get(long)

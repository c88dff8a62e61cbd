import os

import pytest


def test_the_cluster_reports_its_resources_and_nodes(ray):
    total = ray.cluster_resources()
    assert (total["CPU"], total["GPU"], total["licence"]) == (2, 2, 2)
    assert total["memory"] > 0 and total["object_store_memory"] > 0
    [node] = ray.nodes()
    assert node["Alive"] and node["Resources"]["CPU"] == 2
    assert all(isinstance(node[key], str) for key in ("NodeID", "NodeManagerAddress", "NodeManagerHostname"))


def test_a_running_task_shows_in_what_is_available(ray, held, eventually):
    held(num_cpus=0.5, resources={"licence": 2})
    eventually(lambda: ray.available_resources()["CPU"] == 1.5)
    assert "licence" not in ray.available_resources()
    assert ray.cluster_resources()["licence"] == 2


@pytest.mark.parametrize(
    ("options", "at_once"),
    [({}, 2), ({"num_cpus": 0.6}, 3), ({"num_cpus": 2}, 1), ({"num_cpus": 0, "resources": {"licence": 1}}, 2)],
    ids=str,
)
def test_resources_limit_how_many_tasks_run_at_once(ray, flag, is_pending, options, at_once):
    started, release = flag(), flag()
    task = ray.remote(lambda: started.set() and release.wait()).options(**options)
    refs = [task.remote() for _ in range(at_once + 1)]
    started.wait(at_once)
    assert is_pending(refs[-1]) and started.count == at_once
    release.set()
    ray.get(refs)


def test_memory_is_a_resource(ray, held, is_pending):
    most = int(ray.cluster_resources()["memory"] * 0.6)
    _, release = held(memory=most)
    second = ray.remote(memory=most)(lambda: "ran").remote()
    assert is_pending(second)
    release()
    assert ray.get(second) == "ran"


@pytest.mark.parametrize("options", [{"num_cpus": 100}, {"resources": {"unobtainium": 1}}], ids=str)
def test_a_task_that_cannot_fit_waits_and_holds_up_no_other(ray, is_pending, options):
    task = ray.remote(lambda: "ran")
    too_big = task.options(**options).remote()
    assert ray.get(task.remote()) == "ran"
    assert is_pending(too_big)
    ray.cancel(too_big)


def test_a_blocked_task_keeps_everything_but_its_cpus(ray, held, eventually):
    late, release = held()
    blocked = ray.remote(num_cpus=2, resources={"licence": 1})(lambda refs: ray.get(refs)).remote([late])
    eventually(lambda: {"CPU": 2, "licence": 1}.items() <= ray.available_resources().items())
    release()
    ray.get(blocked)


def test_an_actor_holds_no_cpu_unless_it_asks(ray, is_pending):
    @ray.remote
    class Idle:
        def ping(self):
            return "pong"

    whole_machine = ray.remote(num_cpus=2)(lambda: "ran")
    free = Idle.remote()
    ray.get(free.ping.remote())
    assert ray.get(whole_machine.remote()) == "ran"

    greedy = Idle.options(num_cpus=1).remote()
    ray.get(greedy.ping.remote())
    waiting = whole_machine.remote()
    assert is_pending(waiting)
    del greedy
    assert ray.get(waiting) == "ran"


def test_tasks_that_run_together_get_different_gpus(ray, flag):
    started = flag()

    @ray.remote(num_gpus=1)
    def look():
        started.set()
        started.wait(2)
        return [str(gpu) for gpu in ray.get_gpu_ids()], os.environ["CUDA_VISIBLE_DEVICES"]

    assert sorted(ray.get([look.remote(), look.remote()])) == [(["0"], "0"), (["1"], "1")]


def test_fractions_of_a_gpu_share_one(ray, flag):
    started = flag()

    @ray.remote(num_gpus=0.5)
    def look():
        started.set()
        started.wait(2)
        return os.environ["CUDA_VISIBLE_DEVICES"]

    first, second = ray.get([look.remote(), look.remote()])
    assert first == second and first in ("0", "1")


def test_more_than_one_gpu_must_be_whole(ray):
    with pytest.raises(ValueError):
        ray.remote(num_gpus=1.5)(lambda: 1).remote()


def test_an_actor_keeps_its_gpus_and_a_plain_task_has_none(ray):
    @ray.remote(num_gpus=2)
    class Model:
        def devices(self):
            return os.environ["CUDA_VISIBLE_DEVICES"]

    assert sorted(ray.get(Model.remote().devices.remote()).split(",")) == ["0", "1"]
    assert ray.get(ray.remote(lambda: ray.get_gpu_ids()).remote()) == []


def test_gpus_are_not_hidden_from_a_task_that_asks_for_none(ray):
    visible = ray.remote(lambda: os.environ.get("CUDA_VISIBLE_DEVICES"))
    assert ray.get(visible.options(num_gpus=1).remote()) in ("0", "1")
    assert ray.get([visible.remote() for _ in range(4)]) == [os.environ.get("CUDA_VISIBLE_DEVICES")] * 4


@pytest.mark.nbray_only
def test_blas_threads_are_capped_to_a_tasks_cpus(ray):
    @ray.remote
    def threads():
        import numpy  # noqa: F401
        from threadpoolctl import threadpool_info

        return max(pool["num_threads"] for pool in threadpool_info())

    for cpus, expected in [(1, 1), (2, min(2, os.cpu_count())), (0.5, 1)]:
        assert ray.get(threads.options(num_cpus=cpus).remote()) == expected

import importlib

import pytest


@pytest.fixture
def reserve(ray):
    groups = []

    def reserve(*bundles, **options):
        groups.append(ray.util.placement_group(list(bundles), **options))
        return groups[-1]

    yield reserve
    for group in groups:
        ray.util.remove_placement_group(group)


@pytest.fixture
def inside(ray):
    """The options that put a task or an actor in a group."""
    strategies = importlib.import_module(f"{ray.__name__}.util.scheduling_strategies")
    return lambda *args, **kwargs: {"scheduling_strategy": strategies.PlacementGroupSchedulingStrategy(*args, **kwargs)}


def test_placement_group_is_a_function_and_a_module(ray):
    module = importlib.import_module(f"{ray.__name__}.util.placement_group")
    assert module.placement_group is ray.util.placement_group
    assert module.remove_placement_group is ray.util.remove_placement_group


def test_a_group_reserves_its_bundles_until_removed(ray, reserve, inside, is_pending):
    group = reserve({"CPU": 1}, {"CPU": 1, "licence": 1}, name="pair")
    assert ray.get(group.ready()).id == group.id and group.wait(30)
    assert (group.bundle_count, group.bundle_specs) == (2, [{"CPU": 1}, {"CPU": 1, "licence": 1}])
    row = ray.util.placement_group_table(group)
    assert (row["state"], row["name"], row["strategy"]) == ("CREATED", "pair", "PACK")
    assert row["bundles"] == dict(enumerate(group.bundle_specs))
    assert row["placement_group_id"] in ray.util.placement_group_table()

    task = ray.remote(lambda: "ran")
    outside = task.remote()
    assert ray.get(task.options(**inside(group), resources={"licence": 1}).remote()) == "ran"
    assert is_pending(outside)
    ray.util.remove_placement_group(group)
    assert ray.get(outside) == "ran"
    assert ray.util.placement_group_table(group)["state"] == "REMOVED"


def test_a_group_takes_all_its_bundles_or_none(ray, reserve, inside, held):
    _, release = held(num_cpus=1)
    group = reserve({"CPU": 1}, {"CPU": 1})
    task = ray.remote(lambda: "ran")
    queued = task.options(**inside(group)).remote()
    assert not group.wait(0.2)
    assert ray.util.placement_group_table(group)["state"] == "PENDING"
    assert ray.get(task.remote()) == "ran"
    release()
    assert ray.get(queued) == "ran"


def test_strict_spread_cannot_be_met_on_one_node(reserve):
    assert not reserve({"CPU": 1}, {"CPU": 1}, strategy="STRICT_SPREAD").wait(0.2)
    assert reserve({"CPU": 1}, {"CPU": 1}, strategy="STRICT_PACK").wait(30)


def test_a_bundle_limits_what_runs_in_it(ray, reserve, inside, held, is_pending):
    group = reserve({"CPU": 1}, {"CPU": 1})
    _, release = held(num_cpus=1, **inside(group, 0))
    task = ray.remote(lambda: "ran")
    behind = task.options(**inside(group, placement_group_bundle_index=0)).remote()
    assert ray.get(task.options(**inside(group, 1)).remote()) == "ran"
    assert is_pending(behind)
    release()
    assert ray.get(behind) == "ran"


def test_what_can_never_fit_a_group_is_refused(ray, reserve, inside):
    group = reserve({"CPU": 1})
    task = ray.remote(lambda: 1)
    with pytest.raises(ValueError):
        task.options(**inside(group), num_cpus=2).remote()
    with pytest.raises(ValueError):
        task.options(**inside(group, 1)).remote()


@pytest.mark.parametrize(("bundles", "options"), [([], {}), ([{}], {}), ([{"CPU": 1}], {"strategy": "NEAR"})], ids=str)
def test_a_malformed_group_is_refused(ray, bundles, options):
    with pytest.raises(ValueError):
        ray.util.placement_group(bundles, **options)


@pytest.mark.parametrize("capture", [False, True])
def test_children_join_the_group_only_when_captured(ray, reserve, inside, capture):
    def group_id():
        group = ray.util.get_current_placement_group()
        return group and group.id

    child = ray.remote(lambda: group_id())
    parent = ray.remote(lambda: (group_id(), ray.get(child.remote())))
    group = reserve({"CPU": 1})
    ref = parent.options(**inside(group, placement_group_capture_child_tasks=capture)).remote()
    assert ray.get(ref) == (group.id, group.id if capture else None)
    assert group_id() is None


def test_removing_a_group_kills_its_actors(ray, reserve, inside, flag):
    started, never = flag(), flag()

    @ray.remote(num_cpus=1)
    class Tenant:
        def stay(self):
            started.set()
            never.wait()

    group = reserve({"CPU": 1})
    tenant = Tenant.options(**inside(group)).remote()
    ref = tenant.stay.remote()
    started.wait()
    ray.util.remove_placement_group(group)
    with pytest.raises(ray.exceptions.RayActorError):
        ray.get(ref, timeout=30)


@pytest.mark.nbray_only  # in Ray they wait for ever
def test_removing_a_group_fails_the_tasks_that_wait_for_it(ray, reserve, inside, is_pending):
    group = reserve({"CPU": 100})
    ref = ray.remote(lambda: 1).options(**inside(group)).remote()
    assert is_pending(ref)
    ray.util.remove_placement_group(group)
    with pytest.raises(ray.exceptions.RayError) as caught:
        ray.get(ref, timeout=30)
    assert not isinstance(caught.value, ray.exceptions.GetTimeoutError)

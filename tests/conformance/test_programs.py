"""What one program sees of another on the same server."""

import pytest


def test_is_initialized_follows_init_and_shutdown(other_program):
    printed = other_program("""
        print(ray.is_initialized())
        ray.shutdown()
        print(ray.is_initialized())
    """)
    assert printed.split() == ["True", "False"]


def test_a_programs_tasks_and_groups_end_with_it(ray, other_program, flag):
    started = flag()
    other_program(f"""
        import os, time
        ray.util.placement_group([{{"licence": 2}}]).wait(30)
        ref = ray.remote(num_cpus=2)(lambda: (open({started.path!r}, "w").close(), time.sleep(600))).remote()
        while not os.path.exists({started.path!r}):
            time.sleep(0.01)
    """)
    assert ray.get(ray.remote(num_cpus=2, resources={"licence": 2})(lambda: "free").remote(), timeout=60) == "free"


@pytest.mark.nbray_only
def test_init_twice_with_the_same_arguments_is_harmless(backend, other_program):
    printed = other_program(f"""
        ref = ray.put("kept")
        ray.init({backend.address!r}, namespace="conformance", log_to_driver=False)
        print(ray.get(ref))
    """)
    assert printed == "kept"

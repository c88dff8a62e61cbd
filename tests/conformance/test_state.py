"""`nbray.state`, `timeline` and `profile`."""

import os
import time
import uuid

import numpy as np
import pytest

pytestmark = pytest.mark.nbray_only


@pytest.fixture
def name():
    return f"task-{uuid.uuid4().hex[:8]}"


def test_a_task_has_its_parent_arguments_results_and_times(ray, name):
    inner = ray.remote(lambda x, boxed: (x, 2)).options(name=name, num_returns=2)

    @ray.remote
    def outer():
        given, boxed = ray.put(1), ray.put(2)
        results = inner.remote(given, [boxed])
        ray.get(results)
        return (given.hex(), boxed.hex()), tuple(ref.hex() for ref in results)

    parent = outer.remote()
    arguments, results = ray.get(parent)
    (row,) = ray.state.tasks(name=name)
    assert (row.state, row.parent, row.arguments, row.results) == ("finished", parent.hex(), arguments, results)
    assert row.submitted <= row.started <= row.loaded <= row.returned <= row.ended
    assert [found.name for found in ray.state.tasks(parent=parent)] == [name]
    assert ray.state.workers(id=row.worker)[0].pid != os.getpid()


def test_each_wait_and_failure_has_its_reason(ray, held, name, eventually):
    blocker, release = held(name="blocker", num_cpus=2)
    task = ray.remote(lambda *_: 1 / 0).options(name=name)
    dependent, queued, cancelled = task.remote(blocker), task.remote(), task.remote()
    ray.cancel(cancelled)
    ray.wait([cancelled])
    eventually(lambda: ray.state.tasks(id=blocker, state="running"))
    reasons = {row.id: row.reason for row in ray.state.tasks(name=name, state="waiting")}
    assert reasons.keys() == {dependent.hex(), queued.hex()}
    assert "blocker()" in reasons[dependent.hex()] and "1 CPU" in reasons[queued.hex()]
    release()
    for ref in (dependent, queued):
        with pytest.raises(ZeroDivisionError):
            ray.get(ref)
    assert all(row.message.endswith("division by zero") for row in ray.state.errors(name=name))
    (totals,) = ray.state.functions(name=name)
    assert (totals.waiting, totals.running, totals.finished, totals.failed, totals.cancelled) == (0, 0, 0, 2, 1)


def test_an_object_has_its_maker_place_and_holders(ray, held, name, eventually):
    large, small = ray.remote(np.zeros).options(name=name).remote(100_000), ray.put("text")
    box = ray.put([large])
    ray.wait([large])
    user, release = held([large])
    (row,) = ray.state.objects(id=large)
    assert (row.type, row.where, row.maker, row.task) == ("ndarray", "memory", name, large.hex())
    assert 800_000 < row.size < 801_000 and row.node in [node.id for node in ray.state.nodes(state="alive")]
    assert {"the client", "1 task", "1 other object"} <= set(row.held_by)
    assert [(row.type, row.where, row.maker) for row in ray.state.objects(id=small)] == [("str", "inline", "put")]
    release()
    id = large.hex()
    del large, box, user
    eventually(lambda: not ray.state.objects(id=id))


def test_a_worker_shows_its_task_log_stack_and_death(ray, flag, name, eventually):
    @ray.remote
    class Busy:
        def spin_here(self, started):
            print("<b>to the log</b>")
            self.data = b"x" * 200_000_000
            started.set()
            while True:
                pass

    started, actor = flag(), Busy.options(name=name).remote()
    call = actor.spin_here.remote(started)
    started.wait()
    (described,) = ray.state.actors(name=name)
    assert (described.class_name, described.state, described.restarts) == ("Busy", "alive", 0)
    worker = eventually(lambda: [row for row in ray.state.workers(id=described.worker) if row.cpu_percent > 5])[0]
    assert (worker.state, worker.task, worker.task_name) == ("running", call.hex(), "Busy.spin_here")
    assert worker.memory > 200_000_000
    assert "in spin_here" in ray.state.stack(worker.id) and "in spin_here" in ray.state.debug_dump()
    assert "<b>to the log</b>" in ray.state.logs(worker.id)
    os.kill(worker.pid, 9)
    with pytest.raises(ray.exceptions.ActorDiedError):
        ray.get(call)
    assert "SIGKILL" in eventually(lambda: ray.state.workers(id=worker.id, state="dead"))[0].exit_cause
    assert "<b>to the log</b>" in ray.state.logs(worker.id)
    assert ray.state.actors(name=name)[0].state == "dead"


def test_the_other_tables_list_what_there_is(ray, name):
    group = ray.util.placement_group([{"licence": 1}], name=name)
    ray.get(group.ready())
    assert [(row.state, row.bundles) for row in ray.state.placement_groups(name=name)] == [
        ("created", [{"licence": 1}])
    ]
    ray.util.remove_placement_group(group)
    assert ray.state.nodes()[0].total["licence"] == 2
    assert [row.id for row in ray.state.sessions(own=True)] == [ray.get_runtime_context().get_job_id()]


def test_tables_page_convert_and_show_users_text_as_text(ray, name):
    name += "<img src=x onerror=alert(1)>\x1b[2J"
    refs = [ray.remote(abs).options(name=name).remote(index) for index in range(5)]
    ray.get(refs)
    pages = [ray.state.tasks(name=name, limit=2, offset=offset) for offset in (0, 2, 4)]
    assert [page.more for page in pages] == [True, True, False]
    assert sorted(row.id for page in pages for row in page) == sorted(ref.hex() for ref in refs)
    assert pages[0].to_pandas()["state"].tolist() == ["finished"] * 2
    assert "<img" not in pages[0]._repr_html_() and "&lt;img" in pages[0]._repr_html_()
    assert "\x1b" not in repr(pages[0]) and "finished" in repr(pages[0])
    assert repr(ray.state.tasks(name="no such task")).startswith("0 rows.")
    with pytest.raises(TypeError, match="no field 'status'"):
        ray.state.tasks(status="failed")
    with pytest.raises(ValueError, match="one of waiting, running"):
        ray.state.tasks(state="FAILED")


def test_a_filter_by_variable_comes_before_paging(ray, monkeypatch):
    refs = [ray.put(index) for index in range(5)]
    monkeypatch.setattr("nbray.state.queries.LIMIT", 2)
    monkeypatch.setattr("__main__.wanted", refs[2], raising=False)
    found = ray.state.objects(variable="wanted", limit=1)
    assert ([row.id for row in found], found.more) == ([refs[2].hex()], False)


def test_the_timeline_has_phases_spans_and_arrows_within_a_range(ray, name):
    @ray.remote
    def work(array):
        with ray.profile("inner span"):
            return array + 1

    ray.get(work.options(name="earlier").remote(0))
    since = time.time()
    with ray.profile("outer span"):
        ray.get(work.options(name=name).remote(np.zeros(100_000)))
    events = ray.timeline(since=since)
    slices = {event["name"]: event for event in events if event["ph"] == "X"}
    assert slices.keys() == {
        name,
        f"submit {name}",
        "fetch arguments",
        "run",
        "store results",
        "inner span",
        "outer span",
    }
    inner, run = slices["inner span"], slices["run"]
    assert (
        inner["tid"] == run["tid"]
        and run["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= run["ts"] + run["dur"] + 1
    )
    assert sorted(event["ph"] for event in events if event["name"] == name) == ["X", "b", "e", "f", "s"]
    assert name not in {event["name"] for event in ray.timeline(until=since)}

"""Each way in which a process can die ends in the right value or an error that names the cause."""

import ctypes
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time

import psutil
import pytest

import nbray
from nbray.exceptions import ActorDiedError, OutOfMemoryError, WorkerCrashedError
from tests.kernels import Kernel
from tests.servers import is_running, wait_until


def ways_to_die():
    def segfault():
        ctypes.string_at(0)

    def abort():
        ctypes.PyDLL(None).dprintf(2, b"assertion failed in C\n")
        os.abort()

    return {
        "segfault": (segfault, ["SIGSEGV", "in segfault", "last words"]),
        "abort": (abort, ["SIGABRT", "assertion failed in C"]),
        "os._exit": (lambda: os._exit(3), ["exited with code 3", "last words"]),
        "sys.exit": (lambda: sys.exit(4), ["exited with code 4"]),
        "kill -9": (lambda: os.kill(os.getpid(), signal.SIGKILL), ["SIGKILL", "last words"]),
    }


@pytest.mark.parametrize("way", ways_to_die())
def test_a_death_costs_one_task_or_actor_and_the_error_gives_its_cause(connect, way):
    connect()
    die, phrases = ways_to_die()[way]

    def doomed(*_):
        print("last words", file=sys.stderr)
        die()

    bystander = nbray.remote(lambda: bytes(1_000_000)).remote()
    nbray.wait([bystander])
    actor = nbray.remote(type("Doomed", (), {"run": doomed})).remote()
    for call, kind in [(nbray.remote(doomed).options(max_retries=1), WorkerCrashedError), (actor.run, ActorDiedError)]:
        with pytest.raises(kind) as caught:
            nbray.get(call.remote())
        assert [phrase for phrase in phrases if phrase not in str(caught.value)] == []
        assert "nbray/worker" not in str(caught.value)
    assert nbray.get(bystander) == bytes(1_000_000)
    assert phrases[0] in nbray.state.workers(state="dead")[0].exit_cause


def test_a_crash_among_short_tasks_costs_only_that_task(private):
    private()
    task = nbray.remote(max_retries=0)(lambda index: os._exit(1) if index == 2500 else index)
    refs = [task.remote(index) for index in range(5000)]
    with pytest.raises(WorkerCrashedError):
        nbray.get(refs.pop(2500))
    assert nbray.get(refs) == [index for index in range(5000) if index != 2500]


def test_a_workers_children_die_with_it(private):
    private()

    @nbray.remote
    class Parent:
        def start(self):
            return [subprocess.Popen(["sleep", "600"], process_group=group).pid for group in (None, 0)]

    parent = Parent.remote()
    children = nbray.get(parent.start.remote())
    assert all(map(is_running, children))
    nbray.kill(parent)
    wait_until(lambda: not any(map(is_running, children)))


def test_idle_workers_beyond_the_cpu_count_are_retired(private):
    private()

    @nbray.remote
    def descend(depth):
        return [os.getpid(), *(nbray.get(descend.remote(depth - 1)) if depth else [])]

    pids = nbray.get(descend.remote(5))
    assert len(set(pids)) == 6
    wait_until(lambda: sum(map(is_running, pids)) == 2)


def test_a_worker_that_cannot_start_gives_an_error_and_not_a_loop(private, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        textwrap.dedent(f"""
        import os, sys
        if "nbray.worker" in sys.orig_argv and not os.path.exists({str(tmp_path / "mended")!r}):
            with open({str(tmp_path / "starts")!r}, "a") as file: file.write(".")
            print("libfoo is missing", file=sys.stderr)
            os._exit(7)
        """)
    )
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]))
    private()
    with pytest.raises(WorkerCrashedError, match=r"(?s)No worker can start.*code 7.*libfoo is missing"):
        nbray.get(nbray.remote(lambda: 1).remote())
    with pytest.raises(ActorDiedError, match="libfoo is missing"):
        nbray.get(nbray.remote(type("A", (), {})).remote().__ray_ready__.remote())
    assert len((tmp_path / "starts").read_text()) < 10
    (tmp_path / "mended").touch()
    assert nbray.get(nbray.remote(lambda: 1).remote()) == 1


def test_when_the_server_is_killed_every_waiting_call_says_so_and_nothing_is_left(private, scratch):
    private(object_store_memory="5MB")
    spilled = nbray.put(bytes(20_000_000))
    server, worker = nbray.get(nbray.remote(lambda: (os.getppid(), os.getpid())).remote())
    stuck = nbray.remote(lambda: sum(range(10**13))).remote()  # holds the GIL
    future = stuck.future()
    family = [child.pid for child in psutil.Process(server).children(recursive=True)]
    assert worker in family and os.listdir(scratch)
    threading.Timer(0.2, os.kill, [server, signal.SIGKILL]).start()
    for call in (lambda: nbray.get(stuck), future.result, lambda: nbray.get(spilled), nbray.nodes):
        with pytest.raises(ConnectionError, match="has died"):
            call()
    wait_until(lambda: not any(map(is_running, family)) and not os.listdir(scratch), timeout=5)
    private()
    assert nbray.get(nbray.remote(lambda: 1).remote()) == 1


def test_after_kill_9_of_the_kernel_no_process_or_file_is_left_within_5_seconds(scratch):
    with Kernel() as kernel:
        kernel.check("%load_ext nbray\nimport nbray, os, time\nnbray.init(num_cpus=2, object_store_memory='5MB')")
        kernel.check(
            "spilled = nbray.put(bytes(20_000_000))\nstuck = nbray.remote(lambda: sum(range(10**13))).remote()"
        )
        kernel.check("%%remote\nimport subprocess\n_ = subprocess.Popen(['sleep', '600'])")
        family = [child.pid for child in psutil.Process(kernel.pid).children(recursive=True)]
        assert len(family) >= 5 and list(scratch.glob("nbray-*/*"))
        os.kill(kernel.pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_running, family)) and not list(scratch.glob("nbray-*")), timeout=5)


def hog():
    def fill(megabytes=4000, hold=0.0):
        kept = []
        for _ in range(megabytes // 10):
            kept.append(b"x" * 10_000_000)
            time.sleep(0.004)
        time.sleep(hold)
        return len(kept) * 10

    return fill


def test_a_memory_hog_is_stopped_with_the_figures_and_an_innocent_task_goes_on(connect, tmp_path):
    connect(memory_limit="400MB")

    @nbray.remote(max_retries=0)
    def innocent():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return "unharmed"

    guilty = nbray.remote(hog()).options(max_retries=1).remote()
    younger = innocent.remote()
    figures = r"(?s)fill\(\) failed on the last of 2 tries.*it used \d+ MB.*memory_limit of 400 MB.*memory=.*in fill"
    with pytest.raises(OutOfMemoryError, match=figures):
        nbray.get(guilty)
    (tmp_path / "go").touch()
    assert nbray.get(younger) == "unharmed"


def test_tasks_that_do_not_fit_together_all_finish(private):
    private(memory_limit="500MB")
    fill = nbray.remote(hog()).options(max_retries=1)
    assert nbray.get([fill.remote(300, hold=0.3) for _ in range(4)]) == [300] * 4


def test_a_growing_task_is_stopped_before_a_large_actor(private):
    private(memory_limit="600MB")

    @nbray.remote
    class Cache:
        def __init__(self):
            self.data = b"x" * 350_000_000

        def size(self):
            return len(self.data)

    cache = Cache.remote()
    nbray.get(cache.size.remote())
    with pytest.raises(OutOfMemoryError):
        nbray.get(nbray.remote(hog()).options(max_retries=0).remote())
    assert nbray.get(cache.size.remote()) == 350_000_000


def test_an_actor_that_fills_the_memory_dies_of_it(private):
    private(memory_limit="300MB")
    fill = hog()
    actor = nbray.remote(type("Hog", (), {"fill": lambda self: fill()})).remote()
    with pytest.raises(OutOfMemoryError, match="memory_limit of 300 MB") as caught:
        nbray.get(actor.fill.remote())
    assert isinstance(caught.value, ActorDiedError)


def test_a_tasks_child_process_counts_as_its_memory(private):
    private(memory_limit="300MB")
    child = [sys.executable, "-c", "import time; data = b'x' * 600_000_000; time.sleep(100)"]
    with pytest.raises(OutOfMemoryError):
        nbray.get(nbray.remote(subprocess.run).options(max_retries=0).remote(child))

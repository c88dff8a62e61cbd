"""Programs that are easy to write and hard to serve."""

import asyncio
import io
import multiprocessing
import os
import subprocess
import sys
import textwrap
import threading
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import nbray
from nbray.exceptions import RayTaskError, TaskCancelledError, WorkerCrashedError
from tests.servers import wait_until


@pytest.fixture(scope="module", autouse=True)
def server():
    nbray.shutdown()
    with nbray.init("local", num_cpus=2):
        yield psutil.Process(nbray.get(nbray.remote(os.getppid).remote()))


def run_script(source):
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(source)], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr
    return done


def test_a_returned_generator_is_an_error_unless_it_is_streamed():
    def numbers():
        yield from range(3)

    returning = nbray.remote(lambda: numbers())
    with pytest.raises(TypeError, match="returned a generator"):
        nbray.get(returning.remote())
    assert nbray.get(list(returning.options(num_returns="streaming").remote())) == [0, 1, 2]
    with pytest.raises(ValueError, match="returned more values"):
        nbray.get(nbray.remote(numbers).options(num_returns=1).remote())


def test_a_long_error_with_many_dependents_and_a_task_with_much_inline_input():
    long = nbray.remote(lambda: exec("raise ValueError('x' * 400_000)")).remote()
    dependents = [nbray.remote(abs).remote(long) for _ in range(1000)]
    with pytest.raises(ValueError) as caught:
        nbray.get(dependents[-1])
    assert len(str(caught.value)) == 400_000
    with pytest.raises(ValueError):
        nbray.get(dependents)
    small = nbray.put(bytes(60_000))
    assert nbray.get(nbray.remote(lambda *parts: sum(map(len, parts))).remote(*[small] * 5000)) == 300_000_000


def test_queued_calls_of_an_actor_share_their_argument(server, tmp_path):
    @nbray.remote
    class Slow:
        def size(self, value):
            while not (tmp_path / "go").exists():
                time.sleep(0.01)
            return len(value)

    actor, shared, before = Slow.remote(), nbray.put(bytes(60_000)), server.memory_info().rss
    nbray.get(actor.__ray_ready__.remote())
    calls = [actor.size.remote(shared) for _ in range(5000)]
    assert nbray.state.actors(class_name="Slow")[0].calls_waiting == 4999
    assert server.memory_info().rss - before < 100_000_000
    (tmp_path / "go").touch()
    assert nbray.get(calls) == [60_000] * 5000


def test_tasks_that_each_ask_for_their_own_memory_all_run():
    task = nbray.remote(abs)
    assert nbray.get([task.options(memory=1000 + n).remote(n) for n in range(5000)]) == list(range(5000))


def test_awaiting_gives_back_the_cpu_and_never_takes_an_error_for_a_value():
    leaf = nbray.remote(lambda items: next(iter(items)))

    @nbray.remote(num_cpus=2)
    def parent(items):
        async def main():
            return await leaf.remote(items)

        return asyncio.run(main())

    assert nbray.get(parent.remote([7])) == 7
    with pytest.raises(RayTaskError, match="StopIteration"):
        nbray.get(parent.remote([]))


def test_callbacks_of_futures_may_wait_for_other_futures():
    results, slow = [], nbray.remote(time.sleep).remote(0.1)
    for _ in range(8):
        slow.future().add_done_callback(lambda _: results.append(nbray.remote(abs).remote(-1).future().result()))
    wait_until(lambda: results == [1] * 8)


@pytest.mark.parametrize("how", ["os.system", "SIGINT ignored"])
def test_a_cancel_is_not_lost(how, tmp_path):
    @nbray.remote(max_calls=1)
    def stubborn():
        if how == "os.system":
            os.system(f"touch {tmp_path}/started; sleep 600")
        else:
            __import__("signal").signal(2, __import__("signal").SIG_IGN)
            (tmp_path / "started").touch()
        time.sleep(600)

    ref = stubborn.remote()
    wait_until((tmp_path / "started").exists)
    nbray.cancel(ref)
    with pytest.raises(TaskCancelledError):
        nbray.get(ref)


def test_the_message_of_sys_exit_is_in_the_error():
    with pytest.raises(WorkerCrashedError, match="the config file is missing"):
        nbray.get(nbray.remote(max_retries=0)(lambda: sys.exit("the config file is missing")).remote())


def test_an_actor_class_has_its_constants_and_static_methods():
    @nbray.remote
    class Counter:
        LIMIT = 3

        @staticmethod
        def double(number):
            return 2 * number

        def top(self):
            return Counter.double(Counter.LIMIT)

    assert (Counter.LIMIT, nbray.get(Counter.remote().top.remote())) == (3, 6)


@pytest.mark.parametrize("size", [10, 1_000_000])
def test_a_read_only_array_arrives_writable_and_the_original_is_unchanged(size):
    for array in (pd.Series(np.zeros(size)).to_numpy(), np.frombuffer(bytes(8 * size))):
        copy = nbray.get(nbray.put(array))
        copy[0] = 1
        assert not array.flags.writeable and array[0] == 0


def test_a_flood_of_prints_waits_for_a_slow_reader():
    done = run_script("""
        import io, os, sys, time, psutil, nbray

        class Slow(io.StringIO):
            def write(self, text):
                time.sleep(len(text) / 5e6)

        server = psutil.Process(nbray.get(nbray.remote(os.getppid).remote()))
        sys.stdout = Slow()
        before = server.memory_info().rss
        flood = nbray.remote(lambda: [print("x" * 100_000) for _ in range(100_000)] and None).remote()
        nbray.wait([flood], timeout=1)
        print(server.memory_info().rss - before, file=sys.stderr)
        nbray.cancel(flood)
        nbray.wait([flood])
    """)
    assert int(done.stderr) < 20_000_000


def test_a_signal_handler_can_shut_down_at_every_point_of_a_submit():
    run_script("""
        import contextlib, itertools, sys, nbray
        task = nbray.remote(abs)

        def handle(frame, event, _):
            if event in ("call", "c_return") and next(passed) == point:
                nbray.shutdown()

        for point in range(60):
            nbray.init(num_cpus=1)
            refs, passed = [task.remote(1), task.remote(1)], itertools.count()
            with contextlib.suppress(OSError):
                sys.setprofile(handle)
                task.remote(1)
            sys.setprofile(None)
            nbray.shutdown()
            if next(passed) <= point:
                break
        assert point > 20
    """)


def test_a_finalizer_that_runs_at_exit_starts_no_server():
    run_script("""
        import nbray

        class Closer:
            def __del__(self, put=nbray.put):
                put(1)

        cycle = Closer()
        cycle.itself = cycle
        nbray.put(1)
    """)


def test_finalizers_and_signal_handlers_that_use_nbray_never_hang():
    run_script("""
        import os, signal, sys, nbray
        task = nbray.remote(abs)
        expected = ["cannot wait"]

        def check(unraisable):
            if not any(text in str(unraisable.exc_value) for text in expected):
                sys.__unraisablehook__(unraisable)
                os._exit(2)

        sys.unraisablehook = check

        class Closer:
            def __del__(self):
                nbray.get(task.remote(1))

        for number in range(5000):
            cycle = Closer()
            cycle.itself = cycle
            assert nbray.get(task.remote(number)) == number

        def stop(*_):
            expected.append("closed by nbray.shutdown()")  # the last finalizers may be waiting on another thread
            nbray.shutdown()
            os._exit(0)

        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        while True:
            task.remote(1)
    """)


def test_a_thread_that_outlives_the_main_one_still_gets_its_futures():
    done = run_script("""
        import threading, nbray
        ref = nbray.remote(abs).remote(-5)
        threading.Thread(target=lambda: (threading.main_thread().join(), print(ref.future().result()))).start()
    """)
    assert done.stdout == "5\n"


def test_each_task_starts_in_the_callers_directory_whatever_an_earlier_one_did(tmp_path, monkeypatch):
    where = nbray.remote(lambda: os.getcwd())
    nbray.get([nbray.remote(lambda: (os.chdir("/"), time.sleep(0.05))).remote() for _ in range(2)])
    assert nbray.get([where.remote(), where.remote()]) == [os.getcwd()] * 2
    monkeypatch.chdir(tmp_path)
    assert nbray.get(where.remote()) == str(tmp_path)


def test_prints_arrive_after_a_task_has_wrapped_stdout(capsys):
    @nbray.remote(max_calls=1)
    def rewrap():
        for _ in range(2):
            sys.stdout = io.TextIOWrapper(sys.stdout.buffer, encoding="utf-8")
        print("still here")

    nbray.get(rewrap.remote())
    assert capsys.readouterr().out == "still here\n"


def test_an_actor_with_a_thread_of_its_own_gives_its_resources_to_the_next():
    @nbray.remote(num_cpus=2)
    class Keeper:
        def __init__(self):
            threading.Thread(target=time.sleep, args=(600,)).start()

    for _ in range(2):
        keeper = Keeper.remote()
        assert nbray.get(keeper.__ray_ready__.remote(), timeout=20)


def test_the_children_of_a_crashed_task_are_cancelled():
    child = nbray.remote(num_cpus=0, name="orphan")(lambda: time.sleep(600))
    with pytest.raises(WorkerCrashedError):
        nbray.get(nbray.remote(max_retries=1)(lambda: (child.remote(), os._exit(1))).remote())
    wait_until(lambda: [row.state for row in nbray.state.tasks(name="orphan")] == ["cancelled"] * 2)


def test_cancel_reaches_a_threaded_call_that_waits_for_a_task():
    waiter = nbray.remote(max_concurrency=2)(type("Waiter", (), {"wait": lambda _, refs: nbray.get(refs)})).remote()
    slow = nbray.remote(time.sleep).remote(600)
    call = waiter.wait.remote([slow])
    wait_until(lambda: any("in <lambda>" in nbray.state.stack(worker) for worker in nbray.state.workers(task=call)))
    nbray.cancel(call)
    with pytest.raises(TaskCancelledError):
        nbray.get(call, timeout=20)
    nbray.cancel(slow)


def test_a_forked_child_of_a_task_is_told_why_it_cannot_use_nbray():
    @nbray.remote
    def fork(refs):
        said, task = multiprocessing.SimpleQueue(), nbray.remote(abs)

        def child():
            for use in (lambda: nbray.get(refs), lambda: task.remote(1)):
                try:
                    said.put(str(use()))
                except Exception as error:
                    said.put(str(error))

        multiprocessing.get_context("fork").Process(target=child).start()
        return said.get(), said.get()

    assert all("before forking" in text for text in nbray.get(fork.remote([nbray.put(1)])))


def test_map_sees_each_item_of_a_generator_that_refills_one_buffer():
    def refilling(buffer):
        for buffer[0] in range(300):
            yield buffer

    assert nbray.map(lambda buffer: buffer[0], refilling([None])) == list(range(300))


def test_a_question_waits_for_a_release_that_is_under_way():
    run_script("""
        import threading, nbray
        from nbray.api.connection import connected
        holds, began, ended = connected().holds, threading.Event(), []

        def release():
            began.set()
            while holds._dead.empty() and not ended:  # until the question has queued behind it
                pass
            ended.append("release")

        holds.after(set(), release)
        began.wait()
        nbray.cluster_resources()
        ended.append("question")
        assert ended[0] == "release"
    """)

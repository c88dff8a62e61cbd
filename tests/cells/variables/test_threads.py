"""Threads that go on after their cell, on either side. Files decide when a thread takes its next step."""

import pytest

from tests.servers import wait_until

on_either_side = pytest.mark.parametrize("sides", [("", "%%remote\n"), ("%%remote\n", "")], ids=["local", "remote"])

STEPS = """
import concurrent.futures as futures, pathlib, queue, threading, time
folder = pathlib.Path({folder!r})
def reach(name):
    (folder / name).touch()
def await_(name):
    deadline = time.monotonic() + 60
    while not (folder / name).exists():
        assert time.monotonic() < deadline, name
        time.sleep(0.005)
"""
COUNTER = """
def count():
    global total
    for step in range(3):
        await_(f"go{step}")
        log.append(step * scale)
        total += 1
        reach(f"done{step}")
threading.Thread(target=count).start()
"""


@pytest.fixture
def notebook(kernel, tmp_path):
    kernel.check(STEPS.format(folder=str(tmp_path)))
    kernel.step = lambda n: (tmp_path / f"go{n}").touch() or wait_until((tmp_path / f"done{n}").exists)
    return kernel


@pytest.mark.parametrize("reader", ["", "%%remote\n", "%%remote --on other\n"], ids=["local", "remote", "other"])
def test_a_shells_thread_keeps_its_variables_and_every_cell_sees_its_work(notebook, reader):
    notebook.check("log, total, scale = [], 0, 1")
    notebook.check("%%remote" + COUNTER)
    notebook.check("%%remote\nunrelated = 1")
    notebook.step(0)
    assert notebook.check(reader + "log, total") == "([0], 1)"
    notebook.check(reader + "scale = 10; total += 100; log.append('cell')")
    notebook.step(1)
    notebook.check("%%remote\nunrelated = 2")
    notebook.step(2)
    assert notebook.check(reader + "log, total") == "([0, 'cell', 10, 20], 103)"
    assert notebook.check("log, total") == "([0, 'cell', 10, 20], 103)"


def test_the_copies_of_a_sweep_see_a_threads_work(notebook):
    notebook.check("log, total, scale = [], 0, 1")
    notebook.check("%%remote" + COUNTER)
    for step in range(3):
        notebook.step(step)
    notebook.check("%%remote --each n=[1] --into seen\nlog[n], total")
    assert notebook.check("seen") == "[(1, 3)]"


def test_a_thread_that_was_given_its_object_and_a_pools_waiting_calls_keep_theirs(notebook):
    notebook.check("seen, scale = {}, 3")
    notebook.check(
        "%%remote\n"
        "def first(into): await_('go0'); into['first'] = 1\n"
        "def second(n): seen['second'] = n * scale; reach('done0')\n"
        "pool = futures.ThreadPoolExecutor(1)\n"
        "pool.submit(first, seen); pool.submit(second, 2); pool.shutdown(wait=False)"
    )
    notebook.check("%%remote\nunrelated = 1")
    notebook.step(0)
    assert notebook.check("seen") == "{'first': 1, 'second': 6}"


def test_an_asyncio_task_keeps_its_variables_through_cells_that_do_not_read_them(notebook):
    notebook.check("import asyncio\nticks, step = [], 2")
    notebook.check(
        "%%remote\nasync def tick():\n"
        "    while not (folder / 'go').exists(): await asyncio.sleep(0.001)\n"
        "    ticks.append(step); reach('done')\n"
        "task = asyncio.create_task(tick())"
    )
    notebook.check("step = 3")
    notebook.check("%%remote\nreach('go')\nawait asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()});")
    assert notebook.check("ticks") == "[3]"


def test_a_local_cell_reads_the_queue_that_a_shells_thread_fills(notebook):
    notebook.check(
        "%%remote\nitems = queue.Queue(1)\n"
        "def fill():\n    for n in [*range(5), None]: items.put(n)\n"
        "threading.Thread(target=fill).start()"
    )
    assert notebook.check("list(iter(items.get, None))") == "[0, 1, 2, 3, 4]"


@on_either_side
def test_an_object_that_a_thread_and_a_cell_change_at_once_is_kept_in_both_versions(notebook, sides):
    notebook.check("log, other = ['old'], []")
    notebook.check(
        sides[0] + "def add(): await_('go'); log.append('thread'); other.append(1); reach('done')\n"
        "threading.Thread(target=add).start()"
    )
    result = notebook.run(sides[1] + "log.append('cell'); len(other); reach('go'); await_('done')")
    told = result.text + result.status
    assert "both changed `log`" in told
    assert "`other`" not in told
    assert notebook.check("log, log_from_thread, other") == "(['old', 'cell'], ['old', 'thread'], [1])"


def test_a_cell_is_told_that_a_job_keeps_it_from_a_thread(notebook):
    notebook.check("log, total, scale = [], 0, 1")
    notebook.check("%%remote" + COUNTER)
    notebook.check("%%remote --bg\nawait_('end')")
    notebook.step(0)
    assert "`%nbray wait`" in notebook.run("scale = 10").status
    notebook.check("reach('end')\n%nbray wait")
    notebook.step(1)
    notebook.step(2)
    assert notebook.check("log, total") == "([0, 10, 20], 3)"


WAITING = """
order = []
for future in futures.as_completed(calls):
    order.append(calls[future])
    reach(f"turn{len(order)}")
    if len(order) == 2:
        print(len(futures.wait(calls, timeout=0.01).not_done))
        reach("last")
done, rest = futures.wait([pool.submit(await_, "after"), pool.submit(int, "x")], return_when="FIRST_EXCEPTION")
reach("after")
print(order, [type(future.exception()).__name__ for future in done], len(futures.wait(rest).done))
pool.shutdown()
"""


@on_either_side
def test_the_other_sides_futures_are_waited_for_together(notebook, sides):
    notebook.check(
        sides[0] + "pool = futures.ThreadPoolExecutor(3)\nreach('now')\n"
        "calls = {pool.submit(await_, name): name for name in ['last', 'turn1', 'now']}"
    )
    assert notebook.check(sides[1] + WAITING) == "1\n['now', 'turn1', 'last'] ['ValueError'] 1"


GROWING = """
table, stop = dict.fromkeys(range(300_000), 0), False
def grow():
    while not stop:
        table[len(table)] = 0
        time.sleep(0.001)
thread = threading.Thread(target=grow)
thread.start()
"""


@on_either_side
def test_a_dictionary_that_a_thread_keeps_changing_travels_as_itself(notebook, sides):
    notebook.check(sides[0] + GROWING)
    assert notebook.check(sides[1] + "type(table) is dict") == "True"
    notebook.check(sides[0] + "stop = True; thread.join(); size = len(table)")
    assert notebook.check(sides[1] + "len(table) == size") == "True"


WRITING = """
import numpy as np
counts, total, stop = np.zeros(2_000_000), 0, False
def write():
    global total
    while not stop:
        counts[0] += 1
        total += 1
        time.sleep(0.0005)
thread = threading.Thread(target=write)
thread.start()
"""


@on_either_side
def test_reading_an_array_that_a_thread_keeps_writing_loses_no_write(notebook, sides):
    notebook.check(sides[0] + WRITING)
    for _ in range(4):
        notebook.check(sides[1] + "counts[0]")
    assert notebook.check(sides[0] + "stop = True; thread.join(); bool(counts[0] == total)") == "True"
    assert notebook.check(sides[1] + "bool(counts[0] == total)") == "True"
    assert notebook.check("'counts_from_thread' in globals()") == "False"


@pytest.mark.parametrize("wait", ["futures.wait([call])", "call.result()", "pool.shutdown()"])
def test_a_cell_that_has_waited_for_a_shells_future_sees_its_work(notebook, wait):
    notebook.check(
        "%%remote\nresults, pool = [], futures.ThreadPoolExecutor(1)\n"
        "def work(): await_('go'); results.append(1); reach('done')\ncall = pool.submit(work)"
    )
    assert notebook.check(f"reach('go'); await_('done'); {wait}; results") == "[1]"
    notebook.check("pool.shutdown()")

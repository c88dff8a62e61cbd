import asyncio
import concurrent.futures
import os
import threading
import time

import pytest

import nbray
from nbray.exceptions import TaskCancelledError
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("server")


def test_calls_run_elsewhere_and_shutdown_waits_for_them():
    with nbray.Executor() as executor:
        futures = [executor.submit(int, "11", base=base) for base in range(2, 37)]
        pid = executor.submit(os.getpid)
    assert all(future.done() for future in futures)
    assert [future.result() for future in futures] == list(range(3, 38))
    assert pid.result() != os.getpid()
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


@pytest.mark.parametrize("chunksize", [1, 7])
def test_map_keeps_the_order(chunksize):
    with nbray.Executor() as executor:
        assert list(executor.map(pow, range(30), [2] * 30, chunksize=chunksize)) == [x * x for x in range(30)]


def test_errors_are_set_on_the_future():
    with nbray.Executor() as executor:
        assert isinstance(executor.submit(int, "x").exception(), ValueError)
        assert "Cannot send" in str(executor.submit(id, threading.Lock()).exception())
        assert executor.submit(abs, -1).result() == 1


def test_a_call_can_be_cancelled_until_it_is_sent(tmp_path):
    def held():
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return "done"

    executor = nbray.Executor(max_workers=1)
    running, cancelled, dropped = executor.submit(held), *[executor.submit((tmp_path / n).touch) for n in "ab"]
    assert running.running() and not running.cancel()
    assert cancelled.cancel()
    executor.shutdown(wait=False, cancel_futures=True)
    (tmp_path / "go").touch()
    assert not concurrent.futures.wait([running, cancelled, dropped], timeout=60).not_done
    assert running.result() == "done"
    assert dropped.cancelled()
    assert os.listdir(tmp_path) == ["go"]


def test_an_interrupt_in_the_block_stops_the_running_calls(tmp_path):
    with pytest.raises(KeyboardInterrupt), nbray.Executor() as executor:
        future = executor.submit(lambda: ((tmp_path / "began").touch(), time.sleep(600)))
        wait_until((tmp_path / "began").exists)
        raise KeyboardInterrupt
    assert isinstance(future.exception(), TaskCancelledError)


def test_an_executor_works_in_a_task_that_holds_every_cpu():
    @nbray.remote(num_cpus=2)
    def parent():
        with nbray.Executor() as executor:
            return list(executor.map(abs, [-1, -2]))

    assert nbray.get(parent.remote()) == [1, 2]


def test_a_task_that_waits_for_futures_by_itself_gives_back_its_cpus(server):
    @nbray.remote(num_cpus=2)
    def parent():
        with nbray.Executor() as executor:
            return [future.result() for future in concurrent.futures.as_completed([executor.submit(abs, -1)])]

    if server == "on_ray":
        pytest.skip("Ray takes a CPU back only inside its own calls")
    assert nbray.get(parent.remote(), timeout=60) == [1]


def test_asyncio_runs_calls_in_it():
    async def main(executor):
        loop = asyncio.get_running_loop()
        return await asyncio.gather(*[loop.run_in_executor(executor, pow, 2, n) for n in range(5)])

    with nbray.Executor() as executor:
        assert asyncio.run(main(executor)) == [1, 2, 4, 8, 16]


def test_dask_computes_on_it():
    import dask
    import dask.array

    total = (dask.array.arange(10_000, chunks=1000) ** 2).sum()
    with nbray.Executor() as executor:
        value, pid = dask.compute(total, dask.delayed(os.getpid)(), scheduler=executor)
    assert value == sum(x * x for x in range(10_000))
    assert pid != os.getpid()

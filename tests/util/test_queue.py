import asyncio

import pytest

import nbray
from nbray.util.queue import Queue
from tests.servers import wait_until

pytestmark = pytest.mark.usefixtures("server")


@pytest.mark.parametrize("has_taken", [False, True])
def test_a_get_that_is_abandoned_loses_no_item(has_taken):
    async def abandon():
        getting = asyncio.create_task(line.get_async())
        await asyncio.sleep(0)
        if has_taken:  # without letting the loop run, so that it does not receive the item
            line.put("first")
            wait_until(line.empty)
            line.put("second")
        getting.cancel()
        await asyncio.wait([getting])
        assert getting.cancelled()

    line = Queue()
    asyncio.run(abandon())
    if not has_taken:
        line.put_nowait_batch(["first", "second"])
    assert [line.get(timeout=30), line.get(timeout=30)] == ["first", "second"]
    nbray.kill(line.actor)

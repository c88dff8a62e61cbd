"""The figures that docs/servers.md gives. They are timed, so they want an idle machine. See them with -s."""

import statistics
import threading
import time

import pytest

import nbray
from tests.kernels import Kernel
from tests.network.proxy import Proxy
from tests.network.work import echo, noise
from tests.servers import wait_until

pytestmark = pytest.mark.slow

DELAY = 0.05


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


@pytest.mark.parametrize("outage", ["refuse", "go_silent"])
def test_an_outage_is_noticed_within_15_s_and_work_resumes_within_3_s(proxy, outage):
    notices = nbray.api.connection.connected().link.notices
    nbray.get(echo.remote(0))
    getattr(proxy, outage)()
    task = echo.remote(1)
    noticed = seconds(lambda: wait_until(lambda: notices.down_since))
    wait_until(lambda: time.monotonic() - notices.down_since > 12.1)
    proxy.restore()
    resumed = seconds(lambda: nbray.get(task))
    print(f"noticed after {noticed:.1f} s, resumed after {resumed:.2f} s")
    assert noticed < 15
    assert resumed < 3


def test_a_small_task_takes_under_20_ms_during_an_upload(server):
    nbray.init(server.url, token=server.token)
    value, trips = noise(1_500_000_000), []
    nbray.get(echo.remote(0))
    uploader = threading.Thread(target=nbray.put, args=(value,))
    uploader.start()
    while uploader.is_alive():
        trips.append(seconds(lambda: nbray.get(echo.remote(1))) * 1000)
    high = statistics.quantiles(trips, n=100)[-1]
    print(f"{len(trips)} round trips: median {statistics.median(trips):.1f} ms, 99% {high:.1f}, most {max(trips):.1f}")
    assert high < 20


def test_delay_limits_neither_a_flood_nor_a_transfer(server):
    speeds = {}
    for delay in (1e-6, DELAY):
        with Proxy(server.port, delay=delay) as proxy, nbray.init(proxy.url, token=server.token):
            nbray.get([echo.remote(0), echo.remote(noise(100_000))])
            flood = min(seconds(lambda: nbray.get([echo.remote(n) for n in range(1000)])) for _ in range(3))
            value, refs = noise(1_000_000_000), []
            up = seconds(lambda: refs.append(nbray.put(value)))  # noqa: B023
            speeds[delay] = 1000 / up, 1000 / seconds(lambda: nbray.get(refs))  # noqa: B023
            print(f"delay {delay:g} s: 1,000 tasks in {flood:.3f} s; MB/s up and down: {speeds[delay]}")
    assert flood < 0.5
    assert speeds[DELAY][0] > 0.6 * speeds[1e-6][0]


def test_a_cell_with_small_variables_takes_one_round_trip(server):
    with Proxy(server.port, delay=DELAY) as proxy, Kernel(env=server.env | {"NBRAY_ADDRESS": proxy.url}) as kernel:
        kernel.check("%load_ext nbray\nitems = []")
        kernel.check("%%remote\npass")
        times = []
        for number in range(10):
            kernel.check(f"x = {number}")
            times.append(seconds(lambda: kernel.check("%%remote\ny = x + 1\nitems.append(y)\nprint(y)")))
        print(f"a cell takes {statistics.median(times) * 1000:.0f} ms")
        assert statistics.median(times) < 2 * DELAY

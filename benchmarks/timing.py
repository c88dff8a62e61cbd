"""Ways to time one round of work, and to check its result."""

import time
from statistics import median

ROUND = 0.4
"""Seconds. A round does as much work as fills this, so that fast and slow systems both reach a steady state."""


def check(result, expected):
    if result != expected:
        raise AssertionError(f"expected {expected!r:.200}, got {result!r:.200}")


def timed(action, *args):
    """The seconds that the call took, and its result."""
    start = time.perf_counter()
    result = action(*args)
    return time.perf_counter() - start, result


def latency(step):
    """The median milliseconds of `step(i)`, for i = 0, 1, 2, ..."""
    times, end = [], time.perf_counter() + ROUND
    while time.perf_counter() < end or len(times) < 5:
        times.append(timed(step, len(times))[0])
    return median(times) * 1000


def rates(batch):
    """For each round, how many items a second `batch(count)` handles."""
    count = 100
    while (seconds := timed(batch, count)[0]) < ROUND / 2:
        count *= 3
    count = max(100, int(count * ROUND / seconds))
    while True:
        yield count / timed(batch, count)[0]

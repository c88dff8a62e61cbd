"""What the workers run. It imports nothing at first, so that it adds nothing to a system's start or memory."""

import os
import time

PAGE = 512
"""Elements of 8 bytes in a page of memory."""


def increment(number):
    return number + 1


def pid_after(seconds):
    time.sleep(seconds)
    return os.getpid()


def touch(array):
    """Reads every page, so that a system that maps memory lazily pays for it."""
    return int(array[::PAGE].sum())


def make_array(start, length):
    """No two chunks are equal, so a system that skips repeated content gains nothing."""
    import numpy

    return numpy.arange(start, start + length)


class Counter:
    def __init__(self):
        self.count = 0

    def add(self):
        self.count += 1
        return self.count


def total(*numbers):
    return sum(numbers)


def numbers(count):
    for number in range(count):  # noqa: UP028 (Ray sends values into a generator, which a range refuses)
        yield number


def summary(value):
    """Something that depends on every page of the value's data, and is cheap beside moving it."""
    if isinstance(value, bytes):
        return sum(value[:: PAGE * 8])
    if isinstance(value, list):
        return len(value), value[-1]
    if hasattr(value, "estimators_"):
        return float(value.predict([[0.5] * 4])[0])
    if hasattr(value, "columns"):
        return len(value), str(value["text"][len(value) - 1]), touch(value["number"].to_numpy())
    return float(value[..., ::PAGE].max()), float(value[::PAGE].max())


def look_and_return(value):
    return summary(value), value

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

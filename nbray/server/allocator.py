"""Keeps a long-lived server's memory in step with its work. Only glibc has these calls, and only glibc needs them."""

import ctypes
from contextlib import suppress

_M_ARENA_MAX = -8
_libc = ctypes.CDLL(None)


def use_one_heap() -> None:
    """Before gRPC starts its threads, each of which would get a heap that `trim` cannot shorten."""
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)


def trim() -> None:
    """Gives free memory back to the system."""
    with suppress(AttributeError):
        _libc.malloc_trim(0)

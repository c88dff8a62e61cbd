"""`nbray.as_completed`."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, TypeVar

from nbray import api
from nbray.api.connection import connected
from nbray.api.inbox import Inbox
from nbray.exceptions import GetTimeoutError

T = TypeVar("T")


def as_completed(refs: Iterable[api.ObjectRef[T]], timeout: float | None = None) -> Iterator[api.ObjectRef[T]]:
    """Yields each ref once, as it finishes, well or not. It fetches no value.

        for ref in nbray.as_completed(refs):
            print(nbray.get(ref))

    Raises GetTimeoutError if some are unfinished `timeout` seconds after this call.
    """
    unique = list(dict.fromkeys(refs))
    for ref in unique:
        if not isinstance(ref, api.ObjectRef):
            raise TypeError(f"as_completed takes ObjectRefs, and was given {type(ref).__name__}.")
    deadline = None if timeout is None else time.monotonic() + timeout
    ready, pending = api.wait(unique, num_returns=len(unique), timeout=0)
    # A loop over `wait` would take time in the square of their number.
    finished = Inbox(connected())
    for ref in ready:
        finished.put(ref)
    for ref in pending:
        ref.client.when_ready(ref.slot, partial(finished.put, ref))
    return _drain(finished, len(unique), deadline)


def _drain(finished: Inbox, count: int, deadline: float | None) -> Iterator[Any]:
    for left in range(count, 0, -1):
        try:
            ref = finished.get(None if deadline is None else max(0, deadline - time.monotonic()))
        except IndexError:
            raise GetTimeoutError(f"{left:,} of {count:,} refs are not finished in time. The work goes on.") from None
        yield ref

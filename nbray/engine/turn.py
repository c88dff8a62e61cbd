"""Work that is put off until the messages at hand have all been handled."""

import asyncio
from collections.abc import Callable


class Turn:
    """Inside `with turn:`, deferred callbacks run when the block ends; outside, on the loop's next round.

    This is what batches messages without a timer: everything that one read causes leaves in one write for each peer.
    """

    def __init__(self) -> None:
        self._deferred: dict[Callable[[], None], None] = {}
        self._open = False

    def defer(self, callback: Callable[[], None]) -> None:
        """Runs the callback once, however often it is deferred meanwhile."""
        if not self._open and not self._deferred:
            asyncio.get_running_loop().call_soon(self.__exit__)
        self._deferred[callback] = None

    def __enter__(self) -> None:
        self._open = True

    def __exit__(self, *_: object) -> None:
        self._open = True
        try:
            while self._deferred:
                callback = next(iter(self._deferred))
                del self._deferred[callback]
                callback()
        finally:
            self._open = False
            if self._deferred:
                asyncio.get_running_loop().call_soon(self.__exit__)

"""The stop button, while the kernel attends to a remote cell."""

import _signal as signal  # type: ignore[import-not-found]  # `signal`'s enums make each call ten times slower
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

_ESCAPE = 3


class StopButton:
    """Counts presses instead of raising KeyboardInterrupt, which could land between an output and its display.

    A third press raises all the same, so that nothing can hold the kernel for good.
    """

    def __init__(self) -> None:
        self.presses = 0
        self._previous: Any = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = signal.signal(signal.SIGINT, self._press)
        return self

    def __exit__(self, *_: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)
            self._previous = None

    @contextmanager
    def raising(self) -> Iterator[None]:
        """For the user's own code and `input()`, which a press must interrupt as usual."""
        active = self._previous is not None and threading.current_thread() is threading.main_thread()
        handler = signal.signal(signal.SIGINT, signal.default_int_handler) if active else None
        try:
            yield
        finally:
            if active:
                signal.signal(signal.SIGINT, handler)

    def _press(self, *_: object) -> None:
        self.presses += 1
        if self.presses >= _ESCAPE:
            raise KeyboardInterrupt

"""The bar of a long transfer."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

DELAY = 0.5


class Progress:
    """A short transfer shows, and imports, nothing."""

    def __init__(self, description: str, total: int, outer: "Progress | None") -> None:
        self.description, self.total, self._outer = description, total, outer
        self._base: int = outer.moved if outer else 0
        self._start = time.monotonic()
        self._bar: Any = None
        self.moved: int = 0

    def reach(self, moved: int) -> None:
        self.moved = moved = max(self.moved, min(moved, self.total))
        if self._outer is not None:
            self._outer.reach(self._base + moved)
        elif self._bar is not None:
            if moved > self._bar.n:
                self._bar.update(moved - self._bar.n)
        elif moved < self.total and time.monotonic() - self._start > DELAY:
            from tqdm.auto import tqdm

            self._bar = tqdm(
                desc=self.description, total=self.total, initial=moved, unit="B", unit_scale=True, leave=False
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


under_way: dict[Progress, None] = {}
"""This process's transfers, oldest first, for the widgets."""

_current = ContextVar[Progress | None]("nbray_progress", default=None)


@contextmanager
def transfer_bar(description: str, total: int, whole: bool = False) -> Iterator[Progress]:
    """Inside a `whole` one, other transfers are its parts, and advance its bar in place of drawing their own."""
    outer = _current.get()
    progress = Progress(description, total, outer)
    try:
        if outer is None:
            under_way[progress] = None
        if whole:
            _current.set(progress)
        yield progress
    finally:
        under_way.pop(progress, None)
        _current.set(outer)
        progress.close()

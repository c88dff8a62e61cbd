"""The bar of a long transfer."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

DELAY = 0.5


@contextmanager
def transfer_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of bytes moved. A short transfer shows, and imports, nothing."""
    start = time.monotonic()
    moved = 0
    bar: Any = None

    def advance(size: int) -> None:
        nonlocal moved, bar
        moved += size
        if bar is not None:
            bar.update(size)
        elif moved < total and time.monotonic() - start > DELAY:
            from tqdm.auto import tqdm

            bar = stack.enter_context(
                tqdm(desc=description, total=total, initial=moved, unit="B", unit_scale=True, leave=False)
            )

    with ExitStack() as stack:
        yield advance

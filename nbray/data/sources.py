"""Where elements come from. A source has numbered positions, and can read any of them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


@dataclass(frozen=True)
class Items:
    """Each position is one element."""

    items: Any

    def __len__(self) -> int:
        return len(self.items)

    def read(self, positions: Iterable[int]) -> Iterator[Any]:
        items = self.items
        return (items[position] for position in positions)

    def __str__(self) -> str:
        if not isinstance(self.items, range):
            return f"from_items({len(self):,} items)"
        return f"range({len(self):,})" if self.items == range(len(self)) else repr(self.items)


@dataclass(frozen=True)
class Generated:
    """Each position is one call of the function."""

    function: Callable[..., Iterable[Any]]
    arguments: list[tuple[Any, ...]]

    def __len__(self) -> int:
        return len(self.arguments)

    def read(self, positions: Iterable[int]) -> Iterator[Any]:
        for position in positions:
            yield from self.function(*self.arguments[position])

    def __str__(self) -> str:
        return f"from_generator({name_of(self.function)})"


Source = Items | Generated

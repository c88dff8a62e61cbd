"""The steps of a pipeline.

They are generators, not `map` and `filter`: there, a StopIteration from the user's function would end the data quietly.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import count, islice
from random import Random
from typing import Any

from nbray.data.sources import name_of

Stream = Iterator[Any]


@dataclass(frozen=True)
class Map:
    function: Callable[[Any], Any]

    def apply(self, stream: Stream) -> Stream:
        function = self.function
        return (function(element) for element in stream)

    def __str__(self) -> str:
        return f"map({name_of(self.function)})"


@dataclass(frozen=True)
class Filter:
    function: Callable[[Any], object]

    def apply(self, stream: Stream) -> Stream:
        function = self.function
        return (element for element in stream if function(element))

    def __str__(self) -> str:
        return f"filter({name_of(self.function)})"


@dataclass(frozen=True)
class FlatMap:
    function: Callable[[Any], Iterable[Any]]

    def apply(self, stream: Stream) -> Stream:
        function = self.function
        return (inner for element in stream for inner in function(element))

    def __str__(self) -> str:
        return f"flat_map({name_of(self.function)})"


@dataclass(frozen=True)
class Shuffle:
    size: int
    seed: int | None

    def apply(self, stream: Stream, random: Random) -> Stream:
        buffer, size, draw = list(islice(stream, self.size)), self.size, random.random
        for element in stream:
            at = int(draw() * size)
            yield buffer[at]
            buffer[at] = element
        random.shuffle(buffer)
        while buffer:
            yield buffer.pop()

    def __str__(self) -> str:
        return f"shuffle({self.size})"


@dataclass(frozen=True)
class Batch:
    size: int
    drop_remainder: bool
    collate: Callable[[list[Any]], Any]

    def apply(self, stream: Stream, keep: Callable[[list[Any]], None] | None = None) -> Stream:
        """`keep` takes the elements that do not fill a batch, when more are still to come from elsewhere."""
        while len(group := list(islice(stream, self.size))) == self.size:
            yield self.collate(group)
        if group and keep is not None:
            keep(group)
        elif group and not self.drop_remainder:
            yield self.collate(group)

    def __str__(self) -> str:
        return f"batch({self.size})"


@dataclass(frozen=True)
class Repeat:
    count: int | None

    def apply(self, reopen: Callable[[], Stream]) -> Stream:
        for _ in count() if self.count is None else range(self.count):
            stream = reopen()
            if first := list(islice(stream, 1)):
                yield first.pop()
                yield from stream
            elif self.count is None:
                return

    def __str__(self) -> str:
        return f"repeat({'' if self.count is None else self.count})"


Stage = Map | Filter | FlatMap | Shuffle | Batch | Repeat

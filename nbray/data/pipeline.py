"""Runs a source through its stages: all of it, or one split."""

import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, takewhile
from math import prod
from random import Random
from typing import Any

from nbray.data.permutation import permuted
from nbray.data.sources import Generated, Source
from nbray.data.splits import Outline, Split
from nbray.data.stages import Batch, FlatMap, Repeat, Shuffle, Stage, Stream


@dataclass(frozen=True)
class Pipeline:
    source: Source
    stages: tuple[Stage, ...] = ()

    @property
    def functions(self) -> list[object]:
        """The user's."""
        return [getattr(part, name, None) for part in (self.source, *self.stages) for name in ("function", "collate")]

    def then(self, *stages: Stage) -> "Pipeline":
        return replace(self, stages=(*self.stages, *stages))

    def __str__(self) -> str:
        return ".".join(map(str, (self.source, *self.stages)))

    def run(self) -> Stream:
        randoms = {at: Random(stage.seed) for at, stage in enumerate(self.stages) if isinstance(stage, Shuffle)}

        def through(at: int) -> Stream:
            if at < 0:
                return self.source.read(range(len(self.source)))
            match stage := self.stages[at]:
                case Repeat():
                    return stage.apply(partial(through, at - 1))
                case Shuffle():
                    return stage.apply(through(at - 1), randoms[at])
                case _:
                    return stage.apply(through(at - 1))

        return through(len(self.stages) - 1)

    def run_split(
        self, split: Split, carried: Mapping[int, list[Any]], keep: Callable[[int, list[Any]], None]
    ) -> Stream:
        """The same elements each time. A batch stage begins with what is `carried`, and gives its rest to `keep`."""
        stream = self.source.read(self._positions(split))
        for at, stage in enumerate(self.stages):
            match stage:
                case Repeat():
                    pass  # the dispatcher hands the splits out again
                case Shuffle():
                    if self._shuffles_within_split(at):
                        stream = stage.apply(stream, Random(f"{_seed(stage, split)}/{at}/{split.start}"))
                case Batch():
                    rest = None if at in split.closing else partial(keep, at)
                    stream = stage.apply(chain(carried.get(at, ()), stream), rest)
                case _:
                    stream = stage.apply(stream)
        return stream

    def _shuffles_within_split(self, at: int) -> bool:
        """While each position makes at most one element, the order of the positions is all the shuffling needed."""
        expands = isinstance(self.source, Generated) or any(isinstance(stage, FlatMap) for stage in self.stages[:at])
        return expands and isinstance(self.stages[at], Shuffle)

    def _positions(self, split: Split) -> Iterable[int]:
        """A buffer mixes only within a split, and sources are often sorted by label. So the source is shuffled too."""
        positions = range(split.start, split.stop)
        for at, stage in enumerate(self.stages):
            if isinstance(stage, Shuffle):
                return permuted(positions, len(self.source), self._batched(self.stages[:at]), _seed(stage, split))
        return positions

    def _batched(self, stages: Iterable[Stage]) -> int:
        """How many positions make one element after these stages, as far as that is known."""
        if isinstance(self.source, Generated):
            return 1
        known = takewhile(lambda stage: not isinstance(stage, FlatMap), stages)
        return prod(stage.size for stage in known if isinstance(stage, Batch))

    def outline(self) -> Outline:
        cycle, endless, periods = 1, False, {}
        for at, stage in enumerate(self.stages):
            if isinstance(stage, Batch):
                periods[at] = None if endless else cycle
            elif stage == Repeat(0):
                return Outline(0, 1, False, False, 1, False, {})
            elif isinstance(stage, Repeat) and not endless:
                cycle, endless = cycle * (stage.count or 1), stage.count is None
        single = isinstance(self.source, Generated)
        elastic = not any(map(self._shuffles_within_split, range(len(self.stages))))
        return Outline(len(self.source), self._batched(self.stages), single, elastic, cycle, endless, periods)

    def describe(self, split: Split) -> str:
        if isinstance(self.source, Generated) and split.start < split.stop:
            (at,) = self._positions(split)
            return f"split {at}" + "".join(f" ({reprlib.repr(argument)})" for argument in self.source.arguments[at])
        shuffled = any(isinstance(stage, Shuffle) for stage in self.stages)
        return f"{split}{', in shuffled order' if shuffled else ''}"


def _seed(stage: Shuffle, split: Split) -> str:
    return f"{split.seed if stage.seed is None else stage.seed}/{split.repetition}"

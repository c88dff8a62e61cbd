"""Cuts one pass over a dataset into splits. No I/O.

A worker runs the pipeline on one split at a time, so a split that was interrupted can be run again from its start,
skipping what it had delivered. Elements that do not fill a batch at the end of a split are left over for a later one.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

LARGEST = 4096
"""Positions in a split. Unless they are quick, it bounds the work that is done again after a crash."""

SHORTEST = 0.05
"""Seconds. Each split costs a round trip, so those of a quick pipeline are made to last about this long."""

_SPLITS_PER_WORKER = 4
"""Of what remains, so that splits shrink and the workers end together."""


class Outline(NamedTuple):
    """All that the dispatcher knows of a pipeline."""

    size: int
    step: int
    """A split with a multiple of this many positions leaves nothing over."""
    single: bool
    """Whether each position is a split of its own."""
    elastic: bool
    """Whether the elements are the same wherever it is cut, so that the cuts may depend on timing."""
    cycle: int
    """The number of repetitions, or of those that are repeated for ever."""
    endless: bool
    periods: dict[int, int | None]
    """For each batch stage, after how many repetitions its input ends."""


class Leftover(NamedTuple):
    stage: int
    ref: Any
    owner: int | None
    """The only worker that may go on with it, until the stage's input ends."""


@dataclass
class Split:
    number: int
    repetition: int
    start: int
    stop: int
    seed: int
    """For a shuffle that has none."""
    carried: list[Leftover] = field(default_factory=list)
    closing: tuple[int, ...] = ()
    """The batch stages whose input ends here."""
    delivered: int = 0
    crashes: int = 0
    replays: int = 0
    """Deaths since it last delivered: beyond that point, and on the way back to it."""

    def __str__(self) -> str:
        what = f"items {self.start} to {self.stop - 1}" if self.start < self.stop else "the last, short batches"
        return f"split {self.number} ({what})"


class Pass:
    """A repetition begins when the one before has been made, so they arrive in order."""

    def __init__(self, outline: Outline, seed: int) -> None:
        self.done = False
        self._outline, self._seed = outline, seed
        self._repetition = self._position = self._number = 0
        self._unfinished = 0
        self._interrupted: deque[Split] = deque()
        self._leftovers: list[Leftover] = []
        self._cycle_empty = True
        self._quick = 0
        """How many positions take the shortest time that is worth a split."""

    def next(self, worker: int, workers: int) -> Split | None:
        """None if there is nothing to do just now, or if the pass is done."""
        if self._interrupted:
            return self._interrupted.popleft()
        outline = self._outline
        while not self.done:
            if remaining := outline.size - self._position:
                share = min(LARGEST, remaining // (_SPLITS_PER_WORKER * workers))
                share = max(share, min(self._quick, -(-outline.size // workers)))
                size = 1 if outline.single else max(1, share // outline.step) * outline.step
                return self._cut(min(size, remaining), (), worker)
            if self._unfinished:
                return None
            ended = self._repetition + 1
            closing = tuple(at for at, period in outline.periods.items() if period and ended % period == 0)
            if any(leftover.stage in closing for leftover in self._leftovers):
                return self._cut(0, closing, worker)
            if ended % outline.cycle == 0:
                self.done = not outline.endless or (self._cycle_empty and not self._leftovers)
                self._cycle_empty = True
            self._repetition, self._position, self._number = ended, 0, 0
        return None

    def _cut(self, size: int, closing: tuple[int, ...], worker: int) -> Split:
        split = Split(self._number, self._repetition, self._position, self._position + size, self._seed, [], closing)
        leftovers, self._leftovers = self._leftovers, []
        for leftover in leftovers:
            free = leftover.owner in (None, worker) or leftover.stage in closing
            (split.carried if free else self._leftovers).append(leftover)
        self._number += 1
        self._position += size
        self._unfinished += 1
        return split

    def finish(self, split: Split, leftovers: list[Leftover], seconds: float) -> None:
        if self._outline.elastic and (size := split.stop - split.start):
            self._quick = min(8 * size, int(size * SHORTEST / max(seconds, 1e-6)))
        self._unfinished -= 1
        self._leftovers += leftovers
        self._cycle_empty &= not split.delivered

    def lose(self, worker: int, split: Split | None) -> None:
        if split is not None:
            self._interrupted.append(split)
        self._leftovers = [left._replace(owner=None) if left.owner == worker else left for left in self._leftovers]

"""`nbray.map`."""

import builtins
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from functools import partial
from itertools import chain, count, groupby, islice, repeat
from operator import length_hint
from typing import Any, NamedTuple, TypeVar

from nbray import api
from nbray.api import streams
from nbray.api.options import whole
from nbray.api.snapshots import Encoder
from nbray.api.takeover import Taken
from nbray.client.progress import DELAY
from nbray.util.calls import capacity, plain
from nbray.wire.serialization import ATOMS

R = TypeVar("R")

_BATCH_SECONDS = 0.03
_GROWTH = 8
_LARGEST_BATCH = 1 << 16

_CUT_OFF = 0.25
"""A batch that has run this long gives back its other items: they cost more than those that set its size."""


_Run = tuple[Taken, Iterator[Any]]
"""Items that were drawn in the same surroundings."""


class _Batch(NamedTuple):
    task: Any
    start: int
    items: list[Any]
    sending: float
    """Seconds that it took to submit."""


def _run(
    function: Callable[..., Any], spread: bool, cut_off: float, seed: streams.Seed | None, start: int, items: list[Any]
) -> tuple[list[Any], float]:
    began, clock = time.monotonic(), time.monotonic
    if api.ObjectRef in set(builtins.map(type, chain.from_iterable(items) if spread else items)):
        items = [tuple(builtins.map(_value, item)) if spread else _value(item) for item in items]
    if seed is not None:
        generators = streams.captured(function, imported=seed.imported)
        function = partial(_call_in_stream, function, generators, seed.number, count(start))
    results: list[Any] = []
    append, deadline = results.append, began + cut_off
    try:
        for item in items:
            append(function(*item) if spread else function(item))
            if clock() > deadline:
                break
    except Exception as error:  # the user's function
        BaseException.add_note(error, f"Raised for item {start + len(results)} of nbray.map.")
        raise
    return results, clock() - began


def _call_in_stream(function: Callable[..., R], generators: list[Any], seed: int, at: Iterator[int], *args: Any) -> R:
    """A stream for each item, so that the results do not depend on the batches."""
    streams.reseed(generators, seed, next(at))
    return function(*args)


def _value(argument: object) -> object:
    return api.get(argument) if isinstance(argument, api.ObjectRef) else argument


def _is_lazy(source: Iterable[Any]) -> bool:
    return not (isinstance(source, Sequence | Set | Mapping | MappingView | repeat) or hasattr(source, "__array__"))


def _steady(source: Iterable[Any]) -> Iterable[Any]:
    """A lazy source may refill one buffer for every item, while the earlier ones still wait in their batch."""
    if not _is_lazy(source):
        return source
    encode = Encoder(may_borrow=False).encode
    return (item if type(item) in ATOMS else encode(item)[0] for item in source)


class _Mapping:
    """Batches start with one item, and grow until each takes long enough to hide its overhead."""

    def __init__(self, task: Any, runs: Iterator[_Run], total: int | None, slots: int, size: int) -> None:
        self.running: dict[api.ObjectRef[Any], _Batch] = {}
        self.done = 0
        self._task, self._runs, self._total, self._slots = task, runs, total, slots
        self._items: Iterator[Any] = iter(())
        self._fixed, self._size = bool(size), size or 1
        self._taken = 0
        self._returned: list[tuple[Any, int, list[Any]]] = []
        self._results: dict[int, list[Any]] = {}

    def fill(self) -> None:
        while len(self.running) < 2 * self._slots:
            began = time.monotonic()
            task, start, items = self._returned.pop() if self._returned else self._take()
            if not items:
                return
            task._submit((start, items), {}, note=partial(self._note, task, start, items, began))

    def _note(self, task: Any, start: int, items: list[Any], began: float, ref: api.ObjectRef[Any]) -> None:
        self.running[ref] = _Batch(task, start, items, time.monotonic() - began)

    def _take(self) -> tuple[Any, int, list[Any]]:
        start, size = self._taken, self._size
        if self._total is not None and not self._fixed:  # so that the workers end together
            size = min(size, max(1 + size // _GROWTH, (self._total - start) // (2 * self._slots)))
        items = list(islice(self._items, size))
        if not items and (run := next(self._runs, None)):
            self._task, self._items = self._task._within(run[0]), run[1]
            items = list(islice(self._items, size))
        self._taken += len(items)
        return self._task, start, items

    def collect(self, ref: api.ObjectRef[Any]) -> None:
        __tracebackhide__ = True
        began = time.monotonic()
        results, seconds = api.get(ref)
        batch, count = self.running.pop(ref), len(results)
        self._results[batch.start] = results
        self.done += count
        if not self._fixed:
            seconds += batch.sending + time.monotonic() - began
            fitting = int(count * _BATCH_SECONDS / max(seconds, 1e-6))
            self._size = max(1, min(fitting, max(self._size, count * _GROWTH), _LARGEST_BATCH))
        if rest := len(batch.items) - count:
            step = -(-rest // (2 * self._slots))
            starts = reversed(range(count, len(batch.items), step))
            self._returned += [(batch.task, batch.start + at, batch.items[at : at + step]) for at in starts]

    def results(self) -> list[Any]:
        return list(chain.from_iterable(self._results[start] for start in sorted(self._results)))


def map(
    fn: Callable[..., R],
    /,
    *iterables: Iterable[Any],
    batch_size: int | None = None,
    progress: bool = True,
    **options: Any,
) -> list[R]:
    """`list(map(fn, *iterables))`, on workers.

        scores = nbray.map(evaluate, models, num_cpus=2)

    Items travel in batches that size themselves, unless `batch_size` is given. The options are a task's. A call that
    takes a while shows a bar. The first error, or an interrupt, cancels the rest.
    """
    __tracebackhide__ = True
    if not iterables:
        raise TypeError("nbray.map takes a function and at least one iterable.")
    function, given = plain("nbray.map", fn, options)
    size = whole({"batch_size": batch_size}, "batch_size", 0, least=1)
    spread = len(iterables) > 1
    cut_off = float("inf") if size else _CUT_OFF
    run = streams.SelfSeeding(_run, function, spread, cut_off, streams.take_seed(function))
    task = api.remote(run).options(**given)
    sources = [_steady(source) for source in iterables]
    items = zip(*sources, strict=False) if spread else iter(sources[0])
    total = min(filter(None, builtins.map(length_hint, iterables)), default=None)
    # A generator may change a setting for each item that it makes.
    now = task._surroundings
    runs = groupby(items, lambda _: now()) if any(builtins.map(_is_lazy, iterables)) else iter([(now(), items)])
    mapping = _Mapping(task, runs, total, capacity(given), size)
    began, bar = time.monotonic(), None
    try:
        mapping.fill()
        while mapping.running:
            for ref in api.wait(list(mapping.running), timeout=DELAY)[0]:
                mapping.collect(ref)
            mapping.fill()
            if bar is not None:
                bar.update(mapping.done - bar.n)
            elif progress and mapping.running and time.monotonic() - began > DELAY:
                from tqdm.auto import tqdm

                bar = tqdm(desc=given["name"], total=total, initial=mapping.done, leave=False)
    finally:
        for ref in mapping.running:
            with suppress(ConnectionError):
                api.cancel(ref)
                ref.future()  # one error is raised, so the others are not reported as unread
        if bar is not None:
            bar.close()
    return mapping.results()

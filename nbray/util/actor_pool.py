"""A fixed set of actors that share some work."""

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from nbray.api import ObjectRef, get, wait

Work = Callable[[Any, Any], ObjectRef[Any]]


class ActorPool:
    """Gives each value to an actor that is free.

    pool = ActorPool([Model.remote(), Model.remote()])
    scores = list(pool.map(lambda model, batch: model.score.remote(batch), batches))
    """

    def __init__(self, actors: Iterable[Any]) -> None:
        self._idle = list(actors)
        self._busy: OrderedDict[ObjectRef[Any], Any] = OrderedDict()
        self._backlog: deque[tuple[Work, Any]] = deque()

    def submit(self, fn: Work, value: Any) -> None:
        """Calls `fn(actor, value)` as soon as an actor is free."""
        self._backlog.append((fn, value))
        self._dispatch()

    def _dispatch(self) -> None:
        while self._idle and self._backlog:
            fn, value = self._backlog.popleft()
            ref = fn(self._idle[-1], value)
            self._busy[ref] = self._idle.pop()

    def has_next(self) -> bool:
        return bool(self._busy)

    def has_free(self) -> bool:
        return bool(self._idle)

    def get_next(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """The result of the earliest value that has not been collected."""
        return self._collect([next(iter(self._busy))] if self._busy else [], timeout, ignore_if_timedout)

    def get_next_unordered(self, timeout: float | None = None, ignore_if_timedout: bool = False) -> Any:
        """Whichever result is ready first."""
        return self._collect(list(self._busy), timeout, ignore_if_timedout)

    def _collect(self, candidates: list[ObjectRef[Any]], timeout: float | None, give_up: bool) -> Any:
        if not candidates:
            raise StopIteration("The pool has no more results.")
        ready, _ = wait(candidates, timeout=timeout)
        if ready or give_up:
            self._idle.append(self._busy.pop((ready or candidates)[0]))
            self._dispatch()
        if not ready:
            raise TimeoutError(f"No result was ready after {timeout} s.")
        return get(ready[0])

    def map(self, fn: Work, values: Iterable[Any]) -> Iterator[Any]:
        return self._map(fn, values, self.get_next)

    def map_unordered(self, fn: Work, values: Iterable[Any]) -> Iterator[Any]:
        return self._map(fn, values, self.get_next_unordered)

    def _map(self, fn: Work, values: Iterable[Any], collect: Callable[[], Any]) -> Iterator[Any]:
        while self._busy:  # as in Ray, results that were never collected are dropped
            self._idle.append(self._busy.popitem()[1])
            self._dispatch()
        for value in values:
            self.submit(fn, value)
        return (collect() for _ in iter(self.has_next, False))

    def pop_idle(self) -> Any:
        """Takes a free actor out of the pool, or returns None."""
        return self._idle.pop() if self._idle else None

    def push(self, actor: Any) -> None:
        if actor in self._idle or actor in self._busy.values():
            raise ValueError("The actor already belongs to this pool.")
        self._idle.append(actor)
        self._dispatch()

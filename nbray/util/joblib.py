"""The joblib backend.

register_nbray()
with joblib.parallel_config(backend="nbray"):
    search.fit(X, y)
"""

import weakref
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, ParallelBackendBase

from nbray import api
from nbray.api.connection import connected
from nbray.util import calls
from nbray.util.executor import Executor
from nbray.wire.serialization import INLINE_LIMIT, serialize

_SCALARS = frozenset({type(None), bool, int, float, complex})
_DEPTH, _WIDTH = 3, 32
"""Lists, tuples and dicts are looked into this far, since each call often has its own around the same data."""

_MOST_KEPT = 16


def register_nbray() -> None:
    """Adds the backend "nbray". Other keywords of `parallel_config` are then a task's options, such as `num_gpus`."""
    register_parallel_backend("nbray", NbrayBackend)


class _Stored:
    """Unpickles as the value."""

    def __init__(self, value: object) -> None:
        self._ref = api.put(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return api.get, (self._ref,)


class _LargeArguments:
    """Stores each large argument once, and knows it again by its identity for as long as it lives."""

    def __init__(self) -> None:
        self._watched: dict[int, tuple[weakref.ref[Any], _Stored]] = {}
        self._kept: OrderedDict[int, tuple[object, _Stored]] = OrderedDict()
        """The last few of those that cannot be watched, such as lists."""

    def replace(self, value: Any, seen: dict[int, Any], depth: int = _DEPTH) -> Any:
        kind = type(value)
        if kind in _SCALARS or (kind in (str, bytes) and len(value) <= INLINE_LIMIT):
            return value
        if (key := id(value)) not in seen:
            seen[key] = value
            if depth and kind in (list, tuple, dict) and len(value) <= _WIDTH:
                old = list(value.values()) if kind is dict else value
                new = [self.replace(item, seen, depth - 1) for item in old]
                if any(a is not b for a, b in zip(old, new, strict=True)):
                    seen[key] = kind(zip(value, new, strict=True) if kind is dict else new)
            else:
                seen[key] = self._stored(value) or value
        return seen[key]

    def _stored(self, value: object) -> _Stored | None:
        key = id(value)
        if key in self._kept:
            self._kept.move_to_end(key)
        if known := self._kept.get(key) or self._watched.get(key):
            return known[1]
        try:
            if sum(serialize(value).sizes) <= INLINE_LIMIT:
                return None
        except Exception:  # pickling runs the user's code; sending the batch reports it
            return None
        stored, watched = _Stored(value), self._watched
        try:
            watched[key] = weakref.ref(value, lambda _: watched.pop(key, None)), stored
        except TypeError:
            self._kept[key] = value, stored
            if len(self._kept) > _MOST_KEPT:
                self._kept.popitem(last=False)
        return stored

    def clear(self) -> None:
        self._watched.clear()
        self._kept.clear()


class _Batch:
    """Has the name of its first function, for the task."""

    def __init__(self, batch: Any, name: str) -> None:
        self.__name__ = name
        self._batch = batch

    def __call__(self) -> Any:
        return self._batch()


class _Executor(Executor):
    def _seed_for(self, function: object) -> None:
        """A batch holds its arguments too, and estimators rely on a copy of their `random_state`, as with loky."""


class NbrayBackend(AutoBatchingMixin, ParallelBackendBase):  # type: ignore[misc]
    default_n_jobs = -1
    supports_timeout = True

    @property
    def supports_retrieve_callback(self) -> bool:
        """With it joblib polls, and on Ray a task that polls keeps the CPU that its calls need."""
        holds_cpu = "CPU" in api.get_runtime_context().get_assigned_resources()
        return not (holds_cpu and api.connection_info().engine == "ray")

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        calls.check("the joblib backend", options)
        self._options = options
        self._executor: Executor | None = None
        self._large = _LargeArguments()
        self._n_jobs = 1
        self._has_warned = False

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0. Use -1 for all of the server's CPUs.")
        n_jobs = self.default_n_jobs if n_jobs is None else n_jobs
        # With 1, joblib would run the calls here, and not on the server.
        return n_jobs if n_jobs > 0 else max(2 if n_jobs == -1 else 1, calls.capacity(self._options) + 1 + n_jobs)

    def configure(self, n_jobs: int | None = 1, parallel: Any = None, **_: Any) -> int:
        self.parallel, self._n_jobs = parallel, self.effective_n_jobs(n_jobs)
        return self._n_jobs

    def _open(self) -> Executor:
        if self._executor is None:
            self._executor = _Executor(self._n_jobs, **self._options)
        return self._executor

    def _mention_a_change(self, executor: Executor) -> None:
        """joblib draws calls ahead and in batches, so which of them a change was meant for cannot be told."""
        began, now = executor._task._taken, executor._task._surroundings()
        if began and not self._has_warned and (began.variables, began.assigned) != (now.variables, now.assigned):
            self._has_warned = True
            connected().console.notice(
                "A setting or an environment variable changed while joblib.Parallel ran. "
                "Its calls all get those with which it began. Pass what varies as an argument."
            )

    def submit(self, func: Any, callback: Callable[[Future[Any]], None] | None = None) -> Future[Any]:
        executor, items, seen = self._open(), func.items, dict[int, Any]()
        try:
            self._mention_a_change(executor)
            func.items = [self._large.replace(item, seen, _DEPTH + 1) for item in items]
            future: Future[Any] = executor.submit(_Batch(func, calls.name_of(items[0][0])))
        except Exception as error:  # this may be a callback's thread, where joblib would never learn of it
            future = Future()
            future.set_exception(error)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def retrieve_result(self, out: Future[Any], timeout: float | None = None) -> Any:
        return out.result(timeout)

    def retrieval_context(self) -> AbstractContextManager[object]:
        return connected().blocking() if self.supports_retrieve_callback else nullcontext()

    def stop_call(self) -> None:
        self._large.clear()  # the caller may change an argument before its next call

    def start_call(self) -> None:
        self.stop_call()
        executor = self._open()
        executor._task = executor._task._within(executor._task._surroundings())

    def terminate(self) -> None:
        self._executor = None
        self.reset_batch_stats()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.abort()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(NbrayBackend, self.nesting_level, **self._options), ()


NbrayBackend.apply_async = NbrayBackend.submit  # its name before joblib 1.5

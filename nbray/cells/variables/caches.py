"""`functools.lru_cache`, with its contents and counts, which show in `cache_info()` and in what is not run again."""

import contextlib
import functools
import gc
import itertools
import types
from collections.abc import Iterator
from typing import Any

from nbray.cells.variables.layout import Reduction

_MOST_REPLAYED = 1_000_000


def _keyword_mark() -> Any:
    probe = functools.cache(lambda **kwargs: None)
    probe(key=0)
    return next(iter(_table(probe)))[0]


def _table(wrapper: Any) -> dict[Any, Any]:
    return next(part for part in gc.get_referents(wrapper) if type(part) is dict and part is not vars(wrapper))


_MARK = _keyword_mark()


def _entries(wrapper: Any) -> Iterator[tuple[Any, Any]]:
    """Keys and results, the least recently used first."""
    table = _table(wrapper)
    if wrapper.cache_parameters()["maxsize"] is None:
        yield from table.items()
        return
    # The links of a bounded cache are opaque, but the collector is shown each key just before its result.
    keys, parts = set(map(id, table)), iter(gc.get_referents(wrapper))
    for part in parts:
        if id(part) in keys:
            keys.remove(id(part))
            yield part, next(parts)


def _arguments(key: Any, typed: bool) -> tuple[list[Any], dict[str, Any]]:
    parts = list(key) if type(key) is tuple else [key]
    mark = next((index for index, part in enumerate(parts) if part is _MARK), None)
    if mark is None:
        return parts[: len(parts) // 2] if typed else parts, {}
    rest = parts[mark + 1 :]
    rest = rest[: (len(rest) - mark) // 3 * 2] if typed else rest
    return parts[:mark], dict(zip(rest[::2], rest[1::2], strict=True))


def reduce_cached_function(wrapper: Any) -> Reduction:
    parameters, info = wrapper.cache_parameters(), wrapper.cache_info()
    attributes = {name: value for name, value in vars(wrapper).items() if name != "cache_parameters"}
    calls = [(*_arguments(key, parameters["typed"]), result) for key, result in _entries(wrapper)]
    args = (wrapper.__wrapped__, parameters["maxsize"], parameters["typed"])
    return Reduction(make_cached_function, args, (attributes, calls, info.hits, info.misses), setter=set_cache)


def make_cached_function(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def _answer(*args: Any, _nbray_results: list[Any], **kwargs: Any) -> Any:
    return _nbray_results.pop()


def set_cache(wrapper: Any, state: tuple[Any, ...]) -> None:
    """The only way into the cache is to call it, so the function's code is exchanged for the time."""
    attributes, calls, hits, misses = state
    vars(wrapper).update(attributes)
    wrapper.cache_clear()
    function = wrapper.__wrapped__
    if type(function) is not types.FunctionType or function.__code__.co_flags & 0x2A0:  # A generator or a coroutine.
        return
    original = function.__code__, function.__kwdefaults__
    function.__code__ = _answer.__code__.replace(co_freevars=function.__code__.co_freevars)
    function.__kwdefaults__ = {"_nbray_results": [result for _, _, result in reversed(calls)]}
    try:
        for args, kwargs, _ in calls:
            wrapper(*args, **kwargs)
        for _ in range(min(misses - len(calls), _MOST_REPLAYED)):
            with contextlib.suppress(IndexError):  # A call that fails is a miss, and is not kept.
                wrapper(_MARK)
        for args, kwargs, _ in itertools.repeat(calls[-1], min(hits, _MOST_REPLAYED)) if calls else ():
            wrapper(*args, **kwargs)
    finally:
        function.__code__, function.__kwdefaults__ = original

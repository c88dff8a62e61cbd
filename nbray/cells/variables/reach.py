"""What code can touch through an object, found by following references instead of taking anything apart."""

import gc
import itertools
import types
from collections.abc import Container, Iterable, Set
from typing import Any, NamedTuple

from nbray.cells.names import NOTHING, Names, of_code
from nbray.cells.variables import libraries
from nbray.cells.variables.definitions import is_dynamic
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.layout import ATOMS, lineage
from nbray.cells.variables.messages import Uid
from nbray.cells.variables.proxies import Proxy

_BUDGET = 50_000
_SAMPLE = 200
_ENDS = ATOMS | {types.ModuleType, types.CodeType, types.FrameType, types.TracebackType, types.GetSetDescriptorType}
# Through these, everything in the process can be reached.
_HUBS = frozenset({"traitlets.SingletonConfigurable", "comm.BaseComm", "asyncio.AbstractEventLoop", "logging.Logger"})


class Reach(NamedTuple):
    uids: list[Uid]
    names: Names
    proxies: list[Proxy]
    ids: Set[int] = frozenset()
    """Of all that it has met, with or without a uid."""


def reach(heap: Heap, roots: Iterable[Any], stop: Container[Uid] = ()) -> Reach:
    """Breadth first, through the globals of notebook functions too, and not beyond the objects in `stop`."""
    uids, names, proxies = [], NOTHING, []
    level, seen = list(roots), {id(heap.namespace)}
    hubs: dict[type, bool] = {}
    while level and len(seen) < _BUDGET:
        following: list[Any] = []
        for value in level:
            cls = type(value)
            if cls in _ENDS or id(value) in seen:
                continue
            seen.add(id(value))
            if (entry := heap.find(value)) is not None:
                uids.append(entry.uid)
            if issubclass(cls, Proxy):
                proxies.append(value)
            elif entry is not None and entry.uid in stop:
                continue
            elif cls is types.FunctionType:
                following += (value.__closure__, value.__defaults__, value.__kwdefaults__, value.__dict__)
                if value.__globals__ is heap.namespace:
                    names = names.union(own := of_code(value.__code__))
                    following += map(heap.namespace.get, own.reads)
            elif issubclass(cls, type):
                following += (*vars(value).values(), *value.__bases__) if is_dynamic(value) else ()
            elif (
                cls in (list, tuple, set)
                and len(value) > 50 * _SAMPLE
                and ATOMS.issuperset(map(type, itertools.islice(value, _SAMPLE)))
            ):
                continue  # Data: looking at it all on each step of an iterator would take quadratic time.
            elif cls is dict and "__builtins__" in value:
                continue
            else:
                if cls not in hubs:
                    hubs[cls] = not _HUBS.isdisjoint(lineage(cls))
                following += () if hubs[cls] else (*gc.get_referents(value), *libraries.hidden_referents(value))
        level = following
    return Reach(uids, names, proxies, seen)

"""A dataset's id: a hash of its definition that is the same in every process.

A pickle will not do. It shows which equal strings are one object, the order of sets, and where a function was typed.
"""

import copyreg
import marshal
import pickle
import sys
from itertools import chain
from pathlib import PurePath
from types import CodeType, FunctionType
from typing import Any

import cloudpickle
import xxhash

from nbray.api import ObjectRef
from nbray.wire.serialization import ATOMS, Parts

_NO_SHARING = 2
"""The last version of marshal that writes equal values alike."""

_CLASS_NOISE = ("__firstlineno__", "__slotnames__", "_abc_impl", "__doc__", "__dict__", "__weakref__")


def fingerprint(value: object) -> str:
    return _Walk().digest(value).hex()[:16]


def _is_plain(items: Any) -> bool:
    """Whether they are atoms or flat records, as the long lists of most datasets are."""
    kinds = set(map(type, items))
    if kinds == {dict}:
        kinds = set(map(type, chain.from_iterable(chain(items, map(dict.values, items)))))
    elif kinds <= {tuple, list}:
        kinds = set(map(type, chain.from_iterable(items)))
    return kinds <= ATOMS


class _Walk:
    def __init__(self) -> None:
        self._pickler = cloudpickle.Pickler(Parts(), protocol=5)
        self._reducers = copyreg.dispatch_table | self._pickler._dispatch_table
        self._seen: dict[int, tuple[object, bytes]] = {}
        """It keeps each object, so that no id is used twice."""

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in ATOMS or (kind in (list, tuple) and _is_plain(value)):
            return xxhash.xxh3_128_digest(marshal.dumps(value, _NO_SHARING))
        if kind is pickle.PickleBuffer or kind is bytearray:
            return xxhash.xxh3_128_digest(pickle.PickleBuffer(value).raw())
        if seen := self._seen.get(id(value)):
            return seen[1]
        self._seen[id(value)] = value, b"cycle"
        digests = [self.digest(part) for part in self._parts(value)]
        if kind in (set, frozenset):
            digests.sort()
        digest = xxhash.xxh3_128_digest(b"".join([kind.__name__.encode(), *digests]))
        self._seen[id(value)] = value, digest
        return digest

    def _parts(self, value: Any) -> Any:
        kind = type(value)
        if kind in (list, tuple, set, frozenset):
            return value
        if kind is dict:
            return list(value), list(value.values())
        if kind is CodeType:
            code = value.co_code, value.co_exceptiontable, value.co_argcount, value.co_kwonlyargcount
            return *code, value.co_consts, value.co_names, value.co_varnames
        if isinstance(value, type | FunctionType):
            return self._definition(value)
        if isinstance(value, PurePath | ObjectRef):
            return [str(value)]
        if kind is getattr(sys.modules.get("numpy"), "ndarray", None):  # a view arrives elsewhere as a plain copy
            flat = value.reshape(-1) if value.flags.c_contiguous else value.flatten()
            data = flat.tolist() if value.dtype.hasobject else pickle.PickleBuffer(flat.view("uint8"))
            return str(value.dtype), value.shape, data
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):  # its pickle holds an address
            dense = (value.dequantize() if value.is_quantized else value).detach().cpu().to_dense()
            data = dense.resolve_conj().contiguous().reshape(-1).view(torch.uint8).numpy()
            return str(value.dtype), tuple(value.shape), data
        reducer = self._reducers.get(kind)
        reduced = reducer(value) if reducer else value.__reduce_ex__(5)
        if isinstance(reduced, str):
            return [reduced]
        return *reduced[:3], *[list(items or ()) for items in reduced[3:5]]

    def _definition(self, value: Any) -> Any:
        reduced = self._pickler.reducer_override(value)
        if reduced is NotImplemented or len(reduced) < 3:  # it is pickled by its name
            return value.__module__, value.__qualname__
        if isinstance(value, type):
            members = sorted(item for item in reduced[2][0].items() if item[0] not in _CLASS_NOISE)
            return value.__name__, value.__bases__, members
        state, slots = reduced[2]
        used = sorted(slots["__globals__"].items())
        return value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__, used, state

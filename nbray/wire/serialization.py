"""Values to frames and back: cloudpickle at protocol 5, with large buffers left where they are."""

import copyreg
import gc
import pickle
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple, Protocol
from weakref import WeakSet

import cloudpickle
from cloudpickle.cloudpickle import _class_setstate, _code_reduce

from nbray.wire import arrays, chunks
from nbray.wire.records import ObjectId

INLINE_LIMIT = 64 << 10
"""A value up to this size travels inside its message."""

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
"""Types that plain pickle serves, several times faster than a cloudpickle Pickler can be made."""

_UNBOUND = object()
_GAP = memoryview(bytes(chunks.ALIGNMENT))

Binding = tuple[Callable[[], object], object]
"""A way to read a global or a closure's variable of a pickled function, and the value that was pickled for it."""


class Ref(Protocol):
    @property
    def id(self) -> ObjectId: ...


class _Noting(threading.local):
    refs: list[Any] | None = None


_noting = _Noting()


def note_ref(ref: Ref) -> bool:
    """Called by a ref that is being pickled. False if no one is listing the refs beside this pickle."""
    if _noting.refs is None:
        return False
    _noting.refs.append(ref)
    return True


@contextmanager
def noting_refs() -> Iterator[list[Any]]:
    """Collects the refs that this thread pickles. Whoever keeps the pickle must keep them too."""
    outer = _noting.refs
    try:
        refs = _noting.refs = list[Any]()
        yield refs
    finally:
        _noting.refs = outer


_classes_made_here: WeakSet[type] = WeakSet()
_classes_received: WeakSet[type] = WeakSet()


def _set_class_state(cls: type, state: object) -> None:
    # cloudpickle would reset a class that comes home: its methods would become copies with frozen globals.
    if cls not in _classes_made_here:
        _classes_received.add(cls)
        _class_setstate(cls, state)


def reduce_code(code: CodeType) -> tuple[Any, ...]:
    """cloudpickle drops the file's name, without which a traceback cannot show the user's lines."""
    return _make_code, (_code_reduce(code)[1], code.co_filename)


def _make_code(arguments: tuple[Any, ...], filename: str) -> CodeType:
    return CodeType(*arguments).replace(co_filename=filename)


def _contents(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return _UNBOUND


class Serialized(NamedTuple):
    stream: list[memoryview]
    """The pickle itself, in parts, so that a large `bytes` inside it is not copied."""
    buffers: list[memoryview]
    refs: list[Ref]
    bindings: list[Binding]
    kind: str

    @property
    def sizes(self) -> tuple[int, ...]:
        return (sum(map(len, self.stream)), *map(len, self.buffers))

    def pieces(self) -> list[chunks.Piece]:
        """The frames, laid out as a blob. The gaps are there too, so that equal values have equal checksums."""
        parts, position = list(self.stream), self.sizes[0]
        for start, buffer in zip(chunks.offsets(self.sizes)[1:], self.buffers, strict=True):
            parts += [_GAP[: start - position], buffer]
            position = start + len(buffer)
        return list(zip(accumulate(map(len, parts), initial=0), parts, strict=False))


class Parts(list[Any]):
    """A file that keeps what a pickler writes, without joining it."""

    write = list.append


_own_by_name: dict[int, object] = {}
"""nbray's classes and functions that cloudpickle has found importable, which takes it longer than to pickle them."""


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, parts: Parts, on_buffer: Callable[[pickle.PickleBuffer], None] | None) -> None:
        # cloudpickle's own table is a ChainMap, whose every miss runs Python code.
        self.dispatch_table = (
            arrays.reducers() | copyreg.dispatch_table | self._dispatch_table | {CodeType: reduce_code}
        )
        self.bindings: list[Binding] = []
        super().__init__(parts, protocol=5, buffer_callback=on_buffer)

    def reducer_override(self, value: Any) -> Any:
        if not issubclass(type(value), (type, FunctionType)):
            return NotImplemented
        if id(value) in _own_by_name:
            return NotImplemented
        reduced = super().reducer_override(value)
        if reduced is NotImplemented and str(value.__module__).startswith("nbray."):
            _own_by_name[id(value)] = value
        if reduced is NotImplemented or len(reduced) < 6:
            return reduced
        if reduced[5] is _class_setstate:
            if value not in _classes_received:
                _classes_made_here.add(value)
            return (*reduced[:5], _set_class_state)
        for name, used in reduced[2][1]["__globals__"].items():
            self.bindings.append((partial(value.__globals__.get, name, _UNBOUND), used))
        for cell in value.__closure__ or ():
            self.bindings.append((partial(_contents, cell), _contents(cell)))
        return reduced


def serialize(value: object) -> Serialized:
    parts = Parts()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(parts, buffers.append)
    with noting_refs() as refs:
        pickler.dump(value)
    stream = [memoryview(part) for part in parts]
    return Serialized(stream, [buffer.raw() for buffer in buffers], refs, pickler.bindings, type(value).__name__)


def load_large(data: memoryview, buffers: list[memoryview]) -> Any:
    """The collector would search the new objects again and again, though none of them is garbage."""
    __tracebackhide__ = True
    if not gc.isenabled():
        return pickle.loads(data, buffers=buffers)
    try:
        gc.disable()
        return pickle.loads(data, buffers=buffers)
    finally:
        gc.enable()


def dumps(value: object) -> bytes:
    """One plain pickle, for a value that is small."""
    parts = Parts()
    _Pickler(parts, None).dump(value)
    return b"".join(parts)

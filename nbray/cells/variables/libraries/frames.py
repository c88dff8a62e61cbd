"""pandas. Frames share memory until one is written, which pandas tracks with weak references."""

import contextlib
import contextvars
import sys
from collections.abc import Iterator
from typing import Any

from nbray.cells.variables.importing import import_quietly
from nbray.cells.variables.layout import (
    Reduction,
    set_attributes,
)

_HASHED_UNASKED = 1 << 16


class _Elsewhere:
    """Counts as a user of a block's memory, for the frames that share it in another process."""


_ELSEWHERE = _Elsewhere()
_PANDAS_CACHES = frozenset({"_cache", "_item_cache", "_cacher", "_is_copy", "_flags", "_id", "_references"})


_freezing = contextvars.ContextVar("freezing", default=False)


@contextlib.contextmanager
def freezing_frames(on: bool) -> Iterator[None]:
    """For a job: both sides copy before they write, so that a lazy copy on either is not a change to the frame."""
    token = _freezing.set(on)
    try:
        yield
    finally:
        _freezing.reset(token)


def reduce_column(array: Any) -> Reduction:
    return Reduction(object.__new__, (type(array),), vars(array) | {"_cache": {}}, setter=set_attributes)


def reduce_chunks(column: Any) -> Reduction:
    """Each is copied, or a slice would carry all that it was cut from."""
    copy = sys.modules["pyarrow"].concat_arrays
    chunks = [(copy([chunk]), chunk.buffers()[0] is not None) for chunk in column.chunks]
    return Reduction(make_chunks, (chunks, column.type))


def make_chunks(chunks: list[tuple[Any, bool]], kind: Any) -> Any:
    pyarrow = import_quietly("pyarrow")

    arrays = []
    for array, has_bitmap in chunks:
        bitmap, *buffers = array.buffers()
        # A copy drops a bitmap that marks no value as missing, and `df.info()` counts it.
        if has_bitmap and bitmap is None and kind in (pyarrow.string(), pyarrow.large_string()):
            bitmap = pyarrow.py_buffer(b"\xff" * (len(array) // 8 + 1))
            array = pyarrow.Array.from_buffers(kind, len(array), [bitmap, *buffers])
        arrays.append(array)
    return pyarrow.chunked_array(arrays, kind)


def reduce_block(block: Any) -> Reduction:
    if _freezing.get() and not any(user() is _ELSEWHERE for user in block.refs.referenced_blocks):
        block.refs.add_index_reference(_ELSEWHERE)
    return Reduction(
        make_block,
        (type(block), block.values, block.mgr_locs.as_array.tolist(), block.ndim, block.refs.has_reference()),
    )


def make_block(cls: type, values: Any, places: list[int], ndim: int, shared: bool) -> Any:
    import numpy
    from pandas._libs.internals import BlockPlacement

    block = cls(values, placement=BlockPlacement(numpy.array(places, numpy.intp)), ndim=ndim)
    if shared:
        block.refs.add_index_reference(_ELSEWHERE)
    return block


def reduce_manager(manager: Any) -> Reduction:
    return Reduction(make_manager, (type(manager), manager.blocks, manager.axes))


def make_manager(cls: type, blocks: tuple[Any, ...], axes: list[Any]) -> Any:
    return cls(blocks[0], axes[0]) if len(axes) == 1 else cls(blocks, axes, verify_integrity=False)


def reduce_labelled(value: Any) -> Reduction:
    cls = type(value)
    accessors = getattr(cls, "_accessors", ())
    attributes = {
        name: item for name, item in vars(value).items() if name not in _PANDAS_CACHES and name not in accessors
    }
    duplicates = value.flags.allows_duplicate_labels if "_flags" in vars(value) else None
    return Reduction(object.__new__, (cls,), (attributes, duplicates), setter=set_labelled)


def set_labelled(value: Any, state: tuple[dict[str, Any], bool | None]) -> None:
    import pandas
    from pandas._libs.internals import BlockValuesRefs

    attributes, duplicates = state
    if isinstance(value, pandas.Index):
        attributes |= {"_cache": {}, "_id": object(), "_references": BlockValuesRefs()}
        attributes["_references"].add_index_reference(value)
    else:
        attributes["_flags"] = pandas.Flags(value, allows_duplicate_labels=bool(duplicates))
        if hasattr(type(value), "_clear_item_cache"):  # Before pandas 3.
            attributes |= {"_item_cache": {}, "_is_copy": None}
    set_attributes(value, attributes)


def _is_index(value: Any) -> bool:
    return issubclass(type(value), getattr(sys.modules.get("pandas"), "Index", ()))


def has_hash_table(value: Any) -> bool:
    """Whether it is an index that has built one, and is small enough for the other side to do so unasked."""
    engine = value._cache.get("_engine") if _is_index(value) else None
    return getattr(engine, "is_mapping_populated", False) and 0 < len(value) < _HASHED_UNASKED


def build_hash_table(index: Any) -> None:
    if _is_index(index) and len(index) and not has_hash_table(index):
        with contextlib.suppress(TypeError):  # Its labels are the notebook's, and may not be hashable.
            index.__contains__(index[0])

"""The few library types whose own pickling would break the rules. A library is imported only for its own objects."""

import contextlib
import contextvars
import ctypes
import sys
from collections.abc import Callable, Iterator
from typing import Any

from nbray.cells.variables.layout import (
    CannotTravelError,
    Reduction,
    dict_of,
    reduce_by_protocol,
    set_attributes,
    stays,
)

Reducer = Callable[[Any], Reduction | str]
_BULKY = 1 << 16


def lineage(cls: type) -> set[str]:
    """Its classes, each as its top package and its name, since libraries move classes between modules."""
    return {f"{str(base.__module__).partition('.')[0]}.{base.__name__}" for base in cls.__mro__}


# pandas. Frames share memory until one is written, which pandas tracks with weak references.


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


def _reduce_column(array: Any) -> Reduction:
    return Reduction(object.__new__, (type(array),), vars(array) | {"_cache": {}}, setter=set_attributes)


def _reduce_chunks(chunks: Any) -> Reduction:
    """Combined, or a slice would carry all that it was cut from."""
    return Reduction(sys.modules["pyarrow"].chunked_array, ([chunks.combine_chunks()], chunks.type))


def lends_parts(cls: type) -> bool:
    """Whether a lazy copy shares its parts. They have uids from the start, or that would look like a change."""
    return not lineage(cls).isdisjoint(
        {"pandas.Block", "pandas.Index", "pandas.ArrowExtensionArray", "pandas.BaseMaskedArray"}
    )


def _reduce_block(block: Any) -> Reduction:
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


def _reduce_manager(manager: Any) -> Reduction:
    return Reduction(make_manager, (type(manager), manager.blocks, manager.axes))


def make_manager(cls: type, blocks: tuple[Any, ...], axes: list[Any]) -> Any:
    return cls(blocks[0], axes[0]) if len(axes) == 1 else cls(blocks, axes, verify_integrity=False)


def _reduce_labelled(value: Any) -> Reduction:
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
    return getattr(engine, "is_mapping_populated", False) and len(value) < _BULKY


def build_hash_table(index: Any) -> None:
    if _is_index(index) and not has_hash_table(index):
        index._cache.pop("_engine", None)
        index._engine.is_unique  # noqa: B018  A new engine builds the table to answer.


# matplotlib


def _reduce_figure(figure: Any) -> Reduction:
    state = figure.__getstate__()
    state.pop("_restore_to_pylab", None)  # It would be shown again on the other side.
    return Reduction(object.__new__, (type(figure),), state, setter=set_figure)


def set_figure(figure: Any, state: dict[str, Any]) -> None:
    canvas = vars(figure).get("canvas")
    figure.__setstate__(state)
    if canvas is not None:
        figure.set_canvas(canvas)


def _reduce_callbacks(registry: Any) -> Reduction:
    """Pickle drops most callbacks, such as the one that keeps a colour bar in step with its image."""
    live = {
        signal: {
            key: call
            for key, ref in refs.items()
            if (call := ref()) and "backend" not in str(getattr(call, "__module__", ""))
        }
        for signal, refs in registry.callbacks.items()
    }
    unused = max((key + 1 for refs in registry.callbacks.values() for key in refs), default=0)
    state = {**vars(registry), "callbacks": live, "_func_cid_map": None, "_cid_gen": unused}
    return Reduction(object.__new__, (type(registry),), state)


def _reduce_transform(node: Any) -> Reduction:
    state = node.__getstate__()
    state["_parents"] = [parent for parent in state["_parents"].values() if parent is not None]
    return Reduction(object.__new__, (type(node),), state, setter=set_transform)


def set_transform(node: Any, state: dict[str, Any]) -> None:
    """Parents are filed by address, and another process's addresses can collide with this one's."""
    node.__setstate__(state | {"_parents": {id(parent): parent for parent in state["_parents"]}})


# torch. A tensor is a view of a storage, as an array is of its owner.


def _storage_bytes(storage: Any) -> Any:
    import torch

    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def storage_behind(base: Any) -> Any:
    """The storage of the tensor that an array was made from, if that is what its base is."""
    torch = sys.modules.get("torch")
    return base.untyped_storage() if torch is not None and issubclass(type(base), torch.Tensor) else None


def storage_array(storage: Any) -> Any:
    return _storage_bytes(storage).numpy()


def _array_behind(storage: Any) -> Any:
    """The array of `torch.from_numpy`. torch does not say which it was, so it is looked for among the variables."""
    if "_nbray_array" not in vars(storage):
        from nbray.cells.variables import arrays

        borrowed = storage.device.type == "cpu" and not storage.resizable()
        values = list(vars(sys.modules["__main__"]).values()) if borrowed else []
        storage._nbray_array = arrays.owner_at(storage.data_ptr(), storage.nbytes(), values)
    return storage._nbray_array


def make_borrowed_storage(owner: Any, offset: int, size: int) -> Any:
    import torch

    from nbray.cells.variables import arrays

    storage: Any = torch.from_numpy(arrays.bytes_of(owner)[offset : offset + size]).untyped_storage()
    storage._nbray_array = (owner, offset)
    return storage


def keep(value: Any, state: Any) -> None:
    """All of its state is in the object that it was made from."""


def _reduce_storage(storage: Any) -> Reduction:
    if place := _array_behind(storage):
        return Reduction(make_borrowed_storage, (*place, storage.nbytes()), (), setter=keep)
    content = None if storage.device.type == "cpu" else _storage_bytes(storage).cpu().numpy()
    return Reduction(
        make_storage, (storage.nbytes(), str(storage.device)), (storage.nbytes(), content), setter=set_storage
    )


def make_storage(size: int, device: str) -> Any:
    import torch

    return torch.empty(size, dtype=torch.uint8, device=device).untyped_storage()


def set_storage(storage: Any, state: tuple[int, Any]) -> None:
    import torch

    size, content = state
    if storage.nbytes() != size:
        storage.resize_(size)
    if content is not None:
        _storage_bytes(storage).copy_(torch.from_numpy(content))


def _reduce_tensor(tensor: Any) -> Reduction | str:
    import torch

    if tensor.grad_fn is not None or tensor._backward_hooks:
        raise CannotTravelError("it is part of an autograd graph")
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not plain or tensor.is_quantized or tensor.is_meta or tensor.is_nested or tensor.is_conj() or tensor.is_neg():
        return reduce_by_protocol(tensor)
    place = (tensor.untyped_storage(), tensor.dtype, tensor.storage_offset(), tuple(tensor.shape), tensor.stride())
    return Reduction(
        make_tensor,
        (type(tensor), *place),
        (place, tensor.requires_grad, tensor.grad, dict_of(tensor)),
        setter=set_tensor,
    )


def make_tensor(cls: type, storage: Any, dtype: Any, *place: Any) -> Any:
    import torch

    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
    return tensor if cls is torch.Tensor else torch.Tensor._make_subclass(cls, tensor, False)


def set_tensor(tensor: Any, state: tuple[Any, ...]) -> None:
    import torch

    place, requires_grad, grad, attributes = state
    tensor.grad = None
    tensor.requires_grad_(False)
    tensor.data = make_tensor(torch.Tensor, *place)
    tensor.requires_grad_(requires_grad)
    tensor.grad = grad
    set_attributes(tensor, attributes)


def hidden_referents(value: Any) -> list[Any]:
    """What can be changed through it, although the garbage collector is not told."""
    if (numpy := sys.modules.get("numpy")) is not None:
        if issubclass(type(value), numpy.ndarray | numpy.flatiter | numpy.void):
            return [value.base]
        if issubclass(type(value), numpy.nditer):
            with contextlib.suppress(ValueError):  # It has been closed.
                return list(value.operands)
    return _graph_leaves(value)


def _graph_leaves(value: Any) -> list[Any]:
    """The tensors that `value.backward()` would change."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(type(value), torch.Tensor) or value.grad_fn is None:
        return []
    steps, todo = set(), [value.grad_fn]
    while todo:
        if (step := todo.pop()) is not None and step not in steps:
            steps.add(step)
            todo += [earlier for earlier, _ in step.next_functions]
    return [step.variable for step in steps if hasattr(step, "variable")] + [value._base, value.untyped_storage()]


# IPython. Each side has its own shell, with its own parts.


def of_ipython(*path: str) -> Any:
    found = sys.modules["IPython"].get_ipython()
    for step in path:
        found = found[step] if isinstance(found, dict) else getattr(found, step)
    return found


def _reduce_part_of_ipython(part: Any) -> Reduction | str:
    paths = [(), ("display_formatter",), ("magics_manager",), ("alias_manager",), ("events",)]
    paths += [("display_formatter", "formatters", kind) for kind in of_ipython("display_formatter", "formatters")]
    path = next((path for path in paths if of_ipython(*path) is part), None)
    return stays(part) if path is None else Reduction(of_ipython, path)


_OF_IPYTHON = ("InteractiveShell", "DisplayFormatter", "BaseFormatter", "MagicsManager", "AliasManager", "EventManager")

PARTS = (_reduce_block, _reduce_manager, _reduce_part_of_ipython)
"""These reduce objects that are never changed but through their owner, whatever else refers to them."""

_REDUCERS: dict[str, Reducer] = {
    "pandas.Block": _reduce_block,
    "pandas.BaseBlockManager": _reduce_manager,
    "pandas.ArrowExtensionArray": _reduce_column,
    "pandas.BaseMaskedArray": _reduce_column,
    "pyarrow.ChunkedArray": _reduce_chunks,
    "pandas.NDFrame": _reduce_labelled,
    "pandas.Index": _reduce_labelled,
    "matplotlib.Figure": _reduce_figure,
    "matplotlib.CallbackRegistry": _reduce_callbacks,
    "matplotlib.TransformNode": _reduce_transform,
    "torch.UntypedStorage": _reduce_storage,
    "torch.Tensor": _reduce_tensor,
    **{f"IPython.{name}": _reduce_part_of_ipython for name in _OF_IPYTHON},
    **dict.fromkeys(("ipywidgets.Widget", "tqdm.tqdm", "logging.Handler", "multiprocessing.Connection"), stays),
}


def reducer_for(cls: type) -> Reducer | None:
    names = lineage(cls)
    return next((reducer for name, reducer in _REDUCERS.items() if name in names), None)


def size_test_for(cls: type) -> Callable[[Any], bool] | None:
    """Tells if an object deserves a uid even as a private part, so that it is not sent again with its owner."""
    names = lineage(cls)
    if not names.isdisjoint({"torch.Tensor", "torch.UntypedStorage", "pandas.Index", "numpy.memmap"}):
        return lambda value: True
    if "numpy.ndarray" in names:
        return lambda array: bool(array.nbytes >= _BULKY)
    return None


def memory_of(value: Any) -> memoryview | None:
    """The bytes of a tensor's storage."""
    if type(value) is not getattr(sys.modules.get("torch"), "UntypedStorage", None):
        return None
    if value.device.type != "cpu" or not value.nbytes() or _array_behind(value):
        return None
    # Not through `numpy()`, after which a storage can never be resized.
    data: Any = (ctypes.c_ubyte * value.nbytes()).from_address(value.data_ptr())
    data.storage = value
    return memoryview(data).cast("B")


def patched() -> Iterator[tuple[type, str]]:
    """The attributes that libraries set on their own classes at the notebook's request."""
    if (pandas := sys.modules.get("pandas")) is not None:
        for owner in (pandas.DataFrame, pandas.Series, pandas.Index):
            for name in owner._accessors:
                if getattr(getattr(vars(owner).get(name), "_accessor", None), "__module__", "") == "__main__":
                    yield owner, name
    if (sympy := sys.modules.get("sympy")) is not None and sympy.printing.printer.Printer._global_settings:
        yield sympy.printing.printer.Printer, "_global_settings"  # `init_printing` was called.
        for name in ("_repr_png_", "_repr_svg_", "_repr_latex_"):
            yield sympy.printing.defaults.Printable, name

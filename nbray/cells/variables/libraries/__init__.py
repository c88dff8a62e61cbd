"""The few library types whose own pickling would break the rules. A library is imported only for its own objects."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from nbray.cells.variables.layout import Reducer, Reduction, base_of, lineage, reduce_raw, stays
from nbray.cells.variables.libraries import accelerators, boosting, frames, images, plots, shells, tensors

_BULKY = 1 << 16


def _reduce_element(element: Any) -> Reduction:
    """A soup would be parsed again, and no longer hold the tags that variables have."""
    return reduce_raw(element, base_of(type(element)))


_OF_IPYTHON = ("InteractiveShell", "DisplayFormatter", "BaseFormatter", "MagicsManager", "AliasManager", "EventManager")


def lends_parts(cls: type) -> bool:
    """Whether a lazy copy shares its parts. They have uids from the start, or that would look like a change."""
    return not lineage(cls).isdisjoint(
        {"pandas.Block", "pandas.Index", "pandas.ArrowExtensionArray", "pandas.BaseMaskedArray"}
    )


def hidden_referents(value: Any) -> list[Any]:
    """What can be changed through it, although the garbage collector is not told."""
    if type(value).__name__ in ("PixelAccess", "ImagingDraw"):
        return images.in_variables()
    if (numpy := sys.modules.get("numpy")) is not None:
        if issubclass(type(value), numpy.ndarray | numpy.flatiter | numpy.void):
            return [value.base]
        if issubclass(type(value), numpy.nditer):
            with contextlib.suppress(ValueError):  # It has been closed.
                return list(value.operands)
    return tensors.graph_leaves(value)


PARTS = (frames.reduce_block, frames.reduce_manager, shells.reduce_part_of_ipython)
"""These reduce objects that are never changed but through their owner, whatever else refers to them."""

_REDUCERS: dict[str, Reducer] = {
    "pandas.Block": frames.reduce_block,
    "pandas.BaseBlockManager": frames.reduce_manager,
    "pandas.ArrowExtensionArray": frames.reduce_column,
    "pandas.BaseMaskedArray": frames.reduce_column,
    "pyarrow.ChunkedArray": frames.reduce_chunks,
    "pandas.NDFrame": frames.reduce_labelled,
    "pandas.Index": frames.reduce_labelled,
    "matplotlib.Figure": plots.reduce_figure,
    "matplotlib.CallbackRegistry": plots.reduce_callbacks,
    "matplotlib.TransformNode": plots.reduce_transform,
    "PIL.Image": images.reduce_image,
    "bs4.PageElement": _reduce_element,
    "torch.UntypedStorage": tensors.reduce_storage,
    "torch.Tensor": tensors.reduce_tensor,
    "xgboost.DMatrix": boosting.reduce_matrix,
    "lightgbm.Dataset": boosting.reduce_dataset,
    **{f"sqlalchemy.{name}": stays for name in ("Mapper", "ClassManager", "QueryableAttribute", "registry")},
    **dict.fromkeys(accelerators.STATES, accelerators.reduce_state),
    **{f"IPython.{name}": shells.reduce_part_of_ipython for name in _OF_IPYTHON},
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


def patched() -> Iterator[tuple[type, str]]:
    """The attributes that libraries set on their own classes at the notebook's request."""
    if (pandas := sys.modules.get("pandas")) is not None:
        for owner in (pandas.DataFrame, pandas.Series, pandas.Index):
            for name in owner._accessors:
                if getattr(getattr(vars(owner).get(name), "_accessor", None), "__module__", "") == "__main__":
                    yield owner, name
        if "progress_apply" in vars(pandas.DataFrame):  # `tqdm.pandas()` was called.
            groups, windows = pandas.core.groupby, pandas.core.window
            owners = (pandas.DataFrame, pandas.Series, groups.DataFrameGroupBy, groups.SeriesGroupBy, groups.GroupBy)
            for owner in (*owners, windows.Rolling, windows.Expanding):
                yield from ((owner, name) for name in vars(owner) if name.startswith("progress_"))
    if (sympy := sys.modules.get("sympy")) is not None and sympy.printing.printer.Printer._global_settings:
        yield sympy.printing.printer.Printer, "_global_settings"  # `init_printing` was called.
        for name in ("_repr_png_", "_repr_svg_", "_repr_latex_"):
            yield sympy.printing.defaults.Printable, name

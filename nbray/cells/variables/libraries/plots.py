"""matplotlib's figures."""

from typing import Any

from nbray.cells.variables.layout import Reduction


def reduce_figure(figure: Any) -> Reduction:
    state = figure.__getstate__()
    state.pop("_restore_to_pylab", None)  # It would be shown again on the other side.
    return Reduction(object.__new__, (type(figure),), state, setter=set_figure)


def set_figure(figure: Any, state: dict[str, Any]) -> None:
    canvas = vars(figure).get("canvas")
    figure.__setstate__(state)
    if canvas is not None:
        figure.set_canvas(canvas)


def reduce_callbacks(registry: Any) -> Reduction:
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


def reduce_transform(node: Any) -> Reduction:
    state = node.__getstate__()
    state["_parents"] = [parent for parent in state["_parents"].values() if parent is not None]
    return Reduction(object.__new__, (type(node),), state, setter=set_transform)


def set_transform(node: Any, state: dict[str, Any]) -> None:
    """Parents are filed by address, and another process's addresses can collide with this one's."""
    node.__setstate__(state | {"_parents": {id(parent): parent for parent in state["_parents"]}})

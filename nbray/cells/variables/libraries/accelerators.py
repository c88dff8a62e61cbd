"""accelerate's states, behind Hugging Face's `Trainer`. All instances of such a class share one `__dict__`."""

from typing import Any

from nbray.cells.variables.layout import Reduction

STATES = ("accelerate.PartialState", "accelerate.AcceleratorState", "accelerate.GradientState")


def reduce_state(value: Any) -> Reduction:
    """The library makes more instances as it goes, and expects them to have what this one has."""
    return Reduction(make_state, (type(value),), list(vars(value).items()), setter=set_state)


def make_state(cls: Any) -> Any:
    value = object.__new__(cls)
    value.__dict__ = value._shared_state
    return value


def set_state(value: Any, items: list[tuple[str, Any]]) -> None:
    vars(value).clear()
    vars(value).update(items)

"""Pillow's images."""

import sys
from typing import Any

from nbray.cells.variables.layout import Reduction, lineage, set_attributes


def reduce_image(image: Any) -> Reduction:
    state = image.__getstate__()
    return Reduction(object.__new__, (type(image),), state, setter=set_image)


def set_image(image: Any, state: Any) -> None:
    """Into the pixels that it has, since an `ImageDraw` and the result of `load()` go on using those."""
    names = ("_im", "im")  # Since Pillow 11, and before.
    old = next((vars(image)[name] for name in names if name in vars(image)), None)
    writable = not getattr(image, "readonly", True)
    set_attributes(image, None)
    image.__setstate__(state)
    if old is not None and writable and (old.mode, old.size) == (image.im.mode, image.im.size) and not image.palette:
        old.paste(image.im, (0, 0, *old.size))
        image.im = old


def in_variables() -> list[Any]:
    """Pillow does not say which one some pixels belong to."""
    return [value for value in vars(sys.modules["__main__"]).values() if "PIL.Image" in lineage(type(value))]

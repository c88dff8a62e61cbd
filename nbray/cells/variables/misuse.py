"""Explains an error that a library raises because it was given a stand-in."""

import traceback
from types import FrameType
from typing import Any

from nbray.cells.variables import proxies
from nbray.client.own_code import is_installed_path


def explain(error: BaseException, namespace: dict[str, Any], *, in_kernel: bool) -> None:
    """Add a note, if a library's code held a stand-in when it failed, and the real object did not raise the error."""
    chain = [*_frames(error), *_frames(error.__cause__), *_frames(error.__context__)]
    if not isinstance(error, Exception) or any(frame.f_globals is vars(proxies) for frame in chain):
        return
    held = {
        id(value)
        for frame in filter(_is_librarys, _frames(error))
        for value in frame.f_locals.values()
        if issubclass(type(value), proxies.StandIn)
    }
    name = next((name for name, value in list(namespace.items()) if id(value) in held and name[0] != "_"), None)
    if name is not None:
        there, way_out = ("its shell", "with") if in_kernel else ("the kernel", "without")
        note = (
            f"`{name}` is a stand-in, as the {type(namespace[name]).__name__} cannot leave {there}, and this code may "
            f"need the real one. Make it in this cell, or run this cell {way_out} %%remote."
        )
        if note not in getattr(error, "__notes__", ()):
            error.add_note(note)


def _frames(error: BaseException | None) -> list[FrameType]:
    return [] if error is None else [frame for frame, _ in traceback.walk_tb(error.__traceback__)]


def _is_librarys(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return is_installed_path(frame.f_code.co_filename) and package not in ("IPython", "nbray")

"""Makes a cell's error fit to show."""

import os
import platform
import sys
from collections.abc import Callable
from types import TracebackType

# Packages that are imported under another name than they are installed by.
_DISTRIBUTIONS = {
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "PIL": "pillow",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
}


def hide_our_frames(error: BaseException, trace: TracebackType | None) -> None:
    """Unlink nbray's frames from the tracebacks of an error and its causes. IPython skips the first frame itself."""
    _unlink_after(trace)
    seen = {id(error)}
    while (earlier := error.__cause__ or error.__context__) is not None and id(earlier) not in seen:
        error = earlier
        seen.add(id(error))
        _unlink_after(error.__traceback__)
        if error.__traceback__ and _is_ours(error.__traceback__):
            error.with_traceback(error.__traceback__.tb_next)


def _unlink_after(trace: TracebackType | None) -> None:
    while trace is not None:
        while trace.tb_next is not None and _is_ours(trace.tb_next):
            trace.tb_next = trace.tb_next.tb_next
        trace = trace.tb_next


def _is_ours(trace: TracebackType) -> bool:
    return str(trace.tb_frame.f_globals.get("__name__")).startswith("nbray.")


def as_timeout(seconds: float, trace: TracebackType | None) -> TimeoutError:
    return TimeoutError(f"The cell was stopped after {seconds:g} s, as --timeout asks.").with_traceback(trace)


def add_advice(error: BaseException, exists_beside_notebook: Callable[[str], bool]) -> None:
    """Say what to do about a package or a file that the server lacks."""
    note = None
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        if error.name in sys.modules:  # It is a task that lacks it, and its error has the way out.
            return
        package = _DISTRIBUTIONS.get(error.name, error.name)
        note = f"This cell ran on {platform.node()}. To install it there, run `%pip install {package}` under %%remote."
    elif isinstance(error, FileNotFoundError):
        path = _missing_path(error)
        if path and exists_beside_notebook(path):
            note = (
                f"{path} is beside the notebook, but this cell ran on {platform.node()}, in {os.getcwd()}. "
                f"Copy it there with `%put --file {path}`."
            )
    if note and note not in getattr(error, "__notes__", ()):
        error.add_note(note)


def _missing_path(error: FileNotFoundError) -> str | None:
    if isinstance(error.filename, str | bytes | os.PathLike):
        return os.fsdecode(error.filename)
    text = str(error)
    return text.removesuffix(" not found.") if text.endswith(" not found.") else None  # as numpy puts it

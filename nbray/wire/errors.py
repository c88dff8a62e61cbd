"""Exceptions across processes, as their own class, whatever their `__init__` takes and whatever they hold."""

import builtins
import pickle
import traceback
from functools import lru_cache
from types import TracebackType
from typing import Any

from nbray import exceptions
from nbray.exceptions import RayTaskError
from nbray.wire.records import Failure
from nbray.wire.serialization import dumps, noting_refs, serialize

_LONGEST_TEXT = 16_000
_MOST_LINKS = 50
_MOST_FRAMES = 200
_REMOTE = "_nbray_remote"
"""The same three values, where the exception's own attributes cannot hide them."""
_REMOTE_ATTRIBUTES = ("cause", "function_name", "traceback_str")


def _travels(value: object) -> bool:
    try:
        serialize(value)
    except Exception:  # pickling runs the user's code
        return False
    return True


class _Shown:
    """Stands in an exception's `args` for something that cannot be pickled, so that the message stays the same."""

    def __init__(self, value: object) -> None:
        self._str, self._repr = str(value), repr(value)

    def __str__(self) -> str:
        return self._str

    def __repr__(self) -> str:
        return self._repr


def _builtin_base(cls: type[BaseException]) -> Any:
    return next(base for base in cls.__mro__ if getattr(builtins, base.__name__, None) is base)


def _parts(error: BaseException) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments of the error's built-in base class, and the rest of its state."""
    _, args, *rest = _builtin_base(type(error)).__reduce__(error)
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, list(error.exceptions))
    state = dict(rest[0] or {}) if rest else {}
    state.pop("args", None)
    for cls in type(error).__mro__:
        slots = vars(cls).get("__slots__", ())
        names = [slots] if isinstance(slots, str) else slots
        state |= {name: getattr(error, name) for name in names if not name.startswith("__") and hasattr(error, name)}
    return args, state


def _rebuild(cls: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> BaseException:
    base = _builtin_base(cls)
    error: BaseException = base.__new__(cls, *args)
    base.__init__(error, *args)
    for name, value in state.items():
        object.__setattr__(error, name, value)
    return error


def reduce_exception(error: BaseException) -> tuple[Any, ...]:
    """A reducer that never calls the class's own `__init__`. What cannot be pickled is replaced by its text."""
    if remote := vars(error).get(_REMOTE):
        return _as_task_error, (_Reduced(remote[0]), *remote[1:])
    args, state = _parts(error)
    try:
        _rebuild(type(error), args, state)
    except TypeError:  # a class written in C, which only its own reducer can make
        return error.__reduce__()  # type: ignore[return-value]
    if isinstance(error, BaseExceptionGroup):
        args = (error.message, [Portable(inner) for inner in error.exceptions])
    args = tuple(arg if _travels(arg) else _Shown(arg) for arg in args)
    state = {name: value if _travels(value) else _Shown(value) for name, value in state.items()}
    return _rebuild, (type(error), args, state)


class _Reduced:
    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_exception(self._error)


Frames = list[tuple[str, int, str]]


def is_ours(frame_globals: dict[str, Any]) -> bool:
    return str(frame_globals.get("__name__")).startswith("nbray.")


def user_frames(trace: TracebackType | None) -> Frames:
    """The file, line and function of each frame that is not nbray's."""
    frames = [
        (frame.f_code.co_filename, line or 0, frame.f_code.co_name)
        for frame, line in traceback.walk_tb(trace)
        if not is_ours(frame.f_globals)
    ]
    half = _MOST_FRAMES // 2
    return frames if len(frames) <= _MOST_FRAMES else frames[:half] + frames[-half:]


def _traceback(frames: Frames) -> TracebackType | None:
    import tblib

    nested = None
    for file, line, function in reversed(frames):
        code = {"co_filename": file, "co_name": function}
        frame = {"f_globals": {"__name__": "remote", "__file__": file}, "f_code": code, "f_lineno": line}
        nested = {"tb_frame": frame, "tb_lineno": line, "tb_next": nested}
    return tblib.Traceback.from_dict(nested).as_traceback() if nested else None


def _relink(links: list[tuple[BaseException, Frames, bool]]) -> BaseException:
    for (error, _, explicit), (earlier, _, _) in zip(links, links[1:], strict=False):  # noqa: RUF007
        object.__setattr__(error, "__cause__" if explicit else "__context__", earlier)
    for error, frames, _ in links:
        error.with_traceback(_traceback(frames))
    return links[0][0]


class Portable:
    """Pickles as the exception, with its chain of causes and the user's frames of each traceback."""

    def __init__(self, error: BaseException) -> None:
        self._error = error

    def __reduce__(self) -> tuple[Any, ...]:
        chain: list[BaseException] = []
        error: BaseException | None = self._error
        while error is not None and len(chain) < _MOST_LINKS and not any(error is seen for seen in chain):
            chain.append(error)
            error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
        return _relink, ([(_Reduced(e), user_frames(e.__traceback__), e.__cause__ is not None) for e in chain],)


def pack_exception(error: BaseException) -> bytes:
    with noting_refs():
        return dumps(Portable(error))


def unpack_exception(data: bytes) -> BaseException:
    error: BaseException = pickle.loads(data)
    return error


def describe(error: BaseException) -> str:
    """The traceback as text, without the frames of nbray's that lead to the user's code."""
    trace = error.__traceback__
    while trace is not None and is_ours(trace.tb_frame.f_globals):
        trace = trace.tb_next
    try:
        return printable("".join(traceback.format_exception(type(error), error, trace)).rstrip())
    except Exception:  # formatting runs the exception's own code
        return printable(
            "".join(["Traceback (most recent call last):\n", *traceback.format_tb(trace), type(error).__name__])
        )


def shortened(text: str) -> str:
    """An error's text goes to every task that depends on it, and into the ledger."""
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n[...]\n{text[-half:]}"


def printable(text: str) -> str:
    """Text that can be encoded: lone surrogates, as in an undecodable file name, become escapes."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


@lru_cache(maxsize=256)
def _task_error_class(cls: type) -> type[BaseException]:
    members = {"__module__": cls.__module__, "__qualname__": cls.__qualname__, "__reduce__": reduce_exception}
    return type(cls.__name__, (RayTaskError, cls), members)


def _as_task_error(cause: BaseException, function_name: str, traceback_str: str) -> BaseException:
    original = vars(cause).get(_REMOTE, [cause])[0]
    args, state = _parts(original)
    values = (original, function_name, traceback_str)
    remote = {**dict(zip(_REMOTE_ATTRIBUTES, values, strict=True)), _REMOTE: values}
    try:
        error = _rebuild(_task_error_class(type(original)), args, remote | state)  # type: ignore[arg-type]
    except (TypeError, AttributeError):  # the class takes no subclass, and its own name matters more than Ray's
        return cause
    for name in ("__cause__", "__context__", "__suppress_context__"):
        object.__setattr__(error, name, getattr(cause, name))
    return error.with_traceback(cause.__traceback__)


def to_exception(failure: Failure, cause: BaseException | None = None) -> BaseException:
    """What to raise for a failure. `cause` is its unpickled exception, if it has one and that could be loaded."""
    if cause is not None:
        return _as_task_error(cause, failure.source, failure.message)
    cls = getattr(exceptions, failure.kind, None) or getattr(builtins, failure.kind)
    error: BaseException = cls(failure.message)
    if isinstance(error, RayTaskError):
        error.cause = exceptions.RayError(failure.message)
        error.function_name, error.traceback_str = failure.source, failure.message
    return error

"""The setting that is `logging`: each logger's level, and its plain handlers."""

import logging
import sys
from typing import Any

from nbray.cells.variables.rewrites import make_it_append
from nbray.client.imports import when_imported

_after_import: dict[str, int] = {}
"""The levels for libraries that are not loaded here, and may set their own when they are."""


class _Stream:
    """Whatever `sys.stdout` or `sys.stderr` is at the time."""

    def __init__(self, name: str) -> None:
        self.which = name

    def __getattr__(self, name: str) -> Any:
        return getattr(getattr(sys, self.which), name)


def _handler(handler: Any) -> tuple[Any, ...] | None:
    """A plain handler that writes to a standard stream or a file, as data."""
    if type(handler) is logging.FileHandler:
        target = handler.baseFilename
        if handler.stream is not None and not handler.stream.closed:
            make_it_append(handler.stream.fileno())
    elif type(handler) is logging.StreamHandler and type(handler.stream) is _Stream:
        target = handler.stream.which
    elif type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
        target = "stdout" if handler.stream is sys.stdout else "stderr"
    else:
        return None
    return target, handler.level, handler.formatter


def read(module: Any) -> list[Any]:
    root = module.root
    return [
        (logger.name, logger.level, logger.propagate, [(each, each.level, each.formatter) for each in logger.handlers])
        for logger in (root, *root.manager.loggerDict.values())
        if type(logger) is not logging.PlaceHolder and (logger.level or logger.handlers)
    ] + [root.manager.disable]


def items(module: Any, state: list[Any]) -> dict[Any, Any]:
    found: dict[Any, Any] = {None: state[-1]}
    for name, level, propagate, handlers in state[:-1]:
        # A library sets up its own handlers when it is imported.
        is_notebooks = name == "__main__" or name.partition(".")[0] not in sys.modules
        plain = [spec for handler, _, _ in handlers if (spec := _handler(handler))]
        if not name.startswith(("IPKernelApp", "ray", "nbray")):
            found[name] = (level, propagate, plain if is_notebooks else None)
    return found


def revert(old: Any, new: Any) -> Any:
    """A handler that the import has added stays, unless it doubles one."""
    if type(old) is not tuple or old[2] is None or new[2] is None:
        return (*old[:2], None) if type(old) is tuple else old
    targets = {target for target, _, _ in old[2]}
    return *old[:2], [*old[2], *(handler for handler in new[2] if handler[0] not in targets)]


def write(module: Any, name: str | None, state: Any) -> None:
    if name is None:
        return logging.disable(state)
    logger = logging.getLogger(name)
    level, propagate, handlers = state
    logger.setLevel(level)
    if handlers is None and (package := name.partition(".")[0]) not in sys.modules:
        if name not in _after_import:
            when_imported(package, lambda: logger.setLevel(_after_import.pop(name)))
        _after_import[name] = level
    if handlers is not None:
        logger.propagate = propagate
        old = [handler for handler in logger.handlers if _handler(handler)]
        logger.handlers = [handler for handler in logger.handlers if handler not in old]
        for target, level, formatter in handlers:
            handler = next((each for each in old if _handler(each)[0] == target and each not in logger.handlers), None)  # type: ignore[index]
            if handler is None:
                is_stream = target in ("stdout", "stderr")
                handler = logging.StreamHandler(_Stream(target)) if is_stream else logging.FileHandler(target)
            handler.level, handler.formatter = level, formatter
            logger.addHandler(handler)
    return None

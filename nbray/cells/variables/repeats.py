"""The warnings that Python will not show again, whichever side showed them.

It shows one from a library once for each place, until anything touches the filters. Moving variables can do that, so
what is held back is noted when the user's code ends, and put back before it goes on.
"""

import sys
import warnings
from typing import Any

Shown = tuple[str, str, str, str, int]
"""The module that it was blamed on, its text, its class's module and name, and the line."""

_REGISTRY = "__warningregistry__"
_IGNORE_ALL = ("ignore", None, Warning, None, 0)
_ON_EXIT = "To exit: "


def _filters_version() -> Any:
    """Python stamps a registry with it."""
    registry: dict[Any, Any] = {}
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_ALL)  # Not through the module's functions, which would count that as a change.
    try:
        warnings.warn_explicit("", Warning, "", 0, "", registry)
    finally:
        filters.remove(_IGNORE_ALL)
    return registry.get("version")


def _members(module: Any) -> dict[str, Any]:
    """Without waking a lazy module."""
    found: dict[str, Any] = object.__getattribute__(module, "__dict__") if issubclass(type(module), type(sys)) else {}
    return found


class _Repeats:
    def __init__(self) -> None:
        self.shown = frozenset[Shown]()
        self._version = None
        """Of the filters, when `shown` was last true of this process."""
        self._held = False
        """Whether this process may be holding any back."""
        self._new = True
        self._show = warnings._showwarnmsg  # type: ignore[attr-defined]
        warnings._showwarnmsg = self._watch  # type: ignore[attr-defined]

    def _watch(self, message: Any) -> None:
        self._new = True
        self._show(message)

    def note(self, *, in_kernel: bool) -> None:
        """When the user's code has ended."""
        if not self._new and not self.shown:
            return
        version = _filters_version()
        shown = set(self.shown if version == self._version else ())
        for name, module in list(sys.modules.items()) if self._new else ():
            registry = _members(module).get(_REGISTRY)
            if name != "__main__" and registry and registry.get("version") == version:
                keys = [key for key in list(registry) if type(key) is tuple and len(key) == 3]
                # IPython's remark on `sys.exit()` is for the kernel to make.
                shown.update(
                    (name, text, kind.__module__, kind.__name__, line)
                    for text, kind, line in keys
                    if type(text) is str and (in_kernel or not text.startswith(_ON_EXIT))
                )
                self._held = True
        self.shown, self._version, self._new = frozenset(shown), version, False

    def restore(self) -> None:
        """Before the user's code runs."""
        if not self.shown and not self._held:
            return
        warnings._filters_mutated()  # type: ignore[attr-defined]
        self._version, self._held = _filters_version(), bool(self.shown)
        for name, text, home, kind_name, line in self.shown:
            if name in sys.modules and (kind := _members(sys.modules.get(home)).get(kind_name)):
                members = _members(sys.modules[name])
                if members.get(_REGISTRY, {}).get("version") != self._version:
                    members[_REGISTRY] = {"version": self._version}
                members[_REGISTRY][text, kind, line] = True


repeats = _Repeats()

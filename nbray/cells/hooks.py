"""The magics, aliases and display formatters that a notebook registers with IPython.

They are functions that may use the notebook's globals and classes, so they travel as a variable does: in a dictionary
under the name `HOOKS`, which exists only in a notebook that has any.
"""

import pickle
from functools import partial
from itertools import product, starmap
from typing import Any, TypeAlias

from IPython.core.alias import Alias, default_aliases
from IPython.core.magic import MagicAlias, Magics

HOOKS = "_nbray_hooks"

Printers: TypeAlias = dict[tuple[str, str], Any]
"""A formatter's function, by MIME type and the full name of the class that it draws."""

_FIGURE = "matplotlib.figure.Figure"
_DEFAULT_ALIASES = {name for name, _ in default_aliases()} | {"clear", "less", "man", "more"}
_DEFAULT_MAGIC_ALIASES = {"ed", "file", "hist", "HTML", "rep", "SVG"}


class Hooks:
    """The hooks of one InteractiveShell."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._formatters = _formatters(shell)
        built = [formatter._trait_values for formatter in self._formatters.values()]
        self._printer_tables = list(product(built, ("type_printers", "deferred_printers")))
        self._tables: list[Any] = []
        self._hooks: dict[tuple[str, str], Any] = {}
        self._figure_printers: Printers = {}
        self._offered: dict[tuple[str, str], Any] = {}

    def figure_printers(self) -> Printers:
        """The inline backend's own, pickled. Every notebook that plots has them, so they stay out of the namespace."""
        self._look()
        return self._figure_printers

    def offer(self) -> tuple[str, ...]:
        """Put this side's hooks, as last read, in the namespace. Returns the name that they have there, if any."""
        namespace = self._shell.user_ns
        if not self._hooks and not self._offered and HOOKS not in namespace:
            return ()
        if HOOKS not in namespace or self._hooks != self._offered:
            namespace[HOOKS] = dict(self._hooks)
            self._offered = self._hooks
        return (HOOKS,)

    def adopt(self) -> None:
        """Register the hooks that have arrived in the namespace."""
        arrived = self._shell.user_ns.get(HOOKS)
        if type(arrived) is not dict or arrived == self._offered:
            return
        magics = self._shell.magics_manager
        for (kind, name), hook in arrived.items():
            if self._offered.get((kind, name)) == hook or kind in self._formatters:
                continue
            if kind == "alias":
                self._shell.alias_manager.soft_define_alias(name, hook)
            elif kind == "class":
                magics.register(hook)
            elif isinstance(hook, tuple):
                magics.register_alias(name, hook[0], kind, hook[1])
            else:
                magics.register_function(hook, kind, name)
        write_printers(self._shell, self._offered, arrived)
        self._look()
        self._offered = self._hooks

    def _look(self) -> None:
        tables = [*self._shell.magics_manager.magics.values(), *starmap(dict.get, self._printer_tables)]
        if tables == self._tables:
            return
        self._tables = [None if table is None else dict(table) for table in tables]
        self._hooks, self._figure_printers = self._magics(), {}
        for key, printer in self._printers().items():
            origin = getattr(printer.func if isinstance(printer, partial) else printer, "__module__", None) or ""
            if not origin.startswith("IPython."):
                self._hooks[key] = printer
            elif key[1] == _FIGURE:
                self._figure_printers[key] = pickle.dumps(printer)

    def _printers(self) -> Printers:
        printers = {}
        for mime_type, formatter in self._formatters.items():
            built = formatter._trait_values
            for (module, name), printer in built.get("deferred_printers", {}).items():
                printers[mime_type, f"{module}.{name}"] = printer
            for cls, printer in built.get("type_printers", {}).items():
                printers[mime_type, f"{cls.__module__}.{cls.__name__}"] = printer
        return printers

    def _magics(self) -> dict[tuple[str, str], Any]:
        found: dict[tuple[str, str], Any] = {}
        for kind, table in self._shell.magics_manager.magics.items():
            for name, magic in table.items():
                owner = getattr(magic, "__self__", None)
                if isinstance(magic, Alias):
                    if name not in _DEFAULT_ALIASES:
                        found["alias", name] = magic.cmd
                elif isinstance(magic, MagicAlias):
                    if name not in _DEFAULT_MAGIC_ALIASES:
                        found[kind, name] = (magic.magic_name, magic.magic_params)
                elif getattr(magic, "__module__", None) != "__main__":
                    continue
                elif isinstance(owner, Magics):
                    found["class", type(owner).__name__] = type(owner)
                else:
                    found[kind, name] = magic
        return found


def write_printers(shell: Any, old: Printers, new: Printers) -> None:
    formatters = _formatters(shell)
    for key in old.keys() | new.keys():
        mime_type, class_name = key
        if mime_type in formatters and old.get(key) != new.get(key):
            formatters[mime_type].pop(class_name, None)
            if printer := new.get(key):
                formatters[mime_type].for_type(class_name, pickle.loads(printer) if type(printer) is bytes else printer)


def _formatters(shell: Any) -> dict[str, Any]:
    display = shell.display_formatter
    return {"bundle": display.mimebundle_formatter, "display": display.ipython_display_formatter, **display.formatters}

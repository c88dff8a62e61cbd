"""IPython's own settings, such as `%xmode`, `%precision`, `%config` and `%matplotlib`, read and written as one value.

Both sides read them around every cell, so reading is cheap, and never makes IPython build what it builds lazily.
"""

import contextlib
import pickle
import sys
from operator import attrgetter, itemgetter
from typing import Any

from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from msgspec import Struct
from traitlets.config import Config

from nbray.cells.hooks import Hooks, Printers, write_printers

INLINE = "module://matplotlib_inline.backend_inline"

_WINDOWLESS_BACKENDS = frozenset({INLINE, "agg", "cairo", "pdf", "pgf", "ps", "svg", "template"})
_SHELL_OPTIONS = ("ast_node_interactivity", "autoawait", "call_pdb", "colors", "display_page", "enable_html_pager")
_TEXT_OPTIONS = ("float_format", "float_precision", "max_seq_length", "max_width", "pprint", "verbose")
_SECTIONS_OF_THE_PROCESS = ("App", "Shell", "Kernel", "Session", "ProfileDir", "HistoryManager", "HistoryAccessor")
_FLOAT64 = ("numpy", "float64")
_shell_options, _text_options = attrgetter(*_SHELL_OPTIONS), itemgetter(*_TEXT_OPTIONS)


class Plotting(Struct):
    backend: str | None
    """The one that pyplot has started, if it works on any machine."""
    interactive: bool
    figure_printers: Printers


class Settings(Struct):
    shell: tuple[Any, ...]
    text: tuple[Any, ...]
    traceback_mode: str
    compiler_flags: int
    """`from __future__` imports."""
    mime_types: list[str]
    float64_as_float: bool | None
    """Whether `%precision` applies to numpy's floats. None while that is still open."""
    config: dict[tuple[str, str], bytes]
    plotting: Plotting
    extensions: frozenset[str]
    arguments: list[str]
    """`sys.argv`, which notebooks set to make argparse work."""
    nested_loops: bool
    """Whether nest_asyncio has been applied."""
    folders: tuple[list[str], list[Any]] | None
    """The stack of `%pushd` and the history of `%cd`, if the two sides see the same files."""


class ShellSettings:
    """The settings of one InteractiveShell. `own_extensions` are those that never load in another."""

    def __init__(self, shell: Any, own_extensions: frozenset[str], same_files: bool) -> None:
        self.hooks = Hooks(shell)
        self._shell = shell
        self._own_extensions = own_extensions
        self._same_files = same_files
        self._text = shell.display_formatter.formatters["text/plain"]
        for name in _TEXT_OPTIONS:
            getattr(self._text, name)  # a trait gets its value when it is first read
        self._config_source: Config | None = None
        self._config: dict[tuple[str, str], bytes] = {}

    def read(self) -> Settings:
        shell, text = self._shell, self._text
        return Settings(
            shell=_shell_options(shell),
            text=_text_options(text._trait_values),
            traceback_mode=shell.InteractiveTB.mode,
            compiler_flags=shell.compile.flags,
            mime_types=list(shell.display_formatter.active_types),
            float64_as_float=self._float64_as_float(),
            config=self._read_config(),
            plotting=self._read_plotting(),
            extensions=frozenset(shell.extension_manager.loaded) - self._own_extensions,
            arguments=list(sys.argv),
            nested_loops=hasattr(sys.modules.get("asyncio"), "_nest_patched"),
            folders=(list(shell.dir_stack), list(shell.user_ns.get("_dh", ()))) if self._same_files else None,
        )

    def write(self, new: Settings) -> None:
        shell, old = self._shell, self.read()
        self._write_config({key: value for key, value in new.config.items() if old.config.get(key) != value})
        self._load(new.extensions - old.extensions)
        for name, was, value in zip(_SHELL_OPTIONS, old.shell, new.shell, strict=True):
            if was != value:
                self._write_shell_option(name, value)
        # Past the observers: that of `float_precision` would overwrite numpy's print options, which travel themselves.
        self._text._trait_values.update(zip(_TEXT_OPTIONS, new.text, strict=True))
        shell.compile.flags = new.compiler_flags
        sys.argv[:] = new.arguments
        if new.folders is not None:
            shell.dir_stack[:], shell.user_ns.get("_dh", [])[:] = new.folders
        shell.display_formatter.active_types = new.mime_types
        if new.traceback_mode in shell.InteractiveTB.valid_modes:
            shell.InteractiveTB.set_mode(new.traceback_mode)
        if new.float64_as_float is not None:
            self._write_float64(new.float64_as_float)
        if new.nested_loops and not old.nested_loops:
            with contextlib.suppress(ImportError):
                __import__("nest_asyncio").apply()
        if new.plotting != old.plotting:
            with contextlib.suppress(ImportError):  # a side without matplotlib has no figures to draw
                self._write_plotting(new.plotting)

    def _read_plotting(self) -> Plotting:
        printers = self.hooks.figure_printers()
        if getattr(sys.modules.get("matplotlib.pyplot"), "_backend_mod", None) is None:
            return Plotting(None, False, printers)
        matplotlib = sys.modules["matplotlib"]
        name = str(matplotlib.get_backend()).lower()
        name = INLINE if name == "inline" else name
        return Plotting(name if name in _WINDOWLESS_BACKENDS else None, matplotlib.is_interactive(), printers)

    def _write_plotting(self, new: Plotting) -> None:
        if new.backend is None and not new.figure_printers:
            return
        if not hasattr(self._shell, "kernel"):  # a terminal keeps its windows, and a shell that stands for one has none
            return
        import matplotlib.pyplot

        if new.backend and new.backend != self._read_plotting().backend:
            with matplotlib.rc_context():  # starting a backend sets rcParams, which travel themselves
                if new.backend == INLINE:
                    from IPython.core.pylabtools import activate_matplotlib
                    from matplotlib_inline.backend_inline import configure_inline_support

                    activate_matplotlib(INLINE)
                    configure_inline_support(self._shell, INLINE)  # type: ignore[no-untyped-call]
                else:
                    matplotlib.pyplot.switch_backend(new.backend)
        if new.backend:
            matplotlib.interactive(new.interactive)
        write_printers(self._shell, self.hooks.figure_printers(), new.figure_printers)

    def _write_shell_option(self, name: str, value: Any) -> None:
        # `InteractiveShell.ast_node_interactivity = "all"` is common, and puts a plain value in the trait's place.
        replaced = not hasattr(vars(InteractiveShell)[name], "__set__")
        with contextlib.suppress(Exception):  # a value that this version of IPython does not know
            setattr(InteractiveShell if replaced else self._shell, name, value)

    def _float64_as_float(self) -> bool | None:
        """IPython decides this when it first draws a result, by whether numpy has been imported."""
        printers = self._text._trait_values.get("type_printers")
        numpy = sys.modules.get("numpy")
        if printers is None:
            return True if numpy else None
        return getattr(numpy, "float64", None) in printers or _FLOAT64 in self._text.deferred_printers

    def _write_float64(self, as_float: bool) -> None:
        self._text.pop(".".join(_FLOAT64), None)
        if as_float:
            self._text.deferred_printers[_FLOAT64] = self._text.lookup_by_type(float)

    def _read_config(self) -> dict[tuple[str, str], bytes]:
        config = self._shell.config
        if config is not self._config_source:  # `%config` replaces the object
            self._config_source, self._config = config, {}
            for section, options in config.items():
                if isinstance(options, Config) and not section.endswith(_SECTIONS_OF_THE_PROCESS):
                    for name, value in options.items():
                        with contextlib.suppress(Exception):  # pickling runs the user's code
                            self._config[section, name] = pickle.dumps(value)
        return self._config

    def _write_config(self, options: dict[tuple[str, str], bytes]) -> None:
        if not options:
            return
        config = Config()
        for (section, name), value in options.items():
            with contextlib.suppress(Exception):  # a value from a package that this side lacks
                config[section][name] = pickle.loads(value)
        for configurable in list(self._shell.configurables):
            with contextlib.suppress(Exception):  # `%config` has reported a bad value where it ran
                configurable.update_config(config)

    def _load(self, extensions: frozenset[str]) -> None:
        for name in sorted(extensions):
            # Its greeting has been shown once already. If this side lacks it, its magics say "not found" when used.
            with contextlib.suppress(Exception), capture_output():
                self._shell.extension_manager.load_extension(name)

"""The user's own modules, which a shell gets as the source that the kernel loaded."""

import contextlib
import functools
import importlib
import importlib.util
import linecache
import re
import sys
from collections.abc import Iterable, Iterator
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from nbray.api import assignments
from nbray.cells.names import of_code
from nbray.cells.own_modules import Source, compiled, is_users, is_users_spec, loaded, read_source
from nbray.cells.variables import rewrites
from nbray.cells.variables.importing import import_quietly, quiet
from nbray.client.imports import add_finder


class Modules(NamedTuple):
    """What a shell needs to import as the kernel does."""

    sources: dict[str, Source]
    imports: list[str]
    """What the notebook has imported since the last time."""
    needed: list[str]
    """What this cell imports and the kernel already has, so that importing it must show nothing."""
    assigned: list[assignments.Target]
    """For the tasks that the cell submits."""
    cleared: list[str]
    """The functions whose `cache_clear` a cell that ran elsewhere has called."""
    autoreload: bool
    private: bool


@functools.lru_cache(maxsize=4096)
def _packages_imported(text: str) -> frozenset[str]:
    if (code := compiled(text)) is None:
        return frozenset()
    return frozenset(name.partition(".")[0] for name in of_code(code).imports if name)


def _files(folder: Path, package: str) -> Iterator[tuple[str, Path]]:
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.is_dir() and path.name.isidentifier() and path.name != "__pycache__" and not path.is_symlink():
            yield from _files(path, f"{package}.{path.name}")
        elif path.name.endswith((".py", *EXTENSION_SUFFIXES)):
            yield package if path.stem == "__init__" else f"{package}.{path.stem}", path


def _on_disk(package: str) -> dict[str, Source]:
    """Every module of one of the user's packages. Nothing for one with compiled parts, which must be installed."""
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return {}
    if spec is None or not is_users_spec(spec):
        return {}
    files = {package: Path(spec.origin)} if spec.origin else {}
    for folder in spec.submodule_search_locations or ():
        files.update(_files(Path(folder), package))
    if any(path.suffix != ".py" for path in files.values()):
        return {}
    sources = {}
    for name, path in files.items():
        sources[name] = Source(str(path), path.stem == "__init__", read_source(path) or "")
        while "." in name and (name := name.rpartition(".")[0]) not in files:  # Folders without an __init__.py.
            path = path.parent.parent if path.stem == "__init__" else path.parent
            sources[name] = Source(str(path := path / "__init__.py"), True, "")
    return sources


def cleared_by(source: str) -> list[str]:
    return re.findall(r"(\w+)\.cache_clear\(", source) if "cache_clear" in source else []


def clear_caches(names: list[str]) -> None:
    """The `lru_cache`s with these names in the user's modules. Each side has its own."""
    for module in filter(is_users, list(sys.modules)) if names else ():
        for value in map(getattr(sys.modules[module], "__dict__", {}).get, names):
            if type(value) is type(_packages_imported):
                value.cache_clear()


class Sender:
    """Remembers what one shell has been sent."""

    def __init__(self, *, private: bool) -> None:
        self._private = rewrites.same_files = private
        self._sent: dict[str, Source] = {}
        self._packages = set[str]()
        self._imports = set[str]()
        self._assignments = assignments.Assignments()
        self.cleared: list[str] = []

    def changes(self, notebook: set[str], cell: frozenset[str], *, reloading: bool) -> Modules | None:
        """`notebook` is all that the notebook has imported, and `cell` what the cell and its values need."""
        loaded.observe()
        sources = {name: loaded.sources[name] for name in self._sent if name in loaded.sources}
        todo = [name.partition(".")[0] for name in cell] + (list(self._packages) if reloading else [])
        todo += [
            package
            for name, source in sources.items()
            if source != self._sent[name]
            for package in _packages_imported(source.text)
        ]
        seen = set[str]()
        while todo:
            package = todo.pop()
            settled = package in sys.modules and (
                not is_users(package) or (package in self._packages and not reloading)
            )
            if package and package not in seen and not settled:
                seen.add(package)
                for name, source in _on_disk(package).items():
                    self._packages.add(package)
                    ran = loaded.sources.get(name, source)
                    sources[name] = ran if ran.text == source.text else ran._replace(edited=source.text)
                    todo += _packages_imported(ran.text) | _packages_imported(source.text)
        for name in self._sent.keys() - sources.keys():  # Not yet loaded here, so an import would see an edit.
            if cell and (text := read_source(self._sent[name].path)) is not None:
                sources[name] = self._sent[name]._replace(text=text)
        sources = {name: source for name, source in sources.items() if self._sent.get(name) != source}
        imports = [name for name in notebook - self._imports if name in sys.modules]
        needed = sorted(name for dotted in cell for name in (dotted, dotted.rpartition(".")[0]) if name in sys.modules)
        self._sent.update(sources)
        self._imports.update(notebook)
        cleared, self.cleared = self.cleared, []
        if not (sources or imports or needed or cleared):
            return None
        autoreload = "IPython.extensions.autoreload" in sys.modules
        assigned = self._assignments.find() if self._sent else []
        return Modules(sources, sorted(imports), needed, assigned, cleared, autoreload, self._private)

    def reload(self, names: Iterable[str]) -> list[str]:
        """Follow the shell, which has reloaded these. Returns notes for the user."""
        names, notes = [name for name in names if name in sys.modules], []
        for name in names:
            try:
                with quiet(is_own=True):
                    importlib.reload(sys.modules[name])
            except SyntaxError:  # The cell has met it too.
                pass
            except Exception as error:  # The module's own code. The cell's variables must arrive all the same.
                notes.append(f"Reloading `{name}` failed in the kernel: {error!r}")
        loaded.observe()
        self._sent.update({name: loaded.sources[name] for name in names if name in loaded.sources})
        return notes


class Receiver:
    """A shell's finder and loader for the sources that it has been sent."""

    def __init__(self) -> None:
        self._sources: dict[str, Source] = {}
        self._ran: dict[str, tuple[str, ModuleSpec | None]] = {}
        self._outdated: dict[str, None] = {}
        self.waiting: list[str] = []
        """The notebook's imports that have not been repeated here."""
        self._private = self._following = False

    def take(self, modules: Modules) -> None:
        """Before the values are loaded."""
        before, self._private = dict(self._sources), modules.private
        rewrites.same_files = modules.private
        self._sources.update(modules.sources)
        self.waiting += modules.imports
        assignments.told[:] = modules.assigned
        clear_caches(modules.cleared)
        if modules.sources:
            add_finder(self)
        for name, source in modules.sources.items():
            if name in sys.modules and source.loads:
                old = before.get(name, source)
                if 0 < old.loads < source.loads or self._ran.get(name, (source.text,))[0] != source.text:
                    self._outdated[name] = None
        for name in [name for name in self._outdated if name in sys.modules]:
            try:
                self._reload(sys.modules[name], patch=modules.autoreload)
                del self._outdated[name]
            except Exception:  # The module's own code. A cell that uses no such module may be about to mend that.
                self._ran[name] = "", sys.modules[name].__spec__  # It was not the cell's own reload.
                if not self._sources.keys().isdisjoint(modules.needed):
                    raise
        for name in modules.needed:
            with contextlib.suppress(Exception):  # The cell's own import then fails in the open.
                import_quietly(name)

    def _reload(self, module: ModuleType, *, patch: bool) -> None:
        self._following = True
        try:
            with quiet(is_own=True):
                if patch:
                    importlib.import_module("IPython.extensions.autoreload").superreload(module)
                else:
                    importlib.reload(module)
        finally:
            self._following = False

    def reloaded(self) -> list[str]:
        """The modules that a cell has reloaded since the last call."""
        names = []
        for name, (text, spec) in self._ran.items():
            if name in sys.modules and (now := sys.modules[name].__spec__) is not spec:
                self._ran[name] = (
                    text if now and now.loader_state else read_source(self._sources[name].path) or "",
                    now,
                )
                names.append(name)
        return names

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        source = self._sources.get(name)
        if source is None:
            return None
        own_reload = target is not None and not self._following
        text = source.edited if own_reload and source.edited is not None else source.text
        if self._private and (own_reload or not source.loads):  # The file is here, and the cell may have written it.
            text = read_source(source.path) or ""
        spec = ModuleSpec(name, self, origin=source.path, loader_state=(text, own_reload))  # type: ignore[arg-type]
        spec.has_location = True
        spec.submodule_search_locations = [str(Path(source.path).parent)] if source.is_package else None
        return spec

    def get_data(self, path: str) -> bytes:
        """For `pkgutil`, as the next is for `importlib.resources`: a package's data is read from this machine."""
        return Path(path).read_bytes()

    def get_resource_reader(self, name: str) -> Any:
        return SourceFileLoader(name, self._sources[name].path).get_resource_reader(name)

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        spec = module.__spec__
        text, own_reload = spec.loader_state
        self._ran[spec.name] = (text, None if own_reload else spec)
        linecache.cache[spec.origin] = (len(text), None, text.splitlines(keepends=True), spec.origin)
        exec(compile(text, spec.origin, "exec", dont_inherit=True), vars(module))

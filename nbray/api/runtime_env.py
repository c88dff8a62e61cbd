"""A `runtime_env`: checked, and with its folders sent to the server. `worker.environment` builds it there."""

import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import xxhash
from msgspec.structs import replace

from nbray.client import context
from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.exceptions import RuntimeEnvSetupError
from nbray.wire.records import Needs
from nbray.wire.units import format_size

KEYS = ("env_vars", "working_dir", "py_modules", "excludes", "pip", "uv")

MOST_BYTES = 500_000_000
MOST_FILES = 50_000
_NEVER_SENT = (".git/", ".venv/", "venv/", "__pycache__/", ".ipynb_checkpoints/")


class File(NamedTuple):
    path: str
    executable: bool
    content: ObjectRef[bytes]


class _Sent:
    """What a session's server already has. Only a file that has changed is read and sent again."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[tuple[int, int], bytes, ObjectRef[bytes]]] = {}
        self.folders: dict[str, ObjectRef[Any]] = {}


@dataclass(frozen=True)
class RuntimeEnv:
    env_vars: tuple[tuple[str, str], ...] = ()
    pip: tuple[str, ...] = ()
    working_dir: str = ""
    py_modules: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    _last: dict[tuple[str, int], tuple[int, int]] = field(default_factory=dict, compare=False, repr=False)

    def for_session(self, client: Client) -> Needs | None:
        """What every task of the session inherits."""
        return None if self == RuntimeEnv() else self.with_files(Needs(env_vars=self.env_vars, pip=self.pip), client, 0)

    def with_files(self, needs: Needs, client: Client, origin: int) -> Needs:
        """The folders are read at the first use in each cell."""
        key = (client.info.session, origin)
        # A copy that was pickled into a worker keeps the files that the client sent, which it has no way to read.
        if context.worker is not None and self._last:
            key = next(iter(self._last))
        if key not in self._last:
            modules = [(path, os.path.basename(path)) for path in self.py_modules]
            found = _send(client, [(self.working_dir, "")] if self.working_dir else [], self.excludes)
            self._last.clear()
            self._last[key] = found, _send(client, modules, self.excludes)
        working_dir, py_modules = self._last[key]
        return replace(needs, working_dir=working_dir, py_modules=py_modules)


def parse(given: object) -> RuntimeEnv:
    if given is None:
        return RuntimeEnv()
    if not isinstance(given, Mapping):
        raise TypeError(f"runtime_env must be a dict, not {type(given).__name__}.")
    for key in given.keys() - set(KEYS):
        raise ValueError(f"nbray has no option {key!r} for runtime_env. The options are: {', '.join(KEYS)}.")
    if given.get("pip") and given.get("uv"):
        raise ValueError("runtime_env has both 'pip' and 'uv', which mean the same. Put all the packages under one.")
    folder = given.get("working_dir")
    return RuntimeEnv(
        _env_vars(given.get("env_vars") or {}),
        _requirements(given.get("pip") or given.get("uv") or []),
        "" if folder is None else _path("working_dir", folder, must_be_folder=True),
        tuple(_path("py_modules", entry) for entry in _list("py_modules", given.get("py_modules"))),
        tuple(map(str, _list("excludes", given.get("excludes")))),
    )


def if_it_has_files(given: object) -> RuntimeEnv | None:
    env = parse(given)
    return env if env.working_dir or env.py_modules else None


def _list(key: str, value: object) -> list[Any]:
    if value is not None and not isinstance(value, list | tuple):
        raise TypeError(f"runtime_env[{key!r}] must be a list, not {type(value).__name__}.")
    return list(value or ())


def _env_vars(variables: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(variables, Mapping):
        raise TypeError(f"runtime_env['env_vars'] must be a dict, not {type(variables).__name__}.")
    for name, value in variables.items():
        if not isinstance(name, str) or not isinstance(value, str):
            raise TypeError(f"runtime_env['env_vars'] must map strings to strings, and {name!r} does not.")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(f"{name!r} cannot be set as an environment variable.")
    return tuple(sorted(variables.items()))


def _requirements(given: object) -> tuple[str, ...]:
    """The lines of a requirements file, from a list, `{"packages": list}`, or such a file's path."""
    if isinstance(given, Mapping):
        for key in given.keys() - {"packages"}:
            raise ValueError(f"nbray has no option {key!r} for runtime_env['pip']. It takes only 'packages'.")
        given = given.get("packages")
    if isinstance(given, str | os.PathLike):
        if not os.path.isfile(file := os.path.expanduser(given)):
            raise ValueError(
                f"runtime_env['pip'] is a list of packages or a requirements file, and {given!r} is neither."
            )
        content = Path(file).read_bytes()  # `pip freeze >` in PowerShell writes UTF-16
        given = content.decode(json.detect_encoding(content), errors="replace").splitlines()
    lines = [str(line).strip() for line in _list("pip", given)]
    return tuple(line for line in lines if line and not line.startswith("#"))


def _path(key: str, entry: Any, must_be_folder: bool = False) -> str:
    if isinstance(entry, ModuleType):
        entry = next(iter(getattr(entry, "__path__", ())), None) or entry.__file__
    if not isinstance(entry, str | os.PathLike):
        raise TypeError(f"runtime_env[{key!r}] takes paths, not {entry!r}.")
    path = os.path.abspath(os.path.expanduser(os.fspath(entry).strip()))
    if not (os.path.isdir(path) or (not must_be_folder and path.endswith(".py") and os.path.isfile(path))):
        kinds = "a folder" if must_be_folder else "a package's folder or a .py file"
        raise ValueError(f"runtime_env[{key!r}] must name {kinds} on this machine, and {entry!r} is not one.")
    return path


def _walk(root: str, excludes: tuple[str, ...]) -> Iterator[str]:
    """The files under a folder, relative to it, less those that `excludes` or any .gitignore on the way names."""
    from pathspec import GitIgnoreSpec

    excluded = GitIgnoreSpec.from_lines([*_NEVER_SENT, *excludes])
    pending: list[tuple[str, list[tuple[str, GitIgnoreSpec]]]] = [("", [])]
    seen: set[str] = set()
    for folder, rules in pending:
        here = os.path.join(root, folder)
        if (real := os.path.realpath(here)) in seen and os.path.islink(here.rstrip("/")):  # a link in a circle
            continue
        seen.add(real)
        if os.path.isfile(ignore := os.path.join(here, ".gitignore")):
            with open(ignore, encoding="utf-8-sig", errors="surrogateescape") as file:
                rules = [(folder, GitIgnoreSpec.from_lines(file.read().splitlines())), *rules]
        for entry in sorted(os.scandir(here), key=lambda entry: entry.name):
            path = folder + entry.name + ("/" if entry.is_dir() else "")
            verdicts = (spec.check_file(path.removeprefix(base)).include for base, spec in rules)
            if excluded.match_file(path) or next((verdict for verdict in verdicts if verdict is not None), False):
                continue
            if entry.is_dir():
                pending.append((path, rules))
            elif entry.is_file():
                yield path


def _list_files(roots: list[tuple[str, str]], excludes: tuple[str, ...]) -> list[tuple[str, str, os.stat_result]]:
    found: list[tuple[str, str, os.stat_result]] = []
    size = 0
    for root, name in roots:
        for path in _walk(root, excludes) if os.path.isdir(root) else [""]:
            source = os.path.join(root, path) if path else root
            found.append((source, "/".join(filter(None, (name, path))), os.stat(source)))
            size += found[-1][2].st_size
            if size > MOST_BYTES or len(found) > MOST_FILES:
                _, largest, status = max(found, key=lambda file: file[2].st_size)
                raise RuntimeEnvSetupError(
                    f"{root} is too large for a runtime_env, which takes {format_size(MOST_BYTES)} in {MOST_FILES:,} "
                    f"files. The largest so far is {largest} ({format_size(status.st_size)}). Leave data out with "
                    "runtime_env['excludes'] or a .gitignore, and send it with nbray.put_file."
                )
    return found


def _send(client: Client, roots: list[tuple[str, str]], excludes: tuple[str, ...]) -> int:
    """The id of the object `(digest, files)`, which lives as long as the session; 0 for no roots."""
    if not roots:
        return 0
    sent: _Sent = client.belongings.setdefault(_Sent, _Sent())
    files, digest = [], xxhash.xxh3_128()
    for source, path, status in _list_files(roots, excludes):
        stamp = (status.st_size, status.st_ctime_ns)
        known = sent.files.get(source)
        if known is None or known[0] != stamp:
            with open(source, "rb") as file:
                content = file.read()
            hashed = xxhash.xxh3_128_digest(content)
            ref = known[2] if known and known[1] == hashed else client.put(client.pack(content))
            known = sent.files[source] = stamp, hashed, ref
        files.append(File(path, bool(status.st_mode & 0o100), known[2]))
        digest.update(repr((files[-1][:2], known[1])).encode())
    name = digest.hexdigest()
    if name not in sent.folders:
        sent.folders[name] = client.put(client.pack((name, files)))
    return sent.folders[name].id

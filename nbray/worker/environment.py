"""Builds a `runtime_env` in the worker that needs it: its folders, and its packages."""

import fcntl
import os
import platform
import shutil
import site
import subprocess
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

import xxhash
from platformdirs import user_cache_path

from nbray.api import get, takeover
from nbray.api.runtime_env import File
from nbray.client.client import Client
from nbray.exceptions import RuntimeEnvSetupError
from nbray.wire.records import Needs, ObjectId


def enter(client: Client, needs: Needs) -> None:
    """A worker does this once: it only ever runs tasks with the same environment."""
    paths = []
    try:
        if needs.working_dir:
            paths.append(_folder(client, needs.working_dir))
        if needs.py_modules:
            paths.append(_folder(client, needs.py_modules))
        if needs.pip:
            paths.append(packages := _packages(needs.pip))
            site.addsitedir(packages)
            os.environ["PATH"] = os.pathsep.join([os.path.join(packages, "bin"), os.environ.get("PATH", "")])
    except OSError as error:
        raise RuntimeEnvSetupError(f"The runtime_env could not be built: {error}") from None
    if needs.working_dir:
        os.chdir(paths[0])
    takeover.LEADING_PATHS[:] = paths
    sys.path[:] = paths + [entry for entry in sys.path if entry not in paths]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*paths, os.environ.get("PYTHONPATH")]))


def _build_once(folder: Path, build: Callable[[Path], None]) -> str:
    """Workers that want the same folder wait for the first, and none ever sees half of one."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = folder.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                build(draft)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    return str(folder)


def _folder(client: Client, manifest: ObjectId) -> str:
    ref = client.adopt(manifest)
    client.belongings[manifest] = ref  # the tasks that this worker submits inherit it
    listing: tuple[str, list[File]] = get(ref)
    digest, files = listing

    def write(root: Path) -> None:
        client.wait([file.content.slot for file in files], 0, None)
        for file in files:
            target = root / file.path
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(get(file.content))
            target.chmod(0o755 if file.executable else 0o644)

    return _build_once(Path(os.environ["NBRAY_SCRATCH"]) / digest, write)


def _uv(folder: Path, *arguments: str) -> None:
    """Shows uv's progress as the task's own output."""
    command = [sys.executable, "-m", "uv", "pip", *arguments, "--python", sys.executable]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as uv:
        said = []
        try:
            for line in uv.stderr or ():
                said.append(line)
                sys.stderr.write(line)
        except KeyboardInterrupt:
            uv.kill()
            raise
    if uv.returncode:
        raise RuntimeEnvSetupError(f"uv could not install runtime_env['pip']:\n{''.join(said).rstrip()}")


def _pin(name: str, version: str) -> str:
    return f"{name.lower().replace('_', '-').replace('.', '-')}=={version}"


def _packages(requirements: tuple[str, ...]) -> str:
    """Only what the server's environment lacks is installed, and its versions are kept wherever they will do."""
    found = {dist.name: dist.version for dist in reversed(list(metadata.distributions())) if dist.name}
    present = sorted(_pin(name, version) for name, version in found.items())
    key = xxhash.xxh3_128_hexdigest(repr((requirements, present, sys.version, platform.machine())).encode())

    def install(root: Path) -> None:
        print(f"nbray: installing {', '.join(line for line in requirements if line[0] != '-')}", file=sys.stderr)
        (root / "wanted.in").write_text("\n".join(requirements))
        pins = root / "pins.txt"
        pins.write_text("\n".join(present))  # uv prefers the versions that it finds in its output file
        sources = ["--emit-index-url", "--emit-find-links"]
        _uv(root, "compile", "wanted.in", "--output-file", pins.name, "--no-header", "--no-annotate", *sources)
        lines = [line for line in pins.read_text().splitlines() if line and line not in present]
        if any(line[0] != "-" for line in lines):
            pins.write_text("\n".join([*lines, *(line for line in requirements if line == "--no-index")]))
            _uv(root, "install", "--no-deps", "--target", ".", "--requirement", pins.name)
        pins.unlink()  # an index's address may hold a password
        (root / "wanted.in").unlink()

    return _build_once(user_cache_path("nbray") / "packages" / key, install)

"""`nbray doctor`: tries each thing that a notebook needs, and says what to do about the ones that fail."""

import os
import random
import shlex
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import click

from nbray import api
from nbray.cli.access import shown
from nbray.wire.units import format_size
from nbray.wire.version import PROTOCOL, PYTHON, VERSION

_PATIENCE = 30.0
_SAMPLE = 8 << 20


def _installation() -> str:
    import grpc
    import IPython

    libraries = f"grpcio {grpc.__version__}, IPython {IPython.__version__}"
    return f"nbray {VERSION} (protocol {PROTOCOL}), Python {PYTHON}, {libraries}"


def _saved_files() -> str:
    from nbray.client import profiles, stored, tokens

    files = [file for file in stored.folder().rglob("*") if file.is_file()]
    if exposed := [str(file) for file in files if file.stat().st_mode & 0o077 and sys.platform != "win32"]:
        raise PermissionError(f"others can read a secret. Run: {shlex.join(['chmod', '600', *exposed])}")
    tokens.kept()
    for name in profiles.names():
        profiles.load(name)
    return f"{stored.folder()}, with the profiles: {', '.join(profiles.names()) or 'none'}"


def _connection(address: str) -> str:
    info = api.init(address)
    return f"{info.rows()['Server']}, nbray {info.version}, {info.engine} engine; {info.rows()['Resources']}"


def _task() -> str:
    pid = api.remote(num_cpus=0)(lambda: os.getpid())
    seconds = []
    for _ in range(10):
        start = time.perf_counter()
        api.get(pid.remote(), timeout=_PATIENCE)
        seconds.append(time.perf_counter() - start)
    return f"a round trip takes {statistics.median(seconds) * 1000:.3g} ms"


def _transfer() -> str:
    sample = random.randbytes(_SAMPLE)
    start = time.perf_counter()
    ref = api.put(sample)
    middle = time.perf_counter()
    if api.get(ref) != sample:
        raise ValueError("a value came back changed.")
    up, down = (format_size(_SAMPLE / seconds) for seconds in (middle - start, time.perf_counter() - middle))
    return f"{format_size(_SAMPLE)} went up at {up}/s and came down at {down}/s"


def _packages() -> str:
    from nbray.server.packages import installed_versions

    ours = installed_versions()
    theirs: dict[str, str] = api.get(api.remote(num_cpus=0)(installed_versions).remote(), timeout=_PATIENCE)
    differing = [
        f"{name} {theirs.get(name, 'missing')} (here {version})"
        for name, version in ours.items()
        if theirs.get(name) != version
    ]
    return f"the server differs, so such values may not travel: {', '.join(differing)}" if differing else "the same"


def _check(label: str, check: Callable[[], str]) -> bool:
    try:
        text, passed = check(), True
    except Exception as error:  # whatever it is, it is the finding
        text, passed = str(error) or repr(error), False
    click.echo(f"{'ok' if passed else 'FAILED':<7}{label:<13}{shown(text)}")
    return passed


@click.command()
@click.argument("address", envvar="NBRAY_ADDRESS", default="local")
def doctor(address: str) -> None:
    """Check this installation, and run a task and a transfer. Exits with 1 if anything fails.

    ADDRESS is a URL or a profile. It defaults to NBRAY_ADDRESS, and then to a private server.
    """
    passed = [_check("Installation", _installation), _check("Saved files", _saved_files)]
    passed.append(_check("Connection", partial(_connection, address)))
    if passed[-1]:
        passed += [_check("Task", _task), _check("Transfer", _transfer), _check("Packages", _packages)]
    api.shutdown()
    sys.exit(not all(passed))

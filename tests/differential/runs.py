"""Run a notebook in a fresh kernel and a fresh folder, plain or with some cells remote."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.differential.outputs import Output, comparable
from tests.kernels import PATIENCE, Kernel

LINKS = ("local", "grpc", "ray")
UNFINISHED = "unfinished"

_GRACE = 15  # seconds for a cell to stop once it is interrupted


def run(notebook, remote=frozenset(), link="local", timeout=PATIENCE):
    """Return each cell's Outputs, with `%%remote` on the cells whose numbers are in `remote`.

    A separate server works in the kernel's folder: files belong to the machine, and notebooks read what they wrote.
    """
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="differential-"))).resolve() / "notebook"
        if notebook.files:
            shutil.copytree(notebook.files, folder, ignore=shutil.ignore_patterns(".*"))
        else:
            folder.mkdir()
        # With a random hash seed, two plain runs disagree on the order of a set of strings.
        env = {"PYTHONHASHSEED": "0"}
        if remote and link != "local":
            env |= stack.enter_context(_server(link, folder)).env
        kernel = stack.enter_context(Kernel(env=env, cwd=folder))
        kernel.check("%load_ext nbray" if remote else "pass")  # one cell either way, so that Out has the same numbers
        sources = [
            f"%%remote\n{cell.source}" if number in remote else cell.source
            for number, cell in enumerate(notebook.cells, 1)
        ]
        return _execute(kernel, sources, timeout)


def _server(link, folder):
    """Its hash seed differs from the kernel's, as a real server's does, but is fixed, so that runs repeat."""
    from tests import servers

    return {"grpc": servers.serve, "ray": servers.serve_on_ray}[link](cwd=folder, env={"PYTHONHASHSEED": "1"})


def _execute(kernel, sources, timeout):
    results, troubles = [], {}
    try:
        for index, source in enumerate(sources):
            results.append(kernel.start(source, allow_stdin=False))
            try:
                results[-1].wait(timeout)
            except TimeoutError:
                troubles[index] = f"interrupted after {timeout:g} s"
                kernel.interrupt()
                results[-1].wait(_GRACE)
    except (TimeoutError, RuntimeError) as error:
        fate = "hung" if isinstance(error, TimeoutError) else "died"
        troubles |= dict.fromkeys(range(len(results) - 1, len(sources)), f"the kernel {fate} in cell {len(results)}")
    # Outputs are read last, since a later cell can update an earlier one's display.
    return [
        (Output(UNFINISHED, troubles[index]),) if index in troubles else _shown(results[index], kernel.cwd)
        for index in range(len(sources))
    ]


def _shown(result, folder):
    outputs = comparable(result.outputs, result.pages, folder)
    # The reply decides whether Run All stops. A UsageError fails with only a line on stderr, and showtraceback() shows
    # an error without failing.
    if result.ok == bool(result.error):
        outputs += (Output(f"{result.reply['status']} in the reply", result.reply.get("ename", "")),)
    return outputs

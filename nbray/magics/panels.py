"""The subcommands of `%nbray` that look at the server, and the Cancel button of a long cell."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from IPython.core.error import UsageError
from IPython.display import display

from nbray import api, state
from nbray.magics.extension import Extension
from nbray.state.trace import timeline as write_trace
from nbray.widgets.kernel import cell_id, in_jupyterlab

_LONG = 2.0
_LAST_LINES = 20


def panel(extension: Extension) -> None:
    from nbray.widgets.dock import DockingDashboard

    display(DockingDashboard())


def timeline(extension: Extension, filename: str | None = None) -> None:
    if filename is None:
        from nbray.widgets import Timeline

        display(Timeline())
    elif not api.is_initialized():
        raise UsageError("Not connected, so there is no timeline to write.")
    else:
        try:
            write_trace(filename)
        except OSError as error:
            raise UsageError(f"Cannot write {filename}: {error.strerror}.") from None
        print(f"Wrote {filename}. Open it in chrome://tracing or Perfetto.")


def logs(extension: Extension, worker: str | None = None) -> None:
    """One worker's whole log, or the end of each."""
    workers = state.workers() if api.is_initialized() else []
    if worker is not None:
        chosen = next((row for row in workers if worker.lower() in (row.id, str(row.pid))), None)
        if chosen is None:
            known = f"The workers are: {', '.join(row.id for row in workers)}." if workers else "None has started."
            raise UsageError(f"There is no worker with the id or pid {worker}. {known}")
        print(state.logs(chosen).rstrip() or "It has printed nothing.")
        return
    parts = []
    for row in workers:
        if (lines := state.logs(row).rstrip().splitlines()) or row.exit_cause:
            doing = row.exit_cause or row.task_name or row.actor or row.state
            cut = [f"[{len(lines) - _LAST_LINES:,} earlier lines: %nbray logs {row.id}]"] * (len(lines) > _LAST_LINES)
            parts.append("\n".join([f"== worker {row.id} (pid {row.pid}): {doing} ==", *cut, *lines[-_LAST_LINES:]]))
    print("\n\n".join(parts) or "No worker has printed anything.")


@contextmanager
def cancel_button(shell: str) -> Iterator[None]:
    """Appears once the block has run for a while. VS Code has a stop button on the cell already."""
    if not in_jupyterlab():
        yield
        return
    cell, lock, buttons, ended = cell_id(), threading.Lock(), ExitStack(), False

    def appear() -> None:
        from nbray.widgets.cancel import CancelButton

        with lock:
            if not ended:
                buttons.callback(CancelButton(cell=cell, shell=shell, seconds=_LONG).close)

    timer = threading.Timer(_LONG, appear)
    timer.daemon = True
    try:
        timer.start()
        yield
    finally:
        timer.cancel()
        with lock, buttons:
            ended = True

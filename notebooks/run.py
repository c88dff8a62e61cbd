"""Run a notebook in a real kernel, and show its cells and their output in the terminal as they come.

python notebooks/run.py notebooks/01-tour.ipynb
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import click
import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import KernelManager

WIDGET = "application/vnd.jupyter.widget-view+json"


def show_prose(source):
    for line in source.splitlines():
        heading = re.match(r"#+ (.*)", line)
        click.secho(heading[1] if heading else line, bold=bool(heading))


def show_code(source, number):
    prompt = f"In [{number}]: "
    for index, line in enumerate(source.splitlines()):
        click.echo(click.style("...: ".rjust(len(prompt)) if index else prompt, fg="green") + line)


def show_output(message):
    kind, content = message["msg_type"], message["content"]
    if kind == "stream":
        click.echo(content["text"], nl=False, err=content["name"] == "stderr")
    elif kind == "error":
        click.echo("\n".join(content["traceback"]), err=True)
    elif kind in ("display_data", "update_display_data", "execute_result"):
        text = content["data"].get("text/plain", "").rstrip()
        if WIDGET in content["data"] and "%|" in text:  # a tqdm bar, which would stay at 0% here
            return
        if kind == "execute_result":
            click.secho(f"Out[{content['execution_count']}]:", fg="red", nl="\n" in text)
            text = text if "\n" in text else f" {text}"
        if text:
            click.secho(text, dim="nbray" in content["metadata"])
        if any(mime_type == WIDGET or mime_type.startswith("image/") for mime_type in content["data"]):
            click.secho("(`make lab` shows this in JupyterLab.)", dim=True)


@click.command(help=__doc__.partition("\n")[0])
@click.argument("notebook", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(notebook):
    cells = nbformat.read(notebook, as_version=4).cells
    os.environ["PYDEVD_DISABLE_FILE_VALIDATION"] = "1"  # or some versions of ipykernel begin with a debugger's warning
    # With no folders to search, the only kernel is this Python's own, whatever others the user has installed.
    manager = KernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    if sys.platform != "win32":
        manager.transport, manager.ip = "ipc", str(Path(tempfile.gettempdir(), f"nbray-demo-{os.getpid()}"))
    manager.start_kernel(cwd=str(notebook.resolve().parent))
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(60)
        number = 0
        for cell in cells:
            if cell.cell_type == "markdown":
                show_prose(cell.source)
            elif cell.cell_type == "code":
                number += 1
                show_code(cell.source, number)
                reply = client.execute_interactive(cell.source, output_hook=show_output, allow_stdin=False)
                if reply["content"]["status"] != "ok" and "raises-exception" not in cell.metadata.get("tags", ()):
                    sys.exit(f"Cell {number} of {notebook} failed.")
            click.echo()
    finally:
        client.stop_channels()
        manager.shutdown_kernel()


if __name__ == "__main__":
    main()

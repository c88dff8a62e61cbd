"""The differential test as a command."""

from pathlib import Path

import click
import nbformat

from tests.differential import notebooks
from tests.differential.comparison import compare, share
from tests.differential.runs import LINKS, run
from tests.kernels import PATIENCE


def _check_modes(_context, _parameter, modes):
    try:
        for mode in modes:
            notebooks.remote_cells(mode, 0)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return modes


@click.command()
@click.argument(
    "paths", metavar="[NOTEBOOK]...", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "--mode",
    "modes",
    multiple=True,
    default=["odd"],
    callback=_check_modes,
    help="The remote cells: odd (the default), even, all, random or random:SEED. May be repeated.",
)
@click.option("--link", type=click.Choice(LINKS), default="local", show_default=True)
@click.option("--with-files", is_flag=True, help="Run in a copy of the notebook's folder, not in an empty one.")
@click.option("--timeout", type=float, default=PATIENCE, show_default=True, help="Seconds that one cell may take.")
@click.option("--images", type=click.Path(file_okay=False, path_type=Path), help="Save mismatches' images here.")
def main(paths, modes, link, with_files, timeout, images):
    """Run each NOTEBOOK plain and with %%remote, and print the cells whose outputs differ.

    A notebook is an .ipynb file or text in the percent format; without any, the corpus is run. Code cells that are not
    blank are numbered from 1. After a mismatch the notebook is run plain once more, to set aside cells that are random.
    The exit status is 1 if any cell differs.
    """
    matching = mismatching = 0
    for notebook in [_read(path, with_files) for path in paths or notebooks.CORPUS]:
        plain, plain_again = run(notebook, timeout=timeout), None
        for mode in modes:
            remote = notebooks.remote_cells(mode, len(notebook.cells))
            click.echo(f"=== {notebook.name}, {mode}, {link}")
            other = run(notebook, remote, link, timeout)
            if other != plain and plain_again is None:
                plain_again = run(notebook, timeout=timeout)
            comparison = compare(notebook, plain, other, remote, plain_again)
            click.echo(f"{comparison}\n")
            if images:
                _save_images(comparison, images / f"{notebook.name}-{mode.replace(':', '')}")
            matching += comparison.matching
            mismatching += len(comparison.mismatches)
    click.echo(f"In all: {share(matching, matching + mismatching)}")
    raise SystemExit(1 if mismatching else 0)


def _read(path, with_files):
    try:
        return notebooks.read(path, with_files)
    except (ValueError, nbformat.ValidationError) as error:
        raise click.UsageError(f"{path} cannot be read as a notebook: {error}") from None


def _save_images(comparison, folder):
    for mismatch in comparison.mismatches:
        for side, outputs in {"plain": mismatch.expected, "remote": mismatch.actual}.items():
            for index, output in enumerate(each for each in outputs if each.image):
                folder.mkdir(parents=True, exist_ok=True)
                suffix = output.kind.rpartition("/")[2]
                (folder / f"{mismatch.number}-{index}-{side}.{suffix}").write_bytes(output.image)


if __name__ == "__main__":
    main()

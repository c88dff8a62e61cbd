"""A notebook's code cells, and which of them a mode makes remote."""

import random
import re
from dataclasses import dataclass
from pathlib import Path

import nbformat

CORPUS = sorted(Path(__file__).with_name("corpus").glob("*.cells"))

_MARKER = re.compile(r"^# %%(?: +(.*))?$\n?", re.MULTILINE)
_RANDOM = re.compile(r"random(?::(\d+))?")


@dataclass(frozen=True)
class Cell:
    source: str
    fails: bool = False


@dataclass(frozen=True)
class Notebook:
    name: str
    cells: tuple[Cell, ...]
    files: Path | None = None  # a folder that each run gets a copy of, as its working directory


def read(path, with_files=False):
    """Read the code cells that are not blank from an .ipynb file, or from any other file in the percent format."""
    path = Path(path)
    cells = _ipynb_cells(path) if path.suffix == ".ipynb" else _percent_cells(path.read_text(encoding="utf-8"))
    return Notebook(
        path.stem, tuple(cell for cell in cells if cell.source.strip()), path.parent if with_files else None
    )


def _ipynb_cells(path):
    for cell in nbformat.read(path, as_version=4).cells:
        if cell.cell_type == "code":
            yield Cell(cell.source, "raises-exception" in cell.metadata.get("tags", ()))


def _percent_cells(text):
    pieces = [None, *_MARKER.split(text)]
    for label, source in zip(pieces[::2], pieces[1::2], strict=True):
        words = (label or "").split()
        if "[markdown]" not in words:
            yield Cell(source.rstrip("\n"), "fails" in words)


def remote_cells(mode, count):
    """The numbers, counted from 1, of the cells that are remote in `mode`: odd, even, all, random or random:SEED."""
    numbers = range(1, count + 1)
    if seeded := _RANDOM.fullmatch(mode):
        coin = random.Random(int(seeded[1] or 0))
        return {number for number in numbers if coin.random() < 0.5}
    regular = {"odd": numbers[::2], "even": numbers[1::2], "all": numbers}
    if mode not in regular:
        raise ValueError(f"{mode!r} is not a mode. Use odd, even, all, random or random:SEED.")
    return set(regular[mode])

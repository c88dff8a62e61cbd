"""Compare two runs of a notebook cell by cell, and say how they differ."""

import difflib
import re
import textwrap
from dataclasses import dataclass

from tests.differential.outputs import Output
from tests.differential.runs import UNFINISHED

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LINES, _COLUMNS = 24, 200


@dataclass(frozen=True)
class Mismatch:
    number: int
    source: str
    remote: bool
    expected: tuple[Output, ...]
    actual: tuple[Output, ...]

    def __str__(self):
        sections = {
            f"cell {self.number} ({'remote' if self.remote else 'local'})": self.source,
            "plain": _render(self.expected),
            "this run": _render(self.actual),
        }
        expected, actual = _lines(self.expected), _lines(self.actual)
        if max(len(expected), len(actual)) > _LINES or any(len(line) > _COLUMNS for line in expected + actual):
            sections["difference"] = _shorten(list(difflib.unified_diff(expected, actual, n=0, lineterm=""))[2:])
        return "\n".join(f"{title}:\n{textwrap.indent(text, '    ')}" for title, text in sections.items())


@dataclass(frozen=True)
class Comparison:
    matching: int
    mismatches: list[Mismatch]
    unsteady: list[int]  # the numbers of the cells that a plain run gives no one answer for

    def __str__(self):
        return "\n\n".join([*map(str, self.mismatches), self.summary])

    @property
    def summary(self):
        text = share(self.matching, self.matching + len(self.mismatches))
        if self.unsteady:
            text += f"; not counted, as plain runs disagree or do not finish: {', '.join(map(str, self.unsteady))}"
        return text


def share(matching, compared):
    if not compared:
        return "no cells to compare"
    return f"{matching} of {compared} cells match ({10_000 * matching // compared / 100:.2f}%)"


def compare(notebook, plain, other, remote=frozenset(), plain_again=None):
    """Compare `other` with `plain`. A cell in which `plain_again` differs too only has to fail, or not, as they do."""
    matching, mismatches, unsteady = 0, [], []
    runs = zip(notebook.cells, plain, plain_again or plain, other, strict=True)
    for number, (cell, expected, again, actual) in enumerate(runs, 1):
        if UNFINISHED in failures(expected) or (
            expected != again and failures(actual) in (failures(expected), failures(again))
        ):
            unsteady.append(number)
        elif actual == expected:
            matching += 1
        else:
            mismatches.append(Mismatch(number, cell.source, number in remote, expected, actual))
    return Comparison(matching, mismatches, unsteady)


def failures(outputs):
    return [output.kind for output in outputs if output.kind.startswith(("error", UNFINISHED))]


def _lines(outputs):
    return [line for output in outputs for line in (f"[{output.kind}]", *output.content.split("\n"))]


def _render(outputs):
    parts = []
    for output in outputs:
        parts += [f"[{output.kind}]", _shorten(output.content.removesuffix("\n").split("\n"))]
        if output.detail:
            parts.append(_shorten([f"  | {line}" for line in _COLOUR.sub("", output.detail).splitlines() if line]))
    return "\n".join(parts) or "(nothing)"


def _shorten(lines):
    if len(lines) > _LINES:
        lines = [*lines[: _LINES // 2], f"... {len(lines) - _LINES} more lines ...", *lines[-_LINES // 2 :]]
    return "\n".join(line if len(line) <= _COLUMNS else line[:_COLUMNS] + "..." for line in lines)

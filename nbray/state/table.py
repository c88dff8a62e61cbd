"""A list of rows that shows as a table: HTML in a notebook, and plain text elsewhere."""

import time
from collections.abc import Iterable
from html import escape
from typing import Any, TypeVar

from msgspec.structs import astuple

from nbray.wire.units import format_amounts, format_size

R = TypeVar("R")

_SHOWN = 30
_WIDEST = 70
_SIZES = ("size", "memory", "gpu_memory")
_TIMES = ("submitted", "started", "ended", "time")
_DETAILS = ("parent", "arguments", "results", "loaded", "returned", "submitted", "task", "node")
"""Left out of the display, though every row has them."""


def _text(field: str, value: Any) -> str:
    if value is None:
        return ""
    if field in _SIZES:
        return format_size(value)
    if field in _TIMES:
        return time.strftime("%H:%M:%S", time.localtime(value))
    if isinstance(value, dict):
        return format_amounts(item for item in value.items() if not item[0].startswith("node:")) if value else ""
    if isinstance(value, list | tuple):
        return ", ".join(_text("", part) for part in value)
    lines = (f"{value:,.3g}" if isinstance(value, float) else str(value)).strip().splitlines() or [""]
    line = "".join(
        c if c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in lines[-lines[0].startswith("Traceback")]
    )
    return line if len(line) <= _WIDEST else line[: _WIDEST - 1] + "…"


class Table(list[R]):
    """`more` says whether more rows match than were asked for, and `dropped` how many the ledger has let go."""

    def __init__(self, kind: type[R], rows: Iterable[R], more: bool = False, dropped: int = 0) -> None:
        super().__init__(rows)
        self.fields: tuple[str, ...] = kind.__struct_fields__  # type: ignore[attr-defined]
        self.more, self.dropped = more, dropped

    def to_pandas(self) -> Any:
        import pandas

        return pandas.DataFrame(list(map(astuple, self)), columns=self.fields)  # type: ignore[arg-type]

    def _cells(self) -> list[list[str]]:
        """A heading and the first and last rows, without the columns that are empty."""
        shown = self if len(self) <= _SHOWN else self[: _SHOWN // 2] + self[-_SHOWN // 2 :]
        columns = [[field, *(_text(field, getattr(row, field)) for row in shown)] for field in self.fields]
        lines = list(map(list, zip(*(c for c in columns if c[0] not in _DETAILS and any(c[1:])), strict=True)))
        if len(self) > _SHOWN:
            lines.insert(1 + _SHOWN // 2, ["…"] * len(lines[0]))
        return lines

    def _footer(self) -> str:
        notes = [f"{len(self):,} row{'s' * (len(self) != 1)}."] if not 0 < len(self) <= _SHOWN or self.more else []
        notes += ["More match: raise limit=, or page with offset=."] * self.more
        notes += [f"The ledger has dropped {self.dropped:,} older rows; functions() has exact totals."] * bool(
            self.dropped
        )
        return " ".join(notes)

    def __repr__(self) -> str:
        lines = self._cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        texts = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
        return "\n".join(filter(None, [*texts, self._footer()]))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        def row(tag: str, line: list[str]) -> str:
            return (
                "<tr>" + "".join(f'<{tag} style="text-align: left">{escape(text)}</{tag}>' for text in line) + "</tr>"
            )

        heading, *lines = self._cells() or [[]]
        table = f"<thead>{row('th', heading)}</thead><tbody>{''.join(row('td', line) for line in lines)}</tbody>"
        return f'<div class="tex2jax_ignore mathjax_ignore"><table>{table}</table><p>{self._footer()}</p></div>'

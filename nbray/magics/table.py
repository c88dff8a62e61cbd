"""A small table of text, for a notebook and for a terminal."""

from collections.abc import Sequence
from html import escape


class Table:
    """Without a header, the first column labels the rows."""

    def __init__(self, header: Sequence[str] | None, rows: Sequence[Sequence[str]], empty: str = "") -> None:
        self._header, self._rows, self._empty = header, rows, empty

    def __repr__(self) -> str:
        if not self._rows:
            return self._empty
        lines = [self._header, *self._rows] if self._header else self._rows
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)

    def _repr_html_(self) -> str | None:
        if not self._rows:
            return None
        head = f"<thead>{_row(self._header, len(self._header))}</thead>" if self._header else ""
        body = "".join(_row(row, 0 if self._header else 1) for row in self._rows)
        return f'<table class="tex2jax_ignore mathjax_ignore">{head}<tbody>{body}</tbody></table>'


def _row(cells: Sequence[str], headings: int) -> str:
    tags = ["th"] * headings + ["td"] * (len(cells) - headings)
    parts = (f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for tag, cell in zip(tags, cells, strict=True))
    return f"<tr>{''.join(parts)}</tr>"

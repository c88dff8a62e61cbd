"""Puts the notebook's own names on what the server reports: cells by number, and objects by variable."""

import sys
from collections.abc import Iterable
from itertools import islice
from typing import Any

from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.wire.rows import ErrorRow, ObjectRow, TaskRow

_MOST_ITEMS = 100_000


def _variables() -> dict[int, str]:
    """The refs that variables hold, directly or as items of a list, tuple or dict. No code of the user's is run."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    namespace: dict[str, Any] = dict(shell.user_ns if shell else vars(sys.modules["__main__"]))
    names: dict[int, str] = {}
    # Later ones win: a direct name over an item, and the user's own over `_7` and `Out`.
    ordered = sorted(
        namespace.items(), key=lambda item: (item[0][0] != "_" and item[0] != "Out", type(item[1]) is ObjectRef)
    )
    for name, value in ordered:
        if type(value) is ObjectRef:
            names[value.id] = name
        elif type(value) in (list, tuple, dict):
            items = list(islice(value.items() if type(value) is dict else enumerate(value), _MOST_ITEMS))
            names |= {v.id: f"{name}[{k!r}]" for k, v in items if type(v) is ObjectRef and type(k) in (int, str)}
    return names


def add_names(client: Client, rows: Iterable[Any]) -> None:
    variables = None
    for row in rows:
        if isinstance(row, TaskRow | ErrorRow):
            row.cell = client.console.number_of(row.cell or 0)
        elif isinstance(row, ObjectRow):
            variables = _variables() if variables is None else variables
            row.variable = variables.get(int(row.id, 16), "")

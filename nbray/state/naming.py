"""Puts the notebook's own names on what the server reports: cells by number, and objects by variable."""

import sys
from collections.abc import Sequence
from itertools import islice
from typing import Any

from nbray.client.client import Client
from nbray.client.refs import ObjectRef
from nbray.wire.rows import ErrorRow, ObjectRow, TaskRow

_MOST_ITEMS = 100_000


def _variables(wanted: set[int]) -> dict[int, str]:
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
            # Copied in one step, as a cell may be changing it.
            items = list(islice(value.values() if type(value) is dict else value, _MOST_ITEMS))
            if found := [(at, v.id) for at, v in enumerate(items) if type(v) is ObjectRef and v.id in wanted]:
                keys = list(islice(value, _MOST_ITEMS)) if type(value) is dict else range(len(items))
                pairs = [(keys[at], id) for at, id in found if at < len(keys)]
                names |= {id: f"{name}[{key!r}]" for key, id in pairs if type(key) in (int, str)}
    return names


def add_names(client: Client, rows: Sequence[Any]) -> None:
    variables = None
    for row in rows:
        if isinstance(row, TaskRow | ErrorRow):
            row.cell = client.console.number_of(row.cell or 0)
            field = "reason" if isinstance(row, TaskRow) else "message"
            if "\n" in (text := getattr(row, field)):
                setattr(row, field, client.console.with_source(text))
        elif isinstance(row, ObjectRow):
            variables = _variables({int(row.id, 16) for row in rows}) if variables is None else variables
            row.variable = variables.get(int(row.id, 16), "")

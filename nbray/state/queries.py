"""One function for each table, and the texts about a worker."""

import math
from datetime import datetime
from itertools import count
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

from nbray.api.connection import connected, connection_info
from nbray.client.refs import ObjectRef
from nbray.state.naming import add_names
from nbray.state.table import Table
from nbray.wire import rows
from nbray.wire.messages import Inspect, Query, Question, TableName
from nbray.wire.rows import Page, WorkerRow

R = TypeVar("R")

LIMIT = 20_000
_LARGEST = 1 << 62


def _moment(given: float | datetime | None, default: float) -> float:
    return default if given is None else given.timestamp() if isinstance(given, datetime) else float(given)


def query(table: TableName, kind: type[R], given: dict[str, Any]) -> Table[R]:
    where: dict[str, Any] = {
        field: value.hex() if isinstance(value, ObjectRef) else value for field, value in given.items()
    }
    limit, offset = (where.pop(name, default) for name, default in [("limit", LIMIT), ("offset", 0)])
    since, until = _moment(where.pop("since", None), 0), _moment(where.pop("until", None), math.inf)
    if not all(isinstance(number, int) and 0 <= number < _LARGEST for number in (limit, offset)):
        raise ValueError(f"limit and offset are whole numbers, at least 0, not {limit!r} and {offset!r}.")
    hints = get_type_hints(kind)
    for field, value in where.items():
        if field not in hints:
            raise TypeError(f"{table}() has no field {field!r} to filter by. It has: {', '.join(hints)}.")
        if get_origin(hints[field]) is Literal and value not in get_args(hints[field]):
            raise ValueError(f"{field} is one of {', '.join(get_args(hints[field]))}, not {value!r}.")
        if not isinstance(value, str | int | float | None):
            raise TypeError(f"A filter is a string or a number, and {field}={value!r} is neither.")
    client = connected()
    variable = where.pop("variable", None)  # only the client knows the variables, and the cells' numbers
    if "cell" in where:
        where["cell"] = client.console.origin_of(where["cell"])

    def ask(limit: int, offset: int) -> Page[R]:
        page: Page[R] = client.ask(Query(table, where, limit, offset, since, until), Page[kind])  # type: ignore[valid-type]
        add_names(client, page.rows)
        return page

    if variable is None:
        page = ask(limit, offset)
        return Table(kind, page.rows, page.more, page.dropped)
    found: list[R] = []
    for start in count(0, LIMIT):
        page = ask(LIMIT, start)
        found += [row for row in page.rows if getattr(row, "variable", None) == variable]
        if not page.more or len(found) > offset + limit:
            break
    return Table(kind, found[offset : offset + limit], len(found) > offset + limit, page.dropped)


def tasks(**filters: Any) -> Table[rows.TaskRow]:
    """Tasks, actors' creations and calls: those that have ended, oldest first, then running, then waiting.

    Of those that have ended, the ledger keeps the latest 10,000, and apart from them the latest 1,000 failures.
    `since` and `until`, as datetimes or seconds since the epoch, keep the tasks that were under way in that time.
    """
    return query("tasks", rows.TaskRow, filters)


def functions(**filters: Any) -> Table[rows.FunctionRow]:
    """Exact totals for each function and method."""
    return query("functions", rows.FunctionRow, filters)


def objects(**filters: Any) -> Table[rows.ObjectRow]:
    """The session's values: what each is, where it is, and what keeps it alive."""
    return query("objects", rows.ObjectRow, filters)


def workers(**filters: Any) -> Table[rows.WorkerRow]:
    """The workers that have run this session's code: the living, then the last 100 to die, latest first."""
    return query("workers", rows.WorkerRow, filters)


def actors(**filters: Any) -> Table[rows.ActorRow]:
    """The actors of this session and namespace. A dead one is listed while it has a handle."""
    return query("actors", rows.ActorRow, filters)


def nodes(**filters: Any) -> Table[rows.NodeRow]:
    return query("nodes", rows.NodeRow, filters)


def placement_groups(**filters: Any) -> Table[rows.PlacementGroupRow]:
    return query("placement_groups", rows.PlacementGroupRow, filters)


def sessions(**filters: Any) -> Table[rows.SessionRow]:
    """Every session of the server."""
    return query("sessions", rows.SessionRow, filters)


def errors(**filters: Any) -> Table[rows.ErrorRow]:
    """The latest 1,000 failures, with their tracebacks, oldest first."""
    return query("errors", rows.ErrorRow, filters)


def spans(**filters: Any) -> Table[rows.SpanRow]:
    """The latest 10,000 `profile` blocks."""
    return query("spans", rows.SpanRow, filters)


def inspect(worker: str | WorkerRow, question: Question) -> str:
    id = worker.id if isinstance(worker, WorkerRow) else str(worker).strip().lower()
    return connected().ask(Inspect(id, question), str)


def logs(worker_id: str | WorkerRow) -> str:
    """What a worker has printed: at least the last 128 KiB of a living one, and 16 KiB of a dead one."""
    return inspect(worker_id, "log")


def stack(worker_id: str | WorkerRow) -> str:
    """Where a worker's Python code is now."""
    return connected().console.with_source(inspect(worker_id, "stack"))


def debug_dump() -> str:
    """Every table as text, with the stack of each busy worker, for a bug report."""
    parts = {"connection": repr(connection_info())}
    for table in (nodes, sessions, functions, workers, actors, placement_groups, objects, errors):
        parts[table.__name__] = repr(table())
    for state in ("running", "waiting"):
        parts[f"{state} tasks"] = repr(tasks(state=state, limit=100))
    for worker in workers(state="running"):
        parts[f"stack of worker {worker.id}"] = stack(worker)
    return "\n\n".join(f"== {title} ==\n{text}" for title, text in parts.items())

"""What the server knows of this session, as tables.

    nbray.state.tasks(state="failed")[0].reason
    nbray.state.objects(where="disk").to_pandas()

Every table takes its rows' fields as filters, and `limit` and `offset` for paging. The server applies them.
"""

from nbray.state.queries import (
    actors,
    debug_dump,
    errors,
    functions,
    logs,
    nodes,
    objects,
    placement_groups,
    sessions,
    spans,
    stack,
    tasks,
    workers,
)
from nbray.state.table import Table
from nbray.wire.rows import (
    ActorRow,
    ErrorRow,
    FunctionRow,
    NodeRow,
    ObjectRow,
    PlacementGroupRow,
    SessionRow,
    SpanRow,
    TaskRow,
    WorkerRow,
)

__all__ = [
    "ActorRow",
    "ErrorRow",
    "FunctionRow",
    "NodeRow",
    "ObjectRow",
    "PlacementGroupRow",
    "SessionRow",
    "SpanRow",
    "Table",
    "TaskRow",
    "WorkerRow",
    "actors",
    "debug_dump",
    "errors",
    "functions",
    "logs",
    "nodes",
    "objects",
    "placement_groups",
    "sessions",
    "spans",
    "stack",
    "tasks",
    "workers",
]

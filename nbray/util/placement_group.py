"""Placement groups: bundles of resources that are reserved all together, or not at all."""

from collections.abc import Mapping
from typing import Any

from nbray.api import options
from nbray.api.connection import connected
from nbray.api.placement import PlacementGroup
from nbray.api.runtime import placement
from nbray.wire.messages import CreateGroup, ListGroups, RemoveGroup
from nbray.wire.records import Amounts, GroupRow, Payload
from nbray.wire.serialization import dumps, noting_refs

__all__ = [
    "PlacementGroup",
    "get_current_placement_group",
    "get_placement_group",
    "placement_group",
    "placement_group_table",
    "remove_placement_group",
]

_STRATEGIES = ("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD")


def _bundle(bundle: object) -> Amounts:
    if not isinstance(bundle, Mapping) or not all(isinstance(name, str) for name in bundle):
        raise ValueError(f"A bundle maps resources to amounts, like {{'CPU': 2}}, and {bundle!r} does not.")
    if amounts := options.amounts({name: options.amount(name, value) for name, value in bundle.items()}):
        return amounts
    raise ValueError(f"A bundle must hold more than nothing, and {bundle!r} does not.")


def placement_group(
    bundles: list[dict[str, float]], strategy: str = "PACK", name: str = "", lifetime: str | None = None
) -> PlacementGroup:
    """Asks for the bundles, which stay reserved until `remove_placement_group` or the end of the session.

    group = placement_group([{"CPU": 2}, {"GPU": 1}])
    nbray.get(group.ready())
    """
    if not isinstance(bundles, list) or not bundles:
        raise ValueError(f"A placement group needs a list of at least one bundle, not {bundles!r}.")
    if strategy not in _STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(_STRATEGIES)}, not {strategy!r}.")
    if lifetime not in (None, "detached"):
        raise ValueError(f"lifetime must be None or 'detached', not {lifetime!r}.")
    amounts = list(map(_bundle, bundles))
    client = connected()
    ref = client.holds.new_ref(client.holds.mint())
    group = PlacementGroup(ref, amounts)
    with noting_refs():  # and not listed, or the group's object would keep itself alive
        ready = Payload(dumps(group))
    name = options.text({"name": name}, "name")
    client.ask(CreateGroup(ref.id, amounts, strategy, name, bool(lifetime), ready), None)
    return group


def remove_placement_group(placement_group: PlacementGroup) -> None:
    """Frees the bundles, and stops the tasks and actors that use them."""
    connected().send(RemoveGroup(placement_group.id.value))


def _rows() -> list[GroupRow]:
    return connected().ask(ListGroups(), list[GroupRow])


def _group(row: GroupRow) -> PlacementGroup:
    return PlacementGroup(connected().adopt(row.id), row.bundles)


def get_placement_group(placement_group_name: str) -> PlacementGroup:
    for row in _rows():
        if row.name and row.name == placement_group_name and row.state != "REMOVED":
            return _group(row)
    raise ValueError(f"Failed to look up a placement group named {placement_group_name!r}.")


def get_current_placement_group() -> PlacementGroup | None:
    """The group in which this task or actor runs, if any."""
    run = placement()
    group = run.spec.options.needs.group if run else 0
    return next((_group(row) for row in _rows() if row.id == group), None) if group else None


def placement_group_table(placement_group: PlacementGroup | None = None) -> dict[str, Any]:
    """One group's description, or every group's by its id."""
    table = {
        f"{row.id:016x}": {
            "placement_group_id": f"{row.id:016x}",
            "name": row.name,
            "bundles": dict(enumerate(map(dict, row.bundles))),
            "strategy": row.strategy,
            "state": row.state,
        }
        for row in _rows()
    }
    return table if placement_group is None else table.get(placement_group.id.hex(), {})

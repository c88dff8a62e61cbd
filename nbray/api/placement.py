"""Ways to say where a task or an actor runs."""

from dataclasses import dataclass
from typing import Any

from nbray.client.refs import ObjectRef
from nbray.wire.records import Amounts, Payload


@dataclass(frozen=True)
class GroupID:
    value: int

    def hex(self) -> str:
        return f"{self.value:016x}"


class PlacementGroup:
    """Bundles of resources that are reserved together. Made by `nbray.util.placement_group`."""

    def __init__(self, ref: ObjectRef[Any], bundles: list[Amounts]) -> None:
        self.ref = ref
        self._bundles = bundles

    @property
    def id(self) -> GroupID:
        return GroupID(self.ref.id)

    @property
    def bundle_specs(self) -> list[dict[str, float]]:
        return [dict(bundle) for bundle in self._bundles]

    @property
    def bundle_count(self) -> int:
        return len(self._bundles)

    def ready(self) -> ObjectRef[Any]:
        """A ref whose value is this group, once every bundle is reserved."""
        return self.ref

    def wait(self, timeout_seconds: float = 30) -> bool:
        """Whether every bundle was reserved in time."""
        self.ref.client.wait([self.ref.slot], 0, timeout_seconds)
        return isinstance(self.ref.slot.outcome, Payload)

    def check_fit(self, wanted: Amounts, index: int) -> None:
        if not -1 <= index < self.bundle_count:
            raise ValueError(f"The placement group has {self.bundle_count} bundles, so {index} is not one's index.")
        bundles = self.bundle_specs if index == -1 else [self.bundle_specs[index]]
        if not any(all(bundle.get(name, 0) >= amount for name, amount in wanted) for bundle in bundles):
            raise ValueError(f"{dict(wanted)} cannot fit into any of the placement group's bundles {bundles}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlacementGroup) and other.id == self.id

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"PlacementGroup({self.id.hex()}, {self.bundle_specs})"


@dataclass(frozen=True)
class PlacementGroupSchedulingStrategy:
    """Runs in a bundle of the group: the one at the index, or any for -1."""

    placement_group: PlacementGroup | None
    placement_group_bundle_index: int = -1
    placement_group_capture_child_tasks: bool | None = None


@dataclass(frozen=True)
class NodeAffinitySchedulingStrategy:
    """Runs on this node of `nbray.nodes()`; with `soft`, on another if that one is gone."""

    node_id: str
    soft: bool

"""The values of the `scheduling_strategy` option, besides "DEFAULT" and "SPREAD"."""

from nbray.api.placement import NodeAffinitySchedulingStrategy, PlacementGroupSchedulingStrategy

__all__ = ["NodeAffinitySchedulingStrategy", "PlacementGroupSchedulingStrategy"]

"""Ray's `ray.util`: conveniences that stand on the API."""

from nbray.api.actors import list_named_actors
from nbray.util import actor_pool, queue, scheduling_strategies
from nbray.util.actor_pool import ActorPool
from nbray.util.placement_group import (
    get_current_placement_group,
    get_placement_group,
    placement_group,
    placement_group_table,
    remove_placement_group,
)

__all__ = [
    "ActorPool",
    "actor_pool",
    "get_current_placement_group",
    "get_placement_group",
    "list_named_actors",
    "placement_group",
    "placement_group_table",
    "queue",
    "remove_placement_group",
    "scheduling_strategies",
]

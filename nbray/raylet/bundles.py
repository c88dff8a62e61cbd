"""Placement groups: resources that are set aside, all of a group's or none."""

from nbray.engine import Group
from nbray.raylet.resources import Grant, Pool, demand, describe
from nbray.wire.records import GroupId, Needs


class Bundles:
    def __init__(self, node: Pool) -> None:
        self.pending: dict[GroupId, Group] = {}
        self._node = node
        self._reserved: dict[GroupId, list[tuple[Grant, Pool]]] = {}

    def add(self, group: Group) -> None:
        self.pending[group.id] = group

    def remove(self, id: GroupId) -> None:
        self.pending.pop(id, None)
        for grant, _ in self._reserved.pop(id, ()):
            grant.give_back()

    def reserve(self) -> list[GroupId]:
        """Returns the pending groups that now fit."""
        return [id for id, group in list(self.pending.items()) if self._reserve(group)]

    def _reserve(self, group: Group) -> bool:
        grants = [grant for bundle in group.bundles if (grant := self._node.take(demand(bundle)))]
        if len(grants) < len(group.bundles) or (group.strategy == "STRICT_SPREAD" and len(grants) != 1):
            for grant in grants:
                grant.give_back()
            return False
        self._reserved[group.id] = [(grant, Pool(grant.demand, dict(grant.gpus))) for grant in grants]
        del self.pending[group.id]
        return True

    def pools(self, needs: Needs) -> list[Pool]:
        """From which a task may take its resources. None while its group is pending."""
        if not needs.group:
            return [self._node]
        bundles = self._reserved.get(needs.group, ())
        return [pool for index, (_, pool) in enumerate(bundles) if needs.bundle in (-1, index)]

    def why_waiting(self, needs: Needs) -> str:
        wanted, pools = demand(needs.resources), self.pools(needs)
        if not pools:
            return "waiting for its placement group"
        if not any(pool.could_fit(wanted) for pool in pools):
            have = tuple((name, pools[0].total.get(name, 0)) for name, _ in wanted)
            return f"needs {describe(wanted)}, and this server has {describe(have)}"
        short = tuple((name, amount) for name, amount in wanted if all(p.free.get(name, 0) < amount for p in pools))
        return f"waiting for {describe(short)}" if short else "waiting for a worker"

"""Counting resources: those of the machine, and those of a placement group's bundle."""

from functools import lru_cache
from typing import NamedTuple

from nbray.wire.records import Amounts
from nbray.wire.units import format_amounts

UNIT = 10_000
"""Amounts are whole numbers of ten-thousandths, so that fractions add up exactly."""

Demand = tuple[tuple[str, int], ...]


@lru_cache(maxsize=1024)
def demand(amounts: Amounts) -> Demand:
    return tuple((name, round(amount * UNIT)) for name, amount in amounts)


def describe(wanted: Demand) -> str:
    return format_amounts((name, amount / UNIT) for name, amount in wanted)


class Grant(NamedTuple):
    pool: "Pool"
    demand: Demand
    gpus: tuple[tuple[str, int], ...]
    """The share of each GPU, by id."""

    @property
    def cpu(self) -> int:
        return dict(self.demand).get("CPU", 0)

    def give_back(self) -> None:
        for name, amount in self.demand:
            self.pool.free[name] += amount
        for id, share in self.gpus:
            self.pool.gpus[id] += share


class Pool:
    def __init__(self, total: Demand, gpus: dict[str, int]) -> None:
        self.total = dict(total)
        self.free = dict(total)
        """CPU goes below zero while tasks that waited for others have taken theirs back."""
        self.gpus = gpus

    def could_fit(self, wanted: Demand) -> bool:
        return all(self.total.get(name, 0) >= amount for name, amount in wanted)

    def take(self, wanted: Demand) -> Grant | None:
        free = self.free
        gpus: tuple[tuple[str, int], ...] = ()
        for name, amount in wanted:
            if free.get(name, 0) < amount or (name == "GPU" and not (gpus := self._pick_gpus(amount))):
                return None
        for name, amount in wanted:
            free[name] -= amount
        for id, share in gpus:
            self.gpus[id] -= share
        return Grant(self, wanted, gpus)

    def _pick_gpus(self, amount: int) -> tuple[tuple[str, int], ...]:
        """A fraction goes to the fullest GPU that has room, so that whole ones stay free."""
        share, count = min(amount, UNIT), -(-amount // UNIT)
        fitting = sorted((id for id, left in self.gpus.items() if left >= share), key=self.gpus.__getitem__)
        return tuple((id, share) for id in fitting[:count]) if len(fitting) >= count else ()

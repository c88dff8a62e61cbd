"""Parcels between the workers that made them and the consumers that have read them. No I/O."""

from collections import deque

from nbray.data.messages import HEARTBEAT, Parcel

MOST_PARCELS = 1024


class Seat:
    """A consumer's place at the outlet."""

    def __init__(self, index: int, handed_before: int) -> None:
        self.index, self.handed_before = index, handed_before
        self.in_hand: deque[Parcel] = deque()
        self.handed = self.read = 0
        self.silence = 0.0
        self.waited = 0.0
        """Seconds for which its loop has waited for elements."""


class Outlet:
    """One queue that all consumers share or, in lockstep, one for each."""

    def __init__(self, prefetch: int, lockstep: int | None) -> None:
        self.seats: dict[str, Seat] = {}
        self.size = self.handed = self.read = 0
        self._prefetch, self._lockstep = prefetch, lockstep
        self._queues = [deque[Parcel]() for _ in range(lockstep or 1)]
        self._ring: dict[int, Seat] = {}
        """In lockstep, every seat that was ever taken."""

    @property
    def empty(self) -> bool:
        return not any(self._queues)

    @property
    def has_room(self) -> bool:
        """Also when a consumer could be waiting, since what it has in hand may have been read by now."""
        return not all(self._queues) or (self.size < self._prefetch and len(self._queues[0]) < MOST_PARCELS)

    def is_free(self, index: int) -> bool:
        return index not in self._ring

    def seat(self, consumer: str, index: int) -> None:
        seat = self.seats[consumer] = Seat(index, self.handed)
        if self._lockstep:
            self._ring[index] = seat

    def unseat(self, consumer: str) -> None:
        """What it has not read goes to the others."""
        seat = self.seats.pop(consumer)
        self._queues[seat.index].extendleft(reversed(seat.in_hand))
        self.handed -= seat.handed - seat.read

    def add(self, parcels: list[Parcel]) -> None:
        """The last round may be short of parcels."""
        for queue, parcel in zip(self._queues, parcels, strict=False):
            queue.append(parcel)
            self.size += parcel.size

    def acknowledge(self, seat: Seat, read: int) -> None:
        seat.silence = 0
        while read > seat.read:
            parcel = seat.in_hand.popleft()
            if parcel.length > read - seat.read:
                parcel, rest = parcel.cut(read - seat.read)
                seat.in_hand.appendleft(rest)
            seat.read += parcel.length
            self.read += parcel.length
            self.size -= parcel.size

    def is_drained(self, seat: Seat) -> bool:
        """Not while another consumer may be dead, since what it has in hand would then come back."""
        in_doubt = any(other.in_hand and other.silence > 2 * HEARTBEAT for other in self.seats.values())
        return self._all_seated() and not self._queues[seat.index] and not in_doubt

    def _all_seated(self) -> bool:
        return len(self._ring) == (self._lockstep or 0)

    def deserter(self, seat: Seat) -> int | None:
        """The index of a consumer that has left, and that this one would have to wait for."""
        gone = [other for other in self._ring.values() if other not in self.seats.values()]
        return next((o.index for o in gone if o.handed < seat.handed or not self._all_seated()), None)

    def hand(self, seat: Seat, most: int) -> list[Parcel]:
        """In lockstep, a round is given only when all have been given the one before."""
        if self._lockstep:
            most = int(self._all_seated() and all(other.handed >= seat.handed for other in self._ring.values()))
        queue, parcels, room = self._queues[seat.index], list[Parcel](), self._prefetch // 4
        while queue and most and (not parcels or queue[0].size <= room):
            parcel = queue.popleft()
            if parcel.length > most:
                parcel, rest = parcel.cut(most)
                queue.appendleft(rest)
            parcels.append(parcel)
            most, room = most - parcel.length, room - parcel.size
            seat.handed += parcel.length
            self.handed += parcel.length
        seat.in_hand += parcels
        return parcels

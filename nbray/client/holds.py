"""Which of the server's objects this process holds."""

import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any

from nbray.client.refs import ObjectRef, Slot
from nbray.wire.messages import Hold, Release
from nbray.wire.records import ID_BITS, ObjectId, PeerId

if TYPE_CHECKING:
    from nbray.client.client import Client

_PAUSE = 0.01
"""Between two rounds of releases, so that a loop of small tasks does not wake the thread for each."""

_MOST_IDS = 100_000


class _Watcher(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("action",)
    action: Callable[[], None]


_Dead = Slot | _Watcher | ObjectId | list[Any]
"""A bare id may or may not be held."""


class Holds:
    def __init__(self, client: "Client", peer: PeerId) -> None:
        self.slots: dict[ObjectId, Slot] = {}
        self.mint = count((peer << ID_BITS) + 1).__next__
        self._client = client
        self._dead = SimpleQueue[_Dead | None]()
        self._on_death = self._dead.put
        self._watchers: dict[int, _Watcher] = {}
        # Reentrant, because the garbage collector can run a user's __del__, which may use nbray, on any line.
        self._lock = threading.RLock()
        threading.Thread(target=self._release_forever, name="nbray-releases", daemon=True).start()

    def new_ref(self, id: ObjectId, watched: bool = True) -> ObjectRef[Any]:
        """For an object on which the server counts, or is about to count, one hold of ours."""
        ref: ObjectRef[Any] = ObjectRef()
        ref.id, ref.client = id, self._client
        slot = ref.slot = Slot(ref, self._on_death)
        slot.id, slot.outcome, slot.watched, slot.waiters, slot.stream = id, None, watched, (), None
        slot.of_method = False
        self.slots[id] = slot
        return ref

    def adopt(self, id: ObjectId) -> ObjectRef[Any]:
        """For an id that something else keeps alive just now."""
        with self._lock:
            slot = self.slots.get(id)
            ref: ObjectRef[Any] | None = slot() if slot is not None else None
            if ref is None:
                try:
                    self._client.send(Hold(id))
                    ref = self.new_ref(id, watched=False)
                except BaseException:
                    self._on_death(id)
                    raise
            return ref

    def after(self, owner: object, action: Callable[[], None]) -> None:
        """Calls `action`, on the releasing thread, once `owner` has been collected. It may be called twice."""
        watcher = _Watcher(owner, self._on_death)
        watcher.action = action
        self._watchers[id(watcher)] = watcher

    def _release_forever(self) -> None:
        while (first := self._dead.get()) is not None:
            self.release_dead(first)
            time.sleep(_PAUSE)

    def release_dead(self, first: _Dead | None = None) -> None:
        """An interrupt leaves its work for the releasing thread, with the ids in doubt."""
        dead: list[_Dead | None] = [first]
        try:
            with suppress(Empty):
                dead.extend(iter(self._dead.get_nowait, None))  # one C call, so nothing is taken and then dropped
                self.close()
            self._release(dead)
        except BaseException:
            self._on_death([item.id if type(item) is Slot else item for item in dead])
            raise

    def _release(self, dead: list[_Dead | None]) -> None:
        slots, ids = self.slots, []
        with self._lock:
            for item in dead:
                if type(item) is Slot:
                    ids.append(item.id)
                    if slots.get(item.id) is item:
                        del slots[item.id]
                elif type(item) is list:
                    dead += item
                elif type(item) is int and ((slot := slots.get(item)) is None or slot() is None):
                    ids.append(item)  # perhaps for the second time, which the server ignores
                    slots.pop(item, None)
            for start in range(0, len(ids), _MOST_IDS):
                self._client.send_quietly(Release(ids[start : start + _MOST_IDS]))
        for item in dead:
            if type(item) is _Watcher and id(item) in self._watchers:
                item.action()
                self._watchers.pop(id(item), None)

    def close(self) -> None:
        self._dead.put(None)

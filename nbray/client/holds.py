"""Which of the server's objects this process holds."""

import threading
import time
import weakref
from collections.abc import Callable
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


class Holds:
    def __init__(self, client: "Client", peer: PeerId) -> None:
        self.slots: dict[ObjectId, Slot] = {}
        self.mint = count((peer << ID_BITS) + 1).__next__
        self._client = client
        self._dead = SimpleQueue[Slot | _Watcher | None]()
        self._on_death = self._dead.put
        self._watchers: dict[int, _Watcher] = {}
        # Reentrant, because the garbage collector can run a user's __del__, which may use nbray, on any line.
        self._lock = threading.RLock()
        threading.Thread(target=self._release_forever, name="nbray-releases", daemon=True).start()

    def new_ref(self, id: ObjectId, watched: bool = True) -> ObjectRef[Any]:
        """For an object on which the server counts, or is about to count, one hold of ours."""
        ref: ObjectRef[Any] = ObjectRef()
        ref.id, ref.client, ref.of_method = id, self._client, False
        slot = ref.slot = Slot(ref, self._on_death)
        slot.id, slot.outcome, slot.watched, slot.waiters, slot.stream = id, None, watched, (), None
        self.slots[id] = slot
        return ref

    def adopt(self, id: ObjectId) -> ObjectRef[Any]:
        """For an id that something else keeps alive just now."""
        with self._lock:
            slot = self.slots.get(id)
            ref: ObjectRef[Any] | None = slot() if slot is not None else None
            if ref is None:
                self._client.send(Hold(id))
                ref = self.new_ref(id, watched=False)
            return ref

    def after(self, owner: object, action: Callable[[], None]) -> None:
        """Calls `action`, on the releasing thread, once `owner` has been collected."""
        watcher = _Watcher(owner, self._on_death)
        watcher.action = action
        self._watchers[id(watcher)] = watcher

    def _release_forever(self) -> None:
        while (first := self._dead.get()) is not None and self.release_dead(first):
            time.sleep(_PAUSE)

    def release_dead(self, first: Slot | _Watcher | None = None) -> bool:
        """False once the client is closed."""
        dead = [] if first is None else [first]
        try:
            while (item := self._dead.get_nowait()) is not None:
                dead.append(item)
        except Empty:
            pass
        else:
            self.close()
            return False
        slots, ids = self.slots, []
        with self._lock:
            for item in dead:
                if type(item) is Slot:
                    ids.append(item.id)
                    if slots.get(item.id) is item:
                        del slots[item.id]
        for start in range(0, len(ids), _MOST_IDS):
            self._client.send_quietly(Release(ids[start : start + _MOST_IDS]))
        for item in dead:
            if type(item) is _Watcher:
                self._watchers.pop(id(item)).action()
        return True

    def close(self) -> None:
        self._dead.put(None)

"""Which of the server's objects this process holds."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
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

_PATIENCE = 1.0
_MOST_IDS = 100_000


class _Watcher(weakref.ref):  # type: ignore[type-arg]
    __slots__ = ("action",)
    action: Callable[[], None]


_Dead = Slot | _Watcher | ObjectId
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
        self._hurry = SimpleQueue[None]()
        self._closed = False
        self._releasing = False
        self._releaser = threading.Thread(target=self._release_forever, name="nbray-releases", daemon=True)
        self._releaser.start()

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
        """Calls `action`, on the releasing thread, once `owner` has been collected."""
        watcher = _Watcher(owner, self._on_death)
        watcher.action = action
        self._watchers[id(watcher)] = watcher

    def catch_up(self) -> None:
        """Waits until all that has been dropped is released. Only the one thread does that, out of Ctrl-C's reach."""
        if (not self._dead.empty() or self._releasing) and threading.current_thread() is not self._releaser:
            done = SimpleQueue[None]()
            self.after(set(), partial(done.put, None))
            self._hurry.put(None)
            with suppress(Empty):  # the client has been closed meanwhile
                done.get(timeout=_PATIENCE)

    def _release_forever(self) -> None:
        while self._release([self._dead.get()]):
            with suppress(Empty):
                self._hurry.get(timeout=_PAUSE)

    def _release(self, dead: list[_Dead | None]) -> bool:
        """False once the client is closed."""
        self._releasing = True
        while not self._dead.empty():
            dead.append(self._dead.get())
        slots, ids = self.slots, []
        with self._lock:
            for item in dead:
                if type(item) is Slot:
                    ids.append(item.id)
                    if slots.get(item.id) is item:
                        del slots[item.id]
                elif type(item) is int and ((slot := slots.get(item)) is None or slot() is None):
                    ids.append(item)  # the server ignores it if the Hold was never sent
            for start in range(0, len(ids), _MOST_IDS):
                self._client.send_quietly(Release(ids[start : start + _MOST_IDS]))
        for item in dead:
            if type(item) is _Watcher and self._watchers.pop(id(item), None) is item:  # not if Ctrl-C cut `after` short
                item.action()
        self._releasing = False
        return not self._closed

    def close(self) -> None:
        self._closed = True
        self._watchers.clear()  # their actions keep memory
        self._dead.put(None)

"""The task that makes elements: it runs one split after another, and puts the elements in the object store."""

import os
import random
import sys
import threading
from collections import defaultdict, deque
from contextlib import suppress
from itertools import islice
from time import monotonic
from typing import Any

from nbray import api
from nbray.api import streams
from nbray.api.actors import ActorHandle
from nbray.api.snapshots import BORROW_FROM, SCALAR_SIZE, SCALARS, Encoder
from nbray.data.columns import as_table
from nbray.data.messages import HEARTBEAT, Parcel
from nbray.data.pipeline import Pipeline
from nbray.data.splits import Leftover, Split
from nbray.data.stages import Batch, Map, Stream
from nbray.exceptions import RayError

_LONGEST_HOLD = 0.02
"""Seconds for which elements are gathered into one parcel."""

_PARCEL_OVERHEAD = 256


def in_rounds(pipeline: Pipeline, consumers: int | None) -> Pipeline:
    """In lockstep the last stage gathers one element for each consumer, with its size."""
    if consumers is None:
        return pipeline
    return pipeline.then(Map(Encoder(may_borrow=False).encode), Batch(consumers, False, list))


def produce(
    dispatcher: ActorHandle[Any],
    id: int,
    pipeline: Pipeline,
    consumers: int | None,
    parcel_size: int,
    imported: list[str],
) -> None:
    streams.load(imported)
    with suppress(_Dismissed):
        _Producer(dispatcher, id, pipeline, consumers, min(parcel_size, BORROW_FROM)).run()


def _seed_generators(pipeline: Pipeline, split: Split) -> None:
    """So that a split that is run again makes the same choices, even in a random `filter` or `flat_map`."""
    seeds = random.Random(f"{split.seed}/{split.repetition}/{split.number}")
    plain, for_numpy, for_torch = (seeds.getrandbits(bits) for bits in (64, 32, 63))
    random.seed(plain)
    streams.reseed(streams.captured(*pipeline.functions), seeds.getrandbits(64))
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(for_numpy)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(for_torch)


class _Dismissed(Exception):
    pass


class _Producer:
    """It has at most one call with parcels under way, so the dispatcher's count of a split is never out of order."""

    def __init__(
        self, dispatcher: ActorHandle[Any], id: int, pipeline: Pipeline, consumers: int | None, parcel_size: int
    ) -> None:
        self._dispatcher, self._id, self._consumers, self._parcel_size = dispatcher, id, consumers, parcel_size
        self._pipeline = in_rounds(pipeline, consumers)
        self._encode = Encoder(may_borrow=True).encode
        self._place = api.get_runtime_context().get_node_id(), os.getpid()
        self._gathered: list[Any] = []
        self._made = self._sent = 0
        """Bytes."""
        self._room: api.ObjectRef[bool] | None = None
        self._sending = threading.Lock()
        self._ended = threading.Event()
        self._hold = 0.0

    def run(self) -> None:
        threading.Thread(target=self._beat, name="nbray-data-heartbeat", daemon=True).start()
        try:
            leftovers, seconds = list[Leftover](), 0.0
            while split := self._next_split(leftovers, seconds):
                began = monotonic()
                leftovers = self._run_split(split)
                seconds = monotonic() - began
        finally:
            self._ended.set()

    def _next_split(self, leftovers: list[Leftover], seconds: float) -> Split | None:
        with self._sending:
            call = self._dispatcher.next_split.remote(self._id, self._place, self._wrap(), leftovers, seconds)
            split: Split | None = api.get(call)
            return split

    def _run_split(self, split: Split) -> list[Leftover]:
        leftovers: list[Leftover] = []
        rounds = len(self._pipeline.stages) - 1 if self._consumers else None

        def keep(stage: int, elements: list[Any]) -> None:
            encode = Encoder(may_borrow=False).encode
            ref = api.put([encode(element)[0] for element in elements])
            leftovers.append(Leftover(stage, ref, self._id if stage == rounds else None))

        carried = defaultdict[int, list[Any]](list)
        for leftover in split.carried:
            carried[leftover.stage] += api.get(leftover.ref)
        _seed_generators(self._pipeline, split)
        try:
            stream = self._pipeline.run_split(split, carried, keep)
            if split.delivered:
                deque(islice(stream, split.delivered), maxlen=0)
                api.get(self._dispatcher.caught_up.remote(self._id))
            self._gather(stream)
        except _Dismissed:
            raise
        except Exception as error:  # the user's pipeline
            repetition = f", in repetition {split.repetition}" if split.repetition else ""
            BaseException.add_note(error, f"Raised in {self._pipeline.describe(split)}{repetition}.")
            with suppress(Exception):  # the elements before it still count, if they can be sent
                self._send()
                self._await_delivery()
            raise
        return leftovers

    def _gather(self, stream: Stream) -> None:
        append, encode, in_lockstep = self._gathered.append, self._encode, self._consumers is not None
        made, full, due = self._made, self._made + self._parcel_size, monotonic() + self._hold
        for element in stream:
            if type(element) in SCALARS:
                size = SCALAR_SIZE
            elif in_lockstep:
                size = sum([size for _, size in element])
            else:
                element, size = encode(element)
            append(element)
            self._made = made = made + size
            if made >= full or monotonic() >= due:
                self._send()
                self._hold = min(_LONGEST_HOLD, 2 * self._hold + 0.001)
                full, due = made + self._parcel_size, monotonic() + self._hold

    def _send(self) -> None:
        with self._sending:
            self._deliver()

    def _deliver(self) -> None:
        if parcels := self._wrap():
            self._room = self._dispatcher.deliver.remote(self._id, parcels)

    def _await_delivery(self) -> None:
        if self._room is not None and not api.get(self._room):
            raise _Dismissed
        self._room = None

    def _wrap(self) -> list[Parcel]:
        """Waits for room, and stores what has been gathered. The other thread may be gathering more meanwhile."""
        self._await_delivery()
        made, items = self._made, self._gathered[:]
        lists = [items]
        if self._consumers:
            lists = [[round[at][0] for round in items if at < len(round)] for at in range(self._consumers)]
        size = (made - self._sent) // len(lists) + _PARCEL_OVERHEAD
        parcels = [Parcel(api.put(as_table(part)), 0, len(part), size) for part in lists if part]
        self._sent = made
        del self._gathered[: len(items)]
        return parcels

    def _beat(self) -> None:
        """It never waits for the server, which would give this task's CPU away."""
        sent = self._sent
        with suppress(RayError, ConnectionError, _Dismissed):  # the main thread meets these too
            while not self._ended.wait(HEARTBEAT):
                self._dispatcher.heartbeat.remote(self._id).future()
                # Elements are not held back while the pipeline waits for its next.
                if sent == self._sent and self._sending.acquire(blocking=False):
                    try:
                        if self._room is None or api.wait([self._room], timeout=0)[0]:
                            self._deliver()
                    finally:
                        self._sending.release()
                sent = self._sent

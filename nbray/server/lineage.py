"""Makes a task's large result again when its blob is lost, and with it any input that has since been dropped.

A recipe holds no object alive. It keeps small inputs by value and large ones by their own recipes, so a lost result
whose input was a large `put` that has been dropped stays lost.
"""

import asyncio
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import partial
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from nbray.engine import Engine, Loss, Turn
from nbray.exceptions import ObjectLostError
from nbray.server.objects import NO_VALUE, Objects
from nbray.server.sessions import Peer, Session
from nbray.server.tasks import LiveTask, Tasks, inputs_of
from nbray.wire.messages import Ready, Recover, Submit, ToPeer
from nbray.wire.records import ID_BITS, Failure, ObjectId, Outcome, Payload

BUDGET = 256 << 20
"""Past this many bytes of recipes, the oldest are forgotten."""

_RECIPE_SIZE = 600
_INPUT_SIZE = 200
_MANY_REFS = 16

NewPeer = Callable[[Session, Callable[[ToPeer], None]], Peer]


class Inputs:
    """Small values, and the sources of large ones. A value with many refs inside is saved once for all its tasks."""

    def __init__(self) -> None:
        self.own: dict[ObjectId, Payload | Source] = {}
        self.shared: list[Inputs] = []

    def get(self, id: ObjectId) -> "Payload | Source | None":
        return next((inputs.own[id] for inputs in (self, *self.shared) if id in inputs.own), None)


class Recipe:
    def __init__(self, spec: Submit, session: Session, inputs: Inputs) -> None:
        self.spec: Submit | None = spec
        """None once it is forgotten."""
        self.name, self.session, self.inputs = spec.name, session, inputs


class Source(NamedTuple):
    recipe: Recipe
    position: int
    """Among the task's results."""


def _size(payload: Payload) -> int:
    return _INPUT_SIZE + len(payload.data) + sum(map(len, payload.buffers))


class Lineage:
    def __init__(self, objects: Objects, tasks: Tasks, engine: Engine, turn: Turn, new_peer: NewPeer) -> None:
        self.objects, self.tasks, self.engine, self.turn, self.new_peer = objects, tasks, engine, turn, new_peer
        self.budget = BUDGET
        self._sizes: OrderedDict[weakref.ref[Recipe], int] = OrderedDict()
        self._total = 0
        self._tables = weakref.WeakValueDictionary[ObjectId, Inputs]()
        self._asking: dict[ObjectId, list[tuple[Peer, Recover]]] = {}
        self.checks: set[asyncio.Task[None]] = set()

    def _save(self, ids: Iterable[ObjectId], share: bool) -> tuple[Inputs, int]:
        """What can bring these objects back, and the bytes that it adds."""
        inputs, size, pending = Inputs(), 0, list(ids)
        while pending:
            id = pending.pop()
            value = self.objects.table[id].outcome
            if id in inputs.own or not isinstance(value, Payload) or self.objects.blob(id):
                continue
            if value.blob is not None:
                if (blob := self.objects.blob(value.blob.id)) and blob.source:
                    inputs.own[id] = blob.source
                    size += _INPUT_SIZE
            elif share and id in self._tables:
                inputs.shared.append(self._tables[id])
            elif share and len(value.refs) > _MANY_REFS:
                table, table_size = self._save(value.refs, share=False)
                table.own[id] = value
                inputs.shared.append(self._tables.setdefault(id, table))
                size += table_size + _size(value)
            else:
                inputs.own[id] = value
                pending += value.refs
                size += _size(value)
        return inputs, size

    def record(self, task: LiveTask, results: list[Payload]) -> None:
        """Called while the task still holds its inputs."""
        spec = task.spec
        if task.route is not None or not spec.options.max_retries:
            return
        inputs, size = self._save(inputs_of(spec), share=True)
        size += _RECIPE_SIZE + _size(spec.args)
        recipe = Recipe(spec, task.submitter.session, inputs)
        for position, result in enumerate(results):
            if result.blob is not None and (blob := self.objects.blob(result.blob.id)):
                blob.source = Source(recipe, position)
        self._sizes[weakref.ref(recipe, self._discount)] = size
        self._total += size
        while self._total > self.budget:
            key = next(iter(self._sizes))
            oldest = key()
            self._discount(key)
            if oldest is not None:
                oldest.spec, oldest.inputs = None, Inputs()

    def _discount(self, key: weakref.ref[Recipe]) -> None:
        self._total -= self._sizes.pop(key, 0)

    def recover(self, peer: Peer, request: Recover) -> None:
        blob = self.objects.blob(request.blob)
        loss = self.engine.loss_of(request.blob)
        if blob is None or loss is None:
            peer.reply(request, None)
        elif blob.outcome is not NO_VALUE:
            peer.reply(request, blob.outcome)
        elif request.blob in self._asking:
            self._asking[request.blob].append((peer, request))
        else:
            self._asking[request.blob] = [(peer, request)]
            self.objects.retain((request.blob,))
            _Rebuild(self, request.blob, loss, blob.source).start()

    def settle(self, id: ObjectId, outcome: Outcome) -> None:
        """A lost blob's outcome is the payload that stands in for it, or the reason why there is none."""
        self.objects.retain(outcome.refs)
        self.objects.table[id].outcome = outcome
        for peer, request in self._asking.pop(id):
            peer.reply(request, outcome)
        self.objects.release((id,))


class _Rebuild:
    """Submits the tasks again under fresh ids, as a peer of its own, and brings dropped inputs back under their old."""

    def __init__(self, lineage: Lineage, blob: ObjectId, loss: Loss, source: Source | None) -> None:
        self._lineage, self._objects, self._tasks = lineage, lineage.objects, lineage.tasks
        self._blob, self._loss, self._source = blob, loss, source
        self._stands_for: dict[ObjectId, ObjectId] = {}

    def _give_up(self, why: str) -> None:
        what = f"The result of {self._source.recipe.name}()" if self._source else "The object"
        self._lineage.settle(self._blob, Failure("ObjectLostError", f"{what} is lost: {self._loss.cause}. {why}"))

    def start(self) -> None:
        if self._source is None:
            self._give_up("Only a task's result can be made again, and only with max_retries above 0. Make it anew.")
            return
        try:
            sources, values = self._plan(self._source)
        except ObjectLostError as error:
            self._give_up(f"It cannot be made again, because {error}.")
            return
        # An unread value may come out differently, unless it must agree with others that may have been read.
        several = any(source.recipe.spec and source.recipe.spec.more_ids for source in sources.values())
        self._must_match = self._loss.was_read or len(sources) > 1 or several
        peer = self._peer = self._lineage.new_peer(self._source.recipe.session, self._receive)
        mint = count((peer.id << ID_BITS) + 1).__next__
        for id in (*values, *sources.keys() - {self._blob}):
            self._objects.create(peer, id)
        for id, value in values.items():
            self._objects.resolve(id, value)
        for id, (recipe, position) in sources.items():
            assert recipe.spec is not None
            ids = [mint() for _ in range(1 + len(recipe.spec.more_ids))]
            self._stands_for[ids[position]] = id
            self._tasks.submit(peer, replace(recipe.spec, id=ids[0], more_ids=tuple(ids[1:]), parent=0))
        self._objects.let_go(peer, [id for id in peer.holds if id not in self._stands_for])

    def _plan(self, goal: Source) -> tuple[dict[ObjectId, Source], dict[ObjectId, Payload]]:
        """What must be run again, and the small values to put back."""
        sources, values = {self._blob: goal}, dict[ObjectId, Payload]()
        recipes = [goal.recipe]
        for recipe in recipes:
            if recipe.spec is None or recipe.session.ended:
                why = (
                    "its session has ended"
                    if recipe.spec
                    else "it was among the oldest when the lineage budget ran out"
                )
                raise ObjectLostError(f"the call of {recipe.name}() is no longer known: {why}")
            needed = list(inputs_of(recipe.spec))
            for id in needed:
                if id in self._objects.table or id in sources or id in values:
                    continue
                match found := recipe.inputs.get(id):
                    case Payload():
                        values[id] = found
                        needed += found.refs
                    case Source():
                        sources[id] = found
                        recipes.append(found.recipe)
                    case _:
                        raise ObjectLostError(f"a large input of {recipe.name}() that no task made has been dropped")
        return sources, values

    def _receive(self, message: ToPeer) -> None:
        if isinstance(message, Ready) and message.id in self._stands_for:
            self._lineage.turn.defer(partial(self._made, message.id, message.outcome))

    def _made(self, fresh: ObjectId, outcome: Outcome) -> None:
        self._objects.mark_read([fresh])
        if self._stands_for[fresh] != self._blob:
            self._tasks.resolve(self._stands_for[fresh], outcome)
            self._objects.let_go(self._peer, [fresh])
        else:
            check = asyncio.create_task(self._accept(fresh, outcome))
            self._lineage.checks.add(check)
            check.add_done_callback(self._lineage.checks.discard)

    async def _accept(self, fresh: ObjectId, outcome: Outcome) -> None:
        if isinstance(outcome, Failure):
            self._give_up(f"Running it again failed:\n{outcome.message}")
        elif self._must_match and (
            outcome.blob is None or await self._lineage.engine.checksum(outcome.blob.id) != self._loss.checksum
        ):
            self._give_up("Running it again gave a different value, and the first may have been used. Make it anew.")
        else:
            self._lineage.settle(self._blob, outcome)
        self._objects.let_go(self._peer, [fresh])

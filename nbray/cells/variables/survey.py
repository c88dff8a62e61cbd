"""Decides which of an object's parts are private, and go into its record, and which get uids of their own."""

import gc
import sys
import types
import weakref
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from itertools import chain, compress
from operator import attrgetter, is_not, not_
from typing import Any

from nbray.cells.names import NOTHING, Names, of_code
from nbray.cells.own_modules import is_users
from nbray.cells.variables import layout, reducers
from nbray.cells.variables.bodies import NAMESPACE, Boundary
from nbray.cells.variables.definitions import is_global, lookup
from nbray.cells.variables.heap import Heap
from nbray.cells.variables.layout import ATOMS, CannotTravelError, Reduction, is_constant
from nbray.cells.variables.messages import Spans, Uid
from nbray.cells.variables.origins import origin
from nbray.cells.variables.traits import Kind, Traits, TraitsTable

_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_LONG = 10_000
_CROWD = 1_000
_WIDE = 64
_DEEP = 48  # Pickle recurses, so a longer chain is cut into records.


def _counts(objects: list[Any]) -> list[int]:
    return list(map(sys.getrefcount, objects))


_ALONE = _counts([object()])[0] + 1
"""What `_counts` gives for an object that has one owner besides the list."""


def _items(containers: list[Any]) -> list[Any]:
    values = (container.values() for container in containers if type(container) is dict)
    return [item for item in chain.from_iterable(chain(containers, values)) if type(item) not in ATOMS]


def _kinds_in_table(rows: list[Any]) -> set[type] | None:
    """If it is a list of atoms, or of short tuples of atoms, their types. Nothing in it can have a uid."""
    kinds = set(map(type, rows))
    if kinds == {tuple} and max(map(len, rows)) <= _WIDE:
        kinds = set(map(type, chain.from_iterable(rows)))
    return kinds if kinds <= ATOMS else None


class _Slots:
    """What some instances of one class hold, without adding references to it before it is counted."""

    def __init__(self, instances: list[Any]) -> None:
        self._instances = instances

    def __iter__(self) -> Iterator[Any]:
        return filter(partial(is_not, type(self._instances[0])), gc.get_referents(*self._instances))


class Survey:
    """Finds where one record ends, level by level. The lists of a level are the only references that it adds."""

    def __init__(self, heap: Heap, traits: TraitsTable, link: Callable[..., Uid]) -> None:
        self.heap, self.traits, self.link = heap, traits, link
        self.names = NOTHING
        self.boundary = Boundary()
        self.spans: dict[int, Spans] = {}
        self.private = set[int]()
        self.is_notebook_function = self.is_table = False
        # Containers whose items come next: the program's own, and those that a reduction has just made.
        self.owned: list[Any] = []
        self.made: list[Any] = []

    def of_object(self, value: Any, *, first: bool) -> Reduction:
        cls = type(value)
        if cls is list and len(value) > _CROWD and (kinds := _kinds_in_table(value)) is not None:
            self.is_table, self.boundary.only_numbers = True, kinds.isdisjoint((str, bytes))
            return layout.reduce_raw(value, cls)
        if cls in (list, dict, set):
            self.owned.append(value)
            self.run()
            reduction = layout.reduce_raw(value, cls)
            if cls is list and len(value) > _CROWD:
                self.boundary.mask(layout.items_in(reduction))
            return reduction
        traits = self.traits[cls]
        if traits.kind is Kind.LEAF or traits.kind is Kind.PASSENGER:
            return self.of_parts(Reduction(reducers.same, (value,)), skip=value)
        if first and traits.guarded and reducers.is_resource(value):
            raise CannotTravelError("it holds something that belongs to its process")
        if first and not self.heap.in_kernel and reducers.writes_to_file(value):
            # A change to a shell's copy reaches the kernel when the cell ends, and not the other way round.
            raise CannotTravelError("what is written to a copy would not reach the file")
        # A private part is replaced when it changes, so what an object cannot exchange in place is never private:
        # the items of a tuple, the parts that C code holds, and the arguments that it was made from.
        if not (traits.opaque or traits.kind is Kind.VALUE or issubclass(cls, layout.IMMUTABLE_BASES)):
            self.note_private(value)
        if traits.kind is Kind.DEFINITION:
            reduction = reducers.reduce_definition(value, self.heap.namespace)
        else:
            reduction = reducers.reduce(value, traits, linked=True)
            self.note_view(value, reduction)
        if cls is types.FunctionType and value.__globals__ is self.heap.namespace:
            self.names, self.is_notebook_function = of_code(value.__code__), True
        if reduction.setter is not None:
            self.private.difference_update(map(id, reduction.args))
        return self.of_parts(reduction)

    def of_parts(self, reduction: Reduction, skip: Any = None) -> Reduction:
        if skip is None:
            self.made.append(reduction)
            self.run()
        elif self.traits[type(skip)].kind is Kind.PASSENGER:
            self.boundary.carry(skip)
        return reduction

    def run(self) -> None:
        depth = 0
        while self.owned or self.made:
            owned, made, self.owned, self.made = self.owned, self.made, [], []
            depth += 1
            if owned:
                self.sort(_items(owned), self.owned, depth)
            if made:
                self.sort(_items(made), self.made, depth)

    def sort(self, level: list[Any], following: list[Any], depth: int) -> None:
        heap, private, limit = self.heap, self.private, _ALONE if depth < _DEEP else 0
        counts, crowd = _counts(level), len(level) > _CROWD
        if crowd:
            level, counts = self.thin_out(level, counts, limit, following)
        for value, count in zip(level, counts, strict=True):
            key, cls = id(value), type(value)
            if key in heap.by_id and (entry := heap.find(value)) is not None:
                self.boundary.link(value, self.link(value, entry))
                continue
            is_private = key in private and limit > 0
            alone = is_private or count <= limit
            place = self.owned if is_private else following
            if cls in _CONTAINERS:
                if alone and (len(value) < _LONG or place is self.made):
                    place.append(value)
                elif alone or not is_constant(value):
                    self.share(value)
                    continue
                if cls in (set, frozenset) and not crowd:
                    self.boundary.keep_order(value)
                continue
            traits = self.traits[cls]
            if traits.kind is Kind.LEAF or key in self.boundary.reductions:
                continue
            if traits.kind is not Kind.VALUE and weakref.getweakrefcount(value):
                alone = False
            bulky = alone and place is self.owned and traits.is_bulky is not None and traits.is_bulky(value)
            self.other(value, traits, alone and not bulky)

    def thin_out(
        self, level: list[Any], counts: list[int], limit: int, place: list[Any]
    ) -> tuple[list[Any], list[int]]:
        """Deal with a crowd's plain members a class at a time, with no Python code for each. Returns the others."""
        wanted = list(map(limit.__ge__, counts))
        if any(map(weakref.getweakrefcount, level)):
            wanted = [alone and not weakref.getweakrefcount(value) for value, alone in zip(level, wanted, strict=True)]
        lone = list(compress(level, wanted))
        rest = list(map(not_, wanted))
        level, counts = list(compress(level, rest)), list(compress(counts, rest))
        groups: dict[type, list[Any]] = {cls: [] for cls in dict.fromkeys(map(type, lone))}
        if len(groups) == 1:
            groups = dict.fromkeys(groups, lone)
        else:
            for value in lone:
                groups[type(value)].append(value)
        for cls, members in groups.items():
            if not self.take_all(cls, members, place):
                level += members
                counts += [limit] * len(members)
        return level, counts

    def take_all(self, cls: type, members: list[Any], place: list[Any]) -> bool:
        """Leave these to pickle's own code, if that would do the same."""
        if cls in _CONTAINERS:
            if max(map(len, members)) >= _LONG:
                return False
        elif cls is datetime:
            return not any(map(attrgetter("tzinfo"), members))
        elif self.traits[cls].kind is not Kind.SIMPLE:
            return self.traits[cls].kind is Kind.LEAF
        else:
            if cls.__dictoffset__ and max(_counts(members := list(map(vars, members)))) > _ALONE:
                return False
            if not cls.__dictoffset__ and not issubclass(cls, tuple):
                members = [_Slots(members)]
            self.definition(cls)
        place += members
        return True

    def other(self, value: Any, traits: Traits, alone: bool) -> None:
        if traits.kind is Kind.DEFINITION:
            self.definition(value)
        elif traits.kind is Kind.PROXY:
            self.boundary.link(value, value._nbray_uid)
        elif traits.kind is Kind.PASSENGER:
            self.boundary.carry(value)
        elif traits.kind is not Kind.VALUE and (not alone or (traits.guarded and reducers.is_resource(value))):
            self.share(value)
        else:
            if alone:
                self.note_private(value)
            try:
                self.inline(value, reducers.reduce(value, traits, linked=False))
            except MemoryError:
                raise
            except Exception:  # With a uid it can have a stand-in.
                self.share(value)

    def definition(self, value: Any) -> None:
        if is_global(value):
            self.needs(value.__module__)
        elif (entry := self.heap.find(value)) is not None:
            self.boundary.link(value, self.link(value, entry))
        else:
            self.share(value)

    def share(self, value: Any) -> None:
        if value is self.heap.namespace:
            self.boundary.link(value, NAMESPACE)
            if not self.is_notebook_function:
                self.names = self.names.union(Names(everything=True))
        elif (found := origin(value)) is None:
            self.boundary.link(value, self.link(value))
        elif type(value) in _CONTAINERS:  # Pickle asks for no reduction of these.
            self.boundary.link(value, " ".join(found.args))
        else:
            self.inline(value, found)

    def inline(self, value: Any, reduction: Reduction) -> None:
        self.boundary.reductions[id(value)] = reduction
        self.note_view(value, reduction)
        if reduction.maker is lookup:
            self.needs(reduction.args[0])
        else:
            self.made.append(reduction)

    def note_view(self, value: Any, reduction: Reduction) -> None:
        if (span := reducers.span_of(value, reduction)) is not None:
            self.spans.setdefault(id(span[0]), []).append(span[1:])

    def windows(self) -> dict[Uid, Spans]:
        """The arrays to which every reference is a view's."""
        uses, references = self.boundary.uses, self.boundary.references
        only_viewed = ((references[key], spans) for key, spans in self.spans.items() if uses.get(key) == len(spans))
        return {uid: spans for uid, spans in only_viewed if type(uid) is int}

    def needs(self, module: str) -> None:
        if is_users(module) and module not in self.names.imports:
            self.names = self.names.union(Names(imports=frozenset({module})))

    def note_private(self, value: Any) -> None:
        """Count the references to its parts before a reduction adds some."""
        if self.traits[type(value)].lends:
            return
        parts = list({id(part): part for part in reducers.held(value) if type(part) not in ATOMS}.values())
        self.private.update(id(part) for part, count in zip(parts, _counts(parts), strict=True) if count <= _ALONE)
        if parts and parts[0] is layout.dict_of(value) and id(parts[0]) in self.private:
            parts = _items(parts[:1])
            self.private.update(id(part) for part, count in zip(parts, _counts(parts), strict=True) if count <= _ALONE)

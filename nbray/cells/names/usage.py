"""The result of reading some code."""

import operator
from typing import NamedTuple


class Names(NamedTuple):
    """What some code does to the namespace."""

    reads: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    """Names that it may bind or delete."""
    binds: frozenset[str] = frozenset()
    """Names that a cell binds whichever way it goes."""
    deletes: frozenset[str] = frozenset()
    """Names that have to exist, although their values do not matter."""
    imports: frozenset[str] = frozenset()
    """Dotted names. `from a import b` gives `a.b`, which may be a module."""
    everything: bool = False
    """It computes names."""
    texts: bool = False
    """It hands a library text that is not a literal, as `df.query(q)` does, so any string may name variables."""
    definitions: bool = False
    """It unpickles, or resolves annotations, which looks classes and functions up by name."""
    assigns: frozenset[str] = frozenset()
    """The attributes that it assigns or deletes, as dotted paths."""
    words: frozenset[str] = frozenset()
    """The identifiers in its strings, which are read if any of the code in play has `texts`."""
    draws: bool = False
    """By the names that it uses, it is likely to draw random numbers."""
    behind_views: bool = False
    """It may look at the part of an array that a view of it leaves out."""

    def union(self, other: "Names") -> "Names":
        if other is NOTHING or self is NOTHING:
            return self if other is NOTHING else other
        return Names._make(map(operator.or_, self, other))


NOTHING = Names()

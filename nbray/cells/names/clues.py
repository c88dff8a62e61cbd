"""The words by which code gives away that it reaches further than the names that it spells out."""

import re
from collections.abc import Iterable

_IDENTIFIER = re.compile(r"[^\W\d]\w*")
EVALUATORS = {"eval", "exec"}
NAMESPACES = {"globals", "locals", "vars", "dir"}
# Library calls that look the names in a string up in their caller's frame.
TEXT_READERS = {"eval", "query", "evaluate", "sql", "runctx"}
RUNNERS = {"cProfile.run", "profile.run", "pdb.run"}
TEST_RUNNERS = {"unittest.main", "doctest.testmod", "ipytest.run"}
_PICKLERS = {"pickle", "pkl", "joblib", "dill", "cloudpickle", "shelve", "torch"}
DEFINITION_READERS = {"read_pickle", "get_type_hints", "get_annotations", "model_rebuild"}
OPEN_ATTRIBUTES = {"user_ns", "user_global_ns", "f_globals", "f_locals", "__globals__", "__subclasses__"}
MAGIC_CALLS = {"run_line_magic", "run_cell_magic", "system", "getoutput"}
_DRAWS = re.compile(
    r"(?i:rand|shuffl|sampl|choice|permut|dropout)|\b(rvs|uniform|normal|gauss|poisson|fit\w*|train\w*|backward)\b"
)
_BEHIND_VIEWS = frozenset({"base", "as_strided", "ctypes", "__array_interface__"})


def identifiers(text: str) -> frozenset[str]:
    """Every word in `text` that could be a name."""
    return frozenset(_IDENTIFIER.findall(text))


def named_in_literal(text: str) -> frozenset[str]:
    """A model formula, a `timeit` set-up and a `patch` target name variables wherever they are written."""
    return identifiers(text) if "~" in text or "__main__" in text else frozenset()


def finds_definitions(names: set[str], attributes: set[str]) -> bool:
    unpickles = bool(names & _PICKLERS) and bool(attributes & {"load", "loads", "Unpickler", "open"})
    return unpickles or bool((names | attributes) & DEFINITION_READERS)


def draws(words: Iterable[str]) -> bool:
    return _DRAWS.search(" ".join(words)) is not None


def looks_behind_views(words: Iterable[str]) -> bool:
    return not _BEHIND_VIEWS.isdisjoint(words)

"""Reads a function from its bytecode, which is all that is left of it after its cell."""

import dis
import warnings
from functools import lru_cache, reduce
from types import CodeType

from nbray.cells.names import clues
from nbray.cells.names.clues import identifiers
from nbray.cells.names.usage import NOTHING, Names


@lru_cache(maxsize=4096)
def of_code(code: CodeType) -> Names:
    """The global names of a function's code, and of the code inside it."""
    reads, writes, imports, attributes = set[str](), set[str](), set[str](), set[str]()
    assigns, everything = set[str](), False
    module = ""
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("PRECALL", "EXTENDED_ARG")]
    for index, step in enumerate(steps):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"):
            reads.add(step.argval)
            if step.argval in clues.EVALUATORS:
                text, call = [*steps[index + 1 : index + 3], step][:2]
                if text.opname == "LOAD_CONST" and isinstance(text.argval, str) and call.opname == "CALL":
                    inner = _of_text(text.argval.strip())
                    reads |= inner.reads
                    everything |= inner.everything
                else:
                    everything = True
        elif step.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"):
            writes.add(step.argval)
            if step.opname == "DELETE_GLOBAL":
                reads.add(step.argval)
        elif step.opname == "IMPORT_NAME":
            imports.add(module := step.argval)
        elif step.opname == "IMPORT_FROM":
            imports.add(f"{module}.{step.argval}")
        elif step.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            attributes.add(step.argval)
        elif step.opname in ("STORE_ATTR", "DELETE_ATTR") and (owner := _global_path(steps, index - 1)):
            assigns.add(f"{owner}.{step.argval}")
    strings = [constant for constant in code.co_consts if isinstance(constant, str)]
    reads.update(*map(clues.named_in_literal, strings))
    found = Names(
        reads=frozenset(reads),
        writes=frozenset(writes),
        imports=frozenset(imports),
        everything=everything
        or "globals" in reads
        or "__main__" in imports
        or bool(attributes & clues.OPEN_ATTRIBUTES),
        texts=bool(attributes & (clues.TEXT_READERS | clues.MAGIC_CALLS)),
        definitions=clues.finds_definitions(reads | imports, attributes),
        assigns=frozenset(assigns),
        words=identifiers(" ".join(strings)),
        draws=clues.draws(code.co_names),
        behind_views=clues.looks_behind_views(code.co_names),
    )
    return found.union(of_inner_code(code))


def _global_path(steps: list[dis.Instruction], index: int) -> str:
    """`a.b`, if the steps that end here load that attribute of a global."""
    step = steps[index]
    if step.opname == "LOAD_ATTR":
        return (owner := _global_path(steps, index - 1)) and f"{owner}.{step.argval}"
    return step.argval if step.opname == "LOAD_GLOBAL" else ""


def of_inner_code(code: CodeType) -> Names:
    """Of the functions, classes and comprehensions that it defines."""
    return reduce(Names.union, (of_code(inner) for inner in code.co_consts if isinstance(inner, CodeType)), NOTHING)


def _of_text(source: str) -> Names:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return of_code(compile(source, "<text>", "exec", dont_inherit=True))
        except (SyntaxError, ValueError):
            return NOTHING

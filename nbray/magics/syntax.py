"""A remote cell's code as Python. IPython's transformers take longer than the round trip, and most cells need none."""

import keyword
import re
from typing import Any

from IPython.core.autocall import IPyAutocall
from IPython.core.inputtransformer2 import TransformerManager
from IPython.core.macro import Macro

_NOT_ONLY_PYTHON = re.compile(r"[%!?\r\f\t]|^\s*(?:[,;/]|>>>|\.\.\.|(?:\[\w+\] )?In \[)|\A\W", re.MULTILINE)
"""Magics, shell commands, help, autocalls, pasted prompts, and an indented or blank start."""
_INDENT = re.compile(r"^ *(?=[^\s#])", re.MULTILINE)
_START = re.compile(r"(\w*)( = )?")


def _stages(manager: Any) -> tuple[int, int, int]:
    return len(manager.cleanup_transforms), len(manager.line_transforms), len(manager.token_transformers)


_USUAL_STAGES = _stages(TransformerManager())


def as_python(shell: Any, source: str) -> str:
    """What `shell.transform_cell` returns."""
    text = source.removesuffix("\n")
    if (
        _NOT_ONLY_PYTHON.search(text)
        or not _dedents_match(text)
        or _stages(shell.input_transformer_manager) != _USUAL_STAGES
        or shell.input_transformers_post
        or ("\n" not in text and _may_be_a_command(shell, text))
    ):
        return str(shell.transform_cell(source))
    return f"{text}\n"


def _dedents_match(text: str) -> bool:
    """IPython's tokenizer reports one that does not, in words of its own."""
    levels = [0]
    for depth in map(len, _INDENT.findall(text)):
        if depth > levels[-1]:
            levels.append(depth)
        elif depth in levels:
            del levels[levels.index(depth) + 1 :]
        else:
            return False
    return True


def _may_be_a_command(shell: Any, line: str) -> bool:
    """A cell of one line may be a magic without its `%`, an alias, a macro or a call without brackets."""
    start = _START.match(line)
    assert start is not None
    if start[2]:
        return issubclass(type(shell.user_ns.get(start[1])), Macro | IPyAutocall)
    return not keyword.iskeyword(start[1])

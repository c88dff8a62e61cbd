"""The flags of `%%remote`, read as people type them: `--memory 4 GiB`, `--in a, b`, `--each lr=[0.1, 0.01]`."""

import difflib
import keyword
import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from IPython.core.error import UsageError

from nbray.wire.units import parse_duration, parse_size

_TOKEN = re.compile(
    r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|(?P<open>[\[({])|(?P<close>[\])}])"""
    r"|(?<!\S)(?:(?P<comment>\#.*)|(?P<flag>[-\u2013\u2014]+[A-Za-z][\w-]*)=?)"
)
_EXAMPLES = {
    "on": "gpu",
    "cpus": "4",
    "gpus": "1",
    "memory": "8GB",
    "resource": "TPU=1",
    "timeout": "5m",
    "in": "a,b",
    "out": "a,b",
    "keep": "a,b",
    "env": "API_KEY",
    "bg": "train",
    "each": "lr=[0.1, 0.01]",
    "into": "scores",
}
_ADDITIVE = ("in", "out", "keep", "env", "resource")
_OTHER_WORDS = {"background": "bg", "async": "bg", "noblock": "bg", "shell": "on", "name": "on", "ram": "memory"}
_OTHER_WORDS |= {"i": "in", "input": "in", "inputs": "in", "o": "out", "output": "out", "outputs": "out"}


@dataclass
class Flags:
    on: str | None = None
    resources: dict[str, float] = field(default_factory=dict)
    timeout: float | None = None
    also: list[str] = field(default_factory=list)
    fetch: list[str] = field(default_factory=list)
    keep: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)
    job: str | None = None
    """Empty for `--bg` without a name."""
    each: tuple[str, str] | None = None
    """The variable, and the expression for its values."""
    into: str | None = None


def parse_flags(line: str, expand: Callable[[str], str] = str) -> Flags:
    """`expand` fills in `$name` and `{expression}`."""
    flags = Flags()
    if not line:
        return flags
    seen = set()
    for name, value in _split(line):
        if name in seen and name not in _ADDITIVE:
            grid = " For a grid, use `--each pair=itertools.product(A, B)`, and `a, b = pair` in the cell."
            raise UsageError(f"--{name} is given twice.{grid * (name == 'each')}")
        seen.add(name)
        if name != "each" and ("$" in value or "{" in value):
            value = expand(value).strip()
        if not value and name != "bg":
            raise UsageError(f"--{name} needs a value, as in `--{name} {_EXAMPLES[name]}`.")
        try:
            _set(flags, name, value)
        except ValueError as error:
            raise UsageError(f"--{name}: {error}") from None
    _check_together(flags)
    return flags


def split_expression(line: str) -> tuple[str, str]:
    """The flags at the start of a `%remote` line, each with a value of one word, and the code after them."""
    match = re.match(r"\s*((?:--[A-Za-z][\w-]*(?:=|\s+)\S+\s*)*)(.*)", line, re.DOTALL)
    assert match is not None
    return match[1].strip(), match[2]


def parse_names(text: str) -> list[str]:
    names = text.replace(",", " ").split()
    for name in names:
        if not name.isidentifier() or keyword.iskeyword(name):
            raise ValueError(f"{name!r} is not the name of a variable. Give names, separated by commas.")
    return list(dict.fromkeys(names))


def did_you_mean(word: str, choices: Iterable[str], prefix: str = "") -> str:
    close = difflib.get_close_matches(word, list(choices), n=1, cutoff=0.55)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def _split(line: str) -> Iterator[tuple[str, str]]:
    """Each flag with the text up to the next one. Dashes inside quotes and brackets belong to a value."""
    name, start, end, depth = None, 0, len(line), 0
    pieces: list[tuple[str | None, str]] = []
    for token in _TOKEN.finditer(line):
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if depth == 0 and token.lastgroup == "comment":
            end = token.start()
        elif depth == 0 and token.lastgroup == "flag":
            pieces.append((name, line[start : token.start()].strip()))
            name, start = token["flag"], token.end()
    pieces.append((name, line[start:end].strip()))
    for flag, value in pieces:
        if flag is not None:
            yield _known(flag), value
        elif value:
            word = value.split()[0].partition("=")[0]
            hint = f" For a shell of that name, use `--on {word}`." * (word == value)
            hint = f" Did you mean --{word}?" if word in _EXAMPLES else hint
            raise UsageError(f"%%remote takes only flags on its line, not {value!r}.{hint} Code goes below it.")


def _known(flag: str) -> str:
    if flag.startswith("--") and flag[2:] in _EXAMPLES:
        return flag[2:]
    word = flag.lstrip("-\u2013\u2014").lower().removeprefix("num-").removeprefix("num_")
    hint = did_you_mean(_OTHER_WORDS.get(word, word), _EXAMPLES, "--")
    raise UsageError(f"%%remote has no flag {flag}.{hint} `%%remote?` lists them.")


def _set(flags: Flags, name: str, value: str) -> None:
    match name:
        case "on":
            flags.on = _label(value)
        case "cpus" | "gpus":
            flags.resources[name[:-1].upper()] = _amount(value)
        case "memory":
            flags.resources["memory"] = parse_size(value.strip("'\""))
            if flags.resources["memory"] < 1_000_000:
                raise ValueError(f"{value} is under 1 MB. Give a unit, as in `--memory 4GB`.")
        case "resource":
            for pair in re.split(r"[,\s]+", re.sub(r"\s*=\s*", "=", value).strip(", ")):
                resource, equals, amount = pair.rpartition("=")
                if not equals or not resource:
                    raise ValueError(f"{pair!r} is not NAME=AMOUNT, as in `--resource TPU=1`.")
                flags.resources[resource] = _amount(amount)
        case "timeout":
            flags.timeout = parse_duration(value.strip("'\""))
            if flags.timeout <= 0:
                raise ValueError("the time must be more than zero.")
        case "in" | "out" | "keep" | "env":
            names = {"in": flags.also, "out": flags.fetch, "keep": flags.keep, "env": flags.env}[name]
            names.extend(parse_names(value))
        case "bg":
            flags.job = value and _label(value)
        case "each":
            variable, equals, expression = value.partition("=")
            if not equals or not expression.strip():
                raise ValueError(f"{value!r} is not NAME=VALUES, as in `--each lr=[0.1, 0.01]`.")
            if "," in variable:
                raise ValueError("it takes one name. Write `--each pair=VALUES`, and `a, b = pair` in the cell.")
            flags.each = (_one_name(variable), expression.strip())
        case "into":
            flags.into = _one_name(value)


def _check_together(flags: Flags) -> None:
    if flags.each and not flags.into:
        raise UsageError("--each needs `--into NAME`, which gets the list of results.")
    if flags.into and not flags.each:
        raise UsageError("--into goes with `--each NAME=VALUES`.")
    if both := set(flags.fetch) & set(flags.keep):
        raise UsageError(f"{', '.join(sorted(both))} cannot be in both --out and --keep.")
    for name, given in [("on", flags.on), ("bg", flags.job is not None), ("out", flags.fetch), ("keep", flags.keep)]:
        if flags.each and given:
            raise UsageError(
                f"--each cannot go with --{name}: its copies have no lasting shell, and return only a value."
            )


def _one_name(text: str) -> str:
    names = parse_names(text)
    if len(names) != 1:
        raise ValueError(f"give one name, not {text!r}.")
    return names[0]


def _label(text: str) -> str:
    label = text.strip("'\"")
    if not re.fullmatch(r"\w[\w.+-]*", label):
        raise ValueError(f"{text!r} is not a name. Use one word, of letters, digits, dots and dashes.")
    if label == "kernel":
        raise ValueError("'kernel' means the notebook itself. Choose another name.")
    return label


def _amount(text: str) -> float:
    try:
        amount = float(text)
    except ValueError:
        amount = math.nan
    if not 0 <= amount < math.inf:
        raise ValueError(f"{text!r} is not an amount. Give a number, such as 2 or 0.5.")
    return amount

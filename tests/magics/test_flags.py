import re

import pytest
from IPython.core.error import UsageError

from nbray.magics.flags import Flags, parse_flags, split_expression


@pytest.mark.parametrize(
    ("line", "flags"),
    [
        ("  ", Flags()),
        ("# a comment with --bg in it", Flags()),
        ("--on gpu  # comment", Flags(on="gpu")),
        ("--on='gpu-1'", Flags(on="gpu-1")),
        ("--memory 4 GiB --cpus=2 --gpus 0.5", Flags(resources={"memory": 4 << 30, "CPU": 2, "GPU": 0.5})),
        ("--resource a=1 --resource b = 2, c=3", Flags(resources={"a": 1, "b": 2, "c": 3})),
        ("--timeout 1h 30m", Flags(timeout=5400)),
        ("--in a, b --in c --out d,e, --keep f --env G", Flags(also=[*"abc"], fetch=[*"de"], keep=["f"], env=["G"])),
        ("--bg", Flags(job="")),
        ("--bg --on a", Flags(job="", on="a")),
        ("--bg train", Flags(job="train")),
        ("--each x=[1, -n, ' --bg #'] --into y", Flags(each=("x", "[1, -n, ' --bg #']"), into="y")),
        ("--into y --each x = {1: 2}", Flags(each=("x", "{1: 2}"), into="y")),
    ],
)
def test_flags_are_read_as_people_type_them(line, flags):
    assert parse_flags(line) == flags


def test_variables_are_expanded_except_in_each():
    flags = parse_flags("--cpus $n --each x={n} --into y", expand=lambda text: "3")
    assert (flags.resources, flags.each) == ({"CPU": 3}, ("x", "{n}"))


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("--timout 5", "Did you mean --timeout?"),
        ("--num-gpus 1", "Did you mean --gpus?"),
        ("--background", "Did you mean --bg?"),
        ("-i x", "Did you mean --in?"),
        ("\u2014cpus 1", "Did you mean --cpus?"),
        ("gpus 1", "Did you mean --gpus?"),
        ("big", "--on big"),
        ("--cpus", "needs a value"),
        ("--cpus -1", "not an amount"),
        ("--cpus nan", "not an amount"),
        ("--memory lots", "not a size"),
        ("--memory 4", "Give a unit"),
        ("--timeout 0", "more than zero"),
        ("--resource TPU", "NAME=AMOUNT"),
        ("--in a.b", "not the name of a variable"),
        ("--each x=[1]", "needs `--into NAME`"),
        ("--each a=[1] --each b=[2] --into y", "itertools.product"),
        ("--cpus 1 --cpus 2", "given twice"),
        ("--into y", "goes with"),
        ("--each x=[1] --into y --bg", "cannot go with --bg"),
        ("--out a --keep a", "both"),
    ],
)
def test_a_mistake_names_the_way_out(line, advice):
    with pytest.raises(UsageError, match=re.escape(advice)):
        parse_flags(line)


def test_an_expression_follows_its_flags():
    assert split_expression("--on gpu --timeout=5s x --y") == ("--on gpu --timeout=5s", "x --y")
    assert split_expression("-x + 1") == ("", "-x + 1")

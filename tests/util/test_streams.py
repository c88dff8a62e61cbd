"""A generator gives each call its own numbers, however the function reaches it."""

import pytest

from tests.kernels import Kernel

SIM = """
import random
rng = random.Random(0)
def draw(): return rng.random()
class Die:
    own = random.Random(0)
    @classmethod
    def roll(cls): return cls.own.random()
"""
NOTEBOOK = """
import functools, random, types, joblib, numpy, scipy.stats, nbray, pkg.sim, nbray.util.joblib
from random import uniform
from numpy.random import rand
nbray.init(num_cpus=1)
rng = numpy.random.default_rng(0)
class Walker:
    def step(self): return rng.random()
class Child(Walker): pass
class Holder:
    __slots__ = ("rng",)
    def __init__(self): self.rng = numpy.random.default_rng(0)
    def __call__(self, _): return self.rng.random()
noise, holders = {"u": lambda: rng.random()}, [Holder(), Holder()]
options, frozen = types.SimpleNamespace(rng=random.Random(0)), scipy.stats.norm()
def lazily(_):
    from pkg import lazy
    return lazy.draw()
import pkg.lazy
"""


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pkg").mkdir()
    for name in "sim", "lazy":
        (folder / "pkg" / f"{name}.py").write_text(SIM)
    with Kernel(cwd=folder) as kernel:
        kernel.check(NOTEBOOK)
        yield kernel


@pytest.mark.parametrize(
    "function",
    [
        "lambda _: Child().step()",
        "Holder()",
        "Holder().__call__",
        "lambda _: holders[1](0)",
        "lambda _: noise['u']()",
        "lambda _: options.rng.random()",
        "lambda _: frozen.rvs()",
        "lambda _: uniform(0, 1)",
        "lambda _: rand()",
        "lambda _: pkg.sim.draw()",
        "lambda _: pkg.sim.Die.roll()",
        "lazily",
    ],
)
def test_calls_draw_distinct_numbers(kernel, function):
    """With `max_calls`, each item has a new worker, where a module's generator begins again."""
    kernel.check(f"f = {function}")
    numbers = "[*nbray.Executor().map(f, range(3)), *nbray.map(f, range(2), batch_size=1, max_calls=1, progress=False)]"
    assert kernel.check(f"len(set({numbers}))").endswith("5")


def test_the_workers_of_a_dataset_draw_other_numbers_from_a_module_that_they_import_late(kernel):
    kernel.check("ds = nbray.data.range(3).map(lazily).distribute('distributed_epoch', num_workers=1)")
    kernel.check("plain = random.Random(0); repeated = {plain.random() for _ in range(1000)}")
    kernel.check("nbray.shutdown(); nbray.init(num_cpus=1);")
    assert kernel.check("repeated.isdisjoint(ds)") == "True"


def test_generators_that_are_given_to_each_item_keep_their_streams(kernel):
    kernel.check("rngs = [random.Random(n) for n in range(3)]; plain = [random.Random(n).random() for n in range(3)]")
    assert kernel.check("nbray.map(lambda n: rngs[n].random(), range(3), progress=False) == plain") == "True"
    assert kernel.check("nbray.map(lambda own: own.random(), rngs, progress=False) == plain") == "True"
    kernel.check("nbray.util.joblib.register_nbray(); calls = [joblib.delayed(own.random)() for own in rngs]")
    assert kernel.check("joblib.Parallel(2, backend='nbray')(calls) == plain") == "True"


def test_the_clones_of_an_estimator_begin_alike(kernel):
    kernel.check(
        "from sklearn.base import clone\nfrom sklearn.dummy import DummyClassifier\n"
        "base = DummyClassifier(strategy='uniform', random_state=numpy.random.RandomState(0))\n"
        "def guess(_): return clone(base).fit([[0], [1]], [0, 1]).predict([[0]] * 40).tolist()\n"
        "before = guess(0)"
    )
    assert kernel.check("[*nbray.map(guess, range(2), progress=False), guess(0)] == [before] * 3") == "True"

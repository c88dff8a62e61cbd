"""A generator gives each call its own numbers, however the function reaches it."""

import numpy
import pytest

from nbray.api import streams
from tests.kernels import Kernel

SIM = """
import functools, random
rng = random.Random(0)
def draw(): return rng.random()
fixed = random.Random(0)
@functools.cache
def weight(): return fixed.random()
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
WAYS = [
    "lambda _: Child().step()",
    "Holder()",
    "Holder().__call__",
    "lambda _: holders[1](0)",
    "lambda _: noise['u']()",
    "lambda _: options.rng.random()",
    "lambda _: frozen.rvs()",
    "functools.partial(lambda draw, _: draw(), frozen.rvs)",
    "lambda _: rng.spawn(1)[0].random()",
    "lambda _: uniform(0, 1)",
    "lambda _: rand()",
    "lambda _: pkg.sim.draw()",
    "lambda _: pkg.sim.Die.roll()",
    "lazily",
]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "pkg").mkdir()
    for name in "sim", "lazy":
        (folder / "pkg" / f"{name}.py").write_text(SIM)
    with Kernel(cwd=folder) as kernel:
        kernel.check(NOTEBOOK)
        yield kernel


@pytest.mark.parametrize("function", WAYS)
def test_calls_draw_distinct_numbers(kernel, function):
    """With `max_calls`, each item has a new worker, where a module's generator begins again."""
    kernel.check(f"f = {function}")
    numbers = "[*nbray.Executor().map(f, range(3)), *nbray.map(f, range(2), batch_size=1, max_calls=1, progress=False)]"
    assert kernel.check(f"len(set({numbers}))").endswith("5")


@pytest.mark.parametrize("function", WAYS)
def test_tasks_draw_distinct_numbers_which_the_caller_does_not_draw(kernel, function):
    kernel.check(f"f = {function}; tasks = [nbray.remote(max_calls=1)(f), nbray.remote(lambda n: f(n))]")
    assert kernel.check("len({*nbray.get([task.remote(0) for task in tasks * 2]), f(0)})").endswith("5")


def test_actors_draw_distinct_numbers(kernel):
    assert kernel.check("A = nbray.remote(Child); len({*nbray.get([A.remote().step.remote() for _ in 'abc'])})") == "3"


@pytest.mark.parametrize("make", ["random.Random", "numpy.random.default_rng", "numpy.random.RandomState"])
def test_the_first_task_after_a_seed_draws_what_a_plain_call_would_and_the_others_repeat(kernel, make):
    kernel.check(f"f = nbray.remote(lambda: own.random()); plain = {make}(7).random(); runs = set()")
    kernel.check(f"for _ in range(3): own = {make}(7); runs.add((*nbray.get([f.remote() for _ in 'abcd']),))")
    assert kernel.check("[(run[0] == plain, len(set(run))) for run in runs]") == "[(True, 4)]"


@pytest.mark.parametrize("kind", [numpy.random.MT19937, numpy.random.PCG64, numpy.random.Philox, numpy.random.SFC64])
def test_a_numpy_generator_that_is_seeded_in_place_is_like_a_new_one(kind):
    used, new = (numpy.random.Generator(kind(seed)) for seed in (1, streams.seed_from(0, (7,))))
    used.random(dtype="float32"), used.spawn(2)
    streams.reseed([used], 7)
    assert used.random(dtype="float32") == new.random(dtype="float32")
    assert used.spawn(1)[0].random() == new.spawn(1)[0].random()


def test_a_seed_that_is_set_in_place_before_each_task_is_each_tasks(kernel):
    kernel.check("f, refs = nbray.remote(lambda: uniform(0, 1)), []")
    kernel.check("for _ in range(3): random.seed(7); refs.append(f.remote())")
    assert kernel.check("random.seed(7); nbray.get(refs) == [uniform(0, 1)] * 3") == "True"


@pytest.mark.parametrize("failure", ["os._exit(1)", "1 / 0"])
def test_a_task_that_is_tried_again_draws_the_same_numbers(kernel, tmp_path, failure):
    kernel.check(
        "import os\nrng.random()\n@nbray.remote(retry_exceptions=True)\ndef once(path):\n"
        "  with open(path, 'a') as file: print(rng.random(), file=file)\n"
        f"  return open(path).read().split() if len(open(path).readlines()) > 1 else {failure}"
    )
    paths = [str(tmp_path / name) for name in ("first", "second")]
    shown = kernel.check(f"[len(set(nbray.get(once.remote(path)))) for path in {paths}]")
    assert shown.endswith("[1, 1]")


def test_the_tasks_of_tasks_draw_distinct_numbers(kernel):
    kernel.check("inner = nbray.remote(lambda: rng.random())")
    kernel.check("outer = nbray.remote(lambda: [*nbray.get([inner.remote(), inner.remote()]), rng.random()])")
    assert kernel.check("len(set(sum(nbray.get([outer.remote() for _ in range(3)]), [])))") == "9"


@pytest.mark.parametrize(
    ("draw", "argument", "size"), [("rng.random()", "0", 4000), ("pkg.sim.draw()", "pkg.sim.draw()", 6000)]
)
def test_a_burst_of_tasks_with_a_generator_does_not_store_the_function_for_each(kernel, draw, argument, size):
    kernel.check(f"large = bytes(range(256)) * {size}; f = nbray.remote(lambda _: ({draw}, large[0]))")
    kernel.check(f"refs = [f.remote({argument}) for _ in range(20)]")
    assert kernel.check("sum(row.size // len(large) == 1 for row in nbray.state.objects())") in ("1", "2")
    assert kernel.check("numbers = set(nbray.get(refs)); del f, refs; len(numbers)") == "20"


def test_the_batches_of_a_map_do_not_change_what_is_drawn_afterwards(kernel):
    kernel.check("f, after = lambda _: own.random(), set()")
    kernel.check(
        "for size in 1, 4:\n  own = random.Random(0); nbray.map(f, range(4), batch_size=size, progress=False)\n"
        "  after.add((*nbray.get([nbray.remote(f).remote(0) for _ in 'ab']),))"
    )
    assert kernel.check("len(after)") == "1"


@pytest.mark.parametrize("copier", ["copy.deepcopy", "deepcopy"])
def test_the_copies_that_a_function_makes_begin_alike(kernel, copier):
    kernel.check(f"import copy; from copy import deepcopy; own = Holder(); f = lambda _: {copier}(own)(0); x = f(0)")
    numbers = "{*nbray.get([nbray.remote(f).remote(0) for _ in 'ab']), *nbray.map(f, 'ab', progress=False), f(0)}"
    assert kernel.check(f"{numbers} == {{x}}") == "True"


def test_the_copies_of_a_closures_variable_begin_alike(kernel):
    kernel.check("import copy\ndef make(own): return nbray.remote(lambda: copy.deepcopy(own)(0))\nf = make(Holder())")
    assert kernel.check("len({*nbray.get([f.remote() for _ in 'abc'])})") == "1"


def test_a_cached_function_gives_every_worker_the_same_value(kernel):
    kernel.check("f = nbray.remote(max_calls=1)(lambda: pkg.sim.weight())")
    assert kernel.check("len({*nbray.get([f.remote() for _ in 'ab']), pkg.sim.weight()})") == "1"


def test_a_task_that_asks_a_distribution_for_no_sample_leaves_the_callers_numbers(kernel):
    kernel.check("numpy.random.seed(0); nbray.get(nbray.remote(lambda: frozen.cdf(0)).remote())")
    assert kernel.check("print(rand() == numpy.random.RandomState(0).rand())") == "True"


def test_an_actor_that_resumes_from_a_checkpoint_draws_new_numbers(kernel):
    kernel.check("class Noisy:\n  def step(self): return pkg.sim.draw(), rng.random()")
    kernel.check(
        "actor = nbray.remote(max_restarts=2, max_task_retries=2, checkpoint_every=1)(Noisy).remote(); got = []"
    )
    kernel.check(
        "for last in 0, 0, 1:\n  got += nbray.get(actor.step.remote()); nbray.kill(actor, no_restart=bool(last))"
    )
    assert kernel.check("len(set(got))") == "6"


def test_a_seed_is_noticed_inside_a_global_that_is_too_large_to_watch(kernel):
    kernel.check("big = types.SimpleNamespace(rng=random.Random(), data=bytes(400_000)); runs = []")
    kernel.check("f = nbray.remote(lambda: big.rng.random())")
    kernel.check("for _ in 'ab': big.rng.seed(0); runs.append([f.remote() for _ in range(6)])")
    assert kernel.check("nbray.get(runs[0]) == nbray.get(runs[1])") == "True"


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

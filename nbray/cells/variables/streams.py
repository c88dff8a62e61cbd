"""Random streams for work that runs beside the notebook. Each is distinct, and follows from the notebook's seed."""

import pickle
import random
import re
import sys
from typing import Any

from xxhash import xxh3_128_intdigest

Salt = tuple[int, ...]

SEEDING = re.compile(r"seed|default_rng|RandomState|Random\(")
"""After such a cell the launches are counted from zero again, so that running it again repeats what followed."""
SETS_SEED = re.compile(r"seed\w*\(")


def _seed(state: Any, salt: Salt) -> int:
    return xxh3_128_intdigest(pickle.dumps((state, salt)))


def branch(generator: Any, salt: Salt) -> None:
    """Move a generator, in place, to a stream that depends on its state and the salt. Other objects are left alone."""
    cls, numpy_random = type(generator), sys.modules.get("numpy.random")
    if cls is random.Random:
        generator.seed(_seed(generator.getrandbits(128), salt))
    elif numpy_random is not None and cls is numpy_random.RandomState:
        branch(generator._bit_generator, salt)
        generator.set_state(generator.get_state(legacy=False) | {"has_gauss": 0})
    elif numpy_random is not None and issubclass(cls, numpy_random.BitGenerator):
        generator.state = cls(_seed(generator.random_raw(2).tolist(), salt)).state
    elif cls is getattr(sys.modules.get("torch"), "Generator", None):
        generator.manual_seed(_seed(generator.get_state().numpy().tobytes(), salt) >> 65)


GLOBAL_GENERATORS = {"random": "_inst", "numpy.random": "mtrand._rand", "torch.random": "default_generator"}
"""For each setting that is a random state, where its module keeps the generator."""

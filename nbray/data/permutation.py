"""A seeded order of any number of positions, which takes no memory, so that each worker computes its own part."""

from collections.abc import Iterable, Iterator
from math import isqrt
from random import Random

_MULTIPLIER = 0x9E3779B97F4A7C15
_WORD = (1 << 64) - 1
_TABLE_UP_TO = 256
"""A Feistel network on so few values is visibly uneven."""


def permuted(positions: Iterable[int], size: int, block: int, seed: str) -> Iterator[int]:
    """Where each position goes when `range(size)` is shuffled in whole blocks. A short last block stays last."""
    blocks, random = size // block, Random(seed)
    table = random.sample(range(blocks), blocks) if blocks <= _TABLE_UP_TO else None
    side = isqrt(blocks) + 1
    keys = [random.getrandbits(64) for _ in range(4)]
    for position in positions:
        number, offset = divmod(position, block)
        if number < blocks and table is not None:
            number = table[number]
        elif number < blocks:
            while True:  # the network permutes a square, so walk on until the value is inside the range again
                left, right = divmod(number, side)
                for key in keys:
                    mixed = (right + key) * _MULTIPLIER & _WORD
                    left, right = right, (left + (((mixed ^ mixed >> 32) * _MULTIPLIER & _WORD) >> 24)) % side
                if (number := left * side + right) < blocks:
                    break
        yield number * block + offset

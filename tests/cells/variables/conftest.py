import pytest

from tests.magics.conftest import fresh, gate, kernel, kernels, local, separate, server  # noqa: F401


@pytest.fixture
def play():
    """Runs cells, each on its side: `L` in the kernel, `R` in the main shell, `O` in another. Returns the last text."""
    magics = {"L": "", "R": "%%remote\n", "O": "%%remote --on other\n"}

    def run(kernel, cells, sides):  # noqa: F811
        return [kernel.check(magics[side] + cell) for cell, side in zip(cells, sides, strict=False)][-1].strip()

    return run

"""Which of the notebook's names a cell or a function can read and bind.

The answer may hold too much and never too little.
"""

from nbray.cells.names.bytecode import of_code
from nbray.cells.names.clues import identifiers
from nbray.cells.names.syntax import of_cell
from nbray.cells.names.usage import NOTHING, Names

__all__ = ["NOTHING", "Names", "identifiers", "of_cell", "of_code"]

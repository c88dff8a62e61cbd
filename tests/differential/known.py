"""The cells of the corpus that cannot match a plain run, by number. Each is a limit in docs/variables.md.

The tests allow these and no others. The command counts them as mismatches like any other.
"""

LIMITS = {"python_basics": {16: "`id(x)` is an address, and each side's copy has its own"}}

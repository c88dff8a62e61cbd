"""A set that is rebuilt from its items and its plan."""

from hypothesis import given, settings
from hypothesis import strategies as st

from nbray.cells.variables import sets

numbers = st.lists(st.integers(0, 60).map(lambda n: 8 * n), max_size=25)


@settings(derandomize=True, deadline=None, database=None)
@given(numbers, numbers, numbers)
def test_it_has_the_order_that_additions_and_removals_gave_the_original(added, removed, added_later):
    original = set(added)
    for number in removed:
        original.discard(number)
    original.update(added_later)
    copy = sets.make(False, list(original), sets.plan_of(original))
    assert list(copy) == list(original)
    assert all(number in copy for number in original)


def test_items_that_hash_differently_here_are_all_found():
    copy = sets.make(False, ["a", "b", "c"], sets.plan_of({1, 2, 3}))
    assert copy == {"a", "b", "c"}

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from shuffleformer.datasets.holdout.rules import hold_out


@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.integers(0, 9))
def test_holding_out_is_seeded_and_stratified(sizes, seed):
    groups = [group for group, size in enumerate(sizes) for _ in range(size)]
    held = hold_out(groups, 0.2, seed)
    assert held == hold_out(groups, 0.2, seed)
    counts = Counter(groups[i] for i in held)
    assert all(0 < counts[group] < size and abs(counts[group] - size / 5) < 1 for group, size in enumerate(sizes))

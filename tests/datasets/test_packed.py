from hypothesis import given
from hypothesis import strategies as st

from shuffleformer.datasets.packed import Packed


@given(st.lists(st.sampled_from(["", "a", "é/猫.jpg", "bad\udcff"])), st.slices(6))
def test_packed_paths_behave_like_a_list(paths, part):
    packed = Packed(paths)
    assert (list(packed), packed[part], len(packed)) == (paths, paths[part], len(paths))

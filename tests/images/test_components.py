import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from shuffleformer.images.components import connected, connected_boxes


@given(st.integers(1, 60), st.integers(1, 60), st.sampled_from([0, 0.1, 0.4, 0.6, 1]), st.integers(0, 99))
def test_objects_and_their_boxes_are_scipys(height, width, share, seed):
    inside = np.random.default_rng(seed).random((height, width)) < share
    labels, count = ndimage.label(inside, np.ones((3, 3)))
    assert np.array_equal(connected(inside)[0], labels)
    assert connected(inside)[1] == count
    assert connected_boxes(inside).tolist() == [
        [x.start, y.start, x.stop, y.stop] for y, x in ndimage.find_objects(labels)
    ]

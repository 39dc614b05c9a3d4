import threading

import pytest

from shuffleformer.images.decoding import UnreadableImage
from shuffleformer.loading.ahead import read_ahead
from shuffleformer.loading.schedule import in_order


def square(number):
    if number in (2, 3, 8):
        raise UnreadableImage(str(number))
    return number**2


@pytest.mark.parametrize(("workers", "threads"), [(0, 1), (0, 3), (2, 2)])
def test_batches_keep_their_order_and_report_what_is_unreadable(workers, threads):
    problems = []
    batches = list(read_ahead(square, in_order(11, 2), workers, problems.append, threads))
    assert batches == [([0, 1], [0, 1]), ([4, 5], [16, 25]), ([6, 7], [36, 49]), ([9], [81]), ([10], [100])]
    assert problems == ["2", "3", "8"]


def test_the_next_batch_is_read_while_one_is_used_and_no_more():
    began = [threading.Event() for _ in range(3)]
    batches = read_ahead(lambda position: began[position].set(), in_order(3, 1), 0, print)
    next(batches)
    assert began[1].wait(30)
    batches.close()
    assert not began[2].is_set()

import numpy as np
import pytest
from helpers import noisy, picture
from PIL import Image

from shuffleformer.datasets.holdout.identity import among, identify, marks_of
from shuffleformer.datasets.images import ImageFiles


def saved(folder, photos, suffix="png", **options):
    folder.mkdir()
    for number, photo in enumerate(photos):
        photo.save(folder / f"{number}.{suffix}", **options)
    return ImageFiles(folder, [str(folder / f"{number}.{suffix}") for number in range(len(photos))])


@pytest.mark.parametrize(("suffix", "size"), [("jpg", (96, 64)), ("webp", (96, 64)), ("jpg", (600, 400))])
def test_a_photo_is_itself_after_saving_and_resizing_and_no_other(tmp_path, suffix, size):
    photos = [picture(seed) for seed in range(20)]
    first = saved(tmp_path / "first", photos[:10])
    again = saved(tmp_path / "again", [photo.resize(size) for photo in photos[5:]], suffix, quality=50)
    assert identify(first + again).groups.tolist() == [*range(10), *range(5, 10), *range(15, 25)]
    assert among(marks_of(again), identify(first).marks).tolist() == [True] * 5 + [False] * 10


def test_photos_that_only_look_alike_are_apart(tmp_path):
    plain = [Image.new("RGB", (32, 32), colour) for colour in ("red", "blue", "black")]
    marked = [picture(0), picture(0)]
    marked[1].paste("white", (10, 10, 22, 22))
    images = saved(tmp_path / "all", [*plain, *marked, *(noisy((200, 40, 40), seed) for seed in range(30))])
    assert identify(images).groups.tolist() == list(range(35))


def test_unreadable_files_are_no_copies_of_each_other(tmp_path):
    images = saved(tmp_path / "all", [picture(0)] * 3)
    (tmp_path / "all/0.png").write_text("one")
    (tmp_path / "all/1.png").unlink()
    assert identify(images).groups.tolist() == [0, 1, 2]


def test_the_marks_that_models_store_do_not_change(tmp_path):
    rows, columns = np.indices((16, 16))
    (mark,) = marks_of(saved(tmp_path / "one", [Image.fromarray(np.uint8(rows * columns))]))
    assert (mark["look"].tobytes().hex(), mark["colour"].tolist()) == ("be0d73132961bbe90ed617a2323c42de", [56] * 3)

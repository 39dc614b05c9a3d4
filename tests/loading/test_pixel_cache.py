import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import QUICK, history, noisy, same_tensors, weights, write_scenes, write_splits
from PIL import Image

import shuffleformer
from shuffleformer import UserError
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.images.decoding import UnreadableImage, read_image
from shuffleformer.loading import pixel_cache as cache
from shuffleformer.loading.pixel_cache import ImageCache

IMAGE_BYTES = 40 * 36 * 3


def no_spare(_size):
    return 1


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("SHUFFLEFORMER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    paths = []
    monkeypatch.setattr(cache, "read_image", lambda path, rule: paths.append(path) or read_image(path, rule))
    return paths


def cached(paths, gigabytes=None):
    photos = ImageCache(ImageFiles(Path(), paths), no_spare)
    photos.use_cache(gigabytes, 0)
    return photos


def write(folder, count, seed=0):
    paths = [str(folder / f"{seed}-{number}.bmp") for number in range(count)]
    for number, path in enumerate(paths):
        noisy((100, 100, 100), [seed, number]).save(path)
    return paths


def assert_true_to_files(photos, paths):
    assert all(np.array_equal(photos[i], Image.open(path)) for i, path in enumerate(paths))


def test_cached_images_are_not_decoded_again(tmp_path, folder, decoded):
    photos = cached(paths := write(tmp_path, 30))
    decoded.clear()
    assert_true_to_files(photos, paths)
    assert not decoded
    assert_true_to_files(pickle.loads(pickle.dumps(photos)), paths)


def test_an_edit_is_noticed_even_with_the_same_length_and_date(tmp_path, folder):
    photos, before = cached(paths := write(tmp_path, 3)), os.stat(paths[1])
    while os.stat(paths[1]).st_ctime_ns == before.st_ctime_ns:
        noisy((9, 200, 9), 0).save(paths[1])
        os.utime(paths[1], ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_true_to_files(photos, paths)
    assert_true_to_files(cached(paths), paths)


def test_a_damaged_image_is_still_named(tmp_path, folder):
    paths = write(tmp_path, 3)
    os.truncate(paths[1], 100)
    with pytest.raises(UnreadableImage, match=r"0-1\.bmp"):
        cached(paths)[1]


def test_the_cap_holds_over_all_entries(tmp_path, folder):
    cap = 25 * IMAGE_BYTES
    for seed, count in enumerate((10, 10, 10, 40)):
        assert_true_to_files(cached(paths := write(tmp_path, count, seed), cap / 1e9), paths)
        sizes = [entry.stat().st_size for entry in folder.rglob("*.pixels")]
        assert (len(sizes), sum(sizes) <= cap) == ([1, 2, 2, 1][seed], True)


def test_only_small_data_is_cached_unasked(tmp_path, folder, monkeypatch):
    monkeypatch.setattr(cache, "AUTOMATIC_BYTES", 5 * IMAGE_BYTES)
    assert [cached(write(tmp_path, count)).is_cached for count in (4, 6)] == [True, False]
    assert not cached(write(tmp_path, 4), 0).is_cached


def test_a_changed_byte_is_noticed_and_gives_no_wrong_image(tmp_path, folder, capsys):
    cached(paths := write(tmp_path, 3))
    content = bytearray((entry := next(folder.rglob("*.pixels"))).read_bytes())
    content[IMAGE_BYTES + 7] ^= 1
    entry.write_bytes(content)
    assert_true_to_files(cached(paths), paths)
    assert "was damaged" in capsys.readouterr().err


@pytest.mark.parametrize("length", [0, 5, 1000, 2 * IMAGE_BYTES])
def test_a_cut_entry_gives_no_wrong_image(tmp_path, folder, length):
    cached(paths := write(tmp_path, 3))
    os.truncate(next(folder.rglob("*.pixels")), length)
    assert_true_to_files(cached(paths), paths)
    assert cached(paths).is_cached


def test_a_place_that_cannot_be_written_costs_one_line(tmp_path, folder, capsys):
    folder.write_text("a file")
    assert_true_to_files(cached(paths := write(tmp_path, 3)), paths)
    assert "without a cache" in capsys.readouterr().err


@pytest.mark.parametrize("write_data", [write_splits, write_scenes])
def test_the_cache_does_not_change_a_run(tmp_path, folder, write_data):
    data, settings = (
        write_data(tmp_path / "data"),
        QUICK | {"epochs": 3, "image_size": 8 if write_data is write_splits else 32},
    )
    shuffleformer.train(data, tmp_path / "off", **settings, cache_gb=0)
    assert not folder.exists()
    shuffleformer.train(data, tmp_path / "on", **settings | {"workers": 1})
    assert len(list(folder.rglob("*.pixels"))) == 1
    assert history(tmp_path / "on") == history(tmp_path / "off")
    assert same_tensors(weights(tmp_path / "on/last"), weights(tmp_path / "off/last"))


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize(("spare", "size"), [(0.3, (320, 640)), (1.99, (320, 640)), (5, (80, 160)), (16, (20, 40))])
def test_shrinking_while_decoding_keeps_the_picture_upright(tmp_path, suffix, spare, size):
    exif = Image.Exif()
    exif[0x0112] = 6
    noisy((120, 90, 60), 0, (8, 4)).resize((640, 320)).save(path := tmp_path / f"a.{suffix}", exif=exif, quality=95)
    shrunk = read_image(path, lambda upright: spare if upright == (320, 640) else 1)
    assert shrunk.size == size
    assert np.abs(np.asarray(shrunk, int) - read_image(path).resize(size, Image.Resampling.BOX)).mean() < 2


@pytest.mark.parametrize("start", ["", "ILSVRC", "ILSVRC/Data/CLS-LOC"])
def test_imagenet_as_kaggle_ships_it(tmp_path, trained, start):
    splits = write_splits(tmp_path / "ILSVRC/Data/CLS-LOC")
    rows = ["ImageId,PredictionString"]
    for number, path in enumerate(sorted(splits.glob("val/*/*"), key=lambda path: path.name)):
        rows.append(f"ILSVRC2012_val_{number:08},{path.parent.name} 1 2 3 4 {path.parent.name} 5 6 7 8 ")
        path.rename(splits / "val" / f"ILSVRC2012_val_{number:08}.JPEG")
    with pytest.raises(UserError, match=r"LOC_val_solution\.csv"):
        shuffleformer.evaluate(trained, tmp_path / start)
    (tmp_path / "LOC_val_solution.csv").write_text("\r\n".join(rows[:-1]))
    with pytest.raises(UserError, match=r"no class for .*ILSVRC2012_val_00000008"):
        shuffleformer.evaluate(trained, tmp_path / start)
    (tmp_path / "LOC_val_solution.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    scores = shuffleformer.evaluate(trained, tmp_path / start)
    assert (scores["samples"], scores["top1"]) == (9, 100)

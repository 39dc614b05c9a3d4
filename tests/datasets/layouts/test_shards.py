"""Parquet and WebDataset."""

import io
import json
import pickle
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from cases import CASES, SHAPES, mask, photo, put, read, summary
from PIL import Image

from shuffleformer import UserError
from shuffleformer.datasets.layouts import parquet, webdataset
from shuffleformer.datasets.source import open_images
from shuffleformer.images.decoding import read_image


def png(values):
    Image.fromarray(values).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def write_tar(path, files):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


@pytest.mark.parametrize("compression", ["snappy", "none", "zstd"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"use_dictionary": False, "data_page_version": "2.0", "write_page_checksum": True},
        {"write_batch_size": 3, "data_page_size": 50_000, "dictionary_pagesize_limit": 100_000},
        {"use_dictionary": False, "column_encoding": "DELTA_LENGTH_BYTE_ARRAY"},
    ],
)
def test_each_value_is_read_by_offset_as_it_was_written(tmp_path, monkeypatch, compression, options):
    random = np.random.default_rng(0)
    values = [b"head" * 50 + random.bytes(int(size)) + bytes(int(size) // 9) for size in random.lognormal(9, 1.5, 50)]
    values[7], values[8], values[9] = values[2], None, b""
    table = pyarrow.table({"image": [{"bytes": value} for value in values]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", 20, compression=compression, **options)
    for _ in range(2):
        photos = pickle.loads(pickle.dumps(open_images(tmp_path)))
        assert [source.content() for source in photos] == [value or b"" for value in values]
        monkeypatch.setattr(parquet, "writing", None)  # the second time, nothing is copied


def test_parquet_holds_masks_or_lists_of_labels(tmp_path):
    features = {"tags": {"feature": {"names": ["z", "y", "x"], "_type": "ClassLabel"}, "_type": "Sequence"}}
    rows = [{"image": {"bytes": png(photo(i))}, "annotation": png(mask(i)), "tags": [0, 2][: i % 3]} for i in range(9)]
    table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table.slice(0, 6), tmp_path / "train.parquet")
    pyarrow.parquet.write_table(table.slice(6), tmp_path / "val.parquet")
    found = read(tmp_path)
    assert np.array_equal(found.val.targets.mask(1, found.masks), mask(7))
    assert np.array_equal(read_image(found.val.images[1]), photo(7))
    found = read(tmp_path, label_column="tags")
    assert summary(found) == ("multilabel", ["z", "y", "x"], 6, 3)
    assert [found.val.targets.stamp(i) for i in range(3)] == [[], [0], [0, 2]]


def test_a_shard_that_was_not_downloaded_is_named(tmp_path):
    CASES["hub_parquet"](tmp_path)
    put(tmp_path / "data/train-00001-of-00002.parquet", ["version https://git-lfs.github.com/spec/v1"])
    with pytest.raises(UserError, match=r"(?s)00001-of-00002.*git lfs pull"):
        read(tmp_path)


@pytest.mark.parametrize("label", [("cls", "{}"), ("json", '{{"width": 48, "label": {}}}')])
def test_webdataset_is_read_in_place_and_listed_once(tmp_path, monkeypatch, label):
    monkeypatch.setenv("SHUFFLEFORMER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(webdataset, "KEPT_FROM_BYTES", 0)
    for name, numbers in {"x-train-0000": range(4), "x-train-0001": range(4, 8), "x-validation-00": (8, 9)}.items():
        files = {}
        for i in numbers:
            files[f"{'long/' * 30}{i}.{'png' if i % 3 else 'jpg'}"] = png(photo(i))
            files[f"{'long/' * 30}{i}.{label[0]}"] = label[1].format(i % 2).encode()
        write_tar(tmp_path / "data" / f"{name}.tar", files)
    put(tmp_path / "data/classnames.txt", SHAPES)
    first = read(tmp_path / "data")
    monkeypatch.setattr(webdataset, "_list", None)
    found = pickle.loads(pickle.dumps(read(tmp_path / "data")))
    assert (summary(found), found.fingerprint()) == (("classify", SHAPES, 8, 2), first.fingerprint())
    assert found.train.targets.ids.tolist() == [0, 1] * 4
    assert all(np.array_equal(read_image(source), photo(i)) for i, source in enumerate(found.train.images))


def test_webdataset_holds_masks(tmp_path):
    write_tar(
        tmp_path / "0.tar",
        {f"{i}.{kind}": png(draw(i)) for i in range(5) for kind, draw in (("png", photo), ("seg.png", mask))},
    )
    assert summary(read(tmp_path)) == ("segment", ["0", "1", "2"], 5, 0)


def test_an_ordinary_or_cut_archive_is_explained(tmp_path):
    write_tar(tmp_path / "pets.tar", {f"cat/{i}.png": png(photo(i)) for i in range(3)})
    with pytest.raises(UserError, match=r"(?s)no labels.*must be unpacked"):
        read(tmp_path)
    put(tmp_path / "pets.tar", (tmp_path / "pets.tar").read_bytes()[:7000])
    with pytest.raises(UserError, match="unexpected end of data"):
        read(tmp_path)


@pytest.mark.parametrize("beyond", [0, 100])
def test_a_tar_that_is_cut_at_a_header_is_refused(tmp_path, beyond):
    write_tar(
        path := tmp_path / "0.tar",
        {
            f"{i}.{kind}": png(photo(i)) if kind == "png" else b"%d" % (i % 2)
            for i in range(12)
            for kind in ("png", "cls")
        },
    )
    with tarfile.open(path) as archive:
        cut = archive.getmember("6.png").offset + beyond
    put(path, path.read_bytes()[:cut])
    with pytest.raises(UserError, match="unexpected end of data"):
        read(tmp_path)


def write_parquet(path, rows):
    about = {"info": {"features": {"label": {"names": SHAPES[::-1], "_type": "ClassLabel"}}}}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps(about)}), path)


def test_a_column_of_a_shard_gives_the_split(tmp_path):
    splits = ["train"] * 6 + ["dev"] * 2 + ["test"] * 4
    write_parquet(
        tmp_path / "train.parquet",
        [{"image": {"bytes": png(photo(i))}, "label": i % 2, "use": split} for i, split in enumerate(splits)],
    )
    found = read(tmp_path)
    assert summary(found) == ("classify", SHAPES[::-1], 6, 2)
    assert np.array_equal(read_image(found.val.images[0]), photo(6))


def test_parquet_whose_images_have_only_a_path(tmp_path):
    for i in range(10):
        put(tmp_path / "images" / f"{i}.jpg", photo(i))
    write_parquet(
        tmp_path / "train.parquet",
        [{"image": {"bytes": None, "path": f"images/{i}.jpg"}, "label": 1 - i % 2} for i in range(10)],
    )
    found = read(tmp_path)
    assert summary(found) == ("classify", SHAPES[::-1], 10, 0)
    assert [int(path[-5]) % 2 for path in found.train.images] == (1 - found.train.targets.ids).tolist()

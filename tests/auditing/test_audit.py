import csv
import json
import shutil
import tracemalloc

import numpy as np
import pytest
from helpers import COLOURS, Page, contents, noisy, write_classes, write_splits
from PIL import Image, ImageDraw, ImageOps

import shuffleformer
from shuffleformer import UserError
from shuffleformer.auditing.copies import join_copies, sketch
from shuffleformer.study import neighbours


def picture(colour, seed):
    """Smooth, as a photo is, so that it survives resizing."""
    return noisy(colour, seed, (10, 8)).resize((160, 128), Image.Resampling.BICUBIC)


def test_it_finds_what_was_planted_and_changes_nothing(cli, trained, tmp_path):
    data = write_splits(tmp_path / "data", 12, 4)
    shutil.move(data / "train/red/0.png", data / "train/blue/misfiled.png")
    shutil.copy(data / "train/green/1.png", data / "val/green/twin.png")
    picture(COLOURS["blue"], 0).save(data / "train/blue/large.png")
    picture(COLOURS["blue"], 0).resize((80, 64)).save(data / "train/red/small.jpg", quality=80)
    noisy((255, 255, 0), 0).save(data / "val/red/stranger.png")
    (data / "val/red/broken.jpg").write_text("no")
    before = contents(data)
    status, printed, _ = cli("audit", "--data", data, "--out", tmp_path / "out", "--model", trained, "--json")
    found = json.loads(printed.replace(f"{data}/", ""))
    assert (status, contents(data)) == (0, before)

    suspects = {(row["path"], row["label"], row["suggested"]) for row in found["suspects"]}
    assert {row for row in suspects if "stranger" not in row[0]} == {
        ("train/blue/misfiled.png", "blue", "red"),
        ("train/red/small.jpg", "red", "blue"),
    }
    assert found["across_classes"] == [["train/blue/large.png", "train/red/small.jpg"]]
    assert found["across_splits"] == [["train/green/1.png", "val/green/twin.png"]]
    assert found["duplicates"] == found["across_classes"] + found["across_splits"]
    assert found["outliers"][0]["path"] == "val/red/stranger.png"
    assert [row["path"] for row in found["unreadable"]] == ["val/red/broken.jpg"]
    assert found["classes"] == {"blue": 18, "green": 17, "red": 17}

    table = list(csv.DictReader((tmp_path / "out/audit.csv").read_text().splitlines()))
    assert len(table) == found["images"] == 53
    assert [row["path"] for row in table[: len(suspects)]] == [str(data / row["path"]) for row in found["suspects"]]
    page = Page(tmp_path / "out/audit.html")
    assert all(
        words in page.text for words in ("Looks like red train/blue/misfiled.png", "The same file", "broken.jpg")
    )


def test_names_stay_text(trained, tmp_path):
    names = ["=1+1", "<img onerror=x>{{ 7*7 }}"]
    data = write_classes(tmp_path / "<script>", 6, dict(zip(names, COLOURS.values(), strict=False)))
    shutil.copy(data / names[0] / "0.png", data / names[1] / '" onerror="x\udcff.png')
    shuffleformer.audit(data, tmp_path / "out", model=trained)
    page = Page(tmp_path / "out/audit.html")
    assert all(name in page.text for name in [*names, "<script>", '" onerror="x'])
    assert not any(tag == "script" or "onerror" in attributes for tag, attributes in page.tags)
    table = csv.DictReader((tmp_path / "out/audit.csv").read_text().splitlines())
    assert {row["label"] for row in table} == {"'=1+1", names[1]}


def test_a_table_with_several_labels(trained, tmp_path):
    data = write_classes(tmp_path / "data", 10)
    labels = {"red": "warm;loud", "green": "cool", "blue": "cool;loud"}
    rows = {f"{colour}/{i}.png": labels[colour] for colour in labels for i in range(10)} | {"green/3.png": "cool;loud"}
    (data / "labels.csv").write_text("file,labels\n" + "".join(f"{file},{own}\n" for file, own in rows.items()))
    (suspect,) = shuffleformer.audit(data, model=trained, labels=data / "labels.csv")["suspects"]
    assert (suspect["path"], suspect["label"], suspect["suggested"]) == (
        str(data / "green/3.png"),
        "cool; loud",
        "cool",
    )


@pytest.mark.parametrize("count", [1, 2])
def test_photos_without_labels(trained, tmp_path, count):
    for number in range(count):
        noisy((9, 9, 9), 0).save(tmp_path / f"{number}.png")
    found = shuffleformer.audit(tmp_path, tmp_path / "out", model=trained)
    assert (found["images"], found["suspects"], len(found["duplicates"])) == (count, [], count - 1)
    (tmp_path / "out/audit.csv").write_text("my notes")
    with pytest.raises(UserError, match="will not be replaced"):
        shuffleformer.audit(tmp_path, tmp_path / "out", model=trained)


def test_a_wrong_mask_comes_first(stripe_segmenter, tmp_path):
    data = shutil.copytree(stripe_segmenter.parent / "data", tmp_path / "data")
    mask = data / "masks/val/2.png"
    Image.fromarray((np.asarray(Image.open(mask)) + 1) % 3).save(mask)
    found = shuffleformer.audit(data, tmp_path / "out", model=stripe_segmenter)
    assert found["suspects"][0]["path"] == str(data / "images/val/2.png")
    assert len(Page(tmp_path / "out/audit.html").pictures) >= 3 * len(found["suspects"]) == 6
    shuffleformer.evaluate(stripe_segmenter, data, out=tmp_path / "out")
    assert Page(tmp_path / "out/report.html").text.split("The worst predictions")[1].split(".png")[0].endswith(" 2")


def test_a_mirror_image_is_a_copy_and_a_scratched_part_is_not():
    photo, scratched = picture((120, 120, 120), 0), picture((120, 120, 120), 0)
    ImageDraw.Draw(scratched).line((80, 60, 86, 64), "black", 2)
    photos = [photo, scratched, ImageOps.mirror(photo), picture((150, 120, 80), 0), picture((120, 120, 120), 1)]
    firsts = join_copies(np.stack(list(map(sketch, photos))), np.array([[1], [0], [0], [0], [0]]))
    assert firsts.tolist() == [0, 1, 0, 3, 4]


@pytest.mark.parametrize("exact", [True, False])
def test_neighbours_are_found_in_bounded_memory(monkeypatch, exact):
    monkeypatch.setattr(neighbours, "BLOCK_VALUES", 2**15)
    monkeypatch.setattr(neighbours, "EXACT_COUNT", 10**6 if exact else 0)
    random = np.random.default_rng(0)
    vectors = np.tile(random.standard_normal((1000, 160), np.float32), (2, 1))
    vectors += 0.1 * random.standard_normal(vectors.shape, np.float32)
    tracemalloc.start()
    found = neighbours.nearest(vectors, 3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * vectors.nbytes < 2000 * 2000
    assert np.array_equal(found.positions[:, 0], (np.arange(2000) + 1000) % 2000)
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    assert found.cosines == pytest.approx(np.take_along_axis(directions @ directions.T, found.positions, 1), abs=1e-5)

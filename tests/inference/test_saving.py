"""What predict writes for any task that finds objects."""

import csv
import json
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from helpers import picture
from PIL import Image
from pycocotools.coco import COCO

import shuffleformer
from shuffleformer import UserError
from shuffleformer.datasets.source import open_source
from shuffleformer.images.decoding import read_image
from shuffleformer.images.masks import MaskRules
from shuffleformer.images.video import VideoWriter
from shuffleformer.tasks.inference import Inference
from shuffleformer.tasks.registry import TASKS, options_for

BOX = {"label": "=1+1", "score": 0.75, "box": [2.5, 4.0, 12.5, 10.25]}
SHAPE = {"label": "pit", "score": 0.5, "box": [4, 2, 10, 8], "area": 18, "polygon": [[4, 2], [10, 2], [4, 8]]}


class Finder(Inference):
    """Finds nothing in an image that is higher than wide."""

    noun, found = "a finder", ()
    evaluate = None

    def object_classes(self):
        return ["=1+1", "unseen", "pit"]

    def predict(self, sources, on_unreadable):
        for position, image in enumerate(map(read_image, sources)):
            yield position, {"objects": list(self.found) * (image.width > image.height)}


@pytest.fixture
def images(tmp_path, monkeypatch):
    monkeypatch.setitem(TASKS, "classify", replace(TASKS["classify"], inference=Finder))
    upright = Image.Exif()
    upright[274] = 6
    for name, options in (("a/1.jpg", {}), ("b/1.jpg", {"exif": upright})):
        (path := tmp_path / "in" / name).parent.mkdir(parents=True)
        picture(0, (40, 30)).save(path, **options)
    return tmp_path / "in"


def test_objects_are_rows_and_annotations(cli, trained, images, tmp_path, monkeypatch):
    monkeypatch.setattr(Finder, "found", [BOX, SHAPE])
    assert cli("predict", trained, images, "--out", tmp_path / "out", "--coco", "--json")[0] == 0
    assert list(csv.reader((tmp_path / "out/objects.csv").read_text().splitlines())) == [
        ["path", "label", "score", "left", "top", "right", "bottom", "area"],
        [str(images / "a/1.jpg"), "'=1+1", "0.750000", "2.5", "4", "12.5", "10.25", "62.5"],
        [str(images / "a/1.jpg"), "pit", "0.500000", "4", "2", "10", "8", "18"],
    ]
    coco = COCO(tmp_path / "out/annotations.json")
    assert [tuple(one.values()) for one in coco.imgs.values()] == [(1, "a/1.jpg", 40, 30), (2, "b/1.jpg", 30, 40)]
    assert {number: one["name"] for number, one in coco.cats.items()} == {1: "=1+1", 2: "unseen", 3: "pit"}
    box, shape = coco.imgToAnns[1]
    assert (box["bbox"], box["segmentation"], box["iscrowd"], box["category_id"]) == ([2.5, 4, 10, 6.25], [], 0, 1)
    assert (shape["id"], shape["segmentation"]) == (2, [[4, 2, 10, 2, 4, 8]])


def test_train_reads_the_annotations_with_the_images_that_have_none(trained, images, tmp_path, monkeypatch):
    corner = SHAPE | {"area": 27, "polygon": [[4, 2], [10, 2], [10, 5], [7, 5], [7, 8], [4, 8]]}
    monkeypatch.setattr(Finder, "found", [corner])
    shuffleformer.predict(trained, [images / "a", images / "b/1.jpg"], out=tmp_path / "out", coco=True)
    labels = tmp_path / "out/annotations.json"
    (split,) = open_source(images, options_for(None, labels=labels)).splits.values()
    want = np.zeros((30, 40), bool)
    want[2:5, 4:10] = want[5:8, 4:7] = True
    masks = [split.targets.mask(i, MaskRules()) for i in range(len(split))]
    assert np.array_equal(masks[0] == split.targets.names.index("pit"), want)
    assert (masks[1].shape, masks[1].any()) == ((40, 30), False)
    monkeypatch.setattr(Finder, "found", [BOX])
    shuffleformer.predict(trained, images, out=tmp_path / "out", coco=True)
    (split,) = open_source(images, options_for(None, labels=labels)).splits.values()
    assert [split.targets[i]["box"].tolist() for i in range(len(split))] == [[BOX["box"]], []]
    assert split.targets.names[split.targets[0]["label"][0]] == "=1+1"


def test_a_videos_frames_are_saved_under_the_names_that_cvat_gives_them(trained, images, tmp_path, monkeypatch):
    monkeypatch.setattr(Finder, "found", [SHAPE])
    with (images / "belt.mp4").open("wb") as file, closing(VideoWriter(file, Fraction(10), "")) as writer:
        for number in range(3):
            writer.write(picture(number, (40, 30)), number / 10)
    shuffleformer.predict(trained, images / "belt.mp4", out=(out := tmp_path / "out"), coco=True, every=2)
    (split,) = open_source(out / "frames", options_for(None, labels=out / "annotations.json")).splits.values()
    names = [image["file_name"] for image in json.loads((out / "annotations.json").read_text())["images"]]
    assert (len(split), names) == (2, ["belt/frame_000000.jpg", "belt/frame_000002.jpg"])
    assert (out / "objects.csv").read_text().splitlines()[-1].endswith(",18,2,0.200000")


def test_a_page_of_a_stack_has_no_name_in_a_coco_file(trained, images, tmp_path):
    picture(0).save(images / "stack.tif", save_all=True, append_images=[picture(1)])
    with pytest.raises(UserError, match=r"stack\.tif, page 1 has none"):
        shuffleformer.predict(trained, images, out=tmp_path / "out", coco=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", ["--coco", "--min-area 0", "--window 64", "--scale 2"])
def test_an_option_that_the_model_would_ignore_is_refused(cli, trained, data, flags):
    status, _, log = cli("predict", trained, data, *flags.split())
    assert (status, f"a classifier, which does not take {flags.split()[0]}." in log) == (2, True)

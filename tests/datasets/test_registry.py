from pathlib import Path

import numpy as np
import pytest
from cases import CASES, photo, put
from helpers import COLOURS, QUICK, noisy
from more_cases import CASES as MORE_CASES
from PIL import ImageFile

import shuffleformer
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.layouts import registry
from shuffleformer.datasets.layouts.base import Layout
from shuffleformer.datasets.options import Options
from shuffleformer.datasets.scanning.folder import Folder
from shuffleformer.datasets.targets import ClassIds


class ClassInName(Layout):
    name, title, gives = "class-in-name", "classes in names", (ClassIds,)
    expected = "Expected DATA/CLASS=NUMBER.png."

    @classmethod
    def detect(cls, folder, options):
        return cls(folder, options, {"": None}) if any("=" in name for name in folder.names) else "has no = in a name"

    def read(self, part):
        paths = sorted(self.root.glob("*.png"))
        names, ids = np.unique([path.name.partition("=")[0] for path in paths], return_inverse=True)
        yield part, Split(ImageFiles(self.root, map(str, paths)), ClassIds(ids, names.tolist()))


def test_a_layout_needs_only_its_class_and_a_place_in_the_list(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "LAYOUTS", [ClassInName, *registry.LAYOUTS])
    for number in range(5):
        for name, colour in COLOURS.items():
            noisy(colour, number).save(tmp_path / f"{name}={number}.png")
    best = shuffleformer.train(tmp_path, tmp_path / "run", **QUICK)
    assert shuffleformer.evaluate(tmp_path / "run", tmp_path, precision="fp32")["per_class"] == best["per_class"]
    assert (best["samples"], list(best["per_class"])) == (3, ["blue", "green", "red"])


def bytes_read():
    return int(Path("/proc/self/io").read_text().split()[1])


@pytest.mark.parametrize("name", [*CASES, *MORE_CASES])
def test_a_layout_is_told_without_decoding_an_image(tmp_path, monkeypatch, name):
    (CASES | MORE_CASES)[name](root := tmp_path / "data")
    decoded = []
    monkeypatch.setattr(ImageFile.ImageFile, "load", decoded.append)
    answers = registry.detect(Folder(root), Options(), registry.LAYOUTS)
    assert not decoded
    assert all(isinstance(answer, Layout) or answer.startswith(("has ", "only ")) for answer in answers.values())


@pytest.mark.skipif(not Path("/proc/self/io").exists(), reason="needs Linux's count of the bytes read")
@pytest.mark.parametrize(
    ("name", "start", "row", "end", "layout"),
    [
        ("a.csv", "file,label\n", "0.jpg,cat\n", "", "table"),
        ("a.json", "[", '{"file": "0.jpg", "label": "cat"},', "{}]", "table"),
        ("a.csv", "file,x1,y1,x2,y2\n", "0.jpg,1,1,9,9\n", "", "box-table"),
        ("a.json", '{"images": [', "{},", '{}], "categories": [{}]}', "coco"),
        ("0.json", '{"shapes": [{"points": []}], "imageData": "', "AAAA", '"}', "labelme"),
        ("0.txt", "", "0 0.5 0.5 0.1 0.1\n", "", "yolo"),
    ],
)
def test_a_large_file_is_not_read_to_tell_its_layout(tmp_path, name, start, row, end, layout):
    put(tmp_path / "0.jpg", photo(0))
    put(tmp_path / name, (start + row * (2**23 // len(row)) + end).encode())
    registry.detect(Folder(tmp_path), Options(), registry.LAYOUTS)  # which imports what it needs
    before = bytes_read()
    assert isinstance(registry.detect(Folder(tmp_path), Options(), registry.LAYOUTS)[layout], Layout)
    assert bytes_read() - before < 2**21

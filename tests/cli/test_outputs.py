"""No command replaces a file of the user's."""

import os
import shutil

import numpy as np
import pytest
from helpers import QUICK, SMALL, contents, picture, write_scenes
from PIL import Image, PngImagePlugin

import shuffleformer
from shuffleformer import UserError


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"train --data DATA --model {SMALL} --steps 1 --image-size 32", "report.html"),
        ("eval RUN --data DATA", "report.html"),
        ("eval RUN --data DATA", "metrics.json"),
        ("predict RUN DATA", "predictions.csv"),
        (f"bench {SMALL} --no-compile --image-size 32", "bench.json"),
        (f"ablate --data DATA --model {SMALL} --tables none --seeds 1 --steps 1 --image-size 32", "recipe.yaml"),
    ],
)
def test_the_users_file_stops_the_command(cli, data, trained, tmp_path, command, name):
    (out := tmp_path / "out").mkdir()
    (out / name).write_text("mine")
    status, _, log = cli(*({"DATA": data, "RUN": trained}.get(word, word) for word in command.split()), "--out", out)
    assert (status, contents(out)) == (2, {out / name: b"mine"})
    assert name in log


@pytest.fixture(scope="module")
def segment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenter")
    shuffleformer.train(write_scenes(folder / "data"), folder / "run", **QUICK)

    def predict(path, seed=None):
        if seed is not None:
            path.parent.mkdir(exist_ok=True)
            picture(seed, (40 + seed, 40)).save(path, "PNG")
        (row,) = shuffleformer.predict(folder / "run", path, out=path.parents[1] / "out")
        return path.parents[1] / row["mask"]

    return predict


def test_another_photos_mask_is_kept_and_a_photos_own_is_renewed(segment, tmp_path):
    first, second = segment(tmp_path / "monday/a.png", 0), segment(tmp_path / "tuesday/a.png", 1)
    assert [(mask.name, Image.open(mask).width) for mask in (first, second)] == [("a.png", 40), ("a-2.png", 41)]
    assert segment(tmp_path / "tuesday/a.png", 2) == second
    assert segment(shutil.move(tmp_path / "monday", tmp_path / "moved") / "a.png") == first


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_corrected_mask_is_kept_though_the_editor_kept_its_comment(segment, tmp_path, has_ledger):
    mask, text = segment(tmp_path / "in/a.png", 0), PngImagePlugin.PngInfo()
    if not has_ledger:
        (tmp_path / "out/.shuffleformer-outputs").unlink(missing_ok=True)
    with Image.open(mask) as image:
        text.add_text("comment", image.info["comment"])
    Image.new("L", (40, 40), 7).save(mask, pnginfo=text)
    os.utime(mask, (mask.stat().st_mtime + 60,) * 2)
    with pytest.raises(UserError, match="will not be replaced"):
        segment(tmp_path / "in/a.png")
    assert (np.array(Image.open(mask)) == 7).all()


@pytest.mark.skipif(os.name != "posix", reason="Windows limits the whole path")
@pytest.mark.parametrize("name", ["n" * 245 + ".png", "é" * 127], ids=["249 characters", "no extension"])
def test_a_photo_with_the_longest_name_gets_its_mask(segment, tmp_path, name):
    assert segment(tmp_path / "in" / name, 0).exists()

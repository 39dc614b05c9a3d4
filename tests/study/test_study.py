"""The study on a stand-in network whose features are known, and with the pretrained weights on drawn data."""

import csv
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import study_cases
import yaml
from helpers import Page, picture, write_classes
from PIL import Image, ImageEnhance

import shuffleformer
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.holdout.groups import Groups
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.datasets.targets import ClassIds
from shuffleformer.engines.base import Features, Runner
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.packing.pretrained import DonorUnavailable
from shuffleformer.store.named import find_weights
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.spec import ModelSpec
from shuffleformer.study import study as module
from shuffleformer.study import trials
from shuffleformer.study.features import Embedded, FrozenFeatures
from shuffleformer.study.study import Study
from shuffleformer.tasks.framing import Framing

LIGHT = "shuffleformer_tiny_light.convnext_distilled"
FREE = frozenset({"image_size", "crop", "pooling", "flip"})


class Patches(Runner):
    """At each place its colour, and whether it is nearly white."""

    name, pixels = "patches", 0

    def __init__(self):
        super().__init__(
            ModelSpec(architecture="any", classes=[], preprocessing=Preprocessing(mean=(0,) * 3, std=(1,) * 3))
        )

    def _logits(self, normalised):
        raise NotImplementedError

    def _features(self, normalised):
        self.pixels += normalised[..., 0].size
        places = np.concatenate([normalised, normalised[..., :1] > 0.9], 3)
        return Features(places, places.mean((1, 2)), None)

    def _features_and_earlier(self, normalised):
        return self._features(normalised), normalised[:, ::8, ::8].reshape(len(normalised), 1, 1, -1)


def studied(folder, draw, count=80, free=FREE):
    labels, runner = np.arange(count) % 2, Patches()
    for i, label in enumerate(labels):
        Image.fromarray(draw(np.random.default_rng(i), label).astype(np.uint8)).save(folder / f"{i}.bmp")
    split = Split(ImageFiles(folder, (str(folder / f"{i}.bmp") for i in range(count))), ClassIds(labels, ["a", "b"]))
    study = Study.of(split.images, FrozenFeatures(lambda: runner, 0), Framing((32, 32)), free)
    return study.choose_framing(split, labels, np.arange(count))[0], runner.pixels / count / 32**2


def cluttered(random, label):
    """The class is the colour of the middle, and the rim has any."""
    pixels = np.full((32, 48, 3), random.integers(0, 200, 3))
    pixels[:, 8:40] = 100 + 42 * label
    return pixels


def speck(random, label):
    """Two white pixels of 64, which are grey at 32."""
    pixels = np.full((64, 64, 3), random.integers(0, 100, 3))
    y, x = random.integers(0, 31, 2) * 2 + 1
    pixels[y : y + 2, x : x + 2] += 255 * label
    return pixels.clip(0, 255)


def test_a_crop_is_taken_where_it_is_clearly_better_and_the_user_has_not_chosen(tmp_path):
    assert studied(tmp_path, cluttered)[0] == Framing((32, 32), crop=True)
    assert not studied(tmp_path, cluttered, free=FREE - {"crop"})[0].crop


def test_a_larger_size_is_taken_where_the_evidence_would_be_shrunk_away(tmp_path, monkeypatch):
    def white_alone(self, normalised):
        places = (normalised[..., :1] > 0.9).astype(np.float32)
        return Features(places, places.mean((1, 2)), None)

    monkeypatch.setattr(Patches, "_features", white_alone)
    assert studied(tmp_path, speck)[0].image_size == (64, 64)


def test_its_work_is_bounded(tmp_path, monkeypatch):
    def faint(random, label):
        return np.full((64, 64, 3), random.integers(0, 100, 3) + 35 * label)

    monkeypatch.setattr(trials, "POOR", 1)  # so that every trial is made
    answer, passes = studied(tmp_path, faint, 200)
    assert answer == Framing((32, 32))
    assert 3 < passes <= 4  # of which the head needs one anyway
    monkeypatch.setattr(module, "SAMPLE", 100)
    assert studied(tmp_path, faint, 200)[1] <= 2.5  # half the images, and a few more to compare sizes on


def test_no_held_out_image_helps_to_choose_the_framing(trained, tmp_path, monkeypatch):
    choose, seen = Study.choose_framing, set()
    monkeypatch.setattr(Study, "choose_framing", lambda *given: seen.update(given[1].images) or choose(*given))
    shuffleformer.train(data := write_classes(tmp_path / "data", 10), tmp_path / "run", init=trained, freeze=True)
    held = {str(data / name) for name in (tmp_path / "run/held_out.csv").read_text().split()[1:]}
    assert (len(held), len(seen), len(held | seen)) == (6, 24, 30)


@pytest.fixture(scope="module")
def frozen():
    try:
        find_weights(ModelRef.parse(LIGHT))
    except DonorUnavailable as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")
    return {"model": LIGHT, "freeze": True}


@pytest.mark.parametrize(
    ("case", "setting", "value"), [("mirrored_classes", "flip", False), ("long_photos", "image_size", [48, 192])]
)
def test_the_defaults_suit_the_images(frozen, tmp_path, case, setting, value):
    getattr(study_cases, case)(tmp_path / "data")
    assert shuffleformer.train(tmp_path / "data", tmp_path / "run", **frozen)["top1"] >= 95
    assert yaml.safe_load((tmp_path / "run/config.yaml").read_text())[setting] == value


def test_shots_of_one_thing_with_labels_by_chance_score_by_chance(frozen, tmp_path):
    random, shows = np.random.default_rng(0), {}
    for thing in np.arange(30).repeat(4):
        shot = picture(thing, (80, 80)).crop((*(corner := random.integers(0, 5, 2)), *corner + 76))
        (path := tmp_path / "data" / "ab"[thing % 2] / f"{random.integers(10**9)}.png").parent.mkdir(0o755, True, True)
        ImageEnhance.Brightness(shot).enhance(random.uniform(0.85, 1.15)).save(path)
        shows[path.name] = thing
    best = shuffleformer.train(tmp_path / "data", tmp_path / "run", **frozen)
    held = [row["path"][2:] for row in csv.DictReader((tmp_path / "run/held_out.csv").read_text().splitlines())]
    assert len(held) == best["samples"] > 0.85 * 4 * len({shows[name] for name in held})  # nearly all shots of each
    assert best["top1"] < 80
    assert "if similar images stay together" in Page(tmp_path / "run/report.html").text
    for path in list(tmp_path.glob("data/*/*"))[::4]:  # the user's own split, by chance
        os.renames(path, tmp_path / "val" / path.parent.name / path.name)
    flattered = shuffleformer.train(tmp_path / "data", tmp_path / "split", **frozen, val=tmp_path / "val")
    assert "in the same group as training images" in flattered["caveats"][-1]
    assert json.loads((tmp_path / "run/metrics.jsonl").read_text())["groups"] <= len(held) / 3


@pytest.mark.parametrize(("hard_things", "is_grouped"), [(0, False), (3, True)])
def test_a_leak_of_a_few_points_is_closed_too(hard_things, is_grouped):
    """Four shots each of 50 things. The class shows in all but the hard ones, which a fit can only learn by heart."""
    random, things = np.random.default_rng(0), np.arange(50).repeat(4)
    labels, looks = things % 2, random.normal(size=(50, 128))[things] + 0.2 * random.normal(size=(200, 128))
    pooled = np.column_stack([looks, 4 * np.where(things < hard_things, 1 - labels, labels)])
    features = SimpleNamespace(of=lambda images, rows, framing: Embedded(np.array(rows), pooled[rows], looks[rows]))
    split = Split(ImageFiles(Path(), map(str, range(200))), ClassIds(labels, ["a", "b"]))
    study = Study.of(split.images, features, Framing((32, 32)))
    groups, _ = study.find_groups(split, labels, Groups(np.arange(200)), None)
    assert groups.ids.tolist() == (4 * things if is_grouped else np.arange(200)).tolist()

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import write_scenes
from PIL import Image

from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.migrations import upgrade_settings
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.tasks.segmentation.study import MaskStudy, study_masks
from shuffleformer.training.data import open_dataset
from shuffleformer.training.plan import apply_recipe, make_plan
from shuffleformer.training.request import Request


class Squares:
    """Masks that hold the squares (class, x, y, side) that `draw` gives."""

    def __init__(self, draw, count=20, size=(200, 100)):
        self.draw, self.count, self.size, self.read = draw, count, size, 0

    def __len__(self):
        return self.count

    def mask(self, index, _rules):
        mask, self.read = np.zeros(self.size[::-1], np.uint8), self.read + 1
        for number, x, y, side in self.draw(np.random.default_rng(index), index):
            mask[y : y + side, x : x + side] = number
        return mask


def study(masks, classes=("background", "a", "b")):
    return study_masks(masks, MaskRules(), list(classes), 0)


def recipe(facts, **settings):
    return apply_recipe(TrainConfig.of({"task": "segment"} | settings), facts)


def test_specks_in_large_masks_keep_their_pixels_and_few_masks_are_read(capsys):
    masks = Squares(lambda *_: [(1, 50, 50, 900), (2, 2000, 2000, 4)], 10_000, (4000, 3000))
    found = study(masks)
    assert (found.smallest, found.smallest_class, masks.read) == (4 / 3000, "b", 9)
    facts = RecipeInput(300, 3000, True, measured=found)
    assert recipe(facts).fit is None
    assert "keep their size; the smallest objects ('b') are 4 px wide" in capsys.readouterr().err
    assert recipe(facts, fit=(800, 600)).fit == (800, 600)


@pytest.mark.parametrize(("width", "fit"), [(300, (2048, 512)), (25, (3840, 960)), (9, None)])
def test_images_shrink_until_the_smallest_objects_are_eight_pixels_wide(width, fit):
    assert recipe(RecipeInput(300, 3000, True, measured=MaskStudy(0, width / 3000))).fit == fit


@pytest.mark.parametrize(
    ("draw", "width"),
    [
        (lambda *_: [(1, 10, 10, 80), (1, 150, 50, 2)], 80),  # a crumb beside it
        (lambda *_: [(1, 10, 10, 40), (2, 150, 50, 1)], 40),  # a stray pixel
        (lambda *_: [(1, 10, 10, 40), (2, 197, 50, 3)], 40),  # cut by the border
        (lambda _, i: [(1, 10, 10, 80 if i % 5 else 3)], 3),
        (lambda _, i: [] if i % 10 else [(1, 10, 10, 5)], 5),
    ],
)
def test_what_counts_as_the_smallest_object(draw, width):
    assert study(Squares(draw)).smallest == width / 100


@pytest.mark.parametrize(
    ("draw", "is_mirrored"),
    [
        (lambda random, _: [(1, x := random.integers(130), 30, 30), (2, x + 35, 30, 30)], True),
        (lambda _, i: [(1, 20, 30, 30) if i % 2 else (2, 150, 30, 30)], True),
        (lambda random, _: [(number, random.integers(170), 30, 30) for number in (1, 2)], False),
        (lambda *_: [(1, 20, 0, 30), (2, 150, 70, 30)], False),
        (lambda *_: [(1, 20, 20, 60), (2, 150, 45, 10)], False),
    ],
)
def test_classes_that_a_mirror_swaps_are_not_flipped(draw, is_mirrored):
    facts = RecipeInput(20, 100, True, measured=study(Squares(draw)))
    assert (recipe(facts).flip, recipe(facts, flip=True).flip) == (not is_mirrored, True)


def test_names_tell_the_sides_too():
    assert study(Squares(lambda *_: []), ["0", "Lung_Right", "Lung_Left"]).mirrored == ("Lung_Left", "Lung_Right")


@pytest.mark.parametrize("kept", [{"pyramid": "wide", "fit": (90, 70)}, {"pyramid": "narrow", "crop": False}])
def test_init_keeps_the_starts_pyramid_scale_and_view(tmp_path, kept):
    config = TrainConfig.of({"data": write_scenes(tmp_path), "background": "2"})
    data = open_dataset(config)
    start = make_plan(Request(config.replacing(**kept)), data, True).spec
    plan = make_plan(Request(config), data, True, start)
    assert (plan.config.model_dump(include=set(kept)), plan.spec, start.background) == (kept, start, 2)
    with pytest.raises(UserError, match="Leave --pyramid out"):
        make_plan(Request(config.replacing(pyramid=({"wide", "narrow"} - {kept["pyramid"]}).pop())), data, True, start)
    with pytest.raises(UserError, match="--background must be none, or one of"):
        open_dataset(config.replacing(background="sky"))


def test_the_runs_of_an_older_ablation_stay_alike():
    config = recipe(RecipeInput(20, 100, True), **upgrade_settings({"task": "segment"}, 1, to_resume=True))
    assert (config.pyramid, config.object_crops, config.true_areas) == ("wide", 0, False)


@pytest.mark.parametrize("seed", range(3))
def test_a_rare_class_of_outlines_is_on_both_sides(tmp_path, seed):
    for number in range(20):
        Image.fromarray(np.random.default_rng(number).integers(255, size=(32, 32), dtype=np.uint8)).save(
            tmp_path / f"{number}.png"
        )
        shapes = [{"label": "rare" if number < 2 else "usual", "points": [[2, 2], [20, 2], [9, 20]]}]
        Path(tmp_path, f"{number}.json").write_text(json.dumps({"imagePath": f"{number}.png", "shapes": shapes}))
    data = open_dataset(TrainConfig.of({"data": tmp_path, "seed": seed}))
    assert [split.targets.used() for split in (data.train, data.val)] == [[1, 2], [1, 2]]

import random

import numpy as np
import pytest
import torch
from helpers import noisy
from timm.data import create_transform
from timm.data.random_erasing import RandomErasing

from shuffleformer.config.settings import TrainConfig
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.workers import seed_host
from shuffleformer.tasks.classification.augment import BatchAugmentation, ImageAugmentation, erase
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.training.plan import apply_recipe


def test_the_papers_augmentation_equals_timms_draw_for_draw():
    config = apply_recipe(TrainConfig.of({"recipe": "imagenet"}), RecipeInput(1_281_167, 375, on_cpu=False))
    ours = ImageAugmentation(config, Preprocessing().mean)
    theirs = create_transform(224, True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", normalize=False)
    photo = noisy((100, 150, 60), 0, (30, 20)).resize((500, 375))
    for seed in range(60):
        seed_host(seed)
        want, next_draw = theirs(photo).permute(1, 2, 0).numpy().astype(int), random.random()
        seed_host(seed)
        # Resizing rounds differently, which equalising or solarising can magnify in a few pixels.
        assert np.abs(ours(np.asarray(photo), (224, 224)) - want).mean() < 0.5
        assert random.random() == next_draw


def test_erasing_has_timms_distribution():
    seed_host(0)
    ours, theirs = (torch.zeros(4000, 3, 16, 24).contiguous(memory_format=torch.channels_last) for _ in range(2))
    ours, theirs = erase(ours, 0.25), RandomErasing(0.25, mode="pixel", device="cpu")(theirs)
    for statistic in (
        lambda x: x.any(3).any(2),
        lambda x: x.any(3),
        lambda x: x.any(2),
        lambda x: x != 0,
        torch.square,
    ):
        assert abs(statistic(ours).float().mean() / statistic(theirs).float().mean() - 1) < 0.1
    assert ((ours != 0).float().mean((0, 1)) - (theirs != 0).float().mean((0, 1))).abs().max() < 0.025


def test_an_unlabelled_image_adds_nothing_to_the_targets():
    targets = BatchAugmentation(TrainConfig.of({"smoothing": 0.2}), 2)(torch.zeros(2, 3, 8, 8), torch.tensor([-1, 1]))[
        1
    ]
    torch.testing.assert_close(targets, torch.tensor([[0, 0], [0.1, 0.9]]))


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_mixed_labels_match_the_mixed_pixels_in_odd_batches(count):
    mix = BatchAugmentation(TrainConfig.of({"mixup": 0.8, "cutmix": 1.0}), count)
    for seed in range(10):
        seed_host(seed)
        images, targets = mix(torch.arange(count).float().view(-1, 1, 1, 1).repeat(1, 3, 16, 16), torch.arange(count))
        torch.testing.assert_close(images.mean((1, 2, 3)), targets @ torch.arange(count).float())


def test_without_flip_and_crop_the_whole_image_is_seen_as_it_is():
    photo = noisy((100, 150, 60), 0, (48, 32))
    augment = ImageAugmentation(TrainConfig.of({"flip": False, "crop": False}), Preprocessing().mean)
    assert all(np.array_equal(augment(np.asarray(photo), (32, 48)), photo) for _ in range(10))

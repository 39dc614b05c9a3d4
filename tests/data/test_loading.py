from collections import Counter

import numpy as np
import pytest
import torch
from helpers import noisy
from hypothesis import given
from hypothesis import strategies as st
from timm.data import create_transform

from shuffleformer.config.recipes import Situation, apply_recipe
from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.augmentation import BatchAugmentation, image_augmentation
from shuffleformer.data.loading import seed_host, shuffled
from shuffleformer.data.preprocessing import Preprocessing
from shuffleformer.data.splits import hold_out


@given(st.integers(1, 40), st.integers(1, 9), st.integers(0, 9), st.integers(0, 30))
def test_an_epoch_shows_every_image_and_can_start_anywhere(count, batch_size, seed, start):
    whole = list(shuffled(count, batch_size, seed, range(50)))
    assert list(shuffled(count, batch_size, seed, range(start, 50))) == whole[start:]
    assert {len(batch) for _, batch in whole} == {batch_size}
    assert {i for _, batch in whole[: -(-count // batch_size)] for i in batch} == set(range(count))


@given(st.lists(st.integers(2, 40), min_size=1, max_size=6), st.integers(0, 9))
def test_holding_out_is_seeded_and_stratified(sizes, seed):
    groups = [group for group, size in enumerate(sizes) for _ in range(size)]
    held = hold_out(groups, 0.2, seed)
    assert held == hold_out(groups, 0.2, seed)
    counts = Counter(groups[i] for i in held)
    assert all(0 < counts[group] < size and abs(counts[group] - size / 5) < 1 for group, size in enumerate(sizes))


def test_the_papers_augmentation_equals_timms_draw_for_draw():
    config = apply_recipe(TrainConfig(recipe="imagenet"), Situation(1_281_167, 375, on_cpu=False))
    ours = image_augmentation(config, config.image_size, Preprocessing())
    theirs = create_transform(224, True, auto_augment="rand-m9-mstd0.5-inc1", interpolation="bicubic", normalize=False)
    photo = noisy((100, 150, 60), 0, (300, 200))
    for seed in range(30):
        seed_host(seed)
        want = theirs(photo)
        seed_host(seed)
        assert torch.equal(ours(photo), want)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_mixed_labels_match_the_mixed_pixels_in_odd_batches(count):
    mix = BatchAugmentation(TrainConfig(mixup=0.8, cutmix=1.0), count)
    for seed in range(10):
        seed_host(seed)
        images, targets = mix(torch.arange(count).float().view(-1, 1, 1, 1).repeat(1, 3, 16, 16), torch.arange(count))
        torch.testing.assert_close(images.mean((1, 2, 3)), targets @ torch.arange(count).float())


def test_without_flip_and_crop_the_whole_image_is_seen_as_it_is():
    photo = noisy((100, 150, 60), 0, (48, 32))
    augment = image_augmentation(TrainConfig(flip=False, crop=False), (32, 48), Preprocessing())
    assert all(np.array_equal(augment(photo).permute(1, 2, 0), photo) for _ in range(10))

import random
from collections import Counter

import numpy as np
import pytest
import torch
from helpers import noisy
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from timm.data import auto_augment, create_transform
from timm.data.random_erasing import RandomErasing

from shuffleformer.config.recipes import Situation, apply_recipe
from shuffleformer.config.settings import TrainConfig
from shuffleformer.data.augmentation import BatchAugmentation, ImageAugmentation, erase
from shuffleformer.data.loading import seed_host, shuffled
from shuffleformer.data.packed import PackedPaths
from shuffleformer.data.preprocessing import Preprocessing
from shuffleformer.data.sliding import OPERATIONS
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


@given(st.sampled_from(list(OPERATIONS)), st.floats(-0.9, 0.9, width=64), st.integers(1, 40), st.integers(1, 40))
def test_shears_and_translations_equal_pillows(name, amount, width, height):
    photo, amount = noisy((100, 220, 30), 0, (width, height)), round(amount, 3) + 1e-7
    options = {"fillcolor": (1, 2, 3), "resample": Image.Resampling.BICUBIC}
    got, want = (np.asarray(ops[name](photo, amount, **options), int) for ops in (OPERATIONS, auto_augment.NAME_TO_OP))
    assert np.abs(got - want).max() <= 1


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
    targets = BatchAugmentation(TrainConfig(smoothing=0.2), 2)(torch.zeros(2, 3, 8, 8), torch.tensor([-1, 1]))[1]
    torch.testing.assert_close(targets, torch.tensor([[0, 0], [0.1, 0.9]]))


@given(st.lists(st.sampled_from(["", "a", "é/猫.jpg", "bad\udcff"])), st.slices(6))
def test_packed_paths_behave_like_a_list(paths, part):
    packed = PackedPaths(paths)
    assert (list(packed), packed[part], len(packed)) == (paths, paths[part], len(paths))


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_mixed_labels_match_the_mixed_pixels_in_odd_batches(count):
    mix = BatchAugmentation(TrainConfig(mixup=0.8, cutmix=1.0), count)
    for seed in range(10):
        seed_host(seed)
        images, targets = mix(torch.arange(count).float().view(-1, 1, 1, 1).repeat(1, 3, 16, 16), torch.arange(count))
        torch.testing.assert_close(images.mean((1, 2, 3)), targets @ torch.arange(count).float())


def test_without_flip_and_crop_the_whole_image_is_seen_as_it_is():
    photo = noisy((100, 150, 60), 0, (48, 32))
    augment = ImageAugmentation(TrainConfig(flip=False, crop=False), Preprocessing().mean)
    assert all(np.array_equal(augment(np.asarray(photo), (32, 48)), photo) for _ in range(10))

import numpy as np
import pytest
from helpers import scene
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shuffleformer.config.settings import TrainConfig
from shuffleformer.datasets.masks.targets import LazyMask
from shuffleformer.loading.workers import seed_host
from shuffleformer.tasks.segmentation.augment import PADDING, augment_pair, distort_colors


@given(st.integers(0, 999), st.integers(16, 90), st.integers(16, 90), st.booleans())
def test_image_and_mask_move_together(seed, height, width, crop):
    photo, mask = scene(seed)
    seed_host(seed)
    config = TrainConfig.of({"scale_range": (0.5, 2), "max_class_share": 0.75, "crop": crop, "object_crops": 0.5})
    pixels, target = augment_pair(photo, LazyMask.of(mask.astype(np.int32) * 2), config, (height, width))
    assert pixels.shape[:2] == target.shape == (height, width)
    assert set(np.unique(target)) <= {0, 2, 4, PADDING}
    assert (pixels.argmax(2) * 2 == target)[target != PADDING].mean() > 0.93


def test_crops_are_drawn_again_while_one_class_dominates():
    mask = np.zeros((32, 96), np.int32)
    mask[:, 48:] = 1

    def mixed(limit):
        seed_host(0)
        config = TrainConfig.of({"max_class_share": limit})
        return np.mean(
            [
                0.25 < augment_pair(Image.new("RGB", (96, 32)), LazyMask.of(mask), config, (32, 32))[1].mean() < 0.75
                for _ in range(300)
            ]
        )

    # 15 of the 65 positions are mixed, and there are eleven draws.
    assert (mixed(1), mixed(0.75)) == pytest.approx((15 / 65, 1 - (50 / 65) ** 11), abs=0.06)


def test_aimed_crops_meet_a_speck_as_often_as_a_large_object():
    mask = np.zeros((600, 800), np.int32)
    mask[3:7, 700:704], mask[400:, :200] = 1, 2
    config, image = TrainConfig.of({"object_crops": 1, "scale_range": (0.7, 1.6)}), Image.new("RGB", (800, 600))
    seed_host(0)
    met = [augment_pair(image, LazyMask.of(mask), config, (32, 32), 0)[1].max() for _ in range(100)]
    assert np.bincount(met).tolist() == [0, pytest.approx(50, abs=15), pytest.approx(50, abs=15)]


def test_colour_distortion_stays_in_its_ranges():
    seed_host(0)
    greys = np.array([distort_colors(np.full((1, 1, 3), 100, np.uint8))[0, 0] for _ in range(2000)])
    assert (np.ptp(greys, axis=1) == 0).all()
    assert (100 - 32) * 0.5 - 1 <= greys.min() < 45 < 180 < greys.max() <= (100 + 32) * 1.5
    reds = np.concatenate([distort_colors(np.uint8([[[160, 60, 60]]])) for _ in range(500)])
    degrees = (np.asarray(Image.fromarray(reds).convert("HSV"))[..., 0] * (360 / 255) + 180) % 360 - 180
    assert -40 < degrees.min() < -30 < 30 < degrees.max() < 40

import io
from base64 import b64decode
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.path import Path
from PIL import Image
from pycocotools import mask as coco
from sklearn.cluster import DBSCAN

from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.images import ImageFiles
from shuffleformer.images.masks import MaskRules
from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.inference import Views
from shuffleformer.tasks.pictures import distinct_colors
from shuffleformer.tasks.segmentation.comparison import Comparison
from shuffleformer.tasks.segmentation.inference import SegmenterInference
from shuffleformer.tasks.segmentation.objects import find_background, find_objects
from shuffleformer.tasks.segmentation.overlay import draw_overlay

CLASSES = ["background", "cell", "dust"]
seeds = st.integers(0, 10**6)


def objects_in(mask, scores=None, thresholds=(0, 0, 0), min_area=0):
    scores = np.full(mask.shape, 255, np.uint8) if scores is None else scores
    return find_objects(mask.astype(np.uint8), scores, CLASSES, 0, np.array(thresholds), min_area)


def painted(polygon, shape):
    return coco.decode(coco.frPyObjects([np.ravel(polygon).tolist()], *shape))[..., 0] > 0


def enclosed(polygon):
    x, y = np.transpose(polygon)
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


@given(seeds)
def test_drawn_discs_and_rings_are_counted_and_measured(seed):
    random, mask, drawn = np.random.default_rng(seed), np.zeros((200, 300), int), []
    ys, xs = np.indices(mask.shape) + 0.5
    for cell in np.flatnonzero(random.random(6) < 0.7):
        x, y = 100 * np.array([cell % 3, cell // 3]) + random.uniform(47, 53, 2)
        outer, index = random.uniform(20, 45), random.integers(1, 3)
        inner, distance = outer * random.choice([0, 0.5]), np.hypot(xs - x, ys - y)
        mask[(inner <= distance) & (distance < outer)] = index
        drawn.append((CLASSES[index], np.pi * (outer**2 - inner**2), [x - outer, y - outer, x + outer, y + outer]))
    found = objects_in(mask)
    assert len(found) == len(drawn)
    for label, area, box in drawn:
        (one,) = (one for one in found if one["box"] == pytest.approx(box, abs=1))
        assert one["label"] == label
        assert (one["area"], enclosed(one["polygon"])) == pytest.approx((area, area), rel=0.02)


@given(seeds, st.integers(1, 24), st.integers(1, 24), st.sampled_from([0.1, 0.5, 0.9]), st.integers(1, 3))
def test_polygons_give_back_the_objects_of_any_noise(seed, height, width, share, zoom):
    random = np.random.default_rng(seed)
    mask = (
        random.choice(3, (height, width), p=[0.9 * (1 - share), share, 0.1 * (1 - share)])
        .repeat(zoom, 0)
        .repeat(zoom, 1)
    )
    want = set()
    for index in np.unique(mask[mask > 0]):
        pixels = np.argwhere(mask == index)
        groups = DBSCAN(1.5, min_samples=1).fit_predict(pixels)
        want |= {(CLASSES[index], pixels[groups == group].tobytes()) for group in set(groups)}
    found, got = objects_in(mask), set()
    for one in found:
        pixels = np.argwhere(inside := painted(one["polygon"], mask.shape))
        got.add((one["label"], pixels.tobytes()))
        assert (one["area"], one["box"]) == (len(pixels), [*pixels.min(0)[::-1], *pixels.max(0)[::-1] + 1])
        centres = np.indices(mask.shape)[::-1].reshape(2, -1).T + 0.501
        assert np.array_equal(Path(one["polygon"]).contains_points(centres), inside.ravel())
    assert (got, len(found)) == (want, len(want))


def test_a_score_is_the_mean_and_the_limits_drop_objects():
    mask, scores = np.zeros((9, 9), int), np.full((9, 9), 255, np.uint8)
    mask[1:3, 2:5], mask[6, 6], scores[1] = 1, 2, 153
    cell, dust = objects_in(mask, scores)
    assert cell | {"polygon": 0} == {"label": "cell", "score": 0.8, "box": [2, 1, 5, 3], "area": 6, "polygon": 0}
    assert sorted(dust["polygon"]) == [[6, 6.5], [6.5, 6], [6.5, 7], [7, 6.5]]
    assert objects_in(mask, scores, (0, 0.81, 0.81)) == [dust]
    assert objects_in(mask, scores, (0, 0.8, 0.8), min_area=6) == [cell]


@pytest.mark.parametrize(
    ("classes", "rules", "counts", "background"),
    [
        (["cat", "__Background__"], {}, [9, 1], 1),
        (["#000000", "#ff0000"], {}, [1, 1], 0),
        (["0", "1"], {}, [4, 6], 0),
        (["tile", "crack"], {"binary": True}, None, 0),
        (["0", "1", "2"], {}, [4, 3, 3], 0),
        (["0", "1", "2"], {}, None, 0),
        (["0", "1", "2"], {}, [3, 4, 3], None),
        (["0", "1", "2"], {"label_shift": True}, [4, 3, 3], None),
        (["weed", "soil", "crop"], {}, [1, 8, 1], 1),
        (["sky", "road", "car"], {}, [5, 4, 1], None),
        (["sky", "road", "car"], {}, None, None),
    ],
)
def test_which_class_is_the_background(classes, rules, counts, background):
    assert find_background(classes, MaskRules(**rules), counts and np.array(counts)) == background


@pytest.mark.parametrize("count", [2, 150])
def test_an_overlay_changes_only_the_objects_and_has_one_size(count):
    random, names = np.random.default_rng(0), [f"class {i}" for i in range(count)]
    pixels, mask = random.integers(200, size=(90, 120, 3), dtype=np.uint8), random.integers(count, size=(90, 120))
    colors = distinct_colors(count)
    overlay, blank = (np.asarray(draw_overlay(Image.fromarray(pixels), m, names, colors, 0)) for m in (mask, 0 * mask))
    want = np.where(mask[..., None] == 0, pixels, (pixels + np.array(colors)[mask]) / 2)
    assert np.abs(overlay[:90] - want).max() <= 1
    assert np.array_equal(blank[:90], pixels)
    assert overlay.shape == blank.shape
    assert (overlay[90:] == colors[np.bincount(mask[mask > 0]).argmax()]).all(2).any()


def test_a_report_shows_the_part_around_a_missed_speck(tmp_path):
    truth = np.zeros((600, 1000), int)
    truth[300:304, 900:904] = 1
    Image.fromarray(np.uint8(200 * truth)).save(tmp_path / "0.png")
    spec = ModelSpec(task="segment", architecture="any", classes=CLASSES, preprocessing={})
    inference = SegmenterInference(SimpleNamespace(spec=spec), 0, Views())
    examples = Split.unlabelled(ImageFiles(tmp_path, [str(tmp_path / "0.png")]))
    picture = inference.picture(examples, Comparison.of(0, truth, 0 * truth, 3, (0, 0)))
    plain, labelled, predicted = (np.asarray(Image.open(io.BytesIO(b64decode(jpeg)))) for jpeg in picture.jpegs)
    assert np.array_equal(plain[..., 0] > 100, truth[60:540, 520:] > 0)
    assert np.array_equal(plain, predicted)
    assert np.ptp(labelled[241, 381]) > 50

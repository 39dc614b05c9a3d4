import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools import mask as coco

from shuffleformer.datasets.layouts.labelme import _paint
from shuffleformer.datasets.masks.shapes import paint_outlines
from shuffleformer.datasets.masks.targets import Drawing, DrawnMasks
from shuffleformer.images.masks import MaskRules

WIDTH, HEIGHT = 310, 170
seeds = st.integers(0, 10**6)


def drawn(paint, *shapes):
    drawing = Drawing("here", WIDTH, HEIGHT, [(1, 1, shape) for shape in shapes])
    return DrawnMasks.of(["background", "cell"], paint, [drawing])


def some_points(random):
    """Of any size, often across the border or beyond it, and often on whole or half pixels."""
    centre, reach = random.uniform(-20, (WIDTH + 20, HEIGHT + 20)), random.choice([1, 10, 60, 300])
    points = centre + random.uniform(-reach, reach, (random.integers(3, 9), 2))
    return (2 * points).round(random.integers(3)) / 2


@given(seeds)
def test_outlines_have_pycocotools_pixels_at_any_size(seed):
    random = np.random.default_rng(seed)
    outlines = [some_points(random).ravel().tolist() for _ in range(random.integers(1, 4))]
    runs = coco.merge(coco.frPyObjects(outlines, HEIGHT, WIDTH))
    want = coco.decode(runs)
    for shape in (outlines, runs | {"counts": runs["counts"].decode()}):
        assert np.array_equal(drawn(paint_outlines, shape).mask(0, MaskRules()), want)
    rows, columns = (np.sort(random.integers(side, size=100)) for side in want.shape)
    assert np.array_equal(
        drawn(paint_outlines, outlines).lazy_mask(0, MaskRules()).at(rows, columns), want[rows][:, columns]
    )


def test_a_patch_is_no_larger_than_its_box():
    left, top, inside = paint_outlines([[3000, 2000, 3004, 2000, 3004, 2003, 3000, 2003]], 4000, 3000)
    assert (left, top, inside.tolist()) == (3000, 2000, [[True] * 4] * 3)
    left, top, inside = paint_outlines({"size": [3, 4], "counts": [0, 0, 5, 2, 0, 0, 5]}, 4, 3)
    assert (left, top, inside.tolist()) == (1, 0, [[False, True], [False, False], [True, False]])


@pytest.mark.parametrize(
    ("kind", "paint"),
    [
        ("polygon", lambda draw, points: draw.polygon(points, 1, 1)),
        ("linestrip", lambda draw, points: draw.line(points, 1, 10, "curve")),
        ("circle", lambda draw, points: draw.circle(points[0], np.hypot(*np.subtract(*points[:2])), 1)),
        ("points", lambda draw, points: [draw.circle(point, 5, 1) for point in points]),
    ],
)
@given(seeds)
def test_labelmes_shapes_have_the_pixels_of_a_whole_canvas(kind, paint, seed):
    points, canvas = (
        list(map(tuple, some_points(np.random.default_rng(seed)).tolist())),
        Image.new("L", (WIDTH, HEIGHT)),
    )
    paint(ImageDraw.Draw(canvas), points)
    assert np.array_equal(drawn(_paint, (kind, points, None)).mask(0, MaskRules()), canvas)

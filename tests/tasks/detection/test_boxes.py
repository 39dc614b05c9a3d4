"""The arithmetic of boxes: augmentation, assignment, suppression, tiles, scores and doubts."""

import random
from itertools import chain, repeat

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from shapes import objects
from torchvision.ops import batched_nms, generalized_box_iou_loss

from shuffleformer.tasks.detection import geometry, loss
from shuffleformer.tasks.detection.augment import PADDING, UNCOUNTED, Example, mosaic
from shuffleformer.tasks.detection.geometry import FOUND, decode, grid, ious, suppress
from shuffleformer.tasks.detection.overlay import draw_overlay
from shuffleformer.tasks.detection.review import doubts_of
from shuffleformer.tasks.detection.scores import Matches
from shuffleformer.tasks.detection.settings import DetectorSettings
from shuffleformer.tasks.detection.tiles import detect_in_tiles

seeds = st.integers(0, 10**6)


def found(*rows):
    return np.array(list(rows), FOUND)


def boxes_in(mask):
    return [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(ndimage.label(mask)[0])]


@given(seeds, st.floats(0.4, 1.5), st.sampled_from([(64, 64), (48, 160), (200, 96)]), st.booleans(), st.booleans())
def test_a_box_stays_on_its_object_through_every_augmentation(seed, scale, view, crop, is_shrunk):
    random.seed(seed)
    left, top = random.randrange(0, 100, 2), random.randrange(0, 60, 2)
    box = np.array([left, top, left + random.randrange(16, 61, 2), top + random.randrange(16, 41, 2)])
    image = Image.new("RGB", (160, 100), "black")
    image.paste("red", tuple(box))
    config = DetectorSettings(image_size=view, crop=crop, scale_range=(0.8, 1.25), jitter=0.2)
    truth = objects((box / (160, 100, 160, 100), 1))
    example = Example(image.reduce(1 + is_shrunk), truth, np.array(image.size) * scale)
    empty = Example(Image.new("RGB", (9, 9)), objects(), np.array([30, 400]))
    examples = chain([empty] * (crop and view[1] == 160 and seed % 3), [example], repeat(empty))  # in a later part too
    pixels, rows = mosaic(examples, config, np.ones(2))
    assert pixels.shape == (*view, 3)
    seen = boxes_in(pixels[..., 0].astype(int) - pixels[..., 1] > 100)
    if seen and len(rows):
        np.testing.assert_allclose(rows[:, :4], seen, atol=1.3)
    else:  # out of view, but for a sliver
        assert all(min(one[2] - one[0], one[3] - one[1]) < 1.3 for one in [*seen, *rows])
    assert crop or rows[:, 4].tolist() == [1]


def test_small_images_share_a_view():
    image = Image.new("RGB", (50, 50))
    image.paste("red", (10, 20, 30, 45))
    example = Example(image, objects(((0.2, 0.4, 0.6, 0.9), 0)), np.array(image.size))
    pixels, rows = mosaic(repeat(example), DetectorSettings(image_size=(64, 180)), np.ones(1))
    assert sorted(map(tuple, rows[:, :4].round())) == sorted(boxes_in(pixels[..., 0] == 255))
    assert rows[:, 4].tolist() == [0, 0, 0]


def test_crowds_and_cut_objects_do_not_count_but_a_long_one_does():
    config, image = DetectorSettings(image_size=(32, 32), flip=False), Image.new("RGB", (320, 32))
    truth = objects(
        ((0, 0.2, 1, 0.4), 0), ((0, 0, 1, 1), 0, True), ((0, 0, 1, 1), 0, False, True), ((0.5, 0, 0.55, 1), 1)
    )
    random.seed(0)
    views = [mosaic([Example(image, truth, np.array(image.size))], config, np.ones(2))[1] for _ in range(200)]
    assert {tuple(rows[:3, 4]) for rows in views} == {(0, UNCOUNTED, UNCOUNTED)}
    small = {(rows[3, 2] - rows[3, 0] > 0.85 * 16, rows[3, 4]) for rows in views if len(rows) == 4}
    assert small == {(True, 1), (False, UNCOUNTED)}


def test_a_place_is_decoded_as_on_paper_and_as_in_training():
    outputs = np.full((4 * 8 + 2 * 4 + 2, 6), -9, np.float32)
    outputs[32 + 4 + 2] = -9, 0, 0.25, -0.5, np.log(2), 0  # row 1, column 2 of the 16-pixel grid
    ((box, label, score),) = decode(outputs, 32, 64).tolist()
    assert (box.tolist(), label, score) == ([44 - 64, 16 - 32, 44 + 64, 16 + 32], 1, 0.5)
    assert loss.boxes_of(torch.from_numpy(outputs[:, 2:]), torch.from_numpy(grid(32, 64)))[38].tolist() == box.tolist()


def test_objects_of_every_size_and_shape_get_places_of_their_own():
    cells = torch.from_numpy(grid(256, 256))
    tiny, large, long, thin = (7, 7, 9, 9), (8, 8, 248, 248), (0, 200, 256, 203), (207, 20, 209, 120)
    nested, crossing = (112, 112, 144, 144), [(20, 60, 120, 80), (60, 20, 80, 120)]
    boxes = torch.tensor([tiny, large, long, thin, nested, *crossing]).float()
    places, owners, claims, _ = loss.assign(loss.boxes_of(torch.zeros(len(cells), 4), cells), boxes, cells)
    assert owners.unique().tolist() == list(range(7))
    best = {int(owner): cells[place] for place, owner, claim in zip(places, owners, claims, strict=True) if claim == 1}
    assert [best[i][2] for i in (0, 1, 4)] == [8, 32, 8]


def test_free_outputs_learn_to_give_just_the_objects():
    truth = [(4, 4, 60, 60, 0), (20, 24, 40, 44, 1), (0, 30, 64, 34, 0), (30, 0, 35, 64, 0)]
    cells = torch.from_numpy(grid(64, 64))
    outputs = torch.zeros(len(cells), 6, requires_grad=True)
    optimizer = torch.optim.Adam([outputs], betas=(0.8, 0.9))
    for step in range(120):
        optimizer.param_groups[0]["lr"] = 0.15 * (1 - step / 120)
        optimizer.zero_grad()
        loss.image_loss(outputs, torch.tensor([*truth, (PADDING,) * 5]).float(), cells, torch.ones(2)).backward()
        optimizer.step()
    result = suppress(decode(outputs.detach().numpy(), 64, 64))
    result = result[result["score"] > 0.5]
    overlaps = ious(np.array(truth)[:, :4], result["box"])
    assert len(result) == 4
    assert overlaps.max(1).min() > 0.95
    assert result["label"][overlaps.argmax(1)].tolist() == [0, 1, 0, 0]


def test_the_box_loss_is_torchvisions_and_a_crowd_costs_nothing(monkeypatch):
    monkeypatch.setattr(loss, "PLACES_PER_OBJECT", 1)
    cells, outputs = torch.from_numpy(grid(32, 32)), torch.randn(21, 5)
    box, crowd = torch.tensor([[3.0, 5, 20, 28, 0]]), torch.tensor([[0.0, 0, 32, 32, UNCOUNTED]])
    assert loss.image_loss(outputs, crowd, cells, torch.ones(1)) == 0
    boxes = loss.boxes_of(outputs[:, 1:], cells)
    (place,), _, _, (score,) = loss.assign(boxes, box[:, :4], cells)
    outputs[place, 0] = score.logit()
    wanted = loss.BOX_WEIGHT * generalized_box_iou_loss(boxes[place], box[0, :4])
    torch.testing.assert_close(loss.image_loss(outputs, torch.cat([box, crowd]), cells, torch.ones(1)), wanted)


@given(seeds)
def test_suppression_keeps_what_torchvisions_does(seed):
    random, candidates = np.random.default_rng(seed), np.empty(60, FOUND)
    corners = random.uniform(0, 40, (60, 2))
    candidates["box"] = np.hstack([corners, corners + random.uniform(10, 30, (60, 2))])
    candidates["label"], candidates["score"] = 0, random.random(60)
    columns = (torch.from_numpy(candidates[name].copy()) for name in ("box", "score", "label"))
    wanted = candidates[batched_nms(*columns, geometry.SAME_OBJECT).numpy()]
    assert suppress(candidates)["score"].tolist() == wanted["score"].tolist()


def test_one_box_has_one_class_but_two_classes_may_overlap():
    kept = suppress(found(((0, 0, 10, 10), 0, 0.9), ((0, 0, 10, 10.5), 1, 0.8), ((0, 0, 10, 14), 2, 0.7)))
    assert (kept["label"].tolist(), kept["box"][0].tolist()) == ([0, 2], [0, 0, 10, 10])


@given(seeds, st.sampled_from([(64, 64), (96, 64), (300, 96)]), st.sampled_from([16, 200]))
def test_tiles_give_each_object_once_and_whole(seed, window, overlap):
    random, image = np.random.default_rng(seed), np.zeros((200, 260), bool)
    for _ in range(25):
        (x, y), (width, height) = random.integers(0, (250, 190)), random.permutation([*random.integers(10, (40, 150))])
        if not image[max(y - 2, 0) : y + height + 2, max(x - 2, 0) : x + width + 2].any():
            image[y : y + height, x : x + width] = True

    def perfect(tile):
        assert (np.array(tile.shape) <= window).all()
        return found(*((box, 0, 0.9) for box in boxes_in(tile)))

    result = detect_in_tiles(perfect, image, window, overlap)
    assert sorted(map(tuple, result["box"].round().tolist())) == sorted(boxes_in(image))


def square(x):
    return x, 0, x + 10, 10


def test_scores_as_worked_out_on_paper():
    """Right, wrong, right, and one of three missed. The crowd's and the difficult one's boxes count for nothing."""
    truths = [objects((square(0), 0), (square(20), 0), ((40, 0, 90, 10), 0, True)), objects(), objects((square(0), 0))]
    truths.append(objects((square(0), 0, False, True), (square(20), 1, False, True)))
    guesses = [found((square(0), 0, 0.9), (square(50), 0, 0.85), (square(22), 0, 0.6)), found((square(0), 0, 0.7))]
    guesses += [found(), found((square(0), 0, 0.95), ((0, 0, 3, 3), 0, 0.2))]
    matches = Matches.of(truths, guesses, 2)
    assert matches.counts.tolist() == [3, 0]
    assert matches.precision[0, :, 0].mean() == pytest.approx((34 + 33 * 2 / 3) / 101)
    assert matches.precision[-1, :, 0].mean() == pytest.approx(34 / 101)  # the shifted box has an IoU of 2/3
    assert matches.best_thresholds() == pytest.approx([0.4, 0.4])
    assert np.sort(matches.truths["score"]) == pytest.approx([0, 0.6, 0.9])


def test_an_image_of_many_objects_can_get_a_full_score():
    boxes = [square(20 * i) for i in range(120)]
    matches = Matches.of([objects(*((box, 0) for box in boxes))], [found(*((box, 0, 0.8) for box in boxes))], 1)
    assert matches.precision.mean() == pytest.approx(1)


def test_doubts_are_missing_boxes_and_wrong_classes():
    truth = objects((square(0), 0), (square(20), 0), (square(40), 0), ((100, 0, 200, 10), 1, True))
    agreed, weak, crowded = (square(0), 0, 0.9), (square(80), 0, 0.2), (square(120), 1, 0.9)
    wrong, second_guess = [(square(20), 1, 0.8), (square(21), 0, 0.1)], [(square(40), 0, 0.7), (square(41), 1, 0.6)]
    doubts = doubts_of(
        truth, found(agreed, weak, crowded, *wrong, *second_guess, (square(60), 1, 0.5)), np.full(2, 0.3)
    )
    assert [(round(one.score, 2), one.box[0], one.labelled, one.suggested) for one in doubts] == [
        (0.7, 20, 0, 1),
        (0.5, 60, None, 1),
    ]
    assert doubts_of(objects(), found(), np.ones(2)) == []


def test_an_overlay_covers_little_and_nothing_of_a_lone_object():
    image, colors = Image.new("RGB", (400, 300), "grey"), {"a": (255, 0, 0), "Дефект": (0, 0, 255)}
    lone = np.array(draw_overlay(image, [{"label": "Дефект", "score": 0.9, "box": [390, 0, 400, 9]}], colors))
    assert (lone[2:9, 390:398] == 128).all()
    assert (lone[9:25, 330:] == (0, 0, 255)).all(2).sum() > 300
    boxes = [[x, y, x + 30, y + 30] for x in range(5, 370, 50) for y in range(5, 270, 50)]
    crowd = np.array(draw_overlay(image, [{"label": "a", "score": 0.9, "box": box} for box in boxes], colors))
    assert all((crowd[bottom, left:right] != 128).any(1).all() for left, _, right, bottom in boxes)
    assert (crowd != 128).any(2).mean() < 0.15
    assert draw_overlay(image, [], colors) == image

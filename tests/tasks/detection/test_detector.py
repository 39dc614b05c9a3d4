"""The task as a whole, on drawn shapes."""

import json
import re
import signal

import numpy as np
import pytest
import torch
from helpers import SMALL, Page, history, same_tensors, weights
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from shapes import KINDS, draw_shapes, write_shapes

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.base import Runner
from shuffleformer.inference.model import find_model
from shuffleformer.store.onnx_file import read_onnx
from shuffleformer.tasks.detection.geometry import decode, grid, ious
from shuffleformer.tasks.detection.recipes import finetune
from shuffleformer.tasks.detection.sizes import ObjectSizes
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.training.step.learner import Learner

CPU = {"device": "cpu", "workers": 0}


@pytest.fixture(scope="module")
def place(tmp_path_factory, trained):
    """Its `run` has only a fitted head, on a backbone that knows the colours."""
    folder = tmp_path_factory.mktemp("shapes")
    data = write_shapes(folder / "data")
    shuffleformer.train(data, folder / "run", init=trained, freeze=True, scale=1, image_size=(64, 96), **CPU)
    return folder


@pytest.fixture
def perfect(monkeypatch):
    """In place of the network: the place under each patch of colour gives that patch's box."""

    def logits(_runner, images):
        height, width = images.shape[1:3]
        cells = grid(height, width)
        outputs = np.full((len(cells), len(KINDS) + 4), -9, np.float32)
        for label, colour in enumerate(KINDS.values()):
            for rows, columns in ndimage.find_objects(ndimage.label(np.abs(images[0] - colour).max(2) < 50)[0]):
                corner, sides = np.array(
                    [[columns.start, rows.start], [columns.stop - columns.start, rows.stop - rows.start]]
                )
                x, y = (corner + sides // 2) // 8
                place = y * width // 8 + x
                outputs[place, label], outputs[place, -4:] = (
                    2,
                    [*(corner + sides / 2 - cells[place, :2]) / 8, *np.log(sides / 32)],
                )
        return outputs[None]

    monkeypatch.setattr(Runner, "logits", logits)


def assert_finds(prediction, truth):
    overlaps = ious(truth["box"], np.array([one["box"] for one in prediction["objects"]]))
    assert overlaps.shape == (len(truth), len(truth))
    assert overlaps.max(1).min() > 0.8
    assert [prediction["objects"][i]["label"] for i in overlaps.argmax(1)] == [[*KINDS][i] for i in truth["label"]]


def test_the_scores_are_pycocotools_and_the_report_shows_the_mistakes(place, tmp_path):
    scores = shuffleformer.evaluate(place / "run", place / "data")
    truth, predictor = COCO(place / "data/val/_annotations.coco.json"), shuffleformer.load(place / "run", threshold=0)
    rows = [
        {
            "image_id": i,
            "category_id": [*KINDS].index(one["label"]),
            "score": one["score"],
            "bbox": [x, y, r - x, b - y],
        }
        for i in truth.imgs
        for one in predictor(place / f"data/val/{i}.png")["objects"]
        for x, y, r, b in [one["box"]]
    ]
    truth.dataset["info"] = {}
    run = COCOeval(truth, truth.loadRes(rows), "bbox")
    run.evaluate(), run.accumulate(), run.summarize()
    assert [scores["ap"], scores["ap50"]] == pytest.approx(100 * run.stats[:2], abs=0.5)
    assert (scores["samples"], scores["ap50"] > 90) == (12, True)
    image, stored = draw_shapes(5)[0], find_model(place / "run").calibration.thresholds
    wanted = [one for one in predictor(image)["objects"] if one["score"] >= stored[[*KINDS].index(one["label"])]]
    assert shuffleformer.load(place / "run")(image)["objects"] == wanted != []
    assert "f1" not in scores  # the stored thresholds come from these images

    strict = shuffleformer.evaluate(place / "run", place / "data", threshold="disc=1,plate=0", out=tmp_path)
    assert [strict["per_class"][name]["recall"] for name in KINDS] == [0, 100]
    text = Page(tmp_path / "report.html").text
    assert all(title in text for title in ("Precision against recall", "The worst misses", "The worst false alarms"))


def test_boxes_are_in_the_upright_images_pixels_at_any_scale(place, perfect, tmp_path):
    image, truth = draw_shapes(5, (100, 44))  # one side is stretched, and the other padded
    assert_finds(shuffleformer.load(place / "run", flip=True)(image), truth)
    exif = Image.Exif()
    exif[0x0112] = 6
    image.resize((400, 176)).rotate(90, expand=True).save(tmp_path / "turned.jpg", exif=exif, quality=98)
    truth["box"] *= 4
    (prediction,) = shuffleformer.predict(place / "run", tmp_path / "turned.jpg", scale=0.25, out=tmp_path / "out")
    assert_finds(prediction, truth)
    assert Image.open(prediction["overlay"]).size == (400, 176)
    assert len((tmp_path / "out/objects.csv").read_text().splitlines()) == 1 + len(truth)
    assert shuffleformer.load(place / "run")(Image.new("RGB", (1, 300), "grey"))["objects"] == []


def test_a_large_image_is_counted_exactly_in_tiles(place, perfect, capsys):
    image, truth = draw_shapes(1, (320, 224), 14)
    assert_finds(shuffleformer.load(place / "run", window=64)(image), truth)
    assert not capsys.readouterr().err
    image, truth = draw_shapes(1, (1600, 700), 200)
    assert_finds(shuffleformer.load(place / "run")(image), truth)
    assert "give a --scale below 1" in capsys.readouterr().err


def test_every_engine_gives_pytorchs_boxes_and_the_manuals_lines_decode_the_file(place, tmp_path, request):
    shuffleformer.export(place / "run", file := tmp_path / "model.onnx")
    images = [draw_shapes(seed)[0] for seed in range(4)]
    wanted, *others = (
        np.concatenate([sorted(one["box"] for one in result["objects"]) for result in predictor(images)])
        for predictor in (
            *(shuffleformer.load(place / "run", engine=name) for name in ("torch", "native")),
            shuffleformer.load(file),
        )
    )
    for boxes in others:
        np.testing.assert_allclose(boxes, wanted, atol=0.5)

    lines = re.search(
        r"```python\n(logits = .*?)```", (request.config.rootpath / "docs/detection.md").read_text(), re.S
    )[1]
    pixels = np.random.default_rng(0).standard_normal((1, 3, 64, 96), np.float32)
    exec(lines, names := {"np": np, "session": read_onnx(file, 1).session, "pixels": pixels})
    assert len(lines.splitlines()) <= 10
    best = decode(names["logits"], 64, 96)[0]
    np.testing.assert_allclose(names["boxes"][names["scores"].max(1).argmax()], best["box"], atol=1e-3)
    assert names["scores"].max() == pytest.approx(best["score"])


def test_a_stopped_run_resumes_bit_for_bit(place, trained, tmp_path, monkeypatch):
    monkeypatch.setattr("shuffleformer.training.dense_head.PASSES", 1)
    settings = CPU | {"init": trained, "steps": 3, "image_size": 32, "scale": 0.5, "calibrate": False}
    shuffleformer.train(place / "data", tmp_path / "whole", **settings)
    update = Learner.update
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", lambda *arguments: signal.raise_signal(signal.SIGTERM) or update(*arguments))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(place / "data", tmp_path / "run", **settings)
    shuffleformer.train(place / "data", tmp_path / "run", resume=True)
    assert history(tmp_path / "run") == history(tmp_path / "whole")
    assert same_tensors(weights(tmp_path / "run/last"), weights(tmp_path / "whole/last"))


def test_a_detector_as_the_start_keeps_its_boxes_and_known_classes(place, tmp_path):
    for file in write_shapes(tmp_path / "data", (("train", 8),)).glob("*/*.json"):
        file.write_text(file.read_text().replace('"disc"', '"ring"'))
    settings = CPU | {"init": place / "run", "fit_head": False, "steps": 1, "lr": 1e-9}
    shuffleformer.train(tmp_path / "data", tmp_path / "run", **settings)
    old, new = (weights(run / "run/last")["head.classifier.weight"] for run in (place, tmp_path))
    classes = json.loads((tmp_path / "run/last/config.json").read_text())["label_names"]
    torch.testing.assert_close(new[[classes.index("plate"), -4, -3, -2, -1]], old[1:])
    assert new[classes.index("ring")].abs().max() < 0.01


def test_audit_lists_a_missing_box_and_a_wrong_class(place, trained, perfect, tmp_path):
    file = write_shapes(tmp_path / "data", (("val", 6),)) / "val/_annotations.coco.json"
    coco = json.loads(file.read_text())
    missing, wrong = coco["annotations"].pop(), coco["annotations"][0]
    wrong["category_id"] ^= 1
    file.write_text(json.dumps(coco))
    (tmp_path / "data/val/2.png").write_bytes((tmp_path / "data/val/2.png").read_bytes()[:200])
    result, names = shuffleformer.audit(tmp_path / "data", tmp_path / "out", model=place / "run"), [*KINDS]
    assert sorted((row["path"][-5:], row["label"], row["suggested"]) for row in result["suspects"]) == [
        ("0.png", names[wrong["category_id"]], names[wrong["category_id"] ^ 1]),
        ("5.png", "", names[missing["category_id"]]),
    ]
    assert re.search(r"No box ?, but it looks like \w+ ?: 88% \S*5.png", Page(tmp_path / "out/audit.html").text)
    assert shuffleformer.audit(tmp_path / "data", model=trained)["suspects"] == []


def test_what_a_detector_cannot_do_is_refused(place, tmp_path):
    with pytest.raises(UserError, match="a detector, which does not take --top"):
        shuffleformer.load(place / "run", top=2)
    with pytest.raises(UserError, match="does not support --teacher, --distil or --smoothing"):
        shuffleformer.train(place / "data", tmp_path / "run", model=SMALL, smoothing=0.1)


def view_for(sides, images, **settings):
    sizes = ObjectSizes(np.array(sides, float), np.array(images), np.zeros(len(sides), int))
    facts = RecipeInput(200, 0, on_cpu=True, trained_size=(224, 224), measured=sizes)
    config = finetune(TrainConfig.of(settings), facts)
    return config.scale, config.fit, config.image_size


def test_the_scale_and_the_crop_follow_the_objects():
    assert view_for([(100, 100)], [(640, 480)]) == (0.4, None, (160, 160))
    assert view_for([(100, 100)], [(640, 480)], image_size=640)[0] == 1
    assert view_for([(14, 14)], [(4000, 3000)]) == (None, (4000, 4000), (160, 160))  # specks keep their pixels
    assert view_for([(3000, 2000)], [(4000, 3000)]) == (None, (256, 256), (192, 256))
    assert view_for([(5, 5)], [(128, 128)])[0] == 2
    assert view_for([(40, 40), (80, 80)], [(400, 300), (800, 600)])[0] is None  # they grow with their images
    assert view_for([(10, 10), (90, 90), (12, 12), (99, 99)], [(400, 300)] * 2 + [(500, 300)] * 2)[1] is None  # unclear
    assert view_for([(40, 40), (40, 40)], [(400, 300), (800, 600)])[:2] == (1, None)


def test_the_log_says_how_the_images_are_scaled(capsys):
    view_for([(100, 100)], [(640, 480)])
    assert "an image of 640×480 px is resized to 256×192," in capsys.readouterr().err
    view_for([(100, 100)], [(640, 480)], scale=1)
    assert "an image of 640×480 px keeps its size," in capsys.readouterr().err

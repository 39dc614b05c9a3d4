import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import QUICK, as_photo, contents, history, same_tensors, scene, weights, write_scenes
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter
from safetensors.torch import load_file
from sklearn.metrics import accuracy_score, jaccard_score

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.engines.resampling import likeliest
from shuffleformer.models.pyramid import PyramidSegmenter
from shuffleformer.store.trained import open_model
from shuffleformer.tasks.pictures import output_names
from shuffleformer.tasks.recipes import RecipeInput
from shuffleformer.tasks.segmentation.areas import matching_bias
from shuffleformer.tasks.segmentation.inference import network_size
from shuffleformer.tasks.segmentation.overlay import draw_overlay
from shuffleformer.tasks.segmentation.training import SegmenterTraining
from shuffleformer.tasks.segmentation.windows import parts
from shuffleformer.training.data import open_dataset
from shuffleformer.training.plan import apply_recipe
from shuffleformer.training.request import Request
from shuffleformer.training.step.learner import Learner


@pytest.fixture(scope="module")
def segmenter(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segmenter")
    (write_scenes(folder / "data") / "classes.txt").write_text("red\ngreen\nblue")
    shuffleformer.train(folder / "data", folder / "run", **QUICK | {"epochs": 20})
    return folder / "run"


def segment(labels_of, image, window, size):
    mask = np.empty(size, int)
    for place, view in parts(image, window, size):
        mask[place] = labels_of(*view)
    return mask


def assert_scores_match_written_masks(run, data, images, masks, out, decode):
    # In the arithmetic of the run itself: left to choose, these take bf16 on some CPUs.
    scores = shuffleformer.evaluate(run, data, precision="fp32")
    written = shuffleformer.predict(run, images, out=out, precision="fp32")
    guess = np.concatenate([np.ravel(Image.open(one["mask"])) for one in written])
    truth = decode(np.concatenate([np.ravel(Image.open(path)) for path in sorted(masks.iterdir())]).astype(int))
    truth, guess = truth[truth >= 0], guess[truth >= 0]
    assert scores["miou"] == pytest.approx(100 * jaccard_score(truth, guess, average="macro"))
    assert scores["pixel_accuracy"] == pytest.approx(100 * accuracy_score(truth, guess))
    return scores


@pytest.mark.parametrize(
    ("fixture", "least", "classes"),
    [("segmenter", 80, ["red", "green", "blue"]), ("stripe_segmenter", 30, ["0", "1", "2"])],
)
def test_it_learns_and_its_scores_are_scikit_learns(request, tmp_path, fixture, least, classes):
    segmenter = request.getfixturevalue(fixture)
    data = segmenter.parent / "data"
    scores = assert_scores_match_written_masks(
        segmenter, data, data / "images/val", data / "masks/val", tmp_path, np.array
    )
    assert scores["miou"] == max(line["miou"] for line in history(segmenter)) > least
    assert list(scores["per_class"]) == classes


def test_areas_and_the_loss_are_those_of_the_logits(segmenter):
    data, predictor = segmenter.parent / "data", shuffleformer.load(segmenter, precision="fp32")
    found = predictor(data / "images/val/0.png")
    counts = dict(zip(predictor.classes, np.bincount(found["mask"].ravel(), minlength=3).tolist(), strict=True))
    assert {name: area["pixels"] for name, area in found["areas"].items()} == {k: v for k, v in counts.items() if v}
    assert sum(area["percent"] for area in found["areas"].values()) == pytest.approx(100)

    spec, network = open_model(segmenter)
    mean, std = (torch.tensor(part) for part in (spec.preprocessing.mean, spec.preprocessing.std))
    losses = []
    for photo, mask in (scene([3, number]) for number in range(2)):
        pixels = np.array(photo.resize(network_size(spec, photo.size, None), Image.Resampling.BILINEAR))
        logits = network(((torch.tensor(pixels) / 255 - mean) / std).permute(2, 0, 1)[None])
        logits = F.interpolate(logits, mask.shape, mode="bilinear")
        losses.append(F.cross_entropy(logits, torch.tensor(mask).long()[None]).item())
    assert shuffleformer.evaluate(segmenter, data)["loss"] == pytest.approx(np.mean(losses), rel=0.05)


def test_the_ade20k_recipe_on_the_official_layout(pack, tmp_path):
    root = pack("ade20k_sample") / "ADEChallengeData2016"
    for half in ("images", "annotations"):
        shutil.copytree(root / half / "validation", root / half / "training")
        for path in sorted((root / half / "validation").iterdir())[6:]:  # 150 logits for every pixel are slow
            path.unlink()
    with pytest.raises(UserError, match="--label-shift"):
        shuffleformer.train(root, tmp_path / "run", **QUICK)
    small = {"epochs": 4, "image_size": 64, "fit": (256, 64), "eval_every": 6}
    shuffleformer.train(root.parent, tmp_path / "run", recipe="ade20k", **QUICK | small)
    first, last = history(tmp_path / "run")
    assert last["train_loss"] < first["train_loss"]
    classes = shuffleformer.load(tmp_path / "run").classes
    assert (len(classes), classes[0], classes[1], classes[149]) == (150, "wall", "building, edifice", "flag")
    places = root / "images/validation", root / "annotations/validation", tmp_path / "out"
    assert assert_scores_match_written_masks(tmp_path / "run", root, *places, lambda values: values - 1)["samples"] == 6


def test_the_ade20k_recipe_is_the_papers(segmenter):
    config = apply_recipe(
        Request(TrainConfig.of({"recipe": "ade20k"})).settings, RecipeInput(20_210, 512, on_cpu=False)
    )
    paper = {
        "steps": 80_000,
        "batch_size": 16,
        "optimizer": "adamw",
        "lr": 1e-4,
        "weight_decay": 1e-4,
        "warmup_epochs": 0,
    }
    paper |= {"schedule": "cosine", "label_shift": True, "image_size": (512, 512), "fit": (2048, 512), "flip": True}
    paper |= {
        "scale_range": (0.5, 2),
        "max_class_share": 0.75,
        "photometric": True,
        "class_weights": None,
        "smoothing": 0,
        "pyramid": "wide",
        "object_crops": 0,
    }
    assert config.model_dump(include=set(paper)) == paper
    spec = open_model(segmenter)[0].model_copy(update={"fit": config.fit})
    sizes = [network_size(spec, size, None) for size in ((683, 512), (256, 300), (5000, 500))]
    assert sizes == [(704, 512), (512, 608), (2048, 224)]


def test_small_crops_are_evaluated_at_the_scale_of_training(segmenter):
    assert network_size(open_model(segmenter)[0], (640, 480), None) == (640, 480)
    for facts, fit in ((RecipeInput(300, 360, True), None), (RecipeInput(300, 3648, True), (2048, 512))):
        assert apply_recipe(TrainConfig.of({"task": "segment"}), facts).fit == fit


@given(st.integers(8, 70), st.integers(8, 70), st.integers(1, 150), st.integers(1, 150))
def test_logits_are_resized_to_the_mask_before_the_argmax(height, width, mask_height, mask_width):
    logits = torch.randn(5, height, width)
    want = F.interpolate(logits[None], (mask_height, mask_width), mode="bilinear")[0]
    got = torch.from_numpy(
        segment(likeliest, logits.permute(1, 2, 0).numpy(), (height, width), (mask_height, mask_width))
    )
    torch.testing.assert_close(want.gather(0, got[None].long())[0], want.amax(0), atol=1e-3, rtol=0)


@given(st.integers(20, 200), st.integers(20, 200), st.sampled_from([0.3, 1, 2.5]))
def test_windows_leave_no_seam_for_a_local_network(height, width, zoom):
    image, seen = torch.randn(height, width, 4), []

    def blur(x, ys, xs):
        seen.append(max(x.shape[:2]))
        return likeliest(F.avg_pool2d(x.permute(2, 0, 1), 3, 1, 1).permute(1, 2, 0).numpy(), ys, xs)

    size = round(zoom * height), round(zoom * width)
    windowed = segment(blur, image, (48, 48), size)
    assert max(seen) <= 48
    assert (windowed == segment(blur, image, (height, width), size)).mean() > 0.999


@pytest.mark.parametrize("options", [{}, {"window": 64}, {"flip": True}, {"scale": 0.5}], ids=str)
def test_the_predictor_gives_masks_at_the_photos_size(segmenter, options):
    photo, truth = scene(1, (201, 133))
    mask = shuffleformer.load(segmenter, **options)(photo)["mask"]
    assert (mask.shape, mask.dtype) == (truth.shape, np.uint8)
    assert (mask == truth).mean() > 0.9


def test_flip_averaging_makes_the_mask_mirror_with_the_photo(segmenter):
    photo = Image.fromarray(np.random.default_rng(0).integers(255, size=(64, 64, 3), dtype=np.uint8))
    one, mirrored = shuffleformer.load(segmenter, flip=True)([photo, photo.transpose(Image.Transpose.FLIP_LEFT_RIGHT)])
    assert (one["mask"] == mirrored["mask"][:, ::-1]).mean() > 0.999


def test_a_large_photo_goes_through_in_windows(segmenter, monkeypatch):
    sizes = []
    monkeypatch.setattr(PyramidSegmenter, "forward", lambda _, x: sizes.append(x.shape[2:]) or x)
    photo, truth = scene(2, (2500, 1200))
    assert (shuffleformer.load(segmenter, engine="torch")(photo)["mask"] == truth).mean() > 0.999
    assert sizes == [(1024, 1024)] * 6


def test_predict_writes_upright_masks_and_overlays_and_spares_labels(cli, segmenter, tmp_path):
    data = write_scenes(tmp_path / "data")
    exif = Image.Exif()
    exif[0x0112] = 6
    scene(0)[0].save(data / "images" / "turned.jpg", exif=exif)
    for _ in range(2):
        status, out, _ = cli("predict", segmenter, data / "images", "--out", data / "images" / "out", "--json")
        results = json.loads(out)
        assert (status, len(results), len({one["mask"] for one in results})) == (0, 9, 9)
    assert Image.open(data / "images/out/masks/turned.png").size == (48, 64)
    assert Image.open(data / "images/out/overlays/turned.jpg").width == 48
    before = contents(data)
    status, _, log = cli("predict", segmenter, data / "images/train", data / "images/val", "--out", data)
    assert (status, contents(data)) == (2, before)
    assert "will not be replaced" in log


def test_output_names_never_collide():
    paths = ["a/x.jpg", "b/x.jpg", "b/x.png", "a/y.jpg", "a/Y.png", "c/y-2.jpg", "c/z.jpg"]
    assert [output_names(paths)[path] for path in paths] == ["a/x", "b/x", "b/x-2", "y", "Y-3", "y-2", "z"]


@pytest.mark.parametrize("class_weights", [None, "balanced"])
def test_the_loss_counts_every_pixel_and_survives_an_ignored_batch(segmenter, class_weights):
    config = TrainConfig.of({"task": "segment", "class_weights": class_weights, "image_size": (64, 80)})
    task = SegmenterTraining(
        config, open_dataset(config.replacing(data=segmenter.parent / "data")), open_model(segmenter)[0]
    )
    logits = torch.zeros(1, 3, 2, 2, requires_grad=True)
    loss = task.loss(logits, torch.full((1, 2, 2), -1))
    loss.backward()
    assert (loss.item(), logits.grad.unique().tolist()) == (0, [0])
    weight = 1 if class_weights is None else task.class_weights[2].item()
    assert task.loss(logits, torch.tensor([[[2, -1], [-1, -1]]])).item() == pytest.approx(weight * np.log(3) / 4)
    images, targets = task.prepare(*(torch.from_numpy(array)[None] for array in task.read(0)))
    assert (images[..., 48:, :] == 0).all()
    assert (targets[..., 64:] == -1).all()


def test_the_loss_in_parts_equals_the_loss_on_full_resolution_logits(segmenter, monkeypatch):
    config = TrainConfig.of({"task": "segment"})
    task = SegmenterTraining(
        config, open_dataset(config.replacing(data=segmenter.parent / "data")), open_model(segmenter)[0]
    )
    logits, targets = torch.randn(5, 3, 9, 12, requires_grad=True), torch.randint(-1, 3, (5, 33, 47))
    enlarged = torch.nn.functional.interpolate(logits, (33, 47), mode="bilinear")
    want = torch.nn.functional.cross_entropy(enlarged, targets, ignore_index=-1, reduction="none").mean()
    monkeypatch.setattr("shuffleformer.tasks.segmentation.training.LOGITS_AT_ONCE", 2 * 3 * 33 * 47)
    kept = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor) or tensor, lambda tensor: tensor):
        got = task.loss(logits, targets)
    assert not any(tensor.is_floating_point() and tensor.shape[2:] == (33, 47) for tensor in kept)
    torch.testing.assert_close((got, torch.autograd.grad(got, logits)), (want, torch.autograd.grad(want, logits)))


def test_binary_masks_train_like_zero_and_one(tmp_path):
    for value in (1, 255):
        data = write_scenes(
            tmp_path / f"data{value}", lambda mask, value=value: Image.fromarray(np.uint8(value * (mask == 1)))
        )
        shuffleformer.train(data, tmp_path / str(value), **QUICK, binary_masks=value == 255)
    assert same_tensors(weights(tmp_path / "1" / "last"), weights(tmp_path / "255" / "last"))
    assert shuffleformer.evaluate(tmp_path / "255", data) == shuffleformer.evaluate(tmp_path / "1", tmp_path / "data1")
    assert shuffleformer.evaluate(tmp_path / "1", data) == shuffleformer.evaluate(tmp_path / "255", data)


def test_unsplit_pairs_are_held_out_and_a_damaged_photo_is_skipped(tmp_path):
    data = write_scenes(tmp_path / "data", counts=(("", 10),))
    (data / "images" / "0.png").write_bytes(b"")
    best = shuffleformer.train(data, tmp_path / "run", **QUICK, pyramid="wide")
    assert (best["skipped_images"], shuffleformer.evaluate(tmp_path / "run", data)["samples"]) == (1, 2)


def test_init_takes_a_classifiers_backbone_or_a_whole_segmenter(trained, segmenter, data, tmp_path):
    scenes, still = write_scenes(tmp_path / "scenes"), {"steps": 1, "lr": 1e-12, "warmup_lr": 0}
    shuffleformer.train(scenes, tmp_path / "a", init=trained, **still)
    new = weights(tmp_path / "a" / "last")
    for name, tensor in weights(trained / "best").items():
        if name.startswith("stages"):
            torch.testing.assert_close(new[name.replace("stages.", "backbone.stages_")], tensor)
    assert yaml.safe_load((tmp_path / "a" / "config.yaml").read_text())["recipe"] == "finetune"

    shuffleformer.train(scenes, tmp_path / "b", init=segmenter, num_classes=4, **still)
    old, new = weights(segmenter / "best"), weights(tmp_path / "b" / "last")
    torch.testing.assert_close(new["pyramid.laterals.0.weight"], old["pyramid.laterals.0.weight"])
    assert len(new["head.classifier.bias"]) == 4
    with pytest.raises(UserError, match="cannot start a classifier"):
        shuffleformer.train(data, tmp_path / "c", init=segmenter)


@pytest.mark.parametrize("model", ["swin_tiny_patch4_window7_224", "coatnet_nano_rw_224"])
def test_backbones_built_for_one_size_segment_any(tmp_path, model):
    settings = QUICK | {"model": model, "image_size": 64, "optimizer": "adamw"}
    shuffleformer.train(write_scenes(tmp_path / "data"), tmp_path / "run", **settings)
    assert shuffleformer.load(tmp_path / "run")(scene(0, (150, 37))[0])["mask"].shape == (37, 150)


def test_a_stopped_run_resumes_bit_for_bit(tmp_path, monkeypatch):
    data, settings = write_scenes(tmp_path / "data"), QUICK | {"epochs": 3, "photometric": True}
    shuffleformer.train(data, tmp_path / "whole", **settings)
    update = Learner.update
    with monkeypatch.context() as patch:
        patch.setattr(
            Learner, "update", lambda *a: (a[-1].number == 2 and signal.raise_signal(signal.SIGINT)) or update(*a)
        )
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", **settings)
    shuffleformer.train(out=tmp_path / "run", resume=True, workers=1)
    assert same_tensors(*(load_file(tmp_path / run / "state.safetensors") for run in ("run", "whole")))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"mixup": 0.2}, "--mixup is for --task classify"), ({"recipe": "imagenet"}, "not for the task segment")],
)
def test_a_classifiers_settings_are_refused(segmenter, tmp_path, settings, message):
    with pytest.raises(UserError, match=message):
        shuffleformer.train(segmenter.parent / "data", tmp_path / "run", **settings)


def test_each_page_of_a_stack_gets_a_result(stripe_segmenter, trained, tmp_path):
    first, *rest = (Image.fromarray(np.array(scene([5, page])[0])) for page in range(3))
    first.save(stack := tmp_path / "stack.tif", save_all=True, append_images=rest)
    rows = shuffleformer.predict(stripe_segmenter, stack, out=tmp_path / "masks")
    assert [(row["path"], row["page"]) for row in rows] == [(str(stack), page) for page in (1, 2, 3)]
    assert rows[2]["mask"].endswith("stack-page-3.png")
    assert (
        np.mean(np.array(Image.open(rows[2]["mask"])) == shuffleformer.load(stripe_segmenter)(rest[1])["mask"]) > 0.99
    )
    shuffleformer.predict(trained, stack, out=tmp_path / "classes", explain=True)
    table = (tmp_path / "classes/predictions.csv").read_text().splitlines()
    assert [line.rpartition(",")[2] for line in table] == ["page", "1", "2", "3"]


@pytest.mark.parametrize("letters", ["ab", "жд", "αβ", "שא", "éñ"])
def test_a_legends_letters_are_drawn_and_not_boxes(letters):
    black, mask = Image.new("RGB", (600, 600)), np.zeros((600, 600), int)
    assert not np.array_equal(*(draw_overlay(black, mask, [name], [(0, 0, 0)], None) for name in letters))


def test_a_prediction_lists_its_objects_with_the_mean_of_their_probabilities(segmenter):
    photo = scene(4, (64, 64))[0]
    predictor = shuffleformer.load(segmenter, precision="fp32")
    found = predictor(photo)
    best = torch.from_numpy(predictor._inference.runner.logits(np.asarray(photo)[None])[0]).softmax(2).amax(2).numpy()
    assert sum(one["area"] for one in found["objects"]) == 64 * 64
    largest = found["objects"][0]
    inside = found["mask"] == predictor.classes.index(largest["label"])
    assert largest["score"] == pytest.approx(best[inside].mean(), abs=0.003)
    assert shuffleformer.load(segmenter, precision="fp32", min_area=largest["area"])(photo)["objects"] == [largest]
    strict = shuffleformer.load(segmenter, precision="fp32", threshold={largest["label"]: largest["score"] + 1e-4})
    assert strict(photo)["objects"] == found["objects"][1:]
    with pytest.raises(UserError, match="--threshold does not change"):
        shuffleformer.evaluate(segmenter, segmenter.parent / "data", threshold=0.5)


@pytest.mark.parametrize(
    "rules",
    [{}, {"label_shift": True}, {"values": [10, 20, 30]}, {"colors": [[9, 0, 0], [0, 9, 0], [0, 0, 9]]}],
    ids=str,
)
def test_written_masks_show_colours_and_are_read_back(segmenter, tmp_path, rules):
    model = shutil.copytree(segmenter / "best", tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    config["shuffleformer"]["masks"] |= rules
    (model / "config.json").write_text(json.dumps(config))
    images = shutil.copytree(segmenter.parent / "data/images/train", tmp_path / "data/images")
    row = shuffleformer.predict(model, images, out=tmp_path / "out", precision="fp32")[0]
    mask = Image.open(row["mask"])
    assert (np.unique(mask).tolist(), len(mask.convert("RGB").getcolors())) == ([0, 1, 2], 3)
    shutil.copytree(tmp_path / "out/masks", tmp_path / "data/masks")
    assert shuffleformer.evaluate(model, tmp_path / "data", precision="fp32")["miou"] == 100
    found = open_dataset(TrainConfig.of({"data": tmp_path / "data"}))
    name = found.train.images.name(0)
    assert np.array_equal(
        found.train.targets.mask(0, found.masks), Image.open(tmp_path / "out/masks" / Path(name).name)
    )


def test_predicted_objects_go_round_through_coco(segmenter, tmp_path):
    data = shutil.copytree(segmenter.parent / "data/images/train", tmp_path / "data")
    rows = shuffleformer.predict(segmenter, data, out=tmp_path / "out", coco=True)
    assert len((tmp_path / "out/objects.csv").read_text().splitlines()) == 1 + sum(len(r["objects"]) for r in rows)
    shutil.copy(tmp_path / "out/annotations.json", data)
    assert shuffleformer.evaluate(segmenter, data)["miou"] == 100


def test_the_bias_gives_each_class_its_labelled_area_and_enlarges_none():
    ramp = np.linspace(-5, 5, 1001, dtype=np.float32)
    logits = np.stack([0 * ramp, ramp - 2, -ramp - 4, 0 * ramp - 9])
    truth = np.where(ramp > 3.5, 1, np.where(ramp < -3, 2, 0))
    assert matching_bias(logits, truth, np.array([1, 9, 9, 9])) == pytest.approx([0, -1.5, 0, 0], abs=0.02)
    assert matching_bias(logits, truth, np.ones(4)) == pytest.approx([0, -1, 0, 0], abs=0.02)


def blurred_cells(seed):
    random, mask = np.random.default_rng(seed), np.zeros((64, 64), np.uint8)
    for corner in ((0, 0), (32, 0), (32, 32)):
        y, x = corner + random.uniform(10, 22, 2)
        mask[np.hypot(*(np.indices(mask.shape) - [[[y]], [[x]]])) < random.uniform(5, 8)] = 1
    blurred = np.asarray(Image.fromarray(255 * mask).filter(ImageFilter.GaussianBlur(1.5)))
    return as_photo(210 - blurred[..., None] * [0.3, 0.4, 0.1] + random.normal(0, 12, (64, 64, 3))), mask


def test_cells_come_out_as_many_and_as_large_as_they_are(tmp_path):
    data = write_scenes(tmp_path / "data", counts=(("train", 8), ("val", 32)), draw=blurred_cells)
    shuffleformer.train(data, tmp_path / "run", **QUICK | {"epochs": 30, "eval_every": 60})
    rows = shuffleformer.load(tmp_path / "run")(sorted(data.glob("images/val/*")))
    assert [[one["label"] for one in row["objects"]] for row in rows] == [["1"] * 3] * 32
    labelled = sum(np.count_nonzero(Image.open(path)) for path in data.glob("masks/val/*"))
    assert sum(one["area"] for row in rows for one in row["objects"]) == pytest.approx(labelled, rel=0.02)

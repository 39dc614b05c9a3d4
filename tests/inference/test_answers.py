"""What a predictor says beyond a label: embeddings, explanations and doubt."""

import csv
import io
import json
import pickle
import shutil
from itertools import product

import numpy as np
import pytest
import timm
import torch
from helpers import COLOURS, QUICK, SMALL, contents, lively, noisy, weights, write_splits
from PIL import Image

import shuffleformer
from shuffleformer import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training import calibrating


def untrained(folder, architecture=SMALL, classes="abcdefg", **arguments):
    view = Preprocessing(input_size=(3, 96, 96))
    spec = ModelSpec(architecture=architecture, arguments=arguments, classes=[*classes], preprocessing=view)
    write_model(folder, spec, network := lively(spec.build()).eval())
    return network


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calibrated")
    settings = QUICK | {"epochs": 8, "eval_every": 12, "lr": 5e-3, "pooling": "avgmax"}
    shuffleformer.train(write_splits(folder / "data", val=10), folder / "run", **settings)
    shuffleformer.export(folder / "run", folder / "model.onnx")
    return folder


def test_an_upload_gives_what_its_file_does(trained, tmp_path):
    (photo := noisy(COLOURS["red"], 0)).save(path := tmp_path / "a.png")
    predictor = shuffleformer.load(trained)
    want = predictor(path) | {"path": None}
    with path.open("rb") as file:
        for source in (path.read_bytes(), bytearray(path.read_bytes()), file, np.asarray(photo)):
            assert predictor(source) == want
    assert predictor(np.stack([photo, photo])) == predictor([io.BytesIO(path.read_bytes()), photo]) == [want, want]
    for damaged in (path.read_bytes()[:200], b"", io.BytesIO(b"text"), np.zeros(7), None, [3]):
        for call in (predictor, predictor.embed, predictor.explain):
            with pytest.raises(UserError, match=r"^.{,200}$"):
                call(damaged)


@pytest.mark.parametrize(
    ("architecture", "engine", "pooling"),
    [*product([SMALL], ["native", "torch"], ["avg", "avgmax"]), ("test_resnet", "torch", "avg")],
)
@pytest.mark.parametrize("flip", [False, True])
@torch.no_grad()
def test_a_maps_mean_is_its_logit_less_the_bias(tmp_path, architecture, engine, pooling, flip):
    network, photo = untrained(tmp_path / "m", architecture, global_pool=pooling), noisy((90, 120, 40), 0, (200, 120))
    predictor = shuffleformer.load(
        tmp_path / "m", engine=engine, flip=flip, precision="fp32" if engine == "torch" else "auto"
    )
    image = timm.data.create_transform(96, interpolation="bicubic")(photo)[None]
    logits = ((network(image) + network(image.flip(3) if flip else image)) / 2)[0]
    for index, label in enumerate(predictor.classes):
        found = predictor.explain(photo, label)
        assert found["map"].shape == (3, 3)
        assert found["map"].mean() + network.get_classifier().bias[index].item() == pytest.approx(
            found["logit"], abs=1e-3
        )
        assert found["logit"] == pytest.approx(logits[index].item(), abs=5e-3)
    assert predictor.explain(photo)["label"] == predictor(photo)["top"][0]["label"]
    assert found["overlay"].size == photo.size


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(300, 100), (90, 200)])
def test_the_box_is_what_the_model_sees(mode, size):
    view = Preprocessing(input_size=(3, 32, 48), crop_mode=mode, mean=(0, 0, 0))
    x, y = np.meshgrid(*((np.arange(side) + 0.5) / side * 255 for side in size))
    seen = view.resize_and_crop(Image.fromarray(np.dstack([x, y, x]).round().astype(np.uint8)))
    left, top, right, bottom = view.seen_box(size)
    for row, column in ((13, 21), (18, 26)):
        place = left + (column + 0.5) / 48 * (right - left), top + (row + 0.5) / 32 * (bottom - top)
        assert seen[row, column, :2] == pytest.approx(255 * np.divide(place, size), abs=1.5)


def test_the_heat_lies_on_the_class(calibrated):
    photo = noisy(COLOURS["green"], 0, (300, 200))
    photo.paste(noisy(COLOURS["red"], 0, (150, 200)), (150, 0))
    wide = shutil.copytree(calibrated / "run/best", calibrated / "wide")
    config = json.loads((wide / "config.json").read_text())
    config["pretrained_cfg"]["input_size"] = [3, 128, 128]
    (wide / "config.json").write_text(json.dumps(config))
    red, green = (shuffleformer.load(wide).explain(photo, label) for label in ("red", "green"))
    assert red["map"][:, 2:].mean() > red["map"][:, :2].mean()
    assert green["map"][:, :2].mean() > green["map"][:, 2:].mean()
    unseen = np.asarray(red["overlay"])[:, : int(red["box"][0]) - 1]
    assert unseen.size
    assert (unseen == unseen[..., :1]).all()


def test_a_head_that_is_no_mean_is_refused(tmp_path):
    untrained(tmp_path / "m", "test_vit", img_size=96)
    with pytest.raises(UserError, match="cannot be explained"):
        shuffleformer.load(tmp_path / "m").explain(noisy((9, 9, 9), 0))


@torch.no_grad()
def test_a_backbone_embeds(cli, data, tmp_path):
    network, out = untrained(tmp_path / "m", classes=""), tmp_path / "out/e.npz"
    (data / "val/red/broken.png").write_text("no")
    assert cli("embed", tmp_path / "m", data / "val", "--out", out)[0] == 1
    stored = np.load(out)
    transform = timm.data.create_transform(96, interpolation="bicubic")
    want = network(torch.stack([transform(Image.open(path)) for path in stored["paths"]]))
    assert stored["embeddings"] == pytest.approx(want.numpy(), abs=5e-3)
    predictor = shuffleformer.load(tmp_path / "m")
    assert np.array_equal(predictor.embed(stored["paths"]), stored["embeddings"])
    assert predictor.embed(stored["paths"][0]).shape == (32,)
    with pytest.raises(UserError, match="backbone without classes"):
        predictor(stored["paths"][0])


def test_top_and_explain_on_the_command_line(cli, data, tmp_path):
    untrained(tmp_path / "m")
    command = ["predict", tmp_path / "m", data / "val", "--out", data / "val/out", "--explain", "--json"]
    for count, given in ((7, 99), (2, 2)):  # the second call must not take the first's pictures for photos
        rows = json.loads(cli(*command, "--top", given)[1])
        assert [len(row["top"]) for row in rows] == [count] * 9
    assert {Image.open(row["explanation"]).size for row in rows} == {(40, 36)}
    assert len({row["explanation"] for row in rows}) == 9
    table = list(csv.DictReader((data / "val/out/predictions.csv").read_text().splitlines()))
    assert [line["label_2"] for line in table] == [row["top"][1]["label"] for row in rows]
    assert cli(*command, "--top", 0)[0] == 2


def test_the_calibration_travels_with_the_model(calibrated):
    stranger, own = noisy((250, 250, 20), 0), sorted((calibrated / "data/train").rglob("*.png"))
    folder, file = (
        shuffleformer.load(calibrated / "run", precision="fp32"),
        pickle.loads(pickle.dumps(shuffleformer.load(calibrated / "model.onnx"))),
    )
    raw = timm.create_model(f"local-dir:{calibrated / 'run/best'}", pretrained=True).get_classifier()
    for predictor in (folder, file):
        assert predictor(stranger)["reason"] == "unfamiliar"
        assert np.mean([row["unsure"] for row in predictor(own)]) < 0.25
        logits = raw(torch.from_numpy(predictor.embed(own[0])))
        assert predictor(own[0])["top"][0]["score"] > logits.softmax(0).max().item() + 0.01
    assert file(own[0])["top"][0]["score"] == pytest.approx(folder(own[0])["top"][0]["score"], abs=1e-4)
    assert file.explain(own[0])["map"] == pytest.approx(folder.explain(own[0])["map"], abs=1e-4)
    assert shuffleformer.evaluate(calibrated / "run", calibrated / "data")["calibration_error"] < 100 * (
        1 - logits.softmax(0).max().item()
    )


def test_an_onnx_file_that_pools_peaks_can_audit(calibrated):
    assert shuffleformer.audit(calibrated / "data", model=calibrated / "model.onnx")["suspects"] == []


def test_pytorchs_optimised_form_is_unsure_of_the_same(calibrated):
    photos = [noisy(colour, 0) for colour in (*COLOURS.values(), (250, 250, 20))]
    fast, plain = (shuffleformer.load(calibrated / "run", engine="torch", precision="fp32", flip=True) for _ in "ab")
    for got, want in zip(fast(photos), plain.explain(photos), strict=True):
        assert (got["unsure"], got["top"][0]) == (want["unsure"], pytest.approx(want["top"][0], abs=1e-4))


def test_a_run_that_died_while_calibrating_ends_the_same(calibrated, tmp_path, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    settings = QUICK | {"epochs": 8, "eval_every": 12, "lr": 5e-3, "pooling": "avgmax"}
    with monkeypatch.context() as patch:
        patch.setattr(calibrating, "add_calibration", die)
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(calibrated / "data", tmp_path / "run", **settings)
    assert weights(tmp_path / "run/best").keys() == weights(calibrated / "run/best").keys()
    shuffleformer.train(calibrated / "data", tmp_path / "run", resume=True, **settings)
    for name in ("best", "last"):
        ours, theirs = (contents(folder / "run" / name) for folder in (tmp_path, calibrated))
        assert sorted(ours.values()) == sorted(theirs.values())

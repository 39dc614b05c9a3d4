import shutil
import signal

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import COLOURS, QUICK, SMALL, history, same_tensors, weights, write_classes, write_scenes, write_splits

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.hardware import Hardware
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.tensors import normalize
from shuffleformer.store.spec import ModelSpec
from shuffleformer.teachers.adapter import AdaptedTeacher
from shuffleformer.teachers.timm_model import TimmTeacher, last_map
from shuffleformer.training.plan import choose_teacher_size
from shuffleformer.training.step.learner import Learner


def spec(classes, architecture=SMALL, task="classify", **preprocessing):
    return ModelSpec(
        task=task, architecture=architecture, classes=list(classes), preprocessing=Preprocessing(**preprocessing)
    )


def teacher_for(student, teacher, **settings):
    network = teacher.build()
    config = TrainConfig.of({"image_size": 32, "teacher": "some"} | settings)
    opened = TimmTeacher.of(teacher, network)
    config = config.replacing(teacher_size=choose_teacher_size(config, opened))
    return AdaptedTeacher(opened, student, config, Hardware.choose("cpu", "fp32")), network


def test_the_teacher_sees_the_same_crop_in_its_own_size_and_normalisation():
    student, theirs = spec("ca"), spec("abc", input_size=(3, 48, 48), mean=(0.5, 0.4, 0.3), std=(0.1, 0.5, 1))
    teacher, network = teacher_for(student, theirs)
    pixels = torch.randint(256, (2, 3, 32, 32), dtype=torch.uint8)
    enlarged = F.interpolate(pixels.float(), 48, mode="bicubic", antialias=True)
    _, logits = teacher(normalize(pixels, student.preprocessing))
    torch.testing.assert_close(logits, network(normalize(enlarged, theirs.preprocessing))[:, [2, 0]], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("ours", "theirs", "known"), [("ab", "abc", True), ("ad", "abc", False), ("01", "012", False), ("01", "01", True)]
)
def test_logits_count_only_where_the_teacher_knows_every_class(ours, theirs, known):
    assert teacher_for(spec(ours), spec(theirs))[0].knows_classes == known


@pytest.mark.parametrize(
    ("architecture", "student", "size"),
    [("resnet18", (64, 96), (128, 192)), ("resnet18", 160, (224, 224)), ("vit_tiny_patch16_224", 64, (224, 224))],
)
def test_the_teachers_size(architecture, student, size):
    assert (
        choose_teacher_size(TrainConfig.of({"image_size": student}), TimmTeacher.of(spec("ab", architecture), None))
        == size
    )


@pytest.mark.parametrize(("name", "grid"), [("test_vit", (4, 8)), ("swin_tiny_patch4_window7_224", (2, 4))])
def test_tokens_and_channels_last_features_become_timms_own_map(name, grid):
    model = timm.create_model(name, img_size=(64, 128), **({"depths": (1, 1, 1, 1)} if "swin" in name else {})).eval()
    x = torch.randn(1, 3, 64, 128)
    (want,) = model.forward_intermediates(x, 1, norm=True, intermediates_only=True)
    assert want.shape[2:] == grid
    torch.testing.assert_close(last_map(model, model.forward_features(x), (64, 128)), want)


def test_a_teacher_teaches_classes_from_unlabelled_images_and_leaves_nothing_behind(trained, tmp_path, capsys):
    # Every labelled image is the same grey, so only the teacher can tell the student what red is.
    data = write_splits(tmp_path / "data", 1, colours=dict.fromkeys(COLOURS, (120, 120, 120)))
    write_classes(data / "val", 3, seed=5)
    write_classes(data / "extra", 8, seed=6)
    teacher = shutil.copytree(trained / "last", tmp_path / "teacher")
    settings = QUICK | {"epochs": 12, "lr": 5e-3, "seed": 1, "teacher": teacher, "unlabelled": data}
    shuffleformer.train(data, tmp_path / "run", **settings)
    log = capsys.readouterr().err
    assert "features and logits" in log
    assert "24 unlabelled" in log
    shutil.rmtree(teacher)
    assert shuffleformer.evaluate(tmp_path / "run/last", data)["top1"] == 100
    assert weights(tmp_path / "run/last").keys() == weights(trained / "last").keys()
    assert "teacher" not in (tmp_path / "run/last/config.json").read_text()


def test_unlabelled_images_alone_give_a_backbone_for_both_tasks(trained, data, tmp_path):
    backbone = tmp_path / "backbone"
    shuffleformer.train(
        write_classes(tmp_path / "flat", 12) / "red", backbone, **QUICK | {"epochs": 8}, teacher=trained
    )
    assert history(backbone)[-1]["similarity"] > history(backbone)[0]["similarity"] + 30
    with pytest.raises(UserError, match="--init"):
        shuffleformer.load(backbone)(data / "val/red/0.png")
    for name, labelled, prefix in (
        ("a", data, "stages.1"),
        ("b", write_scenes(tmp_path / "scenes"), "backbone.stages_1"),
    ):
        shuffleformer.train(labelled, tmp_path / name, init=backbone, steps=1, lr=1e-12, warmup_lr=0)
        kept = weights(tmp_path / name / "last")[f"{prefix}.embed.weight"]
        torch.testing.assert_close(kept, weights(backbone / "best")["stages.1.embed.weight"])


def test_a_segmenter_learns_from_a_classifier_and_from_a_segmenter(trained, tmp_path, capsys):
    scenes, settings = (
        write_scenes(tmp_path / "scenes"),
        QUICK | {"epochs": 4, "unlabelled": trained.parent / "data/val"},
    )
    for name, teacher, matched in (
        ("a", trained, "its features\n"),
        ("b", tmp_path / "a", "its features and logits\n"),
    ):
        shuffleformer.train(scenes, tmp_path / name, **settings, teacher=teacher, eval_every=4)
        assert matched in capsys.readouterr().err
        assert history(tmp_path / name)[-1]["train_loss"] < history(tmp_path / name)[0]["train_loss"]


def test_it_resumes_bit_for_bit_and_only_with_the_same_teacher(trained, data, tmp_path, monkeypatch):
    settings = QUICK | {"epochs": 2, "teacher": trained / "last", "teacher_size": 40, "ema": 0.9, "cutmix": 1}
    shuffleformer.train(data, tmp_path / "whole", **settings)
    update = Learner.update
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "update", lambda *a: signal.raise_signal(signal.SIGINT) or update(*a))
        with pytest.raises(KeyboardInterrupt):
            shuffleformer.train(data, tmp_path / "run", **settings)
    with pytest.raises(UserError, match="does not have the weights"):
        shuffleformer.train(out=tmp_path / "run", resume=True, teacher=tmp_path / "whole")
    shuffleformer.train(data, tmp_path / "run", **settings, resume=True)
    assert same_tensors(weights(tmp_path / "run/last"), weights(tmp_path / "whole/last"))


def test_unlabelled_images_need_a_teacher(data, tmp_path):
    with pytest.raises(UserError, match="--unlabelled needs --distil, or a --teacher"):
        shuffleformer.train(data, tmp_path / "run", **QUICK, unlabelled=data)

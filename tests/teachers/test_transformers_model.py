import numpy as np
import pytest
import torch
import transformers
from helpers import COLOURS, QUICK, SMALL, picture, write_classes, write_splits

import shuffleformer
from shuffleformer import UserError
from shuffleformer.config.settings import TrainConfig
from shuffleformer.hardware import Hardware
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.tensors import normalize
from shuffleformer.store.spec import ModelSpec
from shuffleformer.teachers.adapter import AdaptedTeacher
from shuffleformer.teachers.factory import open_teacher

TOKENS = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
EFFICIENT = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128}
MODELS = {
    "vit": lambda: transformers.ViTForImageClassification(
        transformers.ViTConfig(**TOKENS, intermediate_size=16, id2label=dict(enumerate(COLOURS)))
    ),
    "dinov2": lambda: transformers.Dinov2Model(transformers.Dinov2Config(**TOKENS)),
    "swin": lambda: transformers.SwinForImageClassification(
        transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1, 1], num_heads=[1, 2], window_size=2)
    ),
}


def saved(name, folder):
    (model := MODELS[name]().eval()).save_pretrained(folder)
    view = {"size": {"height": 32, "width": 32}, "image_mean": [0.4] * 3, "image_std": [0.3] * 3}
    transformers.ViTImageProcessor(**view).save_pretrained(folder)
    return model


@pytest.mark.parametrize(("name", "size"), [("vit", (24, 40)), ("dinov2", (24, 40)), ("swin", (32, 32))])
def test_the_map_is_the_models_own_tokens_in_their_places(tmp_path, name, size):
    model, teacher, x = saved(name, tmp_path), open_teacher(tmp_path), torch.randn(2, 3, *size)
    assert (teacher.size, teacher.takes_any_size, tuple(teacher.mean)) == ((32, 32), name != "swin", (0.4,) * 3)
    options = {"interpolate_pos_encoding": True} if name == "vit" else {}
    features, logits = teacher(x, bool(teacher.classes))
    assert features.shape == (2, 16, size[0] // 8, size[1] // 8)
    tokens = model.base_model(x, **options).last_hidden_state[:, name != "swin" :]
    torch.testing.assert_close(features[:, :, 1, 2], tokens[:, size[1] // 8 + 2])
    torch.testing.assert_close(logits, None if name == "dinov2" else model(x, **options).logits)


def test_a_teacher_without_classes_teaches_them_on_unlabelled_images(tmp_path, capsys):
    saved("dinov2", tmp_path / "teacher")
    # The labels weigh nothing for green and blue, so only the teacher's head can tell those apart.
    data, extra = write_splits(tmp_path / "data", 5), write_classes(tmp_path / "extra", 8, seed=6)
    settings = QUICK | {"epochs": 10, "lr": 5e-3, "class_weights": "green=0,blue=0", "feature_weight": 0}
    best = shuffleformer.train(
        data, tmp_path / "run", **settings, teacher=tmp_path / "teacher", unlabelled=extra, logit_weight=20
    )
    assert "The teacher's head is fitted" in capsys.readouterr().err
    assert best["top1"] == 100


def test_a_text_model_is_refused(tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(UserError, match="a bert, not a vision model"):
        open_teacher(tmp_path)


@pytest.mark.parametrize(
    ("kind", "shape", "options"),
    [
        ("MobileViT", {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7}, {"size": 32, "crop_size": 32}),
        ("EfficientNet", EFFICIENT, {"size": {"height": 32, "width": 32}, "image_std": [0.47, 0.46, 0.45]}),
        ("EfficientNet", EFFICIENT, {"size": {"height": 32, "width": 32}, "rescale_offset": True}),
    ],
)
def test_the_teacher_gets_its_own_processors_pixels(tmp_path, kind, shape, options):
    getattr(transformers, f"{kind}Model")(getattr(transformers, f"{kind}Config")(**shape)).save_pretrained(tmp_path)
    (processor := getattr(transformers, f"{kind}ImageProcessor")(**options)).save_pretrained(tmp_path)
    teacher, image, seen = open_teacher(tmp_path), picture(0, (32, 32)), []
    teacher.network.register_forward_pre_hook(lambda _, __, given: seen.append(given["pixel_values"]), with_kwargs=True)
    student = ModelSpec(architecture=SMALL, classes=[], preprocessing=Preprocessing())
    adapted = AdaptedTeacher(teacher, student, TrainConfig(image_size=32), Hardware.choose("cpu", "fp32"))
    adapted(normalize(torch.from_numpy(np.array(image)).permute(2, 0, 1)[None], student.preprocessing))
    assert teacher.size == (32, 32)
    torch.testing.assert_close(seen[0], processor(image, return_tensors="pt")["pixel_values"], atol=1e-4, rtol=1e-4)


def test_a_processor_that_does_more_than_scale_is_refused(tmp_path, monkeypatch):
    saved("dinov2", tmp_path)
    own = transformers.ViTImageProcessor.preprocess
    squared = lambda *given, **named: {"pixel_values": own(*given, **named)["pixel_values"] ** 2}  # noqa: E731
    monkeypatch.setattr(transformers.ViTImageProcessor, "preprocess", squared)
    with pytest.raises(UserError, match="preprocesses images by more than scaling"):
        open_teacher(tmp_path)

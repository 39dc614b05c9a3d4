import errno
import json
import os
import shutil

import pytest
import timm
import torch
from helpers import QUICK, contents, noisy, weights
from safetensors.torch import save_file
from timm.data import create_transform, resolve_model_data_config

import shuffleformer
from shuffleformer import UserError
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.trained import open_model


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained / "best", tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "settings",
    [
        {"mixer": "dwconv", "kernel_size": 7, "norm": "batch", "residual": "b2t", "ls_init_value": 0.1},
        {"crop": False, "image_size": (32, 48)},
        {"model": "test_resnet"},
        {"model": "test_vit", "image_size": 48},
    ],
    ids=str,
)
def test_timm_loads_a_model_folder_and_predicts_the_same(data, tmp_path, settings):
    shuffleformer.train(data, tmp_path / "run", **QUICK | settings)
    model = timm.create_model(f"local-dir:{tmp_path}/run/best", pretrained=True).eval()
    photo = noisy((90, 10, 200), 0, (70, 50))
    scores = model(create_transform(**resolve_model_data_config(model))(photo)[None]).softmax(1)[0].tolist()
    ours = {
        guess["label"]: guess["score"] for guess in shuffleformer.load(tmp_path / "run", precision="fp32")(photo)["top"]
    }
    assert ours == pytest.approx(dict(zip(model.pretrained_cfg["label_names"], scores, strict=True)), abs=1e-5)


def test_timm_adapts_a_model_folder_to_features_and_one_channel(folder):
    features = timm.create_model(f"local-dir:{folder}", pretrained=True, features_only=True, in_chans=1)
    torch.testing.assert_close(features.stages_0.embed.weight, weights(folder)["stages.0.embed.weight"].sum(1, True))


def test_a_folder_that_timm_wrote_opens(tmp_path):
    timm.models._hub.save_for_hf(timm.create_model("test_resnet", num_classes=4), tmp_path, safe_serialization=True)
    assert shuffleformer.load(tmp_path).classes == ["0", "1", "2", "3"]


def test_pickled_weights_are_never_read(folder, monkeypatch):
    torch.save(weights(folder), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    monkeypatch.delattr(torch, "load")
    with pytest.raises(UserError, match="never read"):
        shuffleformer.load(folder)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_args": {"checkpoint_path": "x.pth"}}, "not allowed"),
        ({"model_args": {"pretrained": True, "pretrained_cfg_overlay": {"file": "x.pth"}}}, "not allowed"),
        ({"model_args": {"colour": 1}}, "cannot be built"),
        ({"model_args": {"kernel_size": 7}}, "wrongly shaped"),
        ({"architecture": "local-dir:elsewhere"}, "not a model"),
        ({"label_names": ["one"]}, "label_names"),
        ({"pretrained_cfg": {"input_size": [3, 10**6, 10**6]}}, "input_size"),
        ({"pretrained_cfg": 3}, "timm's format"),
        ({"shuffleformer": {"format_version": 99}}, "version 99.*Upgrade"),
    ],
)
def test_a_strangers_config_is_checked(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(UserError, match=message):
        shuffleformer.load(folder)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_cut_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:200])
    with pytest.raises(UserError, match=name):
        shuffleformer.load(folder)


def test_init_refuses_a_missing_backbone_tensor(folder, data, tmp_path):
    save_file({k: v for k, v in weights(folder).items() if k != "stages.1.embed.bias"}, tmp_path / "cut")
    (tmp_path / "cut").replace(folder / "model.safetensors")
    with pytest.raises(UserError, match=r"lacks tensors stages\.1\.embed\.bias"):
        shuffleformer.train(data, tmp_path / "run", **QUICK, init=folder)


@pytest.mark.parametrize("failing_write", [0, 1])
@pytest.mark.parametrize("name", ["model", "new"])
def test_a_full_disk_leaves_what_was_there(folder, monkeypatch, failing_write, name):
    spec, network = open_model(folder)
    torch.nn.init.zeros_(network.norm.weight)
    before, writes = contents(folder.parent), iter(range(2))

    def fsync(_):
        if next(writes) == failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="No space"):
        write_model(folder.parent / name, spec, network)
    assert contents(folder.parent) == before
    assert os.listdir(folder.parent) == ["model"]

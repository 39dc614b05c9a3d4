import shutil
from dataclasses import replace

import numpy as np
import pack_weights
import pytest
import torch
from donors import write_donor
from helpers import same_tensors
from safetensors.torch import load, load_file

from shuffleformer import UserError
from shuffleformer.config.weights import CONVNEXT
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.packing import pretrained
from shuffleformer.packing.packed import unpack
from shuffleformer.store.model_folder import write_model
from shuffleformer.store.spec import ModelSpec


def noise(*shape):
    return torch.randn(shape).numpy()


def round_trip(state, donor):
    sources = pack_weights.find_sources(state, donor)
    packed = pack_weights.pack(state, donor, sources, 0.1)
    return packed, unpack(packed, {name: source for name, (source, _) in sources.items()}, donor)


def test_no_number_is_off_by_more_than_half_a_step():
    state = {"embed": noise(64, 64, 3, 3), "zeros": np.zeros((256, 256), np.float32), "bias": noise(4)}
    state["embed"][0, 0, 0, 0] = 1000  # beyond int8 in the usual steps
    back = round_trip(state, {})[1]
    assert all(np.array_equal(back[name], state[name]) for name in ("bias", "zeros"))
    error = np.abs(back["embed"] - state["embed"])
    assert error[1:].max() < 0.03
    assert error[0].max() <= 1000 / 254


def test_the_file_holds_only_what_differs_from_the_donor():
    donor = {f"{block}.mlp.fc1.weight": noise(512, 128) for block in "ab"}
    donor |= {f"{block}.mlp.fc2.weight": noise(128, 512) for block in "ab"}
    state = {
        "ours.mlp.fc1.weight": donor["b.mlp.fc1.weight"] @ noise(128, 128) / 128**0.5,
        "ours.mlp.fc2.weight": donor["a.mlp.fc2.weight"][::-1] * np.linspace(1, -2, 128, dtype=np.float32)[:, None],
    }
    state = {name: matrix * (1 + 0.1 * noise(*matrix.shape)) for name, matrix in state.items()}
    packed, back = round_trip(state, donor)
    for name, matrix in state.items():
        assert (np.abs(back[name] - matrix) <= 0.0501 * np.sqrt(np.square(matrix).mean(1, keepdims=True))).all()
        assert 8 * len(packed[f"{name}:codes"]) < 2.6 * matrix.size  # bits; without the donor it would take 5.4


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that stands for the Hub's copy of the donor, and how to load a model that is packed against it."""
    folder = write_donor(tmp_path / "hub")
    donor = replace(CONVNEXT, repository="owner/donor", sha256=pretrained.file_digest(folder / "model.safetensors"))
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda _, name, **__: str((folder / name).resolve(strict=True))
    )
    monkeypatch.setattr(pack_weights, "WHOLE_BELOW", 1000)
    monkeypatch.setattr(pack_weights, "CONVNEXT", donor)
    shape = {"depths": [1, 1, 2, 1], "dims": [8, 16, 32, 64]}
    spec = ModelSpec(
        architecture="shuffleformer_tiny", arguments=shape, classes=[*"abcde"], preprocessing=Preprocessing()
    )
    write_model(tmp_path / "model", spec, spec.build())
    monkeypatch.setenv("SHUFFLEFORMER_CACHE", str(tmp_path / "maintainers"))
    pack_weights.write_packed(str(tmp_path / "model"), tmp_path / "packed")
    monkeypatch.setenv("SHUFFLEFORMER_CACHE", str(tmp_path / "cache"))
    return folder, donor


def unpacked(hub, folder):
    return load(pretrained.weights_file(folder / "packed", hub[1], (1, 1, 2, 1)).read_bytes())


def test_the_sum_is_the_model_and_needs_the_hub_once(hub, tmp_path):
    state = unpacked(hub, tmp_path)
    torch.testing.assert_close(state, load_file(tmp_path / "model/model.safetensors"), atol=0.003, rtol=0)
    shutil.rmtree(hub[0])
    assert same_tensors(unpacked(hub, tmp_path), state)
    assert pretrained.file_digest(pretrained.donor_file(hub[1])) == hub[1].sha256


@pytest.mark.parametrize("damage", [lambda whole: whole[:-9], lambda whole: whole[:-900] + bytes(900)])
def test_a_cache_that_is_damaged_or_cannot_be_written_does_no_harm(hub, tmp_path, monkeypatch, damage):
    state = unpacked(hub, tmp_path)
    files = {path: path.read_bytes() for path in tmp_path.glob("cache/weights/*.safetensors")}
    assert len(files) == 2
    for path, content in files.items():
        path.write_bytes(damage(content))
    assert same_tensors(unpacked(hub, tmp_path), state)
    assert all(path.read_bytes() == content for path, content in files.items())
    monkeypatch.setenv("SHUFFLEFORMER_CACHE", str(path))
    assert same_tensors(unpacked(hub, tmp_path), state)


def test_another_donor_and_a_missing_hub_are_named(hub, tmp_path):
    write_donor(hub[0], seed=1)
    with pytest.raises(pretrained.DonorUnavailable, match="SHA-256 differs"):
        unpacked(hub, tmp_path)
    shutil.rmtree(hub[0])
    with pytest.raises(
        UserError, match=r"owner/donor, which cannot be downloaded from the Hugging Face Hub: .*No such"
    ):
        unpacked(hub, tmp_path)


def test_steps_grow_until_the_file_fits(hub, tmp_path):
    model, limit = str(tmp_path / "model"), (tmp_path / "packed").stat().st_size - 5000
    pack_weights.write_packed(model, tmp_path / "smaller", max_bytes=limit)
    assert (tmp_path / "smaller").stat().st_size <= limit
    with pytest.raises(UserError, match="does not fit"):
        pack_weights.write_packed(model, tmp_path / "none", max_bytes=100)

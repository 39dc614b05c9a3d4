"""The layers of a training step on the engine, held to PyTorch's in float64."""

import copy

import pytest
import timm
import torch
from helpers import QUICK, SMALL, history, same_tensors, weights
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import LayerNorm2d, Mlp
from torch import nn

import shuffleformer
from shuffleformer import UserError
from shuffleformer.engines import training
from shuffleformer.engines.native import network as native
from shuffleformer.engines.training_layers import plain_type
from shuffleformer.hardware import Hardware
from shuffleformer.models.mixers import ShuffleMixing, use_literal_form
from shuffleformer.ranks import ALONE

INT16 = Hardware(torch.device("cpu"), "int16")
SETS = [name for name in native.instruction_sets() if name != "amx"]
# Each with an input's shape. Over 512 tokens, or as deep a product, are taken in parts.
LAYERS = {
    "ffn": (lambda: Mlp(48, 80), (37, 48)),
    "ffn of one token": (lambda: Mlp(16, 64), (1, 16)),
    "deep ffn": (lambda: Mlp(32, 1104), (530, 32)),
    "long ffn": (lambda: Mlp(96, 384), (1100, 96)),
    "embedding": (lambda: nn.Conv2d(80, 32, 3, 2, 1), (3, 80, 27, 26)),
    "pointwise": (lambda: nn.Conv2d(48, 16, 1, bias=False), (1, 48, 3, 2)),
    "mixer": (lambda: ShuffleMixing(48), (3, 48, 7, 21)),
    "norm": (lambda: LayerNorm2d(48, eps=1e-5).apply(lambda norm: nn.init.normal_(norm.weight)), (3, 48, 7, 9)),
}
EACH_LAYER = pytest.mark.parametrize(("make", "shape"), LAYERS.values(), ids=LAYERS)


def on_engine(layer):
    layer = training.place_for_training(copy.deepcopy(layer), INT16)
    assert any(type(module) is not plain_type(module) for module in layer.modules())
    return layer


def results(layer, x):
    """The output, the input's gradient and the weights'. Drop path and the output's gradient are always the same."""
    torch.manual_seed(1)
    y = layer(x := x.clone().requires_grad_())
    gradient = 1e-6 * torch.randn(y.shape, generator=torch.Generator().manual_seed(2)).to(y.dtype)
    return y, *torch.autograd.grad(y, [x, *(p for p in layer.parameters() if p.requires_grad)], gradient)


def assert_follows_pytorch(layer, x, tolerance=2e-3):
    exact = results(use_literal_form(copy.deepcopy(layer).double()), x.double())
    for ours, wanted in zip(results(on_engine(layer), x), exact, strict=True):
        assert (ours - wanted).norm() <= tolerance * wanted.norm()


@pytest.mark.parametrize("instruction_set", SETS)
@EACH_LAYER
def test_values_and_gradients_are_pytorchs(monkeypatch, instruction_set, make, shape):
    monkeypatch.setattr(native, "set_for_training", lambda: instruction_set)
    assert_follows_pytorch(make(), 3 * torch.randn(shape) + 1)


@settings(max_examples=20)
@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 19), st.sampled_from([3, 5]), st.integers(1, 4))
def test_any_map_size(images, height, width, size, stride):
    x = torch.randn(images, 16, height, width)
    assert_follows_pytorch(ShuffleMixing(16, size), x, 1e-5)
    assert_follows_pytorch(LayerNorm2d(16, eps=1e-5), x, 1e-5)
    assert_follows_pytorch(nn.Conv2d(16, 16, size, stride, size // 2), x)


@pytest.mark.parametrize(
    "arguments", [{"drop_path_rate": 0.5}, {"drop_path_rate": 0.999}, {"residual": "post", "ls_init_value": 0.5}]
)
def test_a_whole_network_with_drop_path(arguments):
    assert_follows_pytorch(timm.create_model(SMALL, **arguments), torch.randn(4, 3, 40, 36))


@EACH_LAYER
def test_no_result_depends_on_the_threads(make, shape):
    layer, x, threads, found = on_engine(make()), torch.randn(shape), torch.get_num_threads(), []
    try:
        for count in (1, 3):
            torch.set_num_threads(count)
            found.append(results(layer, x))
    finally:
        torch.set_num_threads(threads)
    assert all(map(torch.equal, *found))


@EACH_LAYER
def test_what_is_frozen_changes_no_other_result(make, shape):
    layer, x = on_engine(make()), torch.randn(shape)
    y, x_gradient, *weight_gradients = results(layer, x)
    gradient = 1e-6 * torch.randn(y.shape, generator=torch.Generator().manual_seed(2))
    assert all(map(torch.equal, torch.autograd.grad(layer(x), [*layer.parameters()], gradient), weight_gradients))
    assert torch.equal(results(layer.requires_grad_(False), x)[1], x_gradient)
    assert torch.equal(layer(x), y)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@EACH_LAYER
def test_what_is_not_finite_reaches_its_own_output_and_the_gradients(make, shape, bad):
    x = torch.randn(shape)
    x.view(-1)[5] = bad
    y, _, weight, *_ = results(on_engine(make()), x)
    assert y.isfinite().flatten(1).all(1).tolist() == [False] + [True] * (len(x) - 1)
    assert not weight.isfinite().all()


@given(
    st.integers(1, 130) | st.sampled_from([16, 144]),
    st.integers(1, 700),
    st.integers(1, 40),
    st.booleans(),
    st.booleans(),
)
def test_a_product_is_pytorchs_in_either_layout(rows, depth, columns, left_by_columns, right_by_columns):
    left, right = torch.randn(rows, depth), torch.randn(depth, 4 * columns)
    left, right = (
        m.T.contiguous().T if turn else m for m, turn in ((left, left_by_columns), (right, right_by_columns))
    )
    assert (training.product(left, right) - left @ right).abs().max() < 1e-3 * depth**0.5 + 1e-3


@pytest.mark.parametrize(
    "layer",
    [
        *(Mlp(16, 64, **other) for other in ({"act_layer": nn.ReLU}, {"drop": 0.1}, {"bias": False})),
        *(nn.Conv2d(16, 16, 3, padding=1, **other) for other in ({"groups": 2}, {"dilation": 2}, {"stride": (1, 2)})),
        *(ShuffleMixing(16, **other) for other in ({"kernel_size": 7}, {"alpha": 4}, {"dilation": 2})),
        *(Mlp(24, 96), nn.Conv2d(16, 16, 3), nn.Conv2d(16, 16, 2, padding=1), nn.Conv2d(16, 8, 1)),
        *(nn.Conv2d(3, 16, 1), LayerNorm2d(16)),
    ],
)
def test_other_layers_stay_with_pytorch(layer):
    assert type(layer) is type(training.place_for_training(layer, INT16))


def test_a_run_in_int16_follows_fp32_and_repeats_exactly(data, tmp_path):
    for name, precision in {"fp32": "fp32", "int16": "int16", "again": "int16"}.items():
        shuffleformer.train(data, tmp_path / name, **QUICK | {"precision": precision})
    exact, ours = (history(tmp_path / name)[-1]["train_loss"] for name in ("fp32", "int16"))
    assert ours != exact
    assert ours == pytest.approx(exact, rel=0.01)
    assert same_tensors(weights(tmp_path / "int16/last"), weights(tmp_path / "again/last"))


@pytest.mark.parametrize(
    ("best", "amx", "kernels", "chosen"),
    [
        ("fp32", False, "avx2", "int16"),
        ("bf16", False, "avx512_vnni", "int16"),
        ("bf16", True, "avx512_vnni", "bf16"),
        ("fp32", False, "neon", "fp32"),
    ],
)
def test_integers_replace_pytorchs_best_format_where_they_are_faster(monkeypatch, best, amx, kernels, chosen):
    monkeypatch.setattr(training, "has_amx", lambda: amx)
    monkeypatch.setattr(native, "set_for_training", lambda: kernels)
    assert training.in_integers_if_faster(Hardware(torch.device("cpu"), best)).precision == chosen


def test_int16_is_for_the_cpu():
    with pytest.raises(UserError, match="int16 trains on the CPU"):
        training.choose_hardware("cuda", "int16", ALONE)

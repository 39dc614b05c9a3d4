import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from shuffleformer.ops import dispatch, folding, reference, winograd

sides = st.integers(1, 11)
odd_sizes = st.sampled_from([1, 3, 5, 7, 9, 11, 13])


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64, requires_grad=True)


def assert_same_values_and_gradients(got, want, inputs):
    torch.testing.assert_close(got, want)
    upstream = torch.randn_like(want)
    torch.testing.assert_close(torch.autograd.grad(got, inputs, upstream), torch.autograd.grad(want, inputs, upstream))


@given(st.integers(1, 5), odd_sizes, st.integers(1, 9), sides, sides)
def test_folded_mixer_equals_the_literal_one(alpha, k, groups, height, width):
    channels = groups * alpha**2
    inputs = random(2, channels, height, width), random(channels, 1, k, k), random(channels)
    assert_same_values_and_gradients(
        dispatch.shuffle_mix(*inputs, alpha), reference.shuffle_mix(*inputs, alpha), inputs
    )


def test_mixer_on_a_value_worked_out_by_hand():
    # One pixel of four channels shuffles to [[1, 2], [3, 4]], under the lower right of a 3×3 kernel.
    x = torch.tensor([1.0, 2, 3, 4]).view(1, 4, 1, 1)
    weight = torch.arange(9.0).view(1, 1, 3, 3).repeat(4, 1, 1, 1)
    mixed = dispatch.shuffle_mix(x, weight, torch.arange(4.0), 2)
    assert mixed.flatten().tolist() == [4 * 1 + 5 * 2 + 7 * 3 + 8 * 4 + bias for bias in range(4)]


@pytest.mark.parametrize("width", [4, 8, 16, 32])
def test_every_devices_group_width_gives_the_same_result(width):
    x, weight, bias = random(1, 96, 5, 6), random(96, 1, 5, 5), random(96)
    widened = folding.widen_groups(folding.fold_mixer_weight(weight, 2), width)
    assert widened.shape == (96, width, 3, 3)
    torch.testing.assert_close(
        F.conv2d(x, widened, bias, 1, 1, 1, 96 // width), reference.shuffle_mix(x, weight, bias, 2)
    )


@given(st.integers(1, 4), st.integers(1, 23), st.integers(1, 23))
def test_space_to_depth_stem_equals_the_strided_one(channels, height, width):
    x, weight = random(2, channels, height, width), random(5, channels, 7, 7)
    folded = F.conv2d(folding.space_to_depth(x), folding.fold_stem_weight(weight))
    assert_same_values_and_gradients(folded, F.conv2d(x, weight, None, 4, 3), (x, weight))


@given(odd_sizes, sides, sides)
def test_pool_mixer_equals_average_pooling(k, height, width):
    x = random(2, 3, height, width)
    assert_same_values_and_gradients(dispatch.pool_mix(x, k), reference.pool_mix(x, k), (x,))


def test_shift_moves_four_slices_and_fills_with_zeros():
    x = torch.tensor([[1.0, 2], [3, 4]]).expand(1, 12, 2, 2)
    moved = [[[2, 0], [4, 0]], [[0, 1], [0, 3]], [[3, 4], [0, 0]], [[0, 0], [1, 2]]]
    assert dispatch.shift_mix(x)[0].tolist() == moved + [[[1, 2], [3, 4]]] * 8


@given(sides, sides, st.booleans())
def test_winograd_equals_the_direct_convolution(height, width, biased):
    inputs = [random(2, 3, height, width), random(5, 3, 3, 3), random(5)]
    arguments = [*inputs[:2], inputs[2] if biased else None]
    assert_same_values_and_gradients(
        winograd.conv3x3(*arguments), F.conv2d(*arguments, padding=1), inputs[: 2 + biased]
    )

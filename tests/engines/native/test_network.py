"""The engine against PyTorch, on every instruction set that this processor has."""

import numpy as np
import pytest
import timm
import torch
from helpers import SMALL, lively
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file

from shuffleformer import SemanticFPN, UserError
from shuffleformer.engines.native.network import Network, core, instruction_sets, why_missing, why_not
from shuffleformer.engines.native.weights import WeightsFile
from shuffleformer.models.mixers import use_literal_form
from shuffleformer.models.variants import SIZES

# Relative norms. A misplaced tap or bias gives 0.1 or more.
TOLERANCE = {"int16": 1e-3, "int8": 5e-2}
SETS = instruction_sets()
KERNELS = [(name, "int16") for name in SETS] + [(name, "int8") for name, has_it in core().instruction_sets() if has_it]
every_kernel = pytest.mark.parametrize(("instruction_set", "precision"), KERNELS)


def create(name=SMALL, factory=timm.create_model, **arguments):
    torch.manual_seed(0)
    return use_literal_form(lively(factory(name, **arguments)).eval().requires_grad_(False))


def arrays(model):
    return {name: tensor.numpy() for name, tensor in model.state_dict().items()}


def noise(batch, height, width, channels=3):
    return np.random.default_rng(0).standard_normal((batch, height, width, channels), np.float32)


def for_torch(images):
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def error(found, exact):
    exact = (exact.permute(0, 2, 3, 1) if exact.ndim == 4 else exact).numpy()
    assert found.shape == exact.shape
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def assert_matches(network, model, images):
    outputs, tolerance = network.run(images, levels=True), TOLERANCE[network.precision]
    last_map, levels = model.forward_intermediates(for_torch(images))
    for found, exact in zip((*outputs.levels, outputs.last_map), (*levels, last_map), strict=True):
        assert error(found, exact) < tolerance
    assert error(outputs.pooled, model.forward_head(last_map, pre_logits=True)) < tolerance
    assert error(outputs.logits, model.forward_head(last_map)) < tolerance


@pytest.fixture(scope="module")
def small():
    return create(num_classes=21)


@pytest.fixture(scope="module")
def segmenter():
    return create(factory=SemanticFPN, num_classes=5)


def test_the_engine_is_built():
    assert why_missing() is None
    assert SETS[-1] == "portable"


@every_kernel
@settings(max_examples=12, deadline=None, derandomize=True, database=None)
@given(batch=st.integers(1, 5), height=st.integers(1, 130), width=st.integers(1, 130), threads=st.integers(1, 3))
def test_any_batch_and_image_size(small, instruction_set, precision, batch, height, width, threads):
    network = Network(arrays(small), {}, precision, instruction_set=instruction_set, threads=threads)
    assert_matches(network, small, noise(batch, height, width))


@every_kernel
@settings(max_examples=6, deadline=None, derandomize=True, database=None)
@given(
    dims=st.lists(st.integers(1, 13).map(lambda n: 16 * n), min_size=2, max_size=3),
    kernel_size=st.sampled_from([5, 1, 3, 7, 9]),
    in_chans=st.integers(1, 13),
    ls_init_value=st.sampled_from([None, 0.5]),
    num_classes=st.integers(8, 70),
)
def test_any_widths_and_options(instruction_set, precision, dims, **arguments):
    model = create(dims=dims, depths=[2] + [1] * (len(dims) - 1), **arguments)
    network = Network(arrays(model), arguments, precision, instruction_set=instruction_set, threads=2)
    assert_matches(network, model, noise(1, 21, 50, arguments["in_chans"]))


@pytest.mark.parametrize("name", ["shuffleformer_minute", "shuffleformer_tiny", "shuffleformer_base"])
def test_the_papers_widths(name):
    model = create(name, depths=(1, 1, 1, 1), num_classes=40)
    for instruction_set, precision in KERNELS:
        network = Network(arrays(model), {}, precision, instruction_set=instruction_set, threads=2)
        assert_matches(network, model, noise(1, 33, 20))


@pytest.mark.parametrize("instruction_set", SETS)
def test_a_set_without_int8_computes_it_in_int16(small, instruction_set):
    low, high = (Network(arrays(small), {}, name, instruction_set=instruction_set) for name in ("int8", "int16"))
    is_same = np.array_equal(low.run(noise(1, 8, 8)).logits, high.run(noise(1, 8, 8)).logits)
    assert is_same == (low.precision == "int16") == ((instruction_set, "int8") not in KERNELS)


@pytest.mark.parametrize("name", SIZES)
def test_every_size_is_accepted(name):
    with torch.device("meta"):
        assert why_not(timm.create_model(name).state_dict()) is None


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("shape", [(1, 32, 32), (2, 21, 38), (1, 3, 1)])
def test_a_segmenter(segmenter, instruction_set, shape):
    network = Network(arrays(segmenter), instruction_set=instruction_set, threads=2)
    images, tolerance = noise(*shape), TOLERANCE["int16"]
    levels = segmenter.forward_features(for_torch(images))
    assert error(network.run(images).logits, segmenter(for_torch(images))) < tolerance
    assert error(network.run(images, full_size=False).logits, segmenter.forward_head(levels)) < tolerance
    headless = network.run(images, logits=False)
    assert headless.logits is None
    assert error(headless.last_map, levels[-1]) < tolerance


def test_backbones_without_a_head():
    images = noise(2, 40, 33)
    headless = create(num_classes=0)
    outputs = Network(arrays(headless)).run(images)
    assert outputs.logits is None
    assert outputs.levels == ()
    assert error(outputs.pooled, headless(for_torch(images))) < TOLERANCE["int16"]

    for indices in [(0, 1, 2, 3), (0, 1)]:
        backbone = create(features_only=True, out_indices=indices)
        levels = Network(arrays(backbone)).run(images, levels=True).levels
        for found, exact in zip(levels, backbone(for_torch(images)), strict=True):
            assert error(found, exact) < TOLERANCE["int16"]


@pytest.mark.parametrize("precision", TOLERANCE)
@pytest.mark.parametrize("factory", [timm.create_model, SemanticFPN])
def test_a_result_depends_on_neither_the_batch_nor_the_threads(factory, precision):
    model = create(factory=factory, dims=(16, 32, 112, 208), num_classes=7)
    network, images = Network(arrays(model), {}, precision, threads=1), noise(5, 70, 90)
    alone = np.concatenate([network.run(image[None]).logits for image in images])
    for network.threads in (1, 2, 3, 7):
        assert np.array_equal(network.run(images).logits, alone)


@every_kernel
def test_huge_channels_that_the_weights_ignore(instruction_set, precision):
    """As in trained weights. Scaled by its peak alone, an int8 token would leave the other channels one or two bits."""
    model = create(dims=(16, 128), depths=(1, 1))
    block = model.stages[1].blocks[0]
    model.stages[1].embed.bias[:2] = torch.tensor([300.0, -300.0])
    block.norm2.weight.mul_(50)[:2] = 0.01
    images = noise(1, 32, 32)
    network = Network(arrays(model), {}, precision, instruction_set=instruction_set)
    level = network.run(images, levels=True).levels[1]
    assert error(level[..., 2:], model.stages(for_torch(images))[:, 2:]) < 2e-2


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("channels", [slice(None), slice(1)], ids=["all", "first"])
def test_a_norm_loses_little_to_channels_far_from_zero(instruction_set, channels):
    """A variance from the plain sum of squares would keep no digit here."""
    model = create(dims=(16, 1024), depths=(1, 1))
    model.stages[1].embed.bias[channels] += 3000
    outputs = Network(arrays(model), instruction_set=instruction_set).run(noise(1, 32, 32), levels=True)
    exact = model.norm.double()(for_torch(outputs.levels[1]).double())
    assert error(outputs.last_map, exact) < 5e-4


@every_kernel
def test_widths_that_fill_wide_narrow_and_half_panels(instruction_set, precision):
    """496 also takes one rotation of every size."""
    model = create(dims=(48, 64, 144, 496), depths=(1, 1, 1, 1), num_classes=96)
    assert_matches(Network(arrays(model), {}, precision, instruction_set=instruction_set), model, noise(1, 52, 60))


@every_kernel
@pytest.mark.parametrize("scale", [0, 1e-30, 255, 1e12])
def test_black_and_huge_images_give_what_pytorch_gives(small, instruction_set, precision, scale):
    network = Network(arrays(small), {}, precision, instruction_set=instruction_set)
    assert_matches(network, small, noise(1, 40, 40) * np.float32(scale))


@every_kernel
def test_the_largest_sums_do_not_overflow(instruction_set, precision):
    """Patches parallel to the weights reach the bound of Cauchy-Schwarz."""
    model = create(in_chans=10, num_classes=21)
    model.stages[0].embed.weight.fill_(1)[::2] *= -1
    network = Network(arrays(model), {}, precision, instruction_set=instruction_set)
    assert_matches(network, model, np.ones((1, 16, 16, 10), np.float32))


@pytest.mark.parametrize("instruction_set", SETS)
@pytest.mark.parametrize("kernel_size", [1, 3, 5, 13])
def test_the_mixers_largest_sums_do_not_overflow(instruction_set, kernel_size):
    """With no gain, the norm's shift puts every input at its peak, and all taps of an output have one sign."""
    model = create(dims=(16, 32), depths=(1, 1), kernel_size=kernel_size, num_classes=21)
    for block in (stage.blocks[0] for stage in model.stages):
        block.norm1.weight.zero_()
        block.norm1.bias.copy_(torch.linspace(1, 9, len(block.norm1.bias)))
        block.mixer.weight.abs_()[::2] *= -1
    assert_matches(Network(arrays(model), instruction_set=instruction_set), model, noise(1, 72, 72))


@pytest.mark.parametrize("instruction_set", SETS)
def test_the_mixer_takes_gains_of_any_size_and_a_token_of_one_channel(instruction_set):
    """Such a token is normalised to the root of the width, which is the most that there can be."""
    model = create(dims=(16, 1024), depths=(1, 1), num_classes=21)
    block = model.stages[1].blocks[0]
    model.stages[1].embed.bias[0] = 1000
    block.norm1.weight.mul_(torch.logspace(3, -6, 1024))[-4:] = 0
    block.norm1.bias[-4:] = 0
    assert_matches(Network(arrays(model), instruction_set=instruction_set), model, noise(1, 32, 32))


def test_bf16_in_pytorch_may_run_between_calls(small):
    """With AMX both use the tile registers, each in shapes of its own."""
    network, images = Network(arrays(small), threads=1), noise(1, 40, 40)
    first, ones = network.run(images).logits, torch.ones(70, 70, dtype=torch.bfloat16)
    for _ in range(2):
        assert (ones @ ones == 70).all()
        assert np.array_equal(network.run(images).logits, first)


@every_kernel
@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "hold NaN"), (np.inf, "hold NaN"), (-np.inf, "hold NaN"), (1e30, r"up to 1e\+30")]
)
def test_one_wild_pixel_is_an_error(small, instruction_set, precision, value, message):
    network = Network(arrays(small), {}, precision, instruction_set=instruction_set)
    clean = network.run(noise(2, 40, 40)).logits
    for place in [(0, 0, 0, 0), (1, 39, 39, 2)]:
        images = noise(2, 40, 40)
        images[place] = value
        with pytest.raises(UserError, match=message):
            network.run(images)
    assert np.array_equal(network.run(noise(2, 40, 40)).logits, clean)


def test_nan_in_any_tensor_is_an_error(segmenter):
    weights = arrays(segmenter)
    for name in [name for name in weights if "stages_1" in name or "branches.1." in name or "outputs.1.w" in name]:
        if weights[name].ndim:
            spoilt = weights[name].copy()
            spoilt.flat[-1] = np.nan
            with pytest.raises(UserError, match="not finite"):
                Network(weights | {name: spoilt}, {}, "int8").run(noise(1, 8, 8))


def test_arrays_of_any_type_and_order_are_read(small):
    network, images = Network(arrays(small)), noise(2, 20, 30)
    expected = network.run(images).logits
    images.flags.writeable = False
    for variant in (images, images.astype(np.float64), np.asfortranarray(images)):
        assert np.array_equal(network.run(variant).logits, expected)
    assert network.run(images[:0]).logits.shape == (0, 21)
    for shape in [(1, 3, 20, 30), (20, 30, 3), (1, 0, 30, 3)]:
        with pytest.raises(UserError, match=r"shape \(batch, height, width, 3\)"):
            network.run(np.zeros(shape))


def test_a_file_gives_what_its_arrays_give(small, tmp_path):
    def stored(dtype):
        state = {name: tensor.to(dtype).contiguous() for name, tensor in small.state_dict().items()}
        save_file(state, tmp_path / "model.safetensors")
        return WeightsFile(tmp_path / "model.safetensors")

    images = noise(1, 20, 30)
    assert np.array_equal(Network(stored(torch.float32)).run(images).logits, Network(arrays(small)).run(images).logits)
    assert error(Network(stored(torch.float16)).run(images).logits, small(for_torch(images))) < 5e-3
    assert "BF16" in why_not(stored(torch.bfloat16))


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"mixer": "dwconv"}, "mixer='dwconv'"),
        ({"mixer": "pool"}, "mixer='pool'"),
        ({"alpha": 4}, "alpha=4"),
        ({"norm": "batch"}, "norm='batch'"),
        ({"norm": "rms"}, "norm='rms'"),
        ({"residual": "post"}, "residual='post'"),
        ({"global_pool": "max"}, "global_pool='max'"),
        ({"output_stride": 16}, "output_stride=16"),
        ({"dims": (16, 24, 32, 32)}, "width of 24"),
        ({"dims": (16, 16, 32, 1040)}, "width of 1040"),
    ],
)
def test_other_models_are_refused_with_the_reason(arguments, reason):
    with torch.device("meta"):
        weights = timm.create_model(SMALL, **arguments).state_dict()
    assert reason in why_not(weights, arguments)
    with pytest.raises(UserError, match=reason):
        Network(weights, arguments)


def test_foreign_and_damaged_weights_are_refused(small):
    weights = arrays(small)
    assert why_not({"conv1.weight": np.zeros((8, 3, 7, 7))}) == "it is not a ShuffleFormer"
    assert "lora" in why_not(weights | {"stages.0.blocks.0.mlp.fc1.lora": np.zeros(3)})
    for name in weights:
        assert why_not({other: weights[other] for other in weights if other != name})
        assert why_not(weights | {name: weights[name][..., None]})


def test_wrong_options_name_the_choices(small):
    for options, message in [
        ({"precision": "int4"}, "int16, int8"),
        ({"instruction_set": "mmx"}, "portable, not 'mmx'"),
        ({"threads": 0}, "at least 1"),
    ]:
        with pytest.raises(UserError, match=message):
            Network(arrays(small), **options)

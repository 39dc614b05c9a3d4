import copy
import itertools
import subprocess
import sys

import pytest
import timm
import torch
import torch.nn.functional as F
from helpers import SMALL
from timm.layers import DropPath
from timm.models import create_feature_extractor, group_parameters

import shuffleformer
from shuffleformer.models.mixers import use_literal_form

MIXERS = ["shuffle", "dwconv", "pool", "shift"]
# Between them: every mixer, norm and residual form.
VARIANTS = [
    {},
    {"mixer": "dwconv", "norm": "batch"},
    {"mixer": "pool", "residual": "post"},
    {"mixer": "shift", "norm": "rms", "residual": "b2t"},
]
TABLE_1 = {
    "minute": (12.0, 1.85),
    "tiny_light": (21.7, 3.26),
    "tiny": (29.5, 4.67),
    "small_light": (36.0, 6.06),
    "small": (49.8, 8.9),
    "base_light": (63.5, 10.7),
    "base": (88.0, 15.7),
}


@pytest.mark.parametrize("size", TABLE_1)
def test_table_1(size):
    (cost,) = shuffleformer.info(f"shuffleformer_{size}")
    assert round(cost["params"] / 1e6, 1) == TABLE_1[size][0]
    assert cost["macs"] / 1e9 == pytest.approx(TABLE_1[size][1], rel=0.01)


@pytest.mark.parametrize("mixer", MIXERS)
def test_table_3_with_layer_scale(mixer):
    costs = shuffleformer.info("shuffleformer_minute", "shuffleformer_tiny_light", mixer=mixer, ls_init_value=1e-5)
    learned = mixer in ("shuffle", "dwconv")
    assert [round(cost["params"] / 1e6, 2) for cost in costs] == ([12.00, 21.69] if learned else [11.92, 21.57])
    assert [cost["macs"] / 1e9 for cost in costs] == pytest.approx([1.85, 3.26] if learned else [1.82, 3.22], rel=0.01)


def test_peers_cost_what_their_papers_say():
    resnet, swin = shuffleformer.info("resnet50", "swin_tiny_patch4_window7_224")
    assert (resnet["params"], round(resnet["macs"] / 1e9, 1), round(swin["macs"] / 1e9, 1)) == (25_557_032, 4.1, 4.5)


@pytest.mark.parametrize("residual", ["pre", "post", "b2t"])
def test_the_network_follows_the_equations(residual):
    model = timm.create_model(SMALL, residual=residual).double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    w = model.state_dict()

    def pair(name):
        return w[f"{name}.weight"], w[f"{name}.bias"]

    def norm(x, name):
        return F.layer_norm(x.movedim(1, -1), x.shape[1:2], *pair(name)).movedim(-1, 1)

    def mix(x, block):
        return F.conv2d(F.pixel_shuffle(x, 2), *pair(f"{block}.mixer"), 2, 2, groups=x.shape[1] // 4)

    def ffn(x, block):
        hidden = F.gelu(F.linear(x.movedim(1, -1), *pair(f"{block}.mlp.fc1")))
        return F.linear(hidden, *pair(f"{block}.mlp.fc2")).movedim(-1, 1)

    x = image = torch.randn(2, 3, 45, 70).double()
    for i in range(4):
        x, block = F.conv2d(x, *pair(f"stages.{i}.embed"), *((2, 1) if i else (4, 3))), f"stages.{i}.blocks.0"
        if residual == "pre":
            x = x + mix(norm(x, f"{block}.norm1"), block)
            x = x + ffn(norm(x, f"{block}.norm2"), block)
        else:
            h = norm(x + mix(x, block), f"{block}.norm1")
            x = norm(h + ffn(h, block) + (x if residual == "b2t" else 0), f"{block}.norm2")
    want = F.linear(norm(x, "norm").mean((2, 3)), *pair("head.fc"))
    torch.testing.assert_close(model(image), want)
    torch.testing.assert_close(use_literal_form(model)(image), want)


def test_every_combination_of_variants_gets_a_gradient_everywhere():
    for mixer, norm, residual in itertools.product(MIXERS, ["layer", "batch", "rms"], ["pre", "post", "b2t"]):
        model = timm.create_model(
            SMALL, mixer=mixer, norm=norm, residual=residual, kernel_size=7, alpha=4, ls_init_value=0.1
        )
        model(torch.randn(2, 3, 33, 47)).square().mean().backward()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize("size", [(1, 1), (33, 47), (225, 225), (720, 960)])
def test_any_image_size_runs(size):
    model = timm.create_model(SMALL, features_only=True)
    image = torch.randn(1, 3, *size, requires_grad=True)
    levels = model(image)
    assert [level.shape[2:] for level in levels] == [(-(-size[0] // s), -(-size[1] // s)) for s in (4, 8, 16, 32)]
    levels[-1].sum().backward()
    assert image.grad.abs().sum() > 0


@pytest.mark.parametrize("variant", VARIANTS, ids=str)
def test_channels_last_without_graph_breaks_and_traceable(variant):
    model, x = timm.create_model(SMALL, depths=(1, 1), dims=(16, 32), **variant), torch.randn(2, 3, 64, 96)
    levels = model.forward_intermediates(x, intermediates_only=True)
    assert all(level.is_contiguous(memory_format=torch.channels_last) for level in levels)
    torch.compiler.reset()
    torch.compile(model, fullgraph=True, backend="aot_eager")(x).sum().backward()
    want = model.eval()(x)
    torch.testing.assert_close(torch.fx.symbolic_trace(model)(x), want)
    torch.testing.assert_close(create_feature_extractor(model, ["head.fc"])(x)["head.fc"], want)


@pytest.mark.parametrize("feature_cls", ["list", "hook", "fx", "getter"])
def test_features_only_gives_the_stages_outputs(feature_cls):
    x = torch.randn(1, 3, 64, 64)
    torch.manual_seed(1)
    final, want = timm.create_model(SMALL).eval().forward_intermediates(x, indices=[1, 2])
    torch.manual_seed(1)
    features = timm.create_model(SMALL, features_only=True, out_indices=(1, 2), feature_cls=feature_cls).eval()
    torch.testing.assert_close(list(features(x)), want)
    assert (features.feature_info.channels(), features.feature_info.reduction()) == ([16, 32], [8, 16])
    assert final.shape == (1, 32, 2, 2)


def test_head_methods():
    model, x = timm.create_model(SMALL, in_chans=1, num_classes=7).double().eval(), torch.randn(2, 1, 64, 64).double()
    features = model.forward_features(x)
    torch.testing.assert_close(model.forward_intermediates(x)[0], features)
    torch.testing.assert_close(model.forward_intermediates(x, 1, norm=True, intermediates_only=True), [features])
    torch.testing.assert_close(model.get_classifier()(model.forward_head(features, pre_logits=True)), model(x))
    model.reset_classifier(3)
    assert model(x).shape == (2, 3)
    model.reset_classifier(0)
    torch.testing.assert_close(model(x), features.mean((2, 3)))
    model.reset_classifier(0, "")
    torch.testing.assert_close(model(x), features)


def test_gradient_checkpointing_stores_less_and_changes_nothing():
    model, x = timm.create_model(SMALL), torch.randn(4, 3, 64, 64)
    gradients, stored = [], []
    for enable in (False, True):
        model.set_grad_checkpointing(enable)
        stored.append(0)

        def count(tensor):
            stored[-1] += tensor.numel()
            return tensor

        torch.manual_seed(0)
        with torch.autograd.graph.saved_tensors_hooks(count, lambda tensor: tensor):
            gradients.append(torch.autograd.grad(model(x).square().sum(), list(model.parameters())))
    torch.testing.assert_close(*gradients)
    assert stored[1] < stored[0] / 2


def test_groups_run_from_stem_to_head_and_drop_path_rises():
    with torch.device("meta"):
        model = timm.create_model("shuffleformer_minute")
    for coarse, count in ((True, 1 + 4 + 1), (False, 1 + 12 + 1)):
        groups = group_parameters(model, model.group_matcher(coarse))
        assert len(groups) == count
        assert groups[0] == ["stages.0.embed.weight", "stages.0.embed.bias"]
        assert groups[count - 1] == ["head.fc.weight", "head.fc.bias"]
    rates = [module.drop_prob for module in model.modules() if isinstance(module, DropPath)]
    assert rates == pytest.approx([0.1 * i / 11 for i in range(1, 12)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"pretrained": True}, "No pretrained weights exist.*shuffleformer train"),
        ({"kernel_size": 4}, "odd"),
        ({"alpha": 3}, "alpha can be 1, 2, 4, 8,"),
        ({"mixer": "attention"}, "shuffle, dwconv, pool, shift"),
        ({"norm": "group"}, "layer, batch, rms"),
        ({"residual": "none"}, "pre, post, b2t"),
    ],
)
def test_mistakes_name_the_fix(arguments, message):
    with pytest.raises(ValueError, match=message):
        timm.create_model("shuffleformer_minute", **arguments)


def test_the_import_registers_seven_models_and_loads_no_workflow():
    script = (
        "import sys, timm; before = set(sys.modules); import shuffleformer;"
        "print(len(timm.list_models('shuffleformer*')), *set(sys.modules) - before)"
    )
    count, *loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert count == "7"
    assert not [name for name in loaded if any(part in name for part in ("triton", "cli", "cyclopts", "training"))]


@pytest.mark.gpu
@pytest.mark.parametrize("mixer", MIXERS)
def test_gpu_gradients_equal_the_cpus(mixer):
    model, x = timm.create_model(SMALL, mixer=mixer).double().eval(), torch.randn(2, 3, 67, 90).double()
    on_gpu = copy.deepcopy(model).to("cuda", memory_format=torch.channels_last)
    want = torch.autograd.grad(model(x).square().sum(), list(model.parameters()))
    got = torch.autograd.grad(on_gpu(x.cuda()).square().sum(), list(on_gpu.parameters()))
    torch.testing.assert_close(got, want, check_device=False)

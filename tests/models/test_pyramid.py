"""The narrow pyramid's two networks, in PyTorch and on the native engine."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, lively
from pydantic import ValidationError

from shuffleformer import optimize
from shuffleformer.engines.native.network import Network, instruction_sets
from shuffleformer.engines.registry import runner_for
from shuffleformer.models.pyramid import PyramidDetector, PyramidSegmenter
from shuffleformer.store.spec import ModelSpec


def create(network):
    torch.manual_seed(0)
    model = lively(network(SMALL, 5)).eval().requires_grad_(False)
    model.head.classifier.weight.normal_(std=0.2)
    return model


def test_the_detector_in_its_literal_form():
    model, x = create(PyramidDetector), torch.randn(2, 3, 70, 45)
    tensors = model.state_dict()

    def layer(function, name, y):
        return function(y, tensors[f"{name}.weight"], tensors[f"{name}.bias"])

    def norm(y, weight, bias):
        return F.layer_norm(y.movedim(1, -1), weight.shape, weight, bias).movedim(-1, 1)

    def unit(name, y):
        return y + layer(norm, f"{name}.norm", layer(F.conv2d, f"{name}.conv", F.pad(y, (1, 1, 1, 1)))).relu()

    places, above = [], torch.zeros(1, 1, 1, 1)
    for i, level in reversed(list(enumerate(model.backbone(x)[1:]))):
        y = layer(F.conv2d, f"pyramid.laterals.{i}", layer(norm, f"norms.{i}", level))
        y = above = unit(f"pyramid.units.{i}", y + F.interpolate(above, y.shape[2:], mode="bilinear"))
        for number in range(len(model.head.units)):
            y = unit(f"head.units.{number}", y)
        places.insert(0, layer(F.conv2d, "head.classifier", y).flatten(2))
    assert [part.shape[2] for part in places] == [9 * 6, 5 * 3, 3 * 2]
    torch.testing.assert_close(model(x), torch.cat(places, 2), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("backbone", "arguments"), [("test_resnet", {}), ("test_convnext", {}), ("test_vit", {"img_size": (64, 96)})]
)
def test_any_backbone_gives_the_same_places_and_all_of_it_learns(backbone, arguments):
    model = PyramidDetector(backbone, 3, **arguments)
    found = model(torch.randn(2, 3, 64, 96))
    assert found.shape == (2, 7, 96 + 24 + 6)
    found.square().mean().backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []


@pytest.mark.parametrize("network", [PyramidSegmenter, PyramidDetector])
def test_the_native_engine_gives_pytorchs_result(network):
    model = create(network)
    for instruction_set in instruction_sets():
        engine = Network(model.state_dict(), instruction_set=instruction_set, threads=2)
        for shape in (1, 32, 32), (5, 21, 70), (1, 3, 1):
            images = np.random.default_rng(0).standard_normal((*shape, 3), np.float32)
            wanted = model(torch.from_numpy(images).permute(0, 3, 1, 2)).movedim(1, -1).numpy()
            found = engine.run(images).logits
            assert found.shape == wanted.shape
            assert np.linalg.norm(found - wanted) < 1e-3 * np.linalg.norm(wanted)
    x = torch.randn(2, 3, 40, 33)
    torch.testing.assert_close(optimize(model, precision="int16")(x), model(x), atol=0.05, rtol=0)


def test_a_spec_says_which_network_it_is():
    fields = {"task": "segment", "architecture": SMALL, "classes": list("abcde"), "preprocessing": {}}
    spec = ModelSpec(**fields, network="pyramid_segmenter")
    network = spec.build().eval()
    assert isinstance(network, PyramidSegmenter)
    assert ModelSpec.from_config(spec.to_config(network), "").network == "pyramid_segmenter"
    assert runner_for(spec, network, engine="native").logits(np.zeros((1, 9, 9, 3), np.uint8)).shape == (1, 9, 9, 5)
    assert type(ModelSpec(**fields).build()).__name__ == "SemanticFPN"
    with pytest.raises(ValidationError, match="not a network of the task"):
        ModelSpec(**fields, network="os:system")

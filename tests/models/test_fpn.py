import pytest
import torch
import torch.nn.functional as F
from helpers import SMALL, weights
from torchvision.ops import FeaturePyramidNetwork

from shuffleformer import SemanticFPN, UserError


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_parameter_counts_are_mmsegmentations():
    with torch.device("meta"):
        model = SemanticFPN("resnet50", num_classes=150)
    assert (count(model.head), count(model)) == (1_643_158, 28_495_574)


@pytest.mark.parametrize("backbone", [SMALL, "resnet18", "convnext_atto", "swin_tiny_patch4_window7_224"])
def test_logits_have_the_inputs_size_and_reach_every_weight(backbone):
    model = SemanticFPN(backbone, num_classes=5)
    with torch.no_grad():
        assert model(torch.randn(1, 3, 96, 225)).shape == (1, 5, 96, 225)
    logits = model(torch.randn(2, 3, 33, 47))
    assert logits.shape == (2, 5, 33, 47)
    logits.square().mean().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_the_model_follows_the_design_with_torchvisions_pyramid():
    model, x = SemanticFPN(SMALL, num_classes=4).double().eval(), torch.randn(1, 3, 70, 45).double()
    pyramid = FeaturePyramidNetwork([16, 16, 32, 32], 256).double()
    for theirs, ours in zip(pyramid.parameters(), model.neck.parameters(), strict=True):
        theirs.data = torch.nn.init.normal_(ours, std=0.05)
    levels = {i: F.layer_norm(y.movedim(1, -1), y.shape[1:2]).movedim(-1, 1) for i, y in enumerate(model.backbone(x))}
    total = 0
    for i, y in pyramid(levels).items():
        kernels = [parameter for parameter in model.head.branches[i].parameters() if parameter.ndim == 4]
        assert len(kernels) == (1, 1, 2, 3)[i]
        for kernel in kernels:
            y = F.relu(F.conv2d(y, kernel, padding=1) / (1 + 1e-5) ** 0.5)
            y = F.interpolate(y, scale_factor=2, mode="bilinear") if i else y
        total = total + F.interpolate(y, (18, 12), mode="bilinear")
    torch.testing.assert_close(model(x), F.interpolate(model.head.classifier(total), (70, 45), mode="bilinear"))


def test_no_graph_breaks():
    torch.compiler.reset()
    model, x = SemanticFPN(SMALL, num_classes=4).eval(), torch.randn(1, 3, 64, 64)
    torch.testing.assert_close(torch.compile(model, fullgraph=True, backend="eager")(x), model(x))


def test_a_trained_classifier_can_be_the_backbone(trained):
    model = SemanticFPN(f"local-dir:{trained}/best", num_classes=4, pretrained=True)
    assert torch.equal(model.backbone.stages_0.embed.weight, weights(trained / "best")["stages.0.embed.weight"])
    assert count(model.norms) == 2 * (16 + 16 + 32 + 32)


def test_a_backbone_without_a_pyramid_is_refused():
    with pytest.raises(UserError, match="strides 4, 8, 16 and 32"):
        SemanticFPN("test_vit")

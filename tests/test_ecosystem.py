"""The backbone inside the libraries that people use backbones from."""

from functools import partial

import pytest
import timm
import torch
from helpers import SMALL, weights
from huggingface_hub import ModelCard


def assert_trains(loss, model):
    loss.backward()
    mixers = [parameter for name, parameter in model.named_parameters() if name.endswith("mixer.weight")]
    assert len(mixers) == 4
    assert all(parameter.grad.isfinite().all() and parameter.grad.any() for parameter in mixers)


@pytest.mark.parametrize("architecture", ["Unet", "FPN", "DeepLabV3", "DeepLabV3Plus", "PAN"])
def test_segmentation_models_pytorch(architecture):
    import segmentation_models_pytorch as smp

    model = getattr(smp, architecture)(f"tu-{SMALL}", encoder_weights=None, classes=5)
    logits = model(torch.randn(2, 3, 128, 160))  # PAN takes no less
    assert logits.shape == (2, 5, 128, 160)
    assert_trains(logits.square().mean(), model)


def test_transformers():
    from transformers import TimmBackbone, TimmBackboneConfig

    config = TimmBackboneConfig(backbone=SMALL, out_indices=[1, 3], use_pretrained_backbone=False)
    backbone = TimmBackbone(config).eval()
    maps = backbone(torch.randn(2, 3, 64, 96)).feature_maps
    assert [tuple(level.shape) for level in maps] == [(2, 16, 8, 12), (2, 32, 2, 3)]
    assert list(backbone.channels) == [16, 32]
    assert_trains(sum(level.square().mean() for level in maps), backbone)


def test_torchvisions_faster_rcnn_with_trained_weights(trained):
    from torchvision.models.detection import FasterRCNN
    from torchvision.models.detection.anchor_utils import AnchorGenerator
    from torchvision.models.detection.backbone_utils import BackboneWithFPN

    body = timm.create_model(f"local-dir:{trained / 'best'}", pretrained=True, features_only=True)
    assert torch.equal(body.stages_3.embed.weight, weights(trained / "best")["stages.3.embed.weight"])
    backbone = BackboneWithFPN(
        body,
        {f"stages_{i}": str(i) for i in range(4)},
        body.feature_info.channels(),
        32,
        norm_layer=partial(torch.nn.GroupNorm, 4),
    )
    anchors = AnchorGenerator([(8,), (16,), (32,), (64,), (128,)], [(0.5, 1, 2)] * 5)
    model = FasterRCNN(backbone, 3, min_size=64, max_size=96, rpn_anchor_generator=anchors)
    target = {"boxes": torch.tensor([[5.0, 5, 40, 50]]), "labels": torch.tensor([1])}
    assert_trains(sum(model([torch.rand(3, 64, 96)], [target]).values()), model)
    assert model.eval()([torch.rand(3, 70, 50)])[0]["boxes"].shape[1] == 4


def test_the_hub_reads_the_model_card(trained):
    card = ModelCard.load(trained / "best" / "README.md")
    assert (card.data.library_name, card.data.pipeline_tag) == ("timm", "image-classification")
    assert "top-1 100.00%, balanced accuracy 100.00% on 9 images" in card.text
    assert '    "green"\n' in card.text

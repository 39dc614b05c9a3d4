"""The packaged weights. What needs their donor skips without the Hub."""

import pytest
import timm
import torch

import shuffleformer
from shuffleformer import SemanticFPN, UserError
from shuffleformer.config.weights import PRETRAINED, WEIGHTS
from shuffleformer.packing.pretrained import FOLDER, DonorUnavailable

LIGHT = "shuffleformer_tiny_light.convnext_distilled"
IMAGES = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def light():
    try:
        return timm.create_model("shuffleformer_tiny_light", pretrained=True).eval().requires_grad_(False)
    except DonorUnavailable as error:
        pytest.skip(f"needs the Hugging Face Hub: {error}")


def test_the_package_holds_the_tables_files_of_at_most_20_mb_and_a_card():
    assert {path.name for path in FOLDER.iterdir()} == {"README.md"} | {weights.file for weights in WEIGHTS.values()}
    assert max(path.stat().st_size for path in FOLDER.iterdir()) <= 20e6


def test_four_sizes_have_the_tag():
    sizes = ("small", "small_light", "tiny", "tiny_light")
    assert timm.list_pretrained("shuffleformer*") == [f"shuffleformer_{size}.convnext_distilled" for size in sizes]


@pytest.mark.parametrize("change", [{"mixer": "pool"}, {"norm": "rms"}, {"residual": "post"}, {"depths": (1, 1, 1, 1)}])
def test_another_architecture_is_refused(change):
    with pytest.raises(UserError, match=f"do not fit {next(iter(change))}="):
        timm.create_model(PRETRAINED, pretrained=True, **change)


def test_a_deeper_size_starts_as_the_same_function(light):
    small = timm.create_model("shuffleformer_small_light", pretrained=True).eval()
    assert [len(stage.blocks) for stage in small.stages] == [2, 2, 18, 2]
    torch.testing.assert_close(small(IMAGES), light(IMAGES))


def test_one_channel_and_other_classes(light):
    grey = timm.create_model(LIGHT, pretrained=True, in_chans=1, num_classes=7).eval()
    wanted = light.forward_features(IMAGES[:, :1].expand(-1, 3, -1, -1))
    torch.testing.assert_close(grey.forward_features(IMAGES[:, :1]), wanted, atol=2e-3, rtol=0)
    assert grey(IMAGES[:, :1]).shape == (1, 7)


def test_segmenters_get_the_features(light):
    smp = pytest.importorskip("segmentation_models_pytorch")
    wanted = light.forward_intermediates(IMAGES, intermediates_only=True)
    torch.testing.assert_close(SemanticFPN(LIGHT, 3, pretrained=True).eval().backbone(IMAGES), wanted)
    encoder = smp.FPN("tu-shuffleformer_tiny_light", encoder_weights=True).eval().encoder
    torch.testing.assert_close(encoder(IMAGES)[2:], wanted)


@pytest.mark.parametrize(("name", "least"), [(PRETRAINED, 36), (LIGHT, 29)])
def test_they_know_imagenets_classes(light, pack, name, least):
    """Within three standard errors of the card's figure, on a quarter of its photos."""
    photos = sorted(pack("imagenet200").glob("val/*/*"))[::4]
    results = shuffleformer.predict(name, photos)
    hits = [
        photo.parent.name in [guess["label"] for guess in result["top"]]
        for photo, result in zip(photos, results, strict=True)
    ]
    assert sum(hits) >= least  # of 50, in five guesses of a thousand


def test_a_callers_own_source_wins_over_the_packaged_file(monkeypatch):
    shape = {"depths": (1, 1, 1, 1), "dims": (8, 8, 8, 8)}
    own = timm.create_model("shuffleformer_tiny", **shape).state_dict()
    monkeypatch.setattr("timm.models._builder.load_state_dict_from_hf", lambda *_, **__: own)
    for overlay in ({"hf_hub_id": "owner/name"}, {"state_dict": own}):
        model = timm.create_model("shuffleformer_tiny", pretrained=True, pretrained_cfg_overlay=overlay, **shape)
        assert torch.equal(model.head.fc.weight, own["head.fc.weight"])

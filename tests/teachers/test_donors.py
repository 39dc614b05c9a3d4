import json

import pytest
import timm
import torch
from donors import small_donor, write_donor
from timm.data import ImageNetInfo

from shuffleformer import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.pretraining.heirs import heir
from shuffleformer.teachers.donors.convnext import ConvNeXtDonor, convnext_donor
from shuffleformer.teachers.donors.factory import open_donor
from shuffleformer.teachers.donors.swin import SwinDonor


def test_a_transformers_checkpoint_gives_what_transformers_gives(tmp_path):
    transformers = pytest.importorskip("transformers")
    shape = {"embed_dim": 8, "depths": [2, 2, 1], "num_heads": [1, 2, 2], "window_size": 4, "image_size": 64}
    config = transformers.SwinConfig(**shape, id2label=dict(enumerate("xyz")))
    theirs = transformers.SwinForImageClassification(config).eval().requires_grad_(False)
    for parameter in theirs.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    theirs.save_pretrained(tmp_path)
    donor, images = open_donor(str(tmp_path), (64, 64)), torch.randn(2, 3, 64, 64)
    assert (donor.classes, donor.depths, donor.dims) == (["x", "y", "z"], (2, 2, 1), (8, 16, 32))
    torch.testing.assert_close(donor(images, True)[1], theirs(images).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", ["convnext", "swin"])
def test_its_blocks_one_by_one_give_what_timm_gives(tmp_path, kind):
    donor, images = open_donor(str(write_donor(tmp_path / "m", kind)), (64, 64)), torch.randn(2, 3, 64, 64)
    torch.testing.assert_close(donor(images, True)[1], small_donor(kind)(images), atol=1e-5, rtol=1e-4)
    assert (donor.depths, donor.dims, donor.classes) == ((1, 1, 2, 1), (8, 16, 32, 64), list("abcde"))


def test_a_convnext_keeps_the_rows_and_columns_that_we_keep(tmp_path):
    donor = open_donor(str(write_donor(tmp_path)), (50, 70))
    assert donor(torch.randn(1, 3, 50, 70), False)[0].shape == (1, 64, 2, 3)  # from 13×18, 7×9 and 4×5


def test_a_head_for_imagenet_22k_is_cut_to_the_thousand_classes():
    many, thousand = ImageNetInfo("imagenet-22k").label_names(), ImageNetInfo().label_names()
    network = small_donor()
    network.reset_classifier(len(many))
    network.head.fc.bias.data = torch.arange(len(many), dtype=torch.float32)
    donor = convnext_donor("it", network, many, Preprocessing())
    kept = [many[int(row)] for row in donor.network.head.fc.bias]
    assert donor.classes == thousand
    assert [pair for pair in zip(kept, thousand, strict=True) if pair[0] != pair[1]] == [("n04461879", "n04399382")]


@pytest.mark.parametrize("change", [{"use_grn": True}, {"conv_mlp": True}, {"stem_type": "overlap"}], ids=min)
def test_other_convnexts_are_refused(tmp_path, change):
    with pytest.raises(UserError, match="not a plain ConvNeXt"):
        open_donor(str(write_donor(tmp_path, **change)), (64, 64))


def test_a_map_of_odd_size_halves_upwards(tmp_path):
    layers = open_donor(str(write_donor(tmp_path, "swin")), (56, 56)).network.layers  # maps of 14, 7, 4 and 2
    assert [layer.blocks[0].window_size for layer in layers] == [(4, 4), (4, 4), (4, 4), (2, 2)]


def test_a_smaller_window_keeps_the_bias_of_each_offset(tmp_path):
    small = open_donor(str(write_donor(tmp_path / "m", "swin")), (32, 48)).network.layers[2].blocks[0].attn
    whole = small_donor("swin").layers[2].blocks[0].attn._get_rel_pos_bias().view(2, 4, 4, 4, 4)
    assert torch.equal(small._get_rel_pos_bias().view(2, 2, 3, 2, 3), whole[:, :2, :3, :2, :3])


@pytest.mark.parametrize(
    ("name", "nearest", "other"),
    [
        ("convnext_tiny", "tiny", "tiny_light"),
        ("convnext_base", "base_light", "base"),
        ("swin_tiny_patch4_window7_224", "tiny_light", "small"),
    ],
)
def test_the_heir_is_the_size_of_the_nearest_depth(name, nearest, other):
    with torch.device("meta"):
        donor = (SwinDonor if "swin" in name else ConvNeXtDonor).of(timm.create_model(name), [], Preprocessing(), True)
    assert (heir(donor, None).architecture, heir(donor, None).arguments) == (f"shuffleformer_{nearest}", {})
    assert heir(donor, f"shuffleformer_{other}").architecture == f"shuffleformer_{other}"
    with pytest.raises(UserError, match=f"Use shuffleformer_{nearest} or"):
        heir(donor, "shuffleformer_minute")


@pytest.mark.parametrize(("kind", "message"), [("swinv2", "but .* is a swinv2"), ("swin", "must be in safetensors")])
def test_other_transformers_folders_are_refused(tmp_path, kind, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind}))
    with pytest.raises(UserError, match=message):
        open_donor(str(tmp_path), (64, 64))

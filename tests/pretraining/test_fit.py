import gc
from itertools import cycle

import pytest
import torch
import torch.nn.functional as F
from donors import write_donor

from shuffleformer.hardware import Hardware
from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.ops import reference
from shuffleformer.pretraining import block_fit, fit
from shuffleformer.pretraining.goals import Goal, order_channels
from shuffleformer.teachers.donors.factory import open_donor


def views(count, size=8):
    return F.interpolate(torch.randn(count, 3, 3, 3), 64, mode="bicubic").split(size)


def donor_in(folder, kind="convnext", **changes):
    return open_donor(str(write_donor(folder / "donor", kind, **changes)), (64, 64))


def fitted(donor, chunks, folder, precision="fp32", depths=(1, 1, 2, 1)):
    model = ShuffleFormer(depths, (8, 16, 32, 64), num_classes=5)
    fit.inherit(model, donor, cycle(chunks), len(chunks), folder, Hardware(torch.device("cpu"), precision))
    return model


@torch.no_grad()
def explained(model, donor):
    """Of the donor's last map and of its logits, on new images."""
    (images,) = views(64, 64)
    pairs = zip((model.forward_features(images), model(images)), donor(images, True), strict=True)
    return min(1 - F.mse_loss(ours, theirs) / theirs.var(0).mean() for ours, theirs in pairs)


@pytest.fixture(autouse=True)
def _few_mixer_steps(monkeypatch):
    monkeypatch.setattr(block_fit, "MIXER_STEPS", 8)
    monkeypatch.setattr(fit, "TUNING_TOKENS", 4096)


@pytest.mark.parametrize(
    ("kind", "precision"), [("convnext", "fp32"), ("convnext", "bf16"), ("convnext", "int16"), ("swin", "fp32")]
)
def test_the_fit_explains_new_images(tmp_path, kind, precision):
    donor = donor_in(tmp_path, kind)
    assert explained(fitted(donor, views(256, 64), tmp_path, precision), donor) > 0.7


def test_a_stage_may_have_fewer_blocks_than_the_donors_or_more(tmp_path):
    donor = donor_in(tmp_path)
    model = fitted(donor, views(256, 64), tmp_path, depths=(1, 2, 1, 2))
    assert explained(model, donor) > 0.7
    assert model.stages[1].blocks[1].mlp.fc2.weight.any()  # its stage is tuned
    assert not model.stages[3].blocks[1].mlp.fc2.weight.any()


def test_the_first_block_and_those_that_add_most_are_kept():
    assert fit.kept_blocks([0.1, 0.3, 0.2, 0.5, 0.25], 3) == [0, 1, 3]
    assert fit.kept_blocks([0.1, 0.3], 4) == [0, 1]


def test_the_first_block_does_what_the_donors_patch_norm_did(tmp_path, monkeypatch):
    monkeypatch.setattr(block_fit, "MIXER_STEPS", 0)
    monkeypatch.setattr(fit, "TUNING", ())
    donor, chunks = donor_in(tmp_path), views(32)
    stage, goal = fitted(donor, chunks, tmp_path).stages[0], Goal.of(donor.stages[0], donor.embed(0, chunks[0]), True)
    (images,) = views(8)
    x, wanted = stage.embed(images), goal(donor.embed(0, images))
    assert F.mse_loss(x + stage.blocks[0].mixer(stage.blocks[0].norm1(x)), wanted) < 0.02 * wanted.var()


def test_each_channel_gets_a_place_from_which_the_papers_mixer_sees_its_taps():
    x = torch.zeros(1, 4, 3, 3, requires_grad=True)
    reference.shuffle_mix(x, torch.ones(4, 1, 5, 5), torch.zeros(4), 2)[0, 0, 1, 1].backward()
    seen, places = x.grad[0], torch.arange(12) % 4
    needs = (seen[places] * (1 + torch.rand(12, 3, 3)))[torch.randperm(12)]
    order = order_channels(needs)
    assert sorted(order.tolist()) == list(range(12))
    assert not (needs[order] * (1 - seen[places])).any()


def test_memory_does_not_grow_with_the_views(tmp_path, monkeypatch):
    monkeypatch.setattr(block_fit, "MIXER_STEPS", 0)
    held, fit_embedding = [], fit._Fit._fit_embedding

    def counting(self, depth, streams):
        if depth == 3:
            gc.collect()
            held.append(sum(thing.nbytes for thing in gc.get_objects() if type(thing) is torch.Tensor))
        fit_embedding(self, depth, streams)

    monkeypatch.setattr(fit._Fit, "_fit_embedding", counting)
    donor, (chunk,) = donor_in(tmp_path), views(2)
    for count in (5, 8):
        fitted(donor, [chunk] * count, tmp_path)
    assert held[1] <= held[0]

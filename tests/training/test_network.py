import pytest
import torch
from helpers import SMALL

from shuffleformer.config.settings import TrainConfig
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.store.spec import ModelSpec
from shuffleformer.training.network import build_network


@pytest.mark.parametrize(
    ("weight_init", "widen", "narrow", "mixer"), [("standard", 0.02, 0.02, 1 / 5), ("quick", 1.5 / 8, 1 / 16, 1 / 20)]
)
def test_the_scale_of_new_weights(weight_init, widen, narrow, mixer):
    spec = ModelSpec(
        architecture=SMALL, arguments={"dims": [64] * 4}, classes=["a", "b"], preprocessing=Preprocessing()
    )
    network = build_network(TrainConfig.of({"weight_init": weight_init}), spec, None)
    for (block,) in (stage.blocks for stage in network.stages):
        scales = torch.stack([block.mlp.fc1.weight.std(), block.mlp.fc2.weight.std(), block.mixer.weight.abs().max()])
        assert scales.tolist() == pytest.approx([widen, narrow, mixer], rel=0.03)

import pytest
import torch

from shuffleformer.models.backbone import ShuffleFormer
from shuffleformer.packing.deepening import deepen


@pytest.mark.parametrize("depths", [(2, 1, 3), (3, 2, 4), (2, 4, 10)])
def test_a_deeper_model_is_the_same_function_and_its_new_blocks_can_learn(depths):
    light, deep = (ShuffleFormer(own, (8, 8, 16), num_classes=3) for own in ((2, 1, 3), depths))
    deep.load_state_dict(deepen(light.state_dict(), depths))
    images = torch.randn(2, 3, 32, 32)
    assert torch.equal(deep(images), light(images))
    deep(images).square().sum().backward()
    for block in (block for stage in deep.stages for block in stage.blocks):
        assert block.mixer.weight.grad.any()
        assert block.mlp.fc2.weight.grad.any()

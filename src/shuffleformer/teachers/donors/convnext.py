"""ConvNeXt (Liu et al. 2022) as a donor. It has our widths and FFNs, and mixes by a local convolution, as we do."""

from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from timm.data import ImageNetInfo
from timm.layers import Mlp
from torch import Tensor, nn

from shuffleformer.errors import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.teachers.donors.base import Donor, DonorBlock

# ImageNet-22K lacks one of the 1,000 classes, the teddy bear. WordNet's next wider term, the toy, stands in.
STAND_INS = {"n04399382": "n04461879"}


def _mix(block: Any, stream: Tensor) -> tuple[Tensor, Tensor]:
    """The convolution feeds the FFN alone, and adds nothing to the stream."""
    return stream, block.norm(block.conv_dw(stream).movedim(1, -1)).movedim(-1, 1)


class ConvNeXtDonor(Donor):
    @property
    def stem(self) -> tuple[nn.Conv2d, nn.LayerNorm]:
        return self.network.stem[0], self.network.stem[1]

    @property
    def stages(self) -> list[list[DonorBlock]]:
        return [
            [
                DonorBlock(partial(_mix, block), block.mlp, block.gamma, block.conv_dw.weight[:, 0])
                for block in stage.blocks
            ]
            for stage in self.network.stages
        ]

    def embed(self, stage: int, x: Tensor) -> Tensor:
        """It would drop the rows and columns that do not fill a patch, and we keep them."""
        layer, patch = (self.network.stages[stage].downsample, 2) if stage else (self.network.stem, 4)
        padding = 0, -x.shape[3] % patch, 0, -x.shape[2] % patch
        return layer(F.pad(x, padding, mode="replicate") if any(padding) else x)

    def finish(self, stream: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        """It normalises the map's mean. The same norm at each position gives features that probe as well."""
        return self.network.head.norm(stream), self.network.head(stream) if with_logits else None


def convnext_donor(name: str, network: Any, classes: list[str], view: Preprocessing) -> ConvNeXtDonor:
    blocks = [block for stage in network.stages for block in stage.blocks]
    has_our_ffns = all(
        type(block.mlp) is Mlp
        and block.gamma is not None
        and block.mlp.fc1.weight.shape == (4 * len(block.gamma), len(block.gamma))
        for block in blocks
    )
    has_patches = len(network.stem) == 2 and network.stem[0].weight.shape[1:] == (3, 4, 4)
    if not (has_our_ffns and has_patches and isinstance(getattr(network.head, "norm", None), nn.LayerNorm)):
        raise UserError(
            f"--donor {name} is not a plain ConvNeXt, such as convnext_tiny, convnext_small or convnext_base: it needs "
            "RGB patches of 4×4, linear FFNs of four times the width, LayerScale, and the norm in its head."
        )
    return ConvNeXtDonor.of(network, _keep_imagenet_1k(network, classes), view, takes_any_size=True)


@torch.no_grad()
def _keep_imagenet_1k(network: Any, classes: list[str]) -> list[str]:
    """Of a head that knows more. All 21,841 rows would be more than half as large as the rest of the model."""
    wanted, places = ImageNetInfo().label_names(), {name: row for row, name in enumerate(classes)}
    rows = [places.get(name, places.get(STAND_INS.get(name, ""))) for name in wanted]
    if None in rows:
        return classes
    whole, network.head.fc = network.head.fc, nn.Linear(network.head.fc.in_features, len(rows))
    network.head.fc.load_state_dict({"weight": whole.weight[rows], "bias": whole.bias[rows]})
    return wanted

"""What pretraining and fine-tuning share when they learn from the donor, whose last map is ours."""

import torch.nn.functional as F
from torch import Tensor


def cosines(ours: Tensor, theirs: Tensor, centre: Tensor) -> Tensor:
    """For each image, between two (B, C, h, w) maps as seen from the centre of the donor's features."""
    return F.cosine_similarity((ours - centre).flatten(1), (theirs - centre).flatten(1))


def pooled(last_map: Tensor) -> Tensor:
    return last_map.mean((2, 3), keepdim=True)


def distance(ours: Tensor, theirs: Tensor, centre: Tensor) -> Tensor:
    """In direction, of the maps and of their means.

    A squared error would fall fastest by shrinking all features to the centre, which ruins them.
    """
    return 2 - cosines(ours, theirs, centre).mean() - cosines(pooled(ours), pooled(theirs), centre).mean()

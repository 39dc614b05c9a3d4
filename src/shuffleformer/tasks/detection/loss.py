"""Which places answer for which object, and the loss.

A target is a row for each object: its box, then its class, PADDING or UNCOUNTED. A place's score aims at how well its
box fits, so the best box of an object ranks first (quality focal loss, Li et al. 2020).
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from shuffleformer.tasks.detection.augment import UNCOUNTED
from shuffleformer.tasks.detection.geometry import MAX_LOG_SIZE, STRIDES, USUAL_CELLS

PLACES_PER_OBJECT = 7
SPREAD = 0.2  # of the places that answer for an object, as a share of its sides
LEVEL_SPREAD = 0.7  # in doublings of its size
FIT_POWER = 3
BOX_WEIGHT = 3


def boxes_of(raw: Tensor, cells: Tensor) -> Tensor:
    """As `geometry.decode` reads them."""
    centres = cells[:, :2] + raw[..., :2] * cells[:, 2:]
    halves = raw[..., 2:].clamp(max=MAX_LOG_SIZE).exp() * cells[:, 2:] * USUAL_CELLS / 2
    return torch.cat([centres - halves, centres + halves], -1)


def _area(corner: Tensor, opposite: Tensor) -> Tensor:
    sides = (opposite - corner).clamp(min=0)
    return sides[..., 0] * sides[..., 1]


def _overlap(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The intersection and the union."""
    shared = _area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    return shared, _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - shared + 1e-6


def _nearness(boxes: Tensor, cells: Tensor) -> Tensor:
    """(objects, places), as a logarithm: high near an object's middle, on the level that suits its size.

    It follows the box's shape, and never asks that a place lie inside it, so a thin or a tiny object has places too.
    """
    sides, strides = (boxes[:, None, 2:] - boxes[:, None, :2]).clamp(min=1e-3), cells[:, 2]
    offsets = (cells[:, :2] - (boxes[:, None, :2] + boxes[:, None, 2:]) / 2) / (SPREAD * sides).maximum(
        cells[:, 2:] / 2
    )
    wanted = (sides.prod(2).sqrt() / USUAL_CELLS).clamp(STRIDES[0], STRIDES[-1])
    return -(offsets.square().sum(2) + ((wanted / strides).log2() / LEVEL_SPREAD).square()) / 2


@torch.no_grad()
def assign(found: Tensor, boxes: Tensor, cells: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The chosen places; each one's object; its claim on that, the best one's being 1; and the score that it aims at.

    An object takes the places that are near it and already fit it best. Where objects overlap, that parts them.
    """
    shared, union = _overlap(boxes[:, None], found)
    fits = shared / union
    claims = (_nearness(boxes, cells) + FIT_POWER * (fits + 0.05).log()).exp() + 1e-30
    claims /= claims.amax(1, keepdim=True)
    top = claims.topk(min(PLACES_PER_OBJECT, len(cells)))
    claims = torch.zeros_like(claims).scatter_(1, top.indices, top.values)
    strongest, owners = claims.max(0)
    places = strongest.nonzero()[:, 0]
    owners, strongest = owners[places], strongest[places]

    def best_of_object(values: Tensor) -> Tensor:
        return values.new_zeros(len(boxes)).scatter_reduce(0, owners, values, "amax")[owners]

    strongest = strongest / best_of_object(strongest)
    return places, owners, strongest, strongest * (0.2 + 0.8 * best_of_object(fits[owners, places]))


def image_loss(outputs: Tensor, target: Tensor, cells: Tensor, class_weights: Tensor) -> Tensor:
    """The sum over the objects and places of one image, from its (places, classes + 4) outputs."""
    logits, found = outputs[:, :-4], boxes_of(outputs[:, -4:], cells)
    objects, uncounted = target[target[:, 4] >= 0], target[target[:, 4] == UNCOUNTED, None, :4]
    wanted, box_loss = torch.zeros_like(logits), logits.new_zeros(())
    counted = ~((cells[:, :2] > uncounted[..., :2]) & (cells[:, :2] < uncounted[..., 2:])).all(2).any(0)
    if len(objects):
        places, owners, claims, scores = assign(found, objects[:, :4], cells)
        ours, theirs, labels = found[places], objects[owners, :4], objects[owners, 4].long()
        wanted[places, labels], counted[places] = scores, True
        shared, union = _overlap(ours, theirs)
        hull = _area(ours[:, :2].minimum(theirs[:, :2]), ours[:, 2:].maximum(theirs[:, 2:])) + 1e-6
        shares = claims / claims.new_zeros(len(objects)).index_add(0, owners, claims)[owners]
        box_loss = ((2 - shared / union - union / hull) * shares * class_weights[labels]).sum()  # 1 - generalised IoU
    focal = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted).square()
    return (focal * counted[:, None] * class_weights).sum() + BOX_WEIGHT * box_loss

"""A network's last layers, and what a new run keeps of a trained model's."""

from typing import Any

import torch
from torch import nn

from shuffleformer.store.spec import ModelSpec
from shuffleformer.tasks.linear_head import kept_rows


def output_layers(network: Any) -> nn.ModuleList:
    classifier = network.get_classifier()
    return nn.ModuleList(classifier if isinstance(classifier, tuple) else [classifier])


@torch.no_grad()
def keep_known_rows(
    new: nn.Module, old: nn.Module, spec: ModelSpec, source: ModelSpec, fits_head: bool = False
) -> None:
    known = kept_rows(spec.classes, source.classes)
    # A head may hold more than rows, such as a norm.
    for ours, theirs in zip(new.parameters(), old.parameters(), strict=False):
        if fits_head and all(isinstance(layer, nn.Linear | nn.Conv2d) for layer in new.children()):
            ours.zero_()  # what the fit is pulled towards
        if known and (len(ours), len(theirs)) == (len(spec.classes), len(source.classes)):
            ours[list(known)] = theirs[list(known.values())]

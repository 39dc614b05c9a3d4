"""Inheriting from a donor layer by layer, from the stem up.

Each layer takes the student's own stream and aims at the donor's, so it also mends the errors before it.
"""

from collections.abc import Iterator
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.console import say
from shuffleformer.engines.training import place_for_training, product_for
from shuffleformer.errors import UserError
from shuffleformer.hardware import Hardware
from shuffleformer.pretraining.block_fit import BlockFit
from shuffleformer.pretraining.goals import Goal, spread, tokens
from shuffleformer.pretraining.regression import Regression, assign
from shuffleformer.pretraining.streams import Streams
from shuffleformer.teachers.donors.base import Donor
from shuffleformer.training.step.optimizers import Rule, optimizers_by_rule
from shuffleformer.training.step.relative import rate_scale, size_of

CHUNK = 32  # views
# Early stages have many tokens a view and few weights, so they get one view in this many.
THINNING = (32, 12, 3, 1)
# For the same reason they learn much from steps on a few views. For each: its views over the fit's, and its rate.
TUNING = ((0.5, 0.015), (1.5, 0.01))
TUNING_TOKENS = 1024  # in one step
STEM_SHARE = 0.1


@torch.no_grad()
def inherit(student: Any, donor: Donor, views: Iterator[Tensor], count: int, folder: Path, hardware: Hardware) -> None:
    """Set all weights of `student`, which has the donor's widths.

    `views` yields chunks of normalised images. The last stage is fitted on `count` of them.
    """
    for network in (student, donor.network):
        # Without gradients, or autocast would go on using its copy of a weight that has been fitted since.
        place_for_training(network, hardware).eval().requires_grad_(False)
    if (sample := next(views, None)) is None:
        raise UserError("None of the photos can be read.")
    with hardware.autocast():
        _Fit(student, donor, sample, chain([sample], views), folder, hardware).run(count)


def chunks_needed(count: int) -> int:
    """The most that `inherit` takes from its views."""
    return len(THINNING) * count + sum(_tuning_chunks(count, share) for share, _ in TUNING)


def _tuning_chunks(count: int, share: float) -> int:
    return max(round(count * share), 1)


def kept_blocks(shares: list[float], depth: int) -> list[int]:
    """The donor's blocks that a stage of `depth` stands for: the first, and those that add most."""
    return [0, *sorted(sorted(range(1, len(shares)), key=lambda number: -shares[number])[: depth - 1])]


class _Fit:
    def __init__(
        self, student: Any, donor: Donor, sample: Tensor, views: Iterator[Tensor], folder: Path, hardware: Hardware
    ) -> None:
        self.student, self.donor, self.sample, self.views = student, donor, sample, views
        self.folder, self.hardware, self.product = folder, hardware, product_for(hardware)
        self.last = len(student.stages) - 1
        # The last stage keeps the donor's order, so that its map is the donor's.
        self.goals = [
            Goal.of(blocks, donor.stage_input(depth, sample), may_reorder=depth < self.last)
            for depth, blocks in enumerate(donor.stages)
        ]

    def run(self, count: int) -> None:
        tuning = TUNING[: self.last]
        for depth, stage in enumerate(self.student.stages):
            streams = Streams(self.folder, self.hardware)
            for images in islice(self.views, max(count // THINNING[depth - self.last - 1], min(count, 4))):
                streams[len(streams)] = self.student.stages[:depth](images), self.donor.stage_input(depth, images)
            self._silence(stage)
            if depth == 0:
                self._copy_stem(stage)
            elif depth > len(tuning):
                self._fit_embedding(depth, streams)
            streams.advance(lambda x, theirs, embed=stage.embed: (embed(x), theirs))
            self._fit_blocks(depth, streams)
            if depth < len(tuning):
                streams.advance(lambda x, theirs, stage=depth + 1: (x, self.donor.embed(stage, theirs)))
                self._fit_embedding(depth + 1, streams)
                self._tune(depth, _tuning_chunks(count, tuning[depth][0]), tuning[depth][1])
        self._fit_norm_and_head(streams)

    @staticmethod
    def _silence(stage: Any) -> None:
        for block in stage.blocks:
            for parameter in (*block.mixer.parameters(), *block.mlp.fc2.parameters()):
                parameter.zero_()

    def _copy_stem(self, stage: Any) -> None:
        """The donor normalises its patches, which no convolution can. So our stem gives a faint copy of the raw
        patches, the first block's norm does what the donor's did, and its mixer passes that on to the stream.
        """
        (convolution, norm), goal, first = self.donor.stem, self.goals[0], stage.blocks[0]
        assert convolution.bias is not None
        weight, bias = ((part - part.mean(0))[goal.order] for part in (convolution.weight, convolution.bias))
        faint = STEM_SHARE * goal(self.donor.embed(0, self.sample)).std() / F.conv2d(self.sample, weight, bias, 4).std()
        assign(stage.embed, faint * F.pad(weight, (3, 0, 3, 0)), faint * bias)
        assign(first.norm1, (norm.weight * goal.scale)[goal.order], ((norm.bias - goal.mean) * goal.scale)[goal.order])
        for place in range(4):  # of a channel in its cell of the shuffled map
            first.mixer.weight[place::4, 0, 2 + place // 2, 2 + place % 2] = 1

    def _fit_embedding(self, depth: int, streams: Streams) -> None:
        regression = Regression(self.product)
        for ours, theirs in streams:
            regression.add(F.unfold(ours, 3, padding=1, stride=2).mT.flatten(0, 1), tokens(self.goals[depth](theirs)))
        assign(self.student.stages[depth].embed, *regression.solve(0.003, growth=1))

    def _fit_blocks(self, depth: int, streams: Streams) -> None:
        ours, theirs, goal = self.student.stages[depth].blocks, self.donor.stages[depth], self.goals[depth]
        kept = kept_blocks(goal.shares, len(ours))
        for block, (number, following) in zip(ours, pairwise([*kept, len(theirs)]), strict=False):
            BlockFit(block, theirs[number:following], goal, streams, self.product).run(goal.shares[number])
            x, wanted = streams[0][0], goal(streams[0][1])
            explained = 1 - spread(x - wanted) / spread(wanted)
            say(f"Stage {depth + 1}, the donor's block {number + 1} of {len(theirs)}: {explained:.0%} explained")
        for spare in ours[len(kept) :]:  # they add nothing yet, and can learn to from features that matter
            spare.mlp.fc1.load_state_dict(ours[len(kept) - 1].mlp.fc1.state_dict())

    def _tune(self, depth: int, chunks: int, rate: float) -> None:
        """Gradient steps on a stage's blocks and the next embedding together, towards the donor's next stage."""
        stage = self.student.stages[depth]
        layers = nn.Sequential(stage.blocks, self.student.stages[depth + 1].embed).requires_grad_()
        scales = {p: rate_scale(name, p, size_of(p), mixer_factor=1) for name, p in layers.named_parameters()}
        rules = {p: Rule(may_use_muon=True, weight_decay=0, lr_scale=scale) for p, scale in scales.items()}
        optimizers = optimizers_by_rule(rules, betas=(0.9, 0.95), muon_refresh=4, product=self.product)
        for number, images in enumerate(islice(self.views, chunks)):
            inputs = stage.embed(self.student.stages[:depth](images))
            wanted = self.goals[depth + 1](self.donor.stage_input(depth + 1, images))
            steps = list(
                zip(
                    *(part.split(max(TUNING_TOKENS // inputs[0, 0].numel(), 1)) for part in (inputs, wanted)),
                    strict=True,
                )
            )
            for step, (x, goal) in enumerate(steps):
                done = (number + (step + 0.5) / len(steps)) / chunks
                with torch.enable_grad():
                    F.mse_loss(layers(x).float(), goal.float()).backward()
                torch.clear_autocast_cache()
                for optimizer in optimizers:
                    for group in optimizer.param_groups:
                        group["lr"] = rate * min(50 * done, 1 - done) * group["lr_scale"]
                    with torch.autocast(x.device.type, enabled=False):
                        optimizer.step()
                    optimizer.zero_grad()
        layers.requires_grad_(False)
        say(f"Stage {depth + 1} is tuned on {chunks * len(self.sample)} views")

    def _fit_norm_and_head(self, streams: Streams) -> None:
        """The norm takes our stream back to the donor's last map. The head is the donor's, for that map's mean."""
        channels, logits, head = Regression(), Regression(), self.donor.network.head.fc
        for ours, theirs in islice(streams, 16):
            last_map, wanted = self.donor.finish(theirs, bool(self.donor.classes))
            channels.add(tokens(self.student.norm(ours)).T[..., None].float(), tokens(last_map).T[..., None].float())
            if wanted is not None:
                given = F.linear(last_map.mean((2, 3)), head.weight).float()
                logits.add((given - given.mean(0)).view(-1, 1), (wanted - wanted.mean(0)).float().view(-1, 1))
        assign(self.student.norm, *channels.solve(0))
        if self.donor.classes:
            weight = logits.solve(0)[0] * head.weight
            assign(self.student.head.fc, weight, head.bias)

"""Fitting one block to one of the donor's. Only the mixer takes gradient steps; the FFN is ridge regression."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from shuffleformer.engines.training import Product
from shuffleformer.pretraining.goals import Goal, spread, tokens
from shuffleformer.pretraining.regression import Regression, assign
from shuffleformer.pretraining.streams import Streams
from shuffleformer.teachers.donors.base import DonorBlock

MIXER_STEPS = 160
MIXER_TOKENS = 1600  # in one step, or in one chunk if that has fewer
MIXER_RATE = 0.06
# The penalty for spoiling the stream, divided by the share of it that the donor's block adds.
PENALTY, LEAST_SHARE = 0.2, 0.01


class BlockFit:
    """Takes the streams, (ours, the donor's), from before `ours` to after it.

    `ours` stands for the first of `theirs`. Its FFN also aims at what the others would add.
    """

    def __init__(self, ours: Any, theirs: list[DonorBlock], goal: Goal, streams: Streams, product: Product) -> None:
        self.ours, (self.theirs, *self.left_out), self.goal = ours, theirs, goal
        self.streams, self.product = streams, product

    def run(self, share: float) -> None:
        self.streams.advance(lambda x, theirs: (x, *self.theirs.mix(theirs)))
        self._tune_mixer(PENALTY / max(share, LEAST_SHARE))
        self.streams.advance(lambda x, *theirs: (self._mixed(x), *theirs))
        self._fit_fc1()
        self.streams.advance(self._finish_donor)
        self._fit_fc2()
        self.streams.advance(lambda x, theirs: (x + self.ours.feed_forward(self.ours.norm2(x)), theirs))

    def _mixed(self, x: Tensor) -> Tensor:
        return x + self.ours.mixer(self.ours.norm1(x))

    def _finish_donor(self, ours: Tensor, theirs: Tensor, ffn_input: Tensor) -> tuple[Tensor, Tensor]:
        theirs = self.theirs.finish(theirs, ffn_input)
        for block in self.left_out:
            theirs = block(theirs)
        return ours, theirs

    def _tune_mixer(self, penalty: float) -> None:
        """The mixer brings in what a linear map needs to predict the hidden values of the donor's FFN.

        That map is solved anew as the mixer changes. What the mixer adds stays in our stream, hence the penalty.
        """
        weight, fc1 = self.ours.mixer.weight.requires_grad_(), self.theirs.mlp.fc1.weight
        _, theirs, ffn_input = self.streams[0]
        with torch.autocast(fc1.device.type, enabled=False):  # as long as fc1's output, in a quarter of its width
            metric = torch.linalg.cholesky(fc1.T @ fc1 + 1e-4 * torch.eye(fc1.shape[1], device=fc1.device))
            metric /= (tokens(ffn_input) @ metric).var(0).mean().sqrt()
        penalty /= spread(self.goal(theirs)).item()
        rate, per_step = (
            MIXER_RATE * self.goal(theirs).std(1).median().item(),
            max(MIXER_TOKENS // theirs[0, 0].numel(), 1),
        )
        optimizer, reading = torch.optim.Adam([weight], betas=(0.8, 0.9)), Regression(self.product)
        for step in range(-8, MIXER_STEPS):  # the first only gather sums
            visit, number = divmod(step, len(self.streams))
            parts = (part.split(per_step) for part in self.streams[number])
            x, theirs, ffn_input = (pieces[visit % len(pieces)] for pieces in parts)
            wanted = self.product(tokens(ffn_input), metric)
            if step >= 0 and step % 4 == 0:
                readout = reading.solve(0.02)[0]
            with torch.enable_grad():
                mixed = self._mixed(x)
                seen = F.layer_norm(tokens(mixed), mixed.shape[1:2])
                if step >= 0:
                    loss = (F.linear(seen, readout) - wanted).var(0).mean() + penalty * spread(
                        mixed - self.goal(theirs)
                    )
                    (weight.grad,) = torch.autograd.grad(loss, weight)
                    optimizer.param_groups[0]["lr"] = rate * min(1, 2 * (1 - step / MIXER_STEPS))
                    optimizer.step()
            reading.add(seen, wanted, keep=0.88)
        weight.requires_grad_(False).grad = None

    def _fit_fc1(self) -> None:
        """The donor's, with the linear map from our FFN's input to its own folded in."""
        regression, fc1 = Regression(self.product), self.theirs.mlp.fc1
        for ours, _, ffn_input in self.streams:
            regression.add(tokens(self.ours.norm2(ours)), tokens(ffn_input))
        weight, bias = regression.solve(0.01)
        with torch.autocast(weight.device.type, enabled=False):
            assign(self.ours.mlp.fc1, fc1.weight @ weight, fc1.bias + fc1.weight @ bias)

    def _fit_fc2(self) -> None:
        regression, mlp = Regression(self.product), self.ours.mlp
        for ours, theirs in self.streams:
            hidden = self.product(tokens(self.ours.norm2(ours)), mlp.fc1.weight.T) + mlp.fc1.bias
            regression.add(mlp.act(hidden), tokens(self.goal(theirs) - ours))
        donors = (self.theirs.mlp.fc2.weight * (self.theirs.gain * self.goal.scale)[:, None])[self.goal.order]
        assign(mlp.fc2, *regression.solve(0.03, growth=5, prior=donors))

"""What a new run works out directly from frozen features, before its first step: heads, and a teacher's projection."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import Meter, say
from shuffleformer.datasets.images import Images
from shuffleformer.datasets.targets import LabelSets
from shuffleformer.engines.registry import runner_for
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import read_image
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.augment.photos import ImageAugmentation
from shuffleformer.loading.schedule import in_order
from shuffleformer.loading.tensors import normalize
from shuffleformer.loading.workers import load_batches, seed_host
from shuffleformer.tasks.classification.confidence import fit_temperature
from shuffleformer.training.calibrating import MAX_PHOTOS
from shuffleformer.training.probe import Probe, fit_probe
from shuffleformer.training.step.distillation import Distillation
from shuffleformer.training.step.objective import Objective, output_layers

# More would cost memory, and add little to a head that training goes on with.
MAX_IMAGES = 20_000
# Up to here each image also counts mirrored, and a teacher's head sees them all.
FEW_IMAGES = 2_000
# Up to here it also counts as this many of training's random crops, except under --freeze, which is for speed.
VERY_FEW_IMAGES, CROPS = 500, 4
BATCH = 16
PROJECTION_RIDGE = 0.1


def fit_head(objective: Objective) -> None:
    """The fit is pulled towards the rows that the head has: those kept of a trained one, and otherwise zeros."""
    task, hardware, config = objective.task, objective.hardware, objective.task.config
    layers: Any = output_layers(objective.network)
    network, device = objective.network.eval(), str(hardware.device)
    runner = runner_for(task.spec, network, precision=config.precision, device=device)
    width = runner.features(np.zeros((1, *config.image_size, 3), np.uint8)).pooled.shape[1]
    if not all(isinstance(layer, nn.Linear | nn.Conv2d) and layer.weight[0].numel() == width for layer in layers):
        if config.freeze:
            raise UserError(f"The head of {task.spec.architecture} is not one linear layer. Leave --freeze out.")
        say(f"The head of {task.spec.architecture} is not one linear layer, so it is trained with the rest.")
        return
    read = partial(_read_views, task.data.train.images, task.spec.preprocessing, config)
    positions, features = [], []
    for keys, views in _batches(objective, read, MAX_IMAGES):
        positions += keys
        features.append(torch.from_numpy(np.stack([runner.features(view.numpy()).pooled for view in views], 1)))
    rows = torch.stack([_rows(layer) for layer in layers]).mean(0)
    fitted = _fit(objective, positions, features, rows)
    with torch.no_grad():
        for layer in layers:
            layer.weight.copy_(fitted.weight.view_as(layer.weight))
            if layer.bias is not None:
                layer.bias.copy_(fitted.bias)


def _rows(layer: Any) -> Tensor:
    bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
    return torch.column_stack([layer.weight.flatten(1), bias]).detach().cpu()


@torch.no_grad()
def prepare_teacher(objective: Distillation) -> None:
    """Its head for these classes. For a trained student also the projection, whose noise would undo that training."""
    task, hardware = objective.task, objective.hardware
    fits_projection = task.config.fit_head
    if objective.teacher_head is None and not fits_projection:
        return
    view = Preprocessing.model_validate(task.spec.preprocessing.model_dump() | {"input_size": (3, *task.read_size)})
    most = max(FEW_IMAGES, 10 * len(task.spec.classes))
    width = objective.projection.in_channels + 1
    gram, moment = torch.zeros(width, width), torch.zeros(width, objective.projection.out_channels)
    positions, features = [], []
    read = partial(_read, task.data.train.images, view)
    for keys, (images,) in _batches(objective.eval(), read, min(most, MAX_IMAGES)):
        ours, theirs, pooled = objective.paired_features(
            normalize(images.permute(0, 3, 1, 2).to(hardware.device), view)
        )
        ours = F.pad(ours, (0, 1), value=1)
        gram, moment = gram + (ours.T @ ours).cpu(), moment + (ours.T @ theirs).cpu()
        positions += keys
        features.append(pooled.cpu())
    if objective.teacher_head is not None:
        fitted = _fit(objective, positions, features, None)
        objective.teacher_head.copy_(torch.column_stack([fitted.weight, fitted.bias]))
    if fits_projection:
        gram, moment = (torch.stack(parts).sum(0) for parts in zip(*hardware.ranks.gather((gram, moment)), strict=True))
        gram.diagonal().add_(PROJECTION_RIDGE * gram.diagonal().mean())
        solution = torch.linalg.solve(gram.double(), moment.double()).T
        objective.projection.weight.copy_(solution[:, :-1, None, None])
        objective.projection.get_parameter("bias").copy_(solution[:, -1])


def _read(images: Images, view: Preprocessing, index: int) -> tuple[np.ndarray]:
    return (view.resize_and_crop(read_image(images[index])),)


def _read_views(images: Images, view: Preprocessing, config: TrainConfig, index: int) -> tuple[np.ndarray, ...]:
    """The first is the one that evaluation sees."""
    image = read_image(images[index])
    views = [view.resize_and_crop(image)]
    if config.flip and len(images) <= FEW_IMAGES:
        views.append(views[0][:, ::-1].copy())
    if config.crop and not config.freeze and len(images) <= VERY_FEW_IMAGES:
        seed_host(config.seed, index)
        augment, pixels = ImageAugmentation(config, view.mean), np.asarray(image)
        views += [augment(pixels, config.image_size) for _ in range(CROPS)]
    return tuple(views)


def _batches(
    objective: Objective, read: Callable[[int], tuple[np.ndarray, ...]], most: int
) -> Iterator[tuple[list[int], Sequence[Tensor]]]:
    """This rank's share of the training images. Training names the unreadable ones."""
    train, ranks = objective.task.data.train, objective.hardware.ranks
    workers = objective.task.config.workers
    workers = objective.hardware.default_workers() if workers is None else workers
    chosen = np.sort(np.random.default_rng(objective.task.config.seed).permutation(len(train))[:most])
    batches = ranks.share([chosen[part].tolist() for part in in_order(len(chosen), BATCH)])
    with Meter("reading features", sum(map(len, batches))) as meter:
        for batch in load_batches(read, batches, workers):
            if batch.keys:
                yield batch.keys, batch.tensors
                meter.advance(len(batch.keys), len(batch.keys) * ranks.size)


def _fit(objective: Objective, positions: list[int], features: list[Tensor], prior: Tensor | None) -> Probe:
    task, ranks = objective.task, objective.hardware.ranks
    parts = ranks.gather((positions, features))
    everyones = np.array([position for part, _ in parts for position in part])
    if not len(everyones):
        raise UserError(f"None of the training images in {task.data.train.root} can be read.")
    order = everyones.argsort()  # so that the folds do not depend on the number of ranks
    inputs = torch.cat([batch for _, part in parts for batch in part])[order]
    labels, count = task.data.train.targets, len(task.spec.classes)
    owner = "The teacher's head" if prior is None else "The head"
    if isinstance(labels, LabelSets):
        targets = torch.from_numpy(labels.matrix(everyones[order]))
        say(f"{owner} is fitted to the features of {len(targets)} images.")
        return ranks.on_first(partial(fit_probe, inputs, targets, count, prior=prior, seed=task.config.seed))
    targets = torch.from_numpy(labels.ids[everyones[order]])
    if task.config.freeze and len(targets) <= MAX_PHOTOS:
        objective.frozen_features = inputs[:, 0].numpy(), targets.numpy()
    # A teacher says what it sees. The student's loss does the weighting.
    weights = None if task.class_weights is None or prior is None else task.class_weights[targets]
    options: dict[str, Any] = {"prior": prior, "weights": weights, "seed": task.config.seed}
    fitted = ranks.on_first(partial(fit_probe, inputs, targets, count, **options))
    right = (fitted.held_out_logits.argmax(1) == targets[fitted.held_out]).float().mean()
    if prior is not None and prior.any(1).all():
        answers = F.linear(inputs[fitted.held_out, 0], prior[:, :-1], prior[:, -1]).argmax(1)
        if (answers == targets[fitted.held_out]).float().mean() >= right:
            say("The head knows every class, and a fit would not improve it.")
            return replace(fitted, weight=prior[:, :-1], bias=prior[:, -1])
    say(f"{owner} is fitted to the features of {len(targets)} images: {right:.1%} in cross-validation.")
    if prior is not None:  # these are several times as many photos as validation has
        some = np.random.default_rng(0).permutation(len(fitted.held_out))[:FEW_IMAGES]
        logits, answers = fitted.held_out_logits[some], targets[fitted.held_out[some]]
        objective.head_temperature = fit_temperature(logits.numpy(), answers.numpy())
    return fitted

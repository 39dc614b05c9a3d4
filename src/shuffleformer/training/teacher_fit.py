"""What a new run works out from a teacher's features before its first step."""

from functools import partial, reduce
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F

from shuffleformer.datasets.images import Images
from shuffleformer.errors import UserError
from shuffleformer.images.preprocessing import Preprocessing
from shuffleformer.loading.tensors import normalize
from shuffleformer.ranks import Ranks
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.registry import TASKS
from shuffleformer.training.step.distillation import Distillation, DonorDistillation

FEW_IMAGES, MAX_IMAGES = 2_000, 20_000  # it looks at the first number, or at more where there are many classes
PROJECTION_RIDGE = 0.1


@torch.no_grad()
def prepare_teacher(objective: Distillation) -> None:
    """Its head for these classes, and a donor's centre. For a trained student also the projection, whose noise would
    undo that training.
    """
    task, hardware, is_donor = objective.task, objective.hardware, isinstance(objective, DonorDistillation)
    fits_projection = task.config.fit_head and not is_donor
    if objective.teacher_head is None and not fits_projection and not is_donor:
        return
    view = Preprocessing.model_validate(task.spec.preprocessing.model_dump() | {"input_size": (3, *task.read_size)})
    most = max(FEW_IMAGES, 10 * len(task.spec.classes))
    gram, moment, positions, features, pooled = torch.zeros(()), torch.zeros(()), [], [], []
    objective.eval()
    read = partial(_read, task.data.train.images, view)
    for keys, (pixels,) in task.sample(read, min(most, MAX_IMAGES), hardware):
        images = normalize(pixels.permute(0, 3, 1, 2).to(hardware.device), view)
        wanted = objective.teacher(images)[0]
        positions += keys
        features.append(wanted.mean((2, 3)).cpu())
        pooled.append(objective.pooled(wanted).float().cpu().numpy())
        if fits_projection:
            ours, theirs = objective.paired_features(images, wanted)
            ours = F.pad(ours, (0, 1), value=1)
            gram, moment = gram + (ours.T @ ours).cpu(), moment + (ours.T @ theirs).cpu()
    if objective.teacher_head is not None:
        objective.teacher_head.copy_(_fit_head(task, hardware.ranks, positions, pooled))
    if isinstance(objective, DonorDistillation) and (everyones := list(chain(*hardware.ranks.gather(features)))):
        objective.centre.copy_(torch.cat(everyones).mean(0)[:, None, None])
    if fits_projection:
        gram, moment = (reduce(torch.add, parts) for parts in zip(*hardware.ranks.gather((gram, moment)), strict=True))
        gram.diagonal().add_(PROJECTION_RIDGE * gram.diagonal().mean())
        solution = torch.linalg.solve(gram.double(), moment.double()).T
        objective.projection.weight.copy_(solution[:, :-1, None, None])
        objective.projection.bias.copy_(solution[:, -1])


def _fit_head(task: Training, ranks: Ranks, positions: list[int], features: list[np.ndarray]) -> torch.Tensor:
    """From each rank's share of the teacher's pooled features."""
    head, parts = TASKS[task.spec.task].head, ranks.gather((positions, features))
    assert head is not None
    if not len(everyones := np.array([position for part, _ in parts for position in part])):
        raise UserError(f"None of the training images in {task.data.train.root} can be read.")
    order = everyones.argsort()  # so that the folds do not depend on the number of ranks
    inputs = np.concatenate([batch for _, part in parts for batch in part])[order]
    return torch.from_numpy(
        ranks.on_first(partial(head.fit, task.config, task.data, everyones[order], inputs, None)).rows
    )


def _read(images: Images, view: Preprocessing, index: int) -> tuple[np.ndarray]:
    return (view.read(images[index]),)

"""A segmenter's batches and loss."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from shuffleformer.config.settings import TrainConfig
from shuffleformer.console import say
from shuffleformer.datasets.dataset import Dataset
from shuffleformer.datasets.masks.targets import LazyMask
from shuffleformer.engines.base import Runner
from shuffleformer.errors import UserError
from shuffleformer.hardware import send
from shuffleformer.images.decoding import UnreadableImage, upright_size
from shuffleformer.images.masks import IGNORE
from shuffleformer.loading.tensors import normalize
from shuffleformer.loading.workers import seed_host
from shuffleformer.ranks import Ranks
from shuffleformer.store.spec import ModelSpec
from shuffleformer.store.trained import Trained
from shuffleformer.tasks.base import Training
from shuffleformer.tasks.findings import Picture, embed
from shuffleformer.tasks.heads import keep_known_rows, output_layers
from shuffleformer.tasks.segmentation.areas import MATCHED_LOGITS, VIEW_SIDE, area_views, matching_bias
from shuffleformer.tasks.segmentation.augment import PADDING, augment_pair, crop_pair, spare_detail
from shuffleformer.tasks.segmentation.inference import network_size
from shuffleformer.tasks.segmentation.losses import LOSSES
from shuffleformer.tasks.segmentation.objects import background_of
from shuffleformer.tasks.segmentation.overlay import class_colors, tint, tinted_classes
from shuffleformer.tasks.segmentation.settings import NARROW, SegmenterSettings

LOGITS_AT_ONCE = 2**25
LEGEND_CLASSES = 6


class SegmenterTraining(Training):
    examples_shown = 6
    config: SegmenterSettings

    @staticmethod
    def spec_fields(config: SegmenterSettings, data: Dataset) -> dict[str, Any]:
        view = {"interpolation": "bilinear", "crop_pct": 1, "crop_mode": "center" if config.crop else "squash"}
        background = data.measured.background
        return {
            "preprocessing": view,
            "masks": data.masks,
            "fit": config.fit,
            "network": NARROW if config.pyramid == "narrow" else None,
            "background": "none" if background is None else background,
        }

    @staticmethod
    def adapt(start: Trained, spec: ModelSpec, config: TrainConfig) -> nn.Module:
        network: Any
        if start.spec.task == spec.task:
            network = _load_segmenter(spec.build(drop_path_rate=config.drop_path), spec, start)
        else:
            say("The backbone starts from trained weights; the segmentation head is new.")
            network = spec.build(**start.as_pretrained(), drop_path_rate=config.drop_path)
            if config.distil:  # it is the norm that makes the last level the donor's map
                network.norms[-1].load_state_dict(start.network.get_submodule("norm").state_dict())
        return network

    def spare_detail(self) -> Callable[[tuple[int, int]], float]:
        return partial(spare_detail, self.config)

    def read(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        image, data = Image.fromarray(self.images[index]), self.data
        if data.unlabelled and index >= len(data.train):
            width, height = upright_size(data.unlabelled.images[index - len(data.train)])
            mask = LazyMask.of(np.broadcast_to(IGNORE, (height, width)))
        else:
            mask = data.train.targets.lazy_mask(index, self.spec.masks)
        return augment_pair(image, mask, self.config, self.read_size, background_of(self.spec))

    def blank_batch(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(2, *self.read_size, 3, dtype=torch.uint8), torch.full((2, *self.read_size), IGNORE)

    def prepare(self, images: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        images = normalize(images.permute(0, 3, 1, 2), self.spec.preprocessing)
        return images.masked_fill_((targets == PADDING)[:, None], 0), targets.long().clamp(min=IGNORE)

    def logits(self, network: Any, images: Tensor) -> Tensor:
        return network.forward_head(network.forward_features(images))

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Coarse logits are enlarged a few images at a time, and again for the gradient, so they are never all held."""
        images = max(LOGITS_AT_ONCE // (logits.shape[1] * targets[0].numel()), 1)
        summed = (
            self._summed_loss if images >= len(logits) else partial(checkpoint, self._summed_loss, use_reentrant=False)
        )
        total = torch.stack([summed(*part) for part in zip(logits.split(images), targets.split(images), strict=True)])
        # Over all pixels, as mmsegmentation does. A batch with nothing labelled then gives 0, not 0 / 0.
        return total.sum() / targets.numel()

    def _summed_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        logits = F.interpolate(logits.float(), targets.shape[1:], mode="bilinear")
        weights = None if self.class_weights is None else send(self.class_weights, logits.device)
        first, *others = (
            LOSSES[name](logits, targets, weights, self.config.smoothing) for name in self.config.loss.split("+")
        )
        return sum(others, first)

    def attach(self, network: Any) -> None:
        if self.config.true_areas:
            network.get_classifier().register_forward_hook(_without_bias)

    @torch.no_grad()
    def before_evaluation(self, network: Any, runner: Runner, ranks: Ranks) -> None:
        if self.config.true_areas:
            bias = network.get_classifier().bias.zero_()
            bias.copy_(torch.from_numpy(ranks.on_first(partial(self._matching_bias, runner))))

    def _matching_bias(self, runner: Runner) -> np.ndarray:
        classes, count = len(self.spec.classes), area_views(len(self.data.train), len(self.data.val))
        logits, truths = [np.zeros((0, classes), np.float32)], [np.zeros(0, int)]
        for image, mask in islice(self._plain_views(10 * count, runner.takes_any_size), count):
            step = ceil((count * mask.size * classes / MATCHED_LOGITS) ** 0.5)
            labelled = (mask := mask[::step, ::step]) > IGNORE
            logits.append(runner.logits(image[None])[0, ::step, ::step][labelled])
            truths.append(mask[labelled])
        weights = np.ones(classes) if self.class_weights is None else self.class_weights.numpy()
        return matching_bias(np.concatenate(logits).T.copy(), np.concatenate(truths), weights)

    def _plain_views(self, most: int, any_size: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Parts of training images as evaluation sees them. Those without an object are passed over."""
        plain = self.config.replacing(jitter=0, photometric=False, object_crops=1, max_class_share=1)
        train, background = self.data.train, background_of(self.spec)
        for index in np.random.default_rng(plain.seed).permutation(len(train))[:most].tolist():
            seed_host(plain.seed, index)
            with suppress(UnreadableImage):  # training names it
                image, mask = Image.fromarray(self.images[index]), train.targets.lazy_mask(index, self.spec.masks)
                scaled = network_size(self.spec, (mask.shape[1], mask.shape[0]), None, not any_size)[::-1]
                size = tuple(min(side, VIEW_SIDE) for side in scaled) if plain.crop and any_size else self.read_size
                pixels, target = crop_pair(image, mask, scaled, plain, size, background)
                if ((target > IGNORE) & (target != background)).any():
                    yield pixels, target

    def draw(self, file: str, image: Image.Image, target: Any) -> Picture:
        mask = Image.fromarray(target.clip(-1).astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
        classes, colors, background = self.data.classes, class_colors(self.spec), background_of(self.spec)
        legend = [(classes[i], colors[i]) for i in tinted_classes(target, len(classes), background)][:LEGEND_CLASSES]
        tinted = tint(image, np.asarray(mask), colors, background)
        return Picture(file=file, jpegs=[embed(image), embed(tinted)], legend=legend)


def _without_bias(layer: Any, _inputs: Any, logits: Tensor) -> Tensor:
    """It is set before each evaluation, and training must not work against that."""
    return logits - layer.bias[:, None, None] if layer.training else logits


def _load_segmenter(network: nn.Module, spec: ModelSpec, start: Trained) -> nn.Module:
    tensors, fresh = start.network.state_dict(), network.state_dict()
    if start.spec.classes != spec.classes:
        keep_known_rows(output_layers(network), output_layers(start.network), spec, start.spec)
        tensors |= {name: tensor for name, tensor in fresh.items() if name.startswith("head.classifier.")}
    if any(tensors[name].shape != tensor.shape for name, tensor in fresh.items()):
        raise UserError(
            f"These {spec.architecture} weights fit only the size they were trained at. Leave --image-size out."
        )
    network.load_state_dict(tensors)
    return network

"""A vision model of transformers as a teacher."""

import inspect
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from PIL import Image
from timm.data import ImageNetInfo
from torch import Tensor

from shuffleformer.errors import UserError
from shuffleformer.store.reference import ModelRef
from shuffleformer.store.saved import downloading
from shuffleformer.teachers.base import Teacher

# Black, each primary, and two colours that those must predict.
_COLOURS = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 255), (40, 130, 200)], np.uint8)


@dataclass
class TransformersTeacher(Teacher):
    channels: tuple[int, ...] = (0, 1, 2)  # which of red, green and blue it takes first, second and third

    @classmethod
    def open(cls, reference: ModelRef) -> Self:
        try:
            import transformers
        except ImportError:
            raise UserError(f'{reference} needs transformers. Run `pip install ".[transformers]"`.') from None
        transformers.logging.disable_progress_bar()
        place, revision = reference.repository if reference.kind == "hub" else (reference.path, None)
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        with downloading(reference):
            config = transformers.AutoConfig.from_pretrained(place, **options)
            if not hasattr(config, "num_channels"):
                raise UserError(
                    f"{reference} is a {config.model_type}, not a vision model such as ViT, Swin or DINOv2."
                )
            classifies = any(name.endswith("ForImageClassification") for name in config.architectures or ())
            kind = transformers.AutoModelForImageClassification if classifies else transformers.AutoModel
            network = kind.from_pretrained(place, use_safetensors=True, **options).float().eval()
            processor = transformers.AutoImageProcessor.from_pretrained(place, **options)
        size, mean, std, channels = _measure(processor, reference)
        # Swin's bias tables fit only maps at least as large as its windows.
        any_size = not hasattr(config, "window_size") and (
            _can_interpolate(network) or config.model_type.startswith(("dinov", "resnet", "convnext"))
        )
        classes = _class_names([config.id2label[i] for i in range(config.num_labels)]) if classifies else []
        return cls(network, size, any_size, mean, std, classes=classes, channels=channels)

    def __call__(self, images: Tensor, with_logits: bool) -> tuple[Tensor, Tensor | None]:
        network: Any = self.network
        options = {"interpolate_pos_encoding": True} if self.takes_any_size and _can_interpolate(network) else {}
        images = images if self.channels == (0, 1, 2) else images[:, list(self.channels)]
        states: list[Tensor] = []
        with network.base_model.register_forward_hook(lambda _, __, output: states.append(output[0].float())):
            output = network(pixel_values=images, **options)
        return _as_map(states[0], network.config, images.shape[2:]), output.logits if with_logits else None


def _measure(processor: Any, reference: ModelRef) -> tuple[Any, Any, Any, Any]:
    """The size, mean, deviation and order of channels, from what the processor makes of plain colours.

    Its attributes mislead: MobileViT's ignores its mean and gives BGR, and EfficientNet's divides twice.
    """
    size = getattr(processor, "crop_size" if getattr(processor, "do_center_crop", False) else "size", None) or {}
    height, width = (size.get(side) or size.get("shortest_edge") or 224 for side in ("height", "width"))
    images = [Image.new("RGB", (width, height), tuple(colour)) for colour in _COLOURS.tolist()]
    pixels = np.asarray(processor(images=images, return_tensors="pt").get("pixel_values", []), np.float64)
    if pixels.ndim == 4 and pixels.shape[:2] == (len(images), 3):
        values = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
        channels = np.abs(values[1:4] - values[0]).argmax(0)
        black, white = values[[0, 4]][:, channels.argsort()]
        wanted = (black + _COLOURS / 255 * (white - black))[:, channels]
        if sorted(channels) == [0, 1, 2] and np.allclose(values, wanted, atol=1e-3 * np.ptp(values)):
            mean, std = (tuple(np.round(part / (white - black), 6).tolist()) for part in (-black, 1))
            return pixels.shape[2:], mean, std, tuple(channels.tolist())
    raise UserError(
        f"{reference} preprocesses images by more than scaling red, green and blue, which training cannot "
        "follow. Choose another teacher, such as a ViT, Swin or DINOv2."
    )


def _can_interpolate(network: Any) -> bool:
    return "interpolate_pos_encoding" in inspect.signature(network.forward).parameters


def _class_names(labels: list[str]) -> list[str]:
    """ImageNet's are given in words there, and by WordNet id here."""
    return ImageNetInfo().label_names() if len(labels) == 1000 and labels[0].startswith("tench") else labels


def _as_map(state: Tensor, config: Any, size: tuple[int, ...]) -> Tensor:
    if state.ndim == 4:
        return state
    if hasattr(config, "depths"):  # each later stage halves the map, which is padded to fit
        stride = config.patch_size * 2 ** (len(config.depths) - 1)
        rows, columns = (-(-side // stride) for side in size)
    else:
        rows, columns = (side // config.patch_size for side in size)
    return state[:, -rows * columns :].mT.unflatten(2, (rows, columns))  # without the class token and registers

"""The weights that come with the package, by tag. Reading this table needs no torch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PinnedDonor:
    """A model.safetensors in timm's format on the Hub."""

    architecture: str
    repository: str
    revision: str
    sha256: str

    @property
    def reference(self) -> str:
        return f"hf-hub:{self.repository}@{self.revision}"


@dataclass(frozen=True)
class Weights:
    donor: PinnedDonor
    file: str  # in models/weights/, named for its size. A deeper size gets further blocks that start as the identity
    lr: float  # for fine-tuning


CONVNEXT = PinnedDonor(
    "convnext_tiny",
    "timm/convnext_tiny.fb_in22k",
    "342f2588bb2ea79d793d0712c9be16ec6ae0149a",
    "2b40f8d53b566a8c08c0c75f93ff5ac6fa33bd213afb27ee40766af7ffe5943b",
)

WEIGHTS = {
    "shuffleformer_tiny_light.convnext_distilled": Weights(CONVNEXT, "tiny_light.safetensors", 1e-4),
    "shuffleformer_tiny.convnext_distilled": Weights(CONVNEXT, "tiny.safetensors", 1e-4),
    "shuffleformer_small_light.convnext_distilled": Weights(CONVNEXT, "tiny_light.safetensors", 1e-4),
    "shuffleformer_small.convnext_distilled": Weights(CONVNEXT, "tiny.safetensors", 1e-4),
}
PRETRAINED = "shuffleformer_tiny.convnext_distilled"  # the default


def weights_named(name: str) -> Weights | None:
    """With or without their tag."""
    return next((weights for tagged, weights in WEIGHTS.items() if name in (tagged, tagged.partition(".")[0])), None)

"""The variants of the paper's Tables 3 and 4, with the ImageNet-1K top-1 that it gives for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shuffleformer.errors import check_choice


@dataclass(frozen=True)
class Variant:
    name: str
    settings: dict[str, Any]
    minute_top1: float | None = None
    tiny_light_top1: float | None = None
    paper_note: str = ""

    def paper_top1(self, model: str) -> float | None:
        return {"shuffleformer_minute": self.minute_top1, "shuffleformer_tiny_light": self.tiny_light_top1}.get(model)


BASELINE = Variant("shuffle", {}, 77.78, 79.94)
TABLES = {
    "mixers": [
        Variant("dwconv", {"mixer": "dwconv"}, 77.53, 79.82),
        Variant("shift", {"mixer": "shift"}, 77.15, 79.46),
        Variant("pool", {"mixer": "pool"}, 76.72, 78.85),
    ],
    "kernels": [
        Variant(f"kernel-{size}", {"kernel_size": size}, top1)
        for size, top1 in {7: 78.00, 9: 78.23, 11: 78.40, 13: 78.42}.items()
    ],
    "norms": [
        Variant("batch-norm", {"norm": "batch"}, 77.75),
        Variant("rms-norm", {"norm": "rms"}, paper_note="did not converge"),
    ],
    "residuals": [
        Variant("post-norm", {"residual": "post"}, paper_note="NaN in one run of three"),
        Variant("b2t", {"residual": "b2t"}, 76.89),
    ],
}


def choose_variants(tables: Sequence[str], peers: Sequence[str]) -> list[Variant]:
    for table in tables:
        check_choice("--tables", table, (*TABLES, "none"))
    chosen = [variant for table, variants in TABLES.items() if table in tables for variant in variants]
    return [BASELINE, *chosen, *(Variant(peer, {"model": peer}) for peer in dict.fromkeys(peers))]

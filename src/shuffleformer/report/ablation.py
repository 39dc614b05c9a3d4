"""An ablation's results as a table, a plot and JSON."""

import json
from pathlib import Path
from typing import Any

from shuffleformer.config.settings import TrainConfig
from shuffleformer.outputs import Outputs
from shuffleformer.store.card import all_scores

FILES = ("ablation.md", "ablation.json", "ablation.png")


def table(rows: list[dict[str, Any]]) -> list[list[str]]:
    """Headings, then a line per variant."""
    score = all_scores()[rows[0]["metric"]].title
    lines = [
        ["variant", f"{score}, mean ± s.d.", "diverged", "params, M", "MMACs", "images/s", "paper's ImageNet top-1"]
    ]
    for row in rows:
        mean = "none" if row["mean"] is None else f"{row['mean']:.1f}"
        lines.append(
            [
                row["variant"],
                mean if row["std"] is None else f"{mean} ± {row['std']:.1f}",
                f"{row['diverged']} of {len(row['scores'])}",
                f"{row['params'] / 1e6:.2f}",
                f"{row['macs'] / 1e6:,.1f}",
                f"{row['images_per_second']:,.0f}",
                row["paper_note"] if row["paper_top1"] is None else f"{row['paper_top1']:.2f}",
            ]
        )
    return lines


def write_ablation(
    folder: Path, rows: list[dict[str, Any]], config: TrainConfig, images: int, machine: dict[str, Any]
) -> None:
    from shuffleformer.report import plots  # matplotlib takes a second to import

    epochs = config.total_steps(images) / config.steps_per_epoch(images)
    title = (
        f"{config.model}, {images:,} training images, {epochs:.4g} epochs at {'×'.join(map(str, config.image_size))} px"
    )
    headings, *lines = table(rows)
    markdown = "\n".join(f"| {' | '.join(line)} |" for line in (headings, ["---"] + ["--:"] * 6, *lines))
    device = machine["processor"] if machine["device"] == "cpu" else machine["device"]
    notes = (
        "Scores are of each run's last evaluation, and leave out the seeds that diverged. Speed is of inference in "
        f"plain PyTorch, at batch {config.batch_size} in {machine['precision']}, on {device}. "
        "Data without a validation split has other images held out for each seed. "
        "The last column is quoted from the paper (300 epochs on ImageNet-1K), and was not measured here."
    )
    out = Outputs(folder, *FILES)
    out.write("ablation.md", f"# {title}\n\n{markdown}\n\n{notes}\n\n![The same as a plot](ablation.png)\n".encode())
    out.write("ablation.json", json.dumps(rows, indent=1).encode())
    out.write("ablation.png", plots.ablation(rows, rows[0]["metric"], title))

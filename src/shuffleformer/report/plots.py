"""Every figure. They use no pyplot, so the caller's own matplotlib state stays as it is."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from shuffleformer.store.card import all_scores
from shuffleformer.tasks.findings import Metrics

OURS, SECOND, OTHERS = "#2463c4", "#e07b1a", "#9aa3af"
MAX_MAP_SIDE = 250


def _png(figure: Figure) -> bytes:
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130, metadata={"Software": None})
    return content.getvalue()


def curves(
    history: Sequence[Metrics], curve: Sequence[tuple[float, float, float]], scores: dict[str, str]
) -> dict[str, bytes]:
    """A picture for each panel, so that a narrow page can stack them."""
    epochs, losses, rates = zip(*curve, strict=True)

    def evaluated(key: str) -> list[tuple[float, float]]:
        return [(metrics["epoch"], metrics[key]) for metrics in history if key in metrics]

    panels = {
        "Loss": {"training": list(zip(epochs, losses, strict=True)), "validation": evaluated("loss")},
        "Validation, %": {title: evaluated(key) for key, title in scores.items()},
        "Learning rate": {"": list(zip(epochs, rates, strict=True))},
    }
    return {title: _panel(title, lines, epochs[-1]) for title, lines in panels.items()}


def _panel(title: str, lines: dict[str, list[tuple[float, float]]], last_epoch: float) -> bytes:
    figure = Figure((3.8, 3))
    figure.subplots_adjust(0.2, 0.16, 0.97, 0.9)
    axes = figure.subplots()
    for (label, points), color in zip(lines.items(), (OURS, SECOND, OTHERS), strict=False):
        if points:
            axes.plot(*zip(*points, strict=True), ".-" if len(points) < 30 else "-", color=color, label=label)
    if any(lines):
        axes.legend(frameon=False)
    axes.set(title=title, xlabel="epoch", xlim=(-0.03 * last_epoch, 1.03 * last_epoch))
    axes.grid(alpha=0.25)
    return _png(figure)


def confusion_map(cells: np.ndarray, classes: int) -> bytes:
    """From rows of true index, predicted index and count. Many classes share cells, which keeps those visible."""
    side = min(classes, MAX_MAP_SIDE)
    counts = np.zeros((side, side))
    np.add.at(counts, tuple((cells[:, :2] * side // classes).T), cells[:, 2])
    figure = Figure((7, 6), layout="constrained")
    axes = figure.subplots()
    shares = 100 * counts / counts.sum(1, keepdims=True).clip(min=1)
    image = axes.imshow(
        shares, "Blues", PowerNorm(0.4, 0, 100), interpolation="nearest", extent=(0, classes, classes, 0)
    )
    axes.set(xlabel="predicted class, by number", ylabel="true class, by number")
    figure.colorbar(image, label="% of the true class", shrink=0.7)
    return _png(figure)


def speeds(rows: Sequence[dict[str, Any]], title: str) -> bytes:
    figure = Figure((9, 1.3 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    colors = [OURS if row["name"].startswith("shuffleformer") else OTHERS for row in rows]
    bars = axes.barh(range(len(rows)), [row["images_per_second"] for row in rows], color=colors)
    axes.bar_label(bars, fmt="{:,.1f}", padding=3)
    axes.set_yticks(range(len(rows)), [f"{row['name']}, {row['mode']}" for row in rows], parse_math=False)
    axes.set(xlabel="images per second", ylim=(len(rows) - 0.4, -0.6))
    axes.margins(x=0.1)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    return _png(figure)


def ablation(rows: Sequence[dict[str, Any]], score: str, title: str) -> bytes:
    """Our seeds with their mean and standard deviation; the paper's figures get a panel and an axis of their own."""
    figure = Figure((10, 1.6 + 0.36 * len(rows)), layout="constrained")
    ours, papers = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
    for y, row in enumerate(rows):
        finished = [value for value in row["scores"] if value is not None]
        ours.plot(finished, [y] * len(finished), "|", color=OTHERS, markersize=12)
        if finished:
            ours.errorbar(row["mean"], y, xerr=row["std"], fmt="o", color=OURS, capsize=3)
        if row["paper_top1"] is not None:
            papers.plot(row["paper_top1"], y, "s", color=OTHERS)
    labels = [row["variant"] + (f" ({row['diverged']} diverged)" if row["diverged"] else "") for row in rows]
    ours.set_yticks(range(len(rows)), labels, parse_math=False)
    ours.set(
        title="Measured:\nmean ± s.d., and each seed",
        xlabel=f"{all_scores()[score].title}, %",
        ylim=(len(rows) - 0.5, -0.5),
    )
    papers.set(title="The paper's figures,\nnot measured here", xlabel="ImageNet-1K top-1, %")
    for axes in (ours, papers):
        axes.grid(alpha=0.25)
    figure.suptitle(title, fontsize="medium", parse_math=False)
    return _png(figure)

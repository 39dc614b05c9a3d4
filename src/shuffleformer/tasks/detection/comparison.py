"""What a detector found in labelled images, beside their labels: the scores, and the worst mistakes."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image

from shuffleformer.console import printable
from shuffleformer.datasets.dataset import Split
from shuffleformer.images.decoding import UnreadableImage, read_image
from shuffleformer.tasks.detection.geometry import clipped
from shuffleformer.tasks.detection.overlay import outlined
from shuffleformer.tasks.detection.scores import Matches
from shuffleformer.tasks.findings import Findings, Metrics, Picture, embed
from shuffleformer.tasks.inference import percent
from shuffleformer.tasks.pictures import distinct_colors

MISTAKES_SHOWN, CURVES_SHOWN = 6, 10
SHOWN_SIDE = 224
LABELLED, PREDICTED = (0, 200, 70), (255, 40, 40)


@dataclass(frozen=True)
class Comparison:
    examples: Split
    positions: list[int]  # of the readable images
    found: list[np.ndarray]  # in each of those, down to the least score

    @property
    def classes(self) -> list[str]:
        return self.examples.targets.names

    @cached_property
    def truths(self) -> list[np.ndarray]:
        return [self.examples.targets[position] for position in self.positions]

    @cached_property
    def matches(self) -> Matches:
        return Matches.of(self.truths, self.found, len(self.classes))

    def metrics(self, thresholds: np.ndarray | None) -> Metrics:
        """Precision, recall and F1 are given only for `thresholds`, which must not come from these images."""
        counts, guesses = self.matches.counts, self.matches.guesses
        present = np.flatnonzero(counts)

        def scores(labels: np.ndarray | np.integer, own: np.ndarray) -> dict[str, float]:
            precision = 100 * self.matches.precision[..., labels]
            averages = {"ap50": float(precision[0].mean()), "ap": float(precision.mean())}
            if thresholds is None:
                return averages
            taken = own[own["score"] >= thresholds[own["label"]]]
            right, objects = taken["right"].sum(), counts[labels].sum()
            shares = {"precision": percent(right, len(taken)), "recall": percent(right, objects)}
            return averages | shares | {"f1": percent(2 * right, len(taken) + objects)}

        per_class = {
            self.classes[i]: scores(i, guesses[guesses["label"] == i]) | {"objects": int(counts[i])} for i in present
        }
        return {"samples": len(self.positions)} | scores(present, guesses) | {"per_class": per_class}

    def findings(self, thresholds: np.ndarray | None) -> Findings:
        """Without `thresholds`, the mistakes are those that remain at the best ones."""
        matches, colors = self.matches, distinct_colors(len(self.classes))
        limits = matches.best_thresholds() if thresholds is None else thresholds
        misses = matches.truths[matches.truths["score"] < limits[matches.truths["label"]].clip(min=1e-9)]
        alarms = matches.guesses[
            (matches.guesses["score"] >= limits[matches.guesses["label"]]) & ~matches.guesses["right"]
        ]
        pictures = [
            *(self._mistake(one, True, limits) for one in _varied(misses[np.argsort(misses["score"], kind="stable")])),
            *(
                self._mistake(one, False, limits)
                for one in _varied(alarms[np.argsort(-alarms["score"], kind="stable")])
            ),
        ]
        commonest = [i for i in np.argsort(-matches.counts, kind="stable")[:CURVES_SHOWN] if matches.counts[i]]
        lines = [(self.classes[i], colors[i], matches.precision[0, :, i].round(3).tolist()) for i in sorted(commonest)]
        return Findings(pictures=pictures, lines=lines)

    def _mistake(self, verdict: np.void, is_miss: bool, thresholds: np.ndarray) -> Picture:
        truths, found = self.truths[verdict["image"]], self.found[verdict["image"]]
        box, name = (truths if is_miss else found)[verdict["index"]]["box"], self.classes[verdict["label"]]
        others = found[found["score"] >= thresholds[found["label"]]] if is_miss else truths
        colors = (LABELLED, PREDICTED) if is_miss else (PREDICTED, LABELLED)
        boxes = np.vstack([box, others["box"]])
        position = self.positions[verdict["image"]]
        return Picture(
            file=printable(self.examples.images.name(position)),
            jpegs=close_up(self.examples, position, boxes, [colors[0], *[colors[1]] * len(others)]),
            truth=name * is_miss,
            guess=name * (not is_miss),
            score=float(verdict["score"]),
        )


def _varied(verdicts: np.ndarray) -> list[np.void]:
    """The first of each class, then the second of each, and so on; and no two from one image."""
    turns: Counter[int] = Counter()
    ranked: list[tuple[int, int, np.void]] = []
    for verdict in verdicts[np.sort(np.unique(verdicts["image"], return_index=True)[1])]:
        turns[verdict["label"]] += 1
        ranked.append((turns[verdict["label"]], len(ranked), verdict))
    return [verdict for *_, verdict in sorted(ranked)[:MISTAKES_SHOWN]]


def close_up(examples: Split, position: int, boxes: np.ndarray, colors: list[tuple[int, int, int]]) -> list[str]:
    """The part of an image around the first box: plain, and with all the boxes."""
    try:
        image = read_image(examples.images[position])
    except UnreadableImage:  # gone since it was scored
        return [embed(Image.new("RGB", (SHOWN_SIDE, SHOWN_SIDE), "grey"))] * 2
    sides = np.minimum(max(2.2 * (boxes[0, 2:] - boxes[0, :2]).max(), 64), image.size)
    corner = ((boxes[0, :2] + boxes[0, 2:] - sides) / 2).clip(0, image.size - sides)
    region, zoom = clipped(np.concatenate([corner, corner + sides]), (0, 0, *image.size)), SHOWN_SIDE / sides.max()
    part = image.resize(tuple(np.ceil(sides * zoom).astype(int)), Image.Resampling.BILINEAR, tuple(region))
    return [embed(part), embed(outlined(part, (boxes - np.tile(corner, 2)) * zoom, colors))]

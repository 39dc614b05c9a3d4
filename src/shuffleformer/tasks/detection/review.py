"""The labels that a trained detector doubts."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from shuffleformer.console import Meter
from shuffleformer.tasks.detection.comparison import LABELLED, PREDICTED, close_up
from shuffleformer.tasks.detection.geometry import areas, intersections, ious
from shuffleformer.tasks.findings import Picture
from shuffleformer.tasks.review import Reviewer, Verdict, skip

SAME_PLACE, OTHER_PLACE = 0.5, 0.3  # IoUs. Between them, a box is merely loose
PART = 0.7  # the share of a found box within a labelled one, from which it is a part of that


class Doubt(NamedTuple):
    score: float
    box: np.ndarray
    suggested: int
    labelled: int | None  # None where a box seems to be missing


def doubts_of(truths: np.ndarray, found: np.ndarray, thresholds: np.ndarray) -> list[Doubt]:
    """The strongest first. `found` reaches down to the least score, since a label's own class may have a weak box."""
    overlaps, same = ious(found["box"], truths["box"]), found["label"][:, None] == truths["label"]
    within = intersections(found["box"], truths["box"]) > PART * areas(found["box"])[:, None]
    support = (found["score"][:, None] * (same & (overlaps >= SAME_PLACE))).max(0, initial=0)
    explained = (same & (within | (overlaps > OTHER_PLACE))).any(1)
    doubts = []
    for i in np.flatnonzero((found["score"] >= thresholds[found["label"]]) & ~explained):
        box, label, score = found["box"][i], int(found["label"][i]), float(found["score"][i])
        if overlaps[i].max(initial=0) < SAME_PLACE:
            doubts.append(Doubt(score, box, label, None))
        elif score > support[j := overlaps[i].argmax()] and not truths["crowd"][j]:
            doubts.append(Doubt(score - float(support[j]), box, label, int(truths["label"][j])))
    return sorted(doubts, key=lambda doubt: -doubt.score)


class BoxReviewer(Reviewer):
    """An image is judged by its strongest doubt. Where a box is missing, its label is empty."""

    noun = "boxes"
    page = Path(__file__).with_name("review.html")

    def verdicts(self) -> list[Verdict]:
        self._doubts: dict[int, Doubt] = {}
        verdicts = [Verdict()] * len(self.examples)
        with Meter("detecting", len(verdicts)) as meter:
            for position, found in self.inference.find(self.examples.images, skip):
                truths = self.examples.targets[position]
                present = [self.classes[i] for i in np.unique(truths["label"])]
                verdicts[position] = Verdict(present, score=0.0)
                for doubt in doubts_of(truths, found, self.inference.thresholds)[:1]:
                    self._doubts[position] = doubt
                    verdicts[position] = Verdict(present, *self._names(doubt), doubt.score, is_suspect=True)
                meter.advance(1, 1)
        return verdicts

    def _names(self, doubt: Doubt) -> tuple[str, str]:
        return "" if doubt.labelled is None else self.classes[doubt.labelled], self.classes[doubt.suggested]

    def pictures(self, positions: list[int]) -> dict[int, Picture]:
        return {position: self._picture(position, self._doubts[position]) for position in positions}

    def _picture(self, position: int, doubt: Doubt) -> Picture:
        boxes, (truth, guess) = self.examples.targets[position]["box"], self._names(doubt)
        jpegs = close_up(self.examples, position, np.vstack([doubt.box, boxes]), [PREDICTED, *[LABELLED] * len(boxes)])
        return Picture(file="", jpegs=jpegs, truth=truth, guess=guess, score=doubt.score)

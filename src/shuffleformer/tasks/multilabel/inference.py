"""Scoring a multi-label classifier, and tagging images with it."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from shuffleformer.console import Meter, printable
from shuffleformer.datasets.dataset import Split
from shuffleformer.errors import UserError
from shuffleformer.images.decoding import ImageSource
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.classification.inference import (
    HEADINGS,
    MISTAKES_SHOWN,
    TOP,
    ClassifierInference,
    doubt_in_words,
)
from shuffleformer.tasks.findings import Evaluation, Findings, Picture, embed, thumbnail
from shuffleformer.tasks.inference import OnUnreadable, Prediction
from shuffleformer.tasks.multilabel.scores import THRESHOLD, best_thresholds, multilabel_metrics, sigmoid
from shuffleformer.tasks.operating_points import folds, precision_against_recall, tuned_folds
from shuffleformer.tasks.thresholds import class_thresholds

MARGIN = 0.1  # an answer is unsure if a probability differs from its threshold by less than this share
UNKNOWN_TUNING = "If these are the images that the thresholds were chosen on, F1 is too high; mAP is not."


class MultiLabelInference(ClassifierInference):
    score = "map"

    @cached_property
    def _thresholds(self) -> np.ndarray:
        stored, count = self.runner.calibration and self.runner.calibration.thresholds, len(self.spec.classes)
        if stored and len(stored) != count:
            raise UserError(f"The model has {count} classes, but {len(stored)} thresholds. It is damaged.")
        return class_thresholds(self.views.threshold, self.spec.classes, np.array(stored or [THRESHOLD] * count))

    def _batches(
        self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable
    ) -> Iterator[tuple[list[int], np.ndarray, None]]:
        for positions, images in image_batches(self.runner, sources, self.workers, on_unreadable, self.ranks):
            yield positions, self.runner.logits(images, self.views.flip), None

    def logits_of(self, examples: Split, on_unreadable: OnUnreadable, silent: bool) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the readable images, and their logits."""

        def own_share() -> list[tuple[list[int], np.ndarray]]:
            batches = []
            with Meter("evaluating", -(-len(examples) // self.ranks.size), silent=silent) as meter:
                for positions, logits, _ in self._batches(examples.images, on_unreadable):
                    batches.append((positions, logits))
                    meter.advance(len(positions), len(positions) * self.ranks.size)
            return batches

        if not (batches := [batch for share in self.ranks.on_each(own_share) for batch in share]):
            raise UserError(f"None of the images to score in {examples.root} can be read.")
        positions, logits = map(np.concatenate, zip(*batches, strict=True))
        return np.sort(positions), logits[positions.argsort()]

    def evaluate(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        positions, logits = self.logits_of(examples, on_unreadable, silent)
        truths, scores = examples.targets.matrix(positions), sigmoid(logits)
        guesses = scores >= self._thresholds
        fold_of = tuned_folds(self.runner.calibration, examples.images)[positions]
        for tuned, scored in folds(fold_of):
            stored = np.array(best_thresholds(truths[tuned], logits[tuned]))
            guesses[scored] = scores[scored] >= class_thresholds(self.views.threshold, self.spec.classes, stored)
        metrics = multilabel_metrics(truths, logits, guesses, self._thresholds, self.spec.classes)
        if (calibration := self.runner.calibration) and calibration.thresholds and not calibration.tuned_on:
            metrics["caveats"] = [UNKNOWN_TUNING]
        found = examples, positions, truths, scores
        return Evaluation(metrics, partial(self._worst, *found, fold_of), partial(self._rows_of, *found))

    def _rows_of(
        self, examples: Split, positions: np.ndarray, truths: np.ndarray, scores: np.ndarray
    ) -> Iterator[list[object]]:
        """The score is that of the likeliest class."""
        names = np.array(self.spec.classes)
        yield list(HEADINGS)
        for position, truth, own in zip(positions, truths, scores, strict=True):
            labels = ("|".join(names[chosen]) for chosen in (truth, own >= self._thresholds))
            yield [str(examples.images[position]), *labels, float(own.max())]

    def _worst(
        self, examples: Split, positions: np.ndarray, truths: np.ndarray, scores: np.ndarray, fold_of: np.ndarray
    ) -> Findings:
        guesses, names = scores >= self._thresholds, np.array(self.spec.classes)
        errors = (np.abs(scores - truths) * (guesses != truths)).max(1)
        found = precision_against_recall(self.spec.classes, truths, scores, fold_of)
        found.pictures = [
            Picture(
                file=printable(examples.images.name(positions[i])),
                jpegs=[embed(thumbnail(examples.images[positions[i]], 192))],
                truth=", ".join(names[truths[i]]),
                guess=", ".join(names[guesses[i]]),
                score=errors[i],
            )
            for i in np.argsort(-errors, kind="stable")[:MISTAKES_SHOWN]
            if errors[i]
        ]
        return found

    def _predictions(self, logits: np.ndarray, features: np.ndarray | None) -> Iterator[Prediction]:
        for scores in sigmoid(logits):
            ranking = np.argsort(-scores, kind="stable")
            chosen = ranking[scores[ranking] >= self._thresholds[ranking]]
            near = np.flatnonzero(np.abs(scores - self._thresholds) < MARGIN * self._thresholds)
            shown = ranking[: self.views.top or max(TOP, len(chosen))]
            yield {
                "labels": [self.spec.classes[i] for i in chosen],
                "top": [self._names[i] | {"score": float(scores[i])} for i in shown],
                "unsure": bool(len(near)),
            } | ({"reason": f"{self.spec.classes[near[0]]} is near its threshold"} if len(near) else {})

    def columns(self) -> list[str]:
        """`train --labels` reads them."""
        return ["labels", "unsure"]

    def row(self, prediction: Prediction) -> list[object]:
        return ["|".join(prediction["labels"]), prediction["unsure"]]


def in_words(prediction: Prediction, _top: int) -> str | None:
    if "labels" not in prediction:
        return None
    scores = {guess["label"]: f"  {guess['score']:.1%}" for guess in prediction["top"]}
    labels = ", ".join(label + scores.get(label, "") for label in prediction["labels"])
    return (labels or "no label") + doubt_in_words(prediction)

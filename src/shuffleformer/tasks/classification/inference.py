"""Scoring a classifier, and naming images with it."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
from PIL import Image

from shuffleformer.console import Meter, printable
from shuffleformer.datasets.dataset import Split
from shuffleformer.datasets.wordnet import describe
from shuffleformer.engines.base import NoClassMaps
from shuffleformer.errors import UserError, did_you_mean, some_of
from shuffleformer.images.decoding import ImageSource, UnreadableImage, read_image
from shuffleformer.images.sources import seen_with
from shuffleformer.store.calibration import Calibration
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.classification.confidence import Confidence, calibration_error, fit_limits
from shuffleformer.tasks.classification.explaining import find_evidence
from shuffleformer.tasks.findings import Evaluation, Findings, Metrics, Picture, embed, thumbnail
from shuffleformer.tasks.inference import Draw, Inference, OnUnreadable, Prediction, class_in_words, percent
from shuffleformer.tasks.operating_points import auroc, folds, precision_against_recall, tuned_folds
from shuffleformer.tasks.temperature import log_softmax
from shuffleformer.tasks.thresholds import class_thresholds

TOP = 5
MISTAKES_SHOWN, MISTAKES_EXPLAINED = 24, 12
HEADINGS = ("path", "label", "predicted", "score")
BELOW_THRESHOLD = "below the threshold"


class _Verdicts(NamedTuple):
    """With a row for each image."""

    positions: np.ndarray
    rankings: np.ndarray  # the likeliest classes
    scores: np.ndarray  # of the first
    probabilities: np.ndarray  # of the classes that occur, since those of thousands would fill the memory
    losses: np.ndarray
    folds: np.ndarray  # -1 unless the calibration was tuned on it
    is_unsure: np.ndarray


_Batch = tuple[_Verdicts, dict[int, tuple[np.ndarray, float]]]  # with the logits and similarity of images tuned on


class ClassifierInference(Inference):
    score = "top1"
    noun = "a classifier"
    options = ("flip", "top", "explain", "threshold")

    @cached_property
    def _confidence(self) -> Confidence:
        return Confidence(self.runner.calibration or Calibration())

    def _batches(
        self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable
    ) -> Iterator[tuple[list[int], np.ndarray, np.ndarray | None]]:
        """Positions and logits, and the features where there are training images to compare them with."""
        for positions, images in image_batches(self.runner, sources, self.workers, on_unreadable, self.ranks):
            if self.runner.calibration is None:
                yield positions, self.runner.logits(images, self.views.flip), None
                continue
            logits, features = self.runner.logits_and_pooled(images)
            mirrored = self.runner.logits(images[:, :, ::-1]) if self.views.flip else logits
            yield positions, (logits + mirrored) / 2, features

    @cached_property
    def _user_thresholds(self) -> np.ndarray:
        """NaN for a class that has none."""
        return class_thresholds(self.views.threshold, self.spec.classes, np.nan)

    def _decide(self, logits: np.ndarray, similarities: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray, list]:
        """The rankings, the probabilities and the reasons to be unsure.

        A class with a threshold comes first if it reaches it, and otherwise only if every class has one.
        """
        probabilities, doubts = self._confidence.of(logits, similarities)
        rankings, thresholds = np.argsort(-logits, axis=1, kind="stable"), self._user_thresholds
        for row, own in enumerate(() if self.views.threshold is None else probabilities):
            if (reached := own >= thresholds).any():
                first = np.where(reached, own / thresholds.clip(1e-30), -1).argmax()
            else:
                first = np.where(np.isnan(thresholds), own + 1, own).argmax()
                doubts[row] = doubts[row] or (None if np.isnan(thresholds[first]) else BELOW_THRESHOLD)
            rankings[row] = first, *rankings[row][rankings[row] != first]
        return rankings[:, :count], probabilities, doubts

    def _judge(self, examples: Split, on_unreadable: OnUnreadable, silent: bool) -> list[_Batch]:
        batches, labels = [], examples.targets.ids
        fold_of, present = tuned_folds(self.runner.calibration, examples.images), np.unique(labels)
        with Meter("evaluating", -(-len(examples) // self.ranks.size), silent=silent) as meter:
            for positions, logits, features in self._batches(examples.images, on_unreadable):
                rows, similarities = np.arange(len(logits)), self._confidence.similarities(features, len(logits))
                rankings, probabilities, doubts = self._decide(logits, similarities, TOP)
                scores, losses = probabilities[rows, rankings[:, 0]], -log_softmax(logits)[rows, labels[positions]]
                own = np.array(positions), rankings.copy(), scores, probabilities[:, present], losses
                tuned = {i: (logits[row], similarities[row]) for row, i in enumerate(positions) if fold_of[i] >= 0}
                batches.append((_Verdicts(*own, fold_of[positions], np.array(list(map(bool, doubts)))), tuned))
                meter.advance(len(positions), len(positions) * self.ranks.size)
        return batches

    def evaluate(self, examples: Split, on_unreadable: OnUnreadable, silent: bool = False) -> Evaluation:
        if not (batches := list(chain(*self.ranks.on_each(partial(self._judge, examples, on_unreadable, silent))))):
            raise UserError(f"None of the images to score in {examples.root} can be read.")
        batches.sort(key=lambda batch: batch[0].positions[0])
        found = _Verdicts(*map(np.concatenate, zip(*(verdicts for verdicts, _ in batches), strict=True)))
        labels, present = examples.targets.ids[found.positions], np.unique(examples.targets.ids)
        aurocs = {i: auroc(labels == i, scores) for i, scores in zip(present, found.probabilities.T, strict=True)}
        metrics = classification_metrics(labels, found.rankings, aurocs, self.spec.classes)
        metrics["loss"] = float(found.losses.mean())
        if self.runner.calibration:
            metrics |= _calibration_scores(found, labels, {i: own for _, tuned in batches for i, own in tuned.items()})
        return Evaluation(metrics, partial(self._findings, examples, found), partial(self._rows, examples, found))

    def _rows(self, examples: Split, found: _Verdicts) -> Iterator[list[object]]:
        yield list(HEADINGS)
        for position, guess, score in zip(found.positions, found.rankings[:, 0], found.scores.tolist(), strict=True):
            names = (self.spec.classes[i] for i in (examples.targets.ids[position], guess))
            yield [str(examples.images[position]), *names, score]

    def _findings(self, examples: Split, verdicts: _Verdicts) -> Findings:
        positions, guesses, scores = verdicts.positions, verdicts.rankings[:, 0], verdicts.scores
        names, labels, present = self.spec.classes, examples.targets.ids[positions], np.unique(examples.targets.ids)
        found = precision_against_recall(
            [names[i] for i in present], labels[:, None] == present, verdicts.probabilities, verdicts.folds
        )
        pairs = Counter(zip(labels.tolist(), guesses.tolist(), strict=True))
        found.confusion = [(names[label], names[guess], count) for (label, guess), count in sorted(pairs.items())]
        surest_mistakes = [i for i in np.argsort(-scores, kind="stable") if labels[i] != guesses[i]][:MISTAKES_SHOWN]
        found.pictures = [
            Picture(
                file=printable(examples.images.name(positions[i])),
                jpegs=self._mistake(examples.images[positions[i]], guesses[i], labels[i], rank < MISTAKES_EXPLAINED),
                truth=names[labels[i]],
                guess=names[guesses[i]],
                score=scores[i],
            )
            for rank, i in enumerate(surest_mistakes)
        ]
        return found

    def _mistake(self, source: ImageSource, guess: int, label: int, is_explained: bool) -> list[str]:
        pictures = [small := thumbnail(source, 192)]
        with suppress(NoClassMaps, UnreadableImage):
            if is_explained:
                evidence = find_evidence(self.runner, read_image(source), self.views.flip)
                pictures += [evidence.laid_on(small, guess), evidence.laid_on(small, label)]
        return list(map(embed, pictures))

    @cached_property
    def _names(self) -> list[dict[str, str]]:
        words = describe(self.spec.classes)
        return [{"label": name} | ({"description": words[name]} if name in words else {}) for name in self.spec.classes]

    def _predictions(self, logits: np.ndarray, features: np.ndarray | None) -> Iterator[Prediction]:
        similarities = self._confidence.similarities(features, len(logits))
        for ranking, scores, doubt in zip(*self._decide(logits, similarities, self.views.top or TOP), strict=True):
            top = [self._names[i] | {"score": float(scores[i])} for i in ranking]
            yield {"top": top, "unsure": doubt is not None} | ({"reason": doubt} if doubt else {})

    def predict(self, sources: Sequence[ImageSource], on_unreadable: OnUnreadable) -> Iterator[tuple[int, Prediction]]:
        for positions, logits, features in self._batches(sources, on_unreadable):
            yield from zip(positions, self._predictions(logits, features), strict=True)

    def explain(self, source: ImageSource, label: str | None = None) -> Prediction:
        classes = self.spec.classes
        if label is not None and label not in classes:
            raise UserError(
                f"'{label}' is not one of the classes {some_of(classes)}." + did_you_mean(str(label), classes)
            )
        return self._explain(read_image(seen_with(self.spec.pixels, source)), label)

    def _explain(self, image: Image.Image, label: str | None) -> Prediction:
        classes = self.spec.classes
        evidence = find_evidence(self.runner, image, self.views.flip)
        index = int(evidence.logits.argmax()) if label is None else classes.index(label)
        return next(self._predictions(evidence.logits[None], evidence.features[None])) | {
            "label": classes[index],
            "logit": float(evidence.logits[index]),
            "map": evidence.maps[..., index].copy(),
            "box": evidence.box,
            "overlay": evidence.laid_on(image, index),
        }

    @cached_property
    def _table_keys(self) -> list[tuple[int, str]]:
        """Each column's rank and key in `top`. The verdict `unsure` stands after those of the first rank."""
        described = [(0, "description")] * any("description" in name for name in self._names)
        ranks = range(1, min(self.views.top or 1, len(self._names)))
        return [(0, "label"), (0, "score"), *described, (0, "unsure"), *product(ranks, ("label", "score"))]

    def columns(self) -> list[str]:
        return [f"{key}_{rank + 1}" if rank else key for rank, key in self._table_keys]

    def row(self, prediction: Prediction) -> list[object]:
        return [(prediction | prediction["top"][rank]).get(key, "") for rank, key in self._table_keys]

    def pictures(self) -> dict[str, Draw]:
        return {"explanation": self._explanation} if self.views.explain else {}

    def _explanation(self, image: Image.Image, prediction: Prediction) -> Image.Image:
        return self._explain(image, prediction["top"][0]["label"])["overlay"]


def in_words(prediction: Prediction, top: int) -> str | None:
    guesses = (
        f"{class_in_words(g['label'], g.get('description'))}  {g['score']:.1%}" for g in prediction.get("top", [])[:top]
    )
    return ", ".join(guesses) + doubt_in_words(prediction)


def doubt_in_words(prediction: Prediction) -> str:
    return f"  unsure: {prediction['reason']}" if prediction.get("unsure") else ""


def _calibration_scores(found: _Verdicts, labels: np.ndarray, tuned: dict[int, tuple[np.ndarray, float]]) -> Metrics:
    """An image that the calibration was fitted to is judged by one that is fitted again without it."""
    scores, is_unsure = found.scores.copy(), found.is_unsure.copy()
    rows = np.searchsorted(found.positions, list(tuned))
    logits, similarities = (np.array([own[part] for own in tuned.values()]) for part in (0, 1))
    for fitted, scored in folds(found.folds[rows]):
        confidence = Confidence(fit_limits(logits[fitted], similarities[fitted], labels[rows[fitted]]))
        probabilities, doubts = confidence.of(logits[scored], similarities[scored])
        scores[rows[scored]] = probabilities[np.arange(len(scored)), found.rankings[rows[scored], 0]]
        is_unsure[rows[scored]] = list(map(bool, doubts))
    error = calibration_error(scores, found.rankings[:, 0] == labels)
    return {"calibration_error": error, "unsure": percent(is_unsure.sum(), len(is_unsure))}


def classification_metrics(
    labels: np.ndarray, rankings: np.ndarray, aurocs: Mapping[int, float | None], classes: list[str]
) -> Metrics:
    """`rankings` is (N, k), best guess first. Classes that were neither present nor guessed are left out."""
    hits = rankings == labels[:, None]
    present, guessed, right = (
        np.bincount(x, minlength=len(classes)) for x in (labels, rankings[:, 0], labels[hits[:, 0]])
    )
    recalls = right[present > 0] / present[present > 0]
    metrics: Metrics = {"samples": len(labels), "top1": percent(right.sum(), len(labels))}
    if len(classes) > TOP:
        metrics["top5"] = percent(hits.sum(), len(labels))
    metrics["balanced_accuracy"] = percent(recalls.sum(), len(recalls))
    metrics["largest_class"] = {"top1": percent(present.max(), len(labels)), "balanced_accuracy": 100 / len(recalls)}
    metrics["per_class"] = {
        classes[i]: {
            "precision": percent(right[i], guessed[i]),
            "recall": percent(right[i], present[i]),
            "f1": percent(2 * right[i], present[i] + guessed[i]),
            "auroc": aurocs.get(int(i)),
            "samples": int(present[i]),
        }
        for i in np.flatnonzero(present + guessed)
    }
    return metrics

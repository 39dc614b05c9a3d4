"""Average precision, as pycocotools computes it, and the thresholds with the best F1."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shuffleformer.tasks.detection.geometry import areas

COCO_OBJECTS = 100  # the most of one class that COCO scores in an image
THRESHOLD = 0.3  # for a model that has none of its own
LEAST_OBJECTS = 20  # for a class to have a threshold of its own
VERDICT = np.dtype([("image", "<i4"), ("index", "<i4"), ("label", "<i4"), ("score", "<f4"), ("right", "?")])


@dataclass(frozen=True)
class Matches:
    """Found objects beside true ones. Crowds, difficult objects and their matches are in neither."""

    precision: np.ndarray  # (10 IoUs, 101 recalls, classes), and -1 for a class without objects
    guesses: np.ndarray  # VERDICT at an IoU of one half
    truths: np.ndarray  # the same. `score` is that of the guess that found it

    @classmethod
    def of(cls, truths: Sequence[np.ndarray], found: Sequence[np.ndarray], classes: int) -> Self:
        from pycocotools.cocoeval import COCOeval  # it imports matplotlib

        crowded = max((np.bincount(objects["label"], minlength=1).max() for objects in truths), default=0)
        with redirect_stdout(io.StringIO()):
            run = COCOeval(_as_coco(truths, classes), _as_coco(found, classes), "bbox")
            run.params.maxDets = [COCO_OBJECTS if crowded <= COCO_OBJECTS else 2 * crowded]
            run.params.areaRng = [[0, np.inf]]
            run.evaluate()
            run.accumulate()
        guesses, objects = [], []
        for pair in filter(None, run.evalImgs):
            image, label = pair["image_id"], pair["category_id"]
            scores = dict(zip(pair["dtIds"], pair["dtScores"], strict=True))
            for key, match, ignored in zip(pair["dtIds"], pair["dtMatches"][0], pair["dtIgnore"][0], strict=True):
                guesses += [(image, run.cocoDt.anns[key]["index"], label, scores[key], match > 0)] * int(not ignored)
            for key, match, ignored in zip(pair["gtIds"], pair["gtMatches"][0], pair["gtIgnore"], strict=True):
                objects += [(image, run.cocoGt.anns[key]["index"], label, scores.get(match, 0), match > 0)] * int(
                    not ignored
                )
        return cls(run.eval["precision"][..., 0, 0], np.array(guesses, VERDICT), np.array(objects, VERDICT))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.truths["label"], minlength=self.precision.shape[2])

    def best_thresholds(self) -> np.ndarray:
        """A class with too few objects to tell gets the one that is best for all classes together."""
        shared = _best_threshold(self.guesses, len(self.truths))
        own = (
            _best_threshold(self.guesses[self.guesses["label"] == label], count) if count >= LEAST_OBJECTS else shared
            for label, count in enumerate(self.counts)
        )
        return np.array(list(own))


def _best_threshold(guesses: np.ndarray, objects: int) -> float:
    """Midway between the last guess that is worth taking and the next."""
    if not guesses["right"].any():
        return THRESHOLD
    ranked = guesses[np.argsort(-guesses["score"], kind="stable")]
    scores, following = ranked["score"], np.append(ranked["score"][1:], 0)
    f1 = np.cumsum(ranked["right"]) / (np.arange(1, len(ranked) + 1) + objects)
    last = np.argmax(f1 * (scores > following))  # no threshold parts equal scores
    return float(scores[last] + following[last]) / 2


def _as_coco(images: Sequence[np.ndarray], classes: int) -> Any:
    from pycocotools.coco import COCO

    rows: list[dict[str, Any]] = []
    for image, objects in enumerate(images):
        columns = {name: objects[name].tolist() for name in objects.dtype.names or ()}
        for i, ((left, top, right, bottom), area) in enumerate(zip(columns["box"], areas(objects["box"]), strict=True)):
            row = {"id": len(rows) + 1, "image_id": image, "index": i, "category_id": columns["label"][i]}
            row |= {"bbox": [left, top, right - left, bottom - top], "area": area, "iscrowd": 0}
            if "score" in columns:
                row["score"] = columns["score"][i]
            else:  # an area out of range has pycocotools treat an object as Pascal VOC does a difficult one
                row |= {"iscrowd": int(columns["crowd"][i]), "area": -1 if columns["difficult"][i] else area}
            rows.append(row)
    coco = COCO()
    numbered = {name: [{"id": i} for i in range(n)] for name, n in (("images", len(images)), ("categories", classes))}
    coco.dataset = numbered | {"annotations": rows}
    coco.createIndex()
    return coco

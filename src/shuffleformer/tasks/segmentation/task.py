"""One class for each pixel."""

from pathlib import Path

from shuffleformer.store.spec import ModelKind, Score
from shuffleformer.tasks.inference import Prediction
from shuffleformer.tasks.objects import objects_in_words
from shuffleformer.tasks.segmentation import labels
from shuffleformer.tasks.segmentation.inference import SegmenterInference
from shuffleformer.tasks.segmentation.recipes import RECIPES
from shuffleformer.tasks.segmentation.review import MaskReviewer
from shuffleformer.tasks.segmentation.settings import NARROW, SegmenterSettings
from shuffleformer.tasks.task import Task

SCORES = {"miou": Score("mIoU"), "pixel_accuracy": Score("pixel accuracy")}
COLUMNS = {"iou": ("IoU", "{:.1f}"), "precision": ("Precision", "{:.1f}"), "recall": ("Recall", "{:.1f}")}
STORED = ("masks", "fit", "background")


def _in_words(prediction: Prediction, _guesses: int) -> str | None:
    return f"{prediction['mask']}  {objects_in_words(prediction)}" if "mask" in prediction else None


TASK = Task(
    name="segment",
    title="Segmenters",
    settings=SegmenterSettings,
    recipes=RECIPES,
    labels=labels,
    model=ModelKind("image-segmentation", SCORES, "semantic_fpn", (NARROW,), STORED),
    training_class="shuffleformer.tasks.segmentation.training:SegmenterTraining",
    inference=SegmenterInference,
    in_words=_in_words,
    columns=COLUMNS | {"pixels": ("Pixels", "{:,}")},
    findings=Path(__file__).with_name("findings.html"),
    reviewer=MaskReviewer,
    implied={"ade20k": {"label_shift": True}},
)

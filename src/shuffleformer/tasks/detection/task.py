"""A box and a class for each object."""

from pathlib import Path

from shuffleformer.store.spec import ModelKind, Score
from shuffleformer.tasks.detection import labels
from shuffleformer.tasks.detection.inference import DetectorInference
from shuffleformer.tasks.detection.recipes import RECIPES
from shuffleformer.tasks.detection.review import BoxReviewer
from shuffleformer.tasks.detection.settings import DetectorSettings
from shuffleformer.tasks.task import Task

SCORES = {"ap50": Score("AP50"), "ap": Score("AP")}

TASK = Task(
    name="detect",
    title="Detectors",
    settings=DetectorSettings,
    recipes=RECIPES,
    labels=labels,
    model=ModelKind("object-detection", SCORES, "pyramid_detector", fields=("fit", "scale")),
    training_class="shuffleformer.tasks.detection.training:DetectorTraining",
    inference=DetectorInference,
    in_words=lambda _prediction, _top: None,  # its objects are counted, as any task's are
    columns={"ap50": ("AP50", "{:.1f}"), "ap": ("AP", "{:.1f}"), "objects": ("Objects", "{:,}")},
    findings=Path(__file__).with_name("findings.html"),
    reviewer=BoxReviewer,
)

"""One class for each image."""

from pathlib import Path

from shuffleformer.store.spec import ModelKind, Score
from shuffleformer.tasks.classification import labels
from shuffleformer.tasks.classification.head import ClassifierHead
from shuffleformer.tasks.classification.inference import ClassifierInference, in_words
from shuffleformer.tasks.classification.recipes import RECIPES
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.task import Task

# Among a handful of classes, five guesses say nothing.
SCORES = {
    "top1": Score("top-1", is_share=True),
    "balanced_accuracy": Score("balanced accuracy"),
    "top5": Score("top-5", is_share=True, least_classes=21),
}
COLUMNS = {"f1": ("F1", "{:.1f}"), "precision": ("Precision", "{:.1f}"), "recall": ("Recall", "{:.1f}")}

TASK = Task(
    name="classify",
    title="Classifiers",
    settings=ClassifierSettings,
    recipes=RECIPES,
    labels=labels,
    model=ModelKind("image-classification", SCORES),
    training_class="shuffleformer.tasks.classification.training:ClassifierTraining",
    inference=ClassifierInference,
    in_words=in_words,
    columns=COLUMNS | {"auroc": ("AUROC", "{:.1f}"), "samples": ("Images", "{:,}")},
    findings=Path(__file__).with_name("findings.html"),
    distils=True,
    head=ClassifierHead(),
    best_by="balanced_accuracy",
)

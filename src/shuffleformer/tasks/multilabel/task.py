"""Any number of classes for each image."""

from dataclasses import replace
from pathlib import Path

from shuffleformer.store.spec import ModelKind, Score
from shuffleformer.tasks.classification import task as classification
from shuffleformer.tasks.multilabel import labels
from shuffleformer.tasks.multilabel.head import MultiLabelHead
from shuffleformer.tasks.multilabel.inference import MultiLabelInference, in_words
from shuffleformer.tasks.multilabel.recipes import RECIPES

NOTE = "An image may have any number of the classes: take the sigmoid of each logit, not a softmax."
COLUMNS = {
    "ap": ("AP", "{:.1f}"),
    "auroc": ("AUROC", "{:.1f}"),
    "threshold": ("Threshold", "{:.0%}"),
    "samples": ("Images", "{:,}"),
}

TASK = replace(
    classification.TASK,
    name="multilabel",
    recipes=RECIPES,
    labels=labels,
    model=ModelKind("image-classification", {"map": Score("mAP"), "f1": Score("mean F1")}, note=NOTE),
    training_class="shuffleformer.tasks.multilabel.training:MultiLabelTraining",
    inference=MultiLabelInference,
    in_words=in_words,
    head=MultiLabelHead(),
    best_by="",
    columns=classification.COLUMNS | COLUMNS,
    findings=Path(__file__).with_name("findings.html"),
)

from pathlib import Path

import numpy as np

from shuffleformer.store.spec import ModelKind, Score
from shuffleformer.tasks.batches import image_batches
from shuffleformer.tasks.classification import labels, recipes
from shuffleformer.tasks.classification.head import ClassifierHead
from shuffleformer.tasks.classification.settings import ClassifierSettings
from shuffleformer.tasks.findings import Evaluation
from shuffleformer.tasks.inference import Inference
from shuffleformer.tasks.task import Task


class GraderSettings(ClassifierSettings):
    grade_power: float = 2


class GraderInference(Inference):
    score = "near"
    noun = "a grader"

    def predict(self, sources, on_unreadable):
        for positions, images in image_batches(self.runner, sources, self.workers, on_unreadable):
            yield from zip(positions, ({"grade": int(i)} for i in self.runner.logits(images).argmax(1)), strict=True)

    def evaluate(self, examples, on_unreadable, silent=False):
        errors = [found["grade"] - examples.targets.ids[i] for i, found in self.predict(examples.images, on_unreadable)]
        return Evaluation({"samples": len(errors), "near": 100 * float(np.mean(np.abs(errors) <= 1))})


TASK = Task(
    name="grade",
    title="Graders",
    settings=GraderSettings,
    recipes=recipes.RECIPES,
    labels=labels,
    model=ModelKind("image-classification", {"near": Score("within one grade", is_share=True)}),
    training_class="grading.training:GraderTraining",
    inference=GraderInference,
    in_words=lambda prediction, _: f"grade {prediction['grade']}" if "grade" in prediction else None,
    columns={"near": ("Near", "{:.1f}")},
    head=ClassifierHead(),
    findings=Path(__file__).with_name("findings.html"),
)

"""The tasks, by name."""

from shuffleformer.tasks.base import Inference, Training
from shuffleformer.tasks.classification.inference import ClassifierInference
from shuffleformer.tasks.classification.training import ClassifierTraining

TRAINING: dict[str, type[Training]] = {"classify": ClassifierTraining}
INFERENCE: dict[str, type[Inference]] = {"classify": ClassifierInference}

"""The tasks, by name."""

from shuffleformer.tasks.base import Inference, Training
from shuffleformer.tasks.classification.inference import ClassifierInference
from shuffleformer.tasks.classification.training import ClassifierTraining
from shuffleformer.tasks.segmentation.inference import SegmenterInference
from shuffleformer.tasks.segmentation.training import SegmenterTraining

TRAINING: dict[str, type[Training]] = {"classify": ClassifierTraining, "segment": SegmenterTraining}
INFERENCE: dict[str, type[Inference]] = {"classify": ClassifierInference, "segment": SegmenterInference}

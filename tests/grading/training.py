import torch

from shuffleformer.tasks.classification.training import ClassifierTraining


class GraderTraining(ClassifierTraining):
    def loss(self, logits, targets):
        grades = torch.arange(logits.shape[1], dtype=torch.float32)
        return (logits.softmax(1) @ grades - targets @ grades).abs().pow(self.config.grade_power).mean()

"""What a model that has not seen an image makes of its label."""

import numpy as np

from shuffleformer.auditing.features import Features
from shuffleformer.console import say
from shuffleformer.datasets.holdout.groups import for_folds
from shuffleformer.datasets.targets import ClassIds, LabelSets
from shuffleformer.tasks.probe import fit_probe
from shuffleformer.tasks.review import Verdict
from shuffleformer.tasks.temperature import softmax


def why_not_judged(seen: Features, targets: ClassIds | LabelSets) -> str:
    if len(targets.names) < 2:
        return "there is only one class"
    return "all the images are copies of each other, or in one group" if len(np.unique(seen.groups)) < 2 else ""


def judge_classes(seen: Features, targets: ClassIds | LabelSets) -> list[Verdict]:
    """One for each readable image. The images of a group cannot vouch for each other."""
    names, several = np.array(targets.names, object), isinstance(targets, LabelSets)
    given = targets.matrix(seen.positions) if isinstance(targets, LabelSets) else targets.ids[seen.positions]
    labels = [list(names[row]) if several else [names[row]] for row in given]
    if why_not_judged(seen, targets):
        return [Verdict(own, "; ".join(own)) for own in labels]
    say("Checking the labels by cross-validation.")
    groups = seen.groups if several else for_folds(seen.groups, given)
    logits = fit_probe(label_features(seen), given, len(names), groups=groups, all_folds=True).held_out_logits
    if several:
        scores = np.abs((1 + np.tanh(logits / 2)) / 2 - given).max(1)
        guesses = [list(names[row]) for row in logits > 0]
    else:
        scores = 1 - softmax(logits)[np.arange(len(given)), given]
        guesses = [[name] for name in names[logits.argmax(1)]]
    return [
        Verdict(own, "; ".join(own), "; ".join(guess), float(score), own != guess)
        for own, guess, score in zip(labels, guesses, scores, strict=True)
    ]


def label_features(seen: Features) -> np.ndarray:
    """The last stage has dropped detail that ImageNet's classes do not need, and other classes may."""
    parts = (part for part in (seen.embeddings, seen.earlier) if part.size)
    return np.concatenate([part / max(float(part.std(0).mean()), 1e-12) for part in parts], 1)

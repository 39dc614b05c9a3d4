"""Advice for a run that has plainly under- or overfitted. It is silent in any doubt."""

from collections.abc import Sequence

from shuffleformer.store.card import all_scores
from shuffleformer.tasks.findings import Metrics

MIN_EVALUATIONS = 3


def fit_hint(history: Sequence[Metrics], classes: int) -> str | None:
    """For a finished run, from the lines of its metrics.jsonl."""
    lines = [line for line in history if line.get("loss") is not None and line.get("train_loss") is not None]
    if not lines:
        return None
    score = next(key for key in all_scores() if key in lines[-1])
    last, lowest = lines[-1], min(lines, key=lambda line: line["loss"])
    if all_scores()[score].is_share and classes > 1 and max(line[score] for line in history) < min(150 / classes, 60):
        return (
            f"Underfitting: guessing would get {100 / classes:.3g}%, and the model does little better. "
            "Train for more --epochs, start from pretrained weights, and check the labels with shuffleformer audit."
        )
    if len(lines) < MIN_EVALUATIONS:
        return None
    rise = last["loss"] - lowest["loss"]
    if rise > max(0.2 * lowest["loss"], 0.05) and last["train_loss"] < min(0.9 * lowest["train_loss"], last["loss"]):
        return (
            f"Overfitting: after epoch {lowest['epoch']:g} the validation loss rose from {lowest['loss']:.2f} to "
            f"{last['loss']:.2f}, while the training loss went on falling. More images help most; or train for fewer "
            "--epochs."
        )
    # The learning rate is running out by then, so a clear gain means that more was to be had.
    late = lines[-1 - max(len(lines) // 4, 1)]
    if lowest is last and last["loss"] < 0.9 * late["loss"] and last[score] > late[score] + 3:
        return (
            f"Underfitting: the validation score was still climbing at the end, from {late[score]:.1f}% at epoch "
            f"{late['epoch']:g} to {last[score]:.1f}%. Train for more --epochs."
        )
    return None

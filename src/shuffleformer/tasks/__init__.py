"""Each task gives its data, model, loss, metrics and predictions."""
